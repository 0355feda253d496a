"""What surrounds bytes that leave the process: a format byte, compression where it gains, and a checksum."""

import threading
from zlib import crc32

import zstandard

from stepwell.checkpoint.errors import DamagedDataError

_PLAIN = b"\x01"
_COMPRESSED = b"\x02"
_WORTH_COMPRESSING = 256

# What most rows repeat, so that even one short message compresses. Changing a byte of it needs a new format byte.
_COMMON_TEXT = zstandard.ZstdCompressionDict(
    b'\xa5start\x90\xc4q{"run_id":"","attempt":1,"graph_id":"agent","modes":["values"],"answers":null}\xc0\x98\xcf'
    b'\xa6values\x90\xc4\x11{"messages":null}\xa3end\x90\xc4\x90{"status":"success","paused":false,"interrupts":{},'
    b'"checkpoint_id":"","graph_id":"agent","rolled_back":false}\xc0\xa8metadata\xa9resumable\xabstream_mode'
    b"\xb0channel_versions\xadversions_seen\xb0updated_channels\xa9__input__\xa9__start__\xaebranch:to:model"
    b"\xafbranch:to:tools\xae__pregel_tasks\xad__interrupt__\xaa__resume__\xa9__error__stepwell.types:Interrupt"
    b"\xacinput_tokens\xadoutput_tokens\xactotal_tokens\xb3input_token_details\xb4output_token_details"
    b"\xadfinish_reason\xa4stop\xaamodel_name\xaemodel_provider\xa4args\xa9tool_call\xa4role\xa4user\xa4text"
    b"\xd9\x28langchain_core.messages.tool:ToolMessage\xactool_call_id\xa8artifact\xc0\xa6status\xa7success"
    b"\xd9\x2alangchain_core.messages.human:HumanMessage\x92\xa7content\xa2id\x80\xc0\x86\xa7content"
    b"\xb1additional_kwargs\x80\xb1response_metadata\x80\xa4type\xa5human\xa4name\xc0\xa2id\xd9\x24"
    b"\xd9\x24langchain_core.messages.ai:AIMessage\xb1additional_kwargs\x80\xb1response_metadata\x80\xa4type\xa2ai"
    b"\xa4name\xc0\xa2id\xaatool_calls\x90\xb2invalid_tool_calls\x90\xaeusage_metadata\xc0"
    b"\xa1v\x01\xa2id\xd9\x24\xaechannel_values\x81\xa8messages\xc0\xa5tasks\xa5input\xa6source\xa4loop\xa4step"
    b"\xa7parents\x80\xa6run_id\xd9\x24\xacassistant_id\xd9\x24\xa8graph_id\xabrun_attempt",
    dict_type=zstandard.DICT_TYPE_RAWCONTENT,
)


class _Zstd(threading.local):
    """A zstd context serves one thread at a time."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=3, dict_data=_COMMON_TEXT).compress
        self.decompress = zstandard.ZstdDecompressor(dict_data=_COMMON_TEXT).decompress


_zstd = _Zstd()


def seal(data: bytes) -> bytes:
    if len(data) >= _WORTH_COMPRESSING and len(compressed := _zstd.compress(data)) < len(data):
        body = _COMPRESSED + compressed
    else:
        body = _PLAIN + data
    return body + crc32(body).to_bytes(4)


def unseal(sealed: bytes) -> bytes:
    body = sealed[:-4]
    if not body or crc32(body).to_bytes(4) != sealed[-4:]:
        raise DamagedDataError("Stored data is damaged: its checksum does not match.")
    if body.startswith(_PLAIN):
        return body[1:]
    if not body.startswith(_COMPRESSED):
        raise DamagedDataError(f"Stored data has format {body[0]}, which only a newer stepwell can read.")
    try:
        return _zstd.decompress(body[1:])
    except zstandard.ZstdError as error:
        raise DamagedDataError(f"Stored data is damaged: {error}") from error
