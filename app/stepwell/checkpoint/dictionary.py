"""The zstd dictionary that lets even one short row compress. Changing a byte of it needs a new format byte."""

import zstandard

# What most rows repeat, the commonest last.
_COMMON_TEXT = (
    b" the of and to in is that for it with as on be are this was by not or have from you can will an at which but if "
    b"they has their your we all there when would about more also one other been into should only use these some than "
    b"what then its each may such any how does were them because between first after where like. The This It If You I "
    b'{"content":"","additional_kwargs":{},"response_metadata":{},"type":"AIMessageChunk","name":null,"id":"lc_run--",'
    b'"tool_calls":[],"invalid_tool_calls":[],"usage_metadata":null},{"thread_id":"","assistant_id":"","created_by":"s'
    b'ystem","langgraph_step":1,"langgraph_node":"model","langgraph_triggers":["branch:to:model"],"langgraph_path":["_'
    b'_pregel_pull","model"],"langgraph_checkpoint_ns":"model:\xa7updates\x90\xc4{"messages":[{"content":"'
    b'\xa5start\x90\xc4q{"run_id":"","attempt":1,"graph_id":"agent","modes":["values"],"answers":null}\xc0\x98\xcf\0\0'
    b'\xa6values\x90\xc4\x11{"messages":null}\xa3end\x90\xc4\x90{"status":"success","paused":false,"interrupts":{},'
    b'"checkpoint_id":"","graph_id":"agent","rolled_back":false}\xc0\xa8metadata\xa9resumable\xabstream_mode'
    b"\xae__pregel_tasks\xad__interrupt__\xaa__resume__\xa9__error__stepwell.types:Interrupt\xb4~__pregel_pull, "
    b"\xacinput_tokens\xadoutput_tokens\xactotal_tokens\xb3input_token_details\xb4output_token_details"
    b"\xadfinish_reason\xa4stop\xaamodel_name\xaemodel_provider\xa4args\xa4type\xa9tool_call\xa4text"
    b"\x82\xa5input\x81\xa8messages\x91\x82\xa4role\xa4user\xa7content\xaebranch:to:model\xc0\xafbranch:to:tools"
    b"\x96\x87\xa1v\x04\xa2ts\xd9 20+00:00\xa2id\xd9$1f\xb0channel_versions\x83\xa9__start__"
    b"\xadversions_seen\x83\xa9__input__\x80\xa9__start__\x81\xa9__start__\xb0updated_channels\x91\xa8messages"
    b"\x06\x95\xd9.langchain_core.messages.modifier:RemoveMessage\x92\xa7content\xa2id\x80\xc0\x86\xa7content\xa0"
    b"\xb1additional_kwargs\x80\xb1response_metadata\x80\xa4type\xa6remove\xa4name\xc0\xa2id\xd9'lc_"
    b"\x06\x95\xd9(langchain_core.messages.tool:ToolMessage\x95\xa8artifact\xa7content\xa4name\xa6status"
    b"\xactool_call_id\x80\xc0\x89\xa7content\xa4type\xa4tool\xa4name\xa8artifact\xc0\xa6status\xa7success"
    b"\x06\x95\xd9*langchain_core.messages.human:HumanMessage\x92\xa7content\xa2id\x80\xc0\x86\xa7content"
    b"\xb1additional_kwargs\x80\xb1response_metadata\x80\xa4type\xa5human\xa4name\xc0\xa2id\xd9$"
    b"\x06\x95\xd9$langchain_core.messages.ai:AIMessage\x91\xa7content\x80\xc0\x89\xa7content"
    b"\xb1additional_kwargs\x80\xb1response_metadata\x80\xa4type\xa2ai\xa4name\xc0\xa2id\xd9'lc_"
    b"\xaatool_calls\x90\xb2invalid_tool_calls\x90\xaeusage_metadata\xc0\x81\xc4\t\xa8messages\x93\xc4\t\xa8messages\x05"
    b"\x96\x85\xa1v\x01\xa2id\xd9$1f\x98\x85\xa1v\x01\xa2id\xc0\xaechannel_values\x81\xa8messages\xc0\xa5tasks\x91\x93\xd9$-100000000001"
    b"\xa9__start__\x91\xa5:edge\xa4last\x91\x87\xa6run_id\xd9$\xacassistant_id\xd9$\xa8graph_id\xa5agent"
    b"\xaacreated_by\xa6system\xa6source\xa5input\xa4step\xaacreated_by\xa6system\xa6source\xa4loop\xa4step"
    b"\xa7parents\x80\x91\x92\xd9$-100000000002\x91\x92\xa8messages\x91\xc8"
)

# With these, zstd neither builds nor stores code tables for a short row, which makes it three times as quick.
# They are the header that ZDICT_finalizeDictionary gave for such a text, over some 3,000 rows of chats and agents.
_TABLES = bytes.fromhex(
    "37a430ecdfc6650d491098559236c0c0c0fb93eb0778897e32760c63e6308ef4356cffff49edffbb3764ad37b22d656301e926b972eadd40"
    "5b25cfae7c5a822544242144924a766c5a641f3454ec78fcd606c3000014140f4b08c62273010004a0cf158e8507e7d280448cc7400c0200"
    "046018c618038001c001049c33358000000074e94a05a453993c1e0a821885411c0571a0a1d500000000010000000400000008000000"
)

DICTIONARY = zstandard.ZstdCompressionDict(_TABLES + _COMMON_TEXT, dict_type=zstandard.DICT_TYPE_FULLDICT)
