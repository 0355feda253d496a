"""Providers' own chunk shapes, as content blocks."""

import random

from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, RemoveMessage, ToolMessage

from stepwell.api.blocks import Floor
from stepwell.runs import wire
from stepwell.runs.tokens import Draft, Token


def token(message):
    return Token(wire.dumps([message, {"langgraph_node": "model"}]))


def said(*messages):
    floor = Floor()
    events = [data for message in messages for _, data in floor.add(token(message))]
    return events + [data for _, data in floor.close(None)]


def finished(events):
    return [each["content"] for each in events if each["event"] == "content-block-finish"]


def anthropic(block, call=None, **fields):
    calls = [{"index": block["index"], "id": None, "name": None, **call}] if call else []
    metadata = {"model_provider": "anthropic"}
    return AIMessageChunk(content=[block], id="m", tool_call_chunks=calls, response_metadata=metadata, **fields)


THINKS_AND_CALLS = [
    anthropic({"type": "thinking", "thinking": "Hm", "index": 0}),
    anthropic({"type": "thinking", "signature": "sig", "index": 0}),
    anthropic({"type": "text", "text": "Sure", "index": 1}),
    anthropic(
        {"type": "tool_use", "id": "c", "name": "f", "input": {}, "index": 2}, {"id": "c", "name": "f", "args": ""}
    ),
    anthropic({"type": "input_json_delta", "partial_json": '{"a"', "index": 2}, {"args": '{"a"'}),
    anthropic({"type": "input_json_delta", "partial_json": ":1}", "index": 2}, {"args": ":1}"}, chunk_position="last"),
]


def test_anthropic_thinking_text_and_a_call():
    reasoning, text, call = finished(said(*THINKS_AND_CALLS))
    assert (reasoning["type"], reasoning["reasoning"], reasoning["extras"]) == ("reasoning", "Hm", {"signature": "sig"})
    assert text == {"type": "text", "text": "Sure"}
    assert call == {"type": "tool_call", "id": "c", "name": "f", "args": {"a": 1}}


def test_arguments_that_are_not_an_object_make_an_invalid_call():
    chunk = AIMessageChunk(content="", id="m", tool_call_chunks=[{"index": 0, "id": "c", "name": "f", "args": "{oops"}])
    [block] = finished(said(chunk))
    assert (block["type"], block["args"]) == ("invalid_tool_call", "{oops")


def test_whole_messages():
    image = {"type": "image", "url": "https://example.com/a.png"}
    events = said(
        HumanMessage(["Look", image], id="h"),
        AIMessage("Yes", id="a", tool_calls=[{"id": "c", "name": "f", "args": {"n": 10**30}}]),
        ToolMessage("result", tool_call_id="c", id="t"),
        RemoveMessage(id="h"),
    )
    assert [(each["role"], each["id"]) for each in events if "role" in each] == [("human", "h"), ("ai", "a")]
    assert [block["type"] for block in finished(events)] == ["text", "image", "text", "tool_call"]
    assert finished(events)[-1]["args"] == {"n": 10**30}


def test_any_interleaving_comes_out_one_message_at_a_time():
    chance = random.Random(3)
    for _ in range(50):
        owners = [key for key in "abcd" for _ in range(chance.randint(1, 5))]
        chance.shuffle(owners)
        chunks = [
            AIMessageChunk(content=f"{key}{at} ", id=key, chunk_position=None if key in owners[at + 1 :] else "last")
            for at, key in enumerate(owners)
        ]
        deltas = [each["delta"]["text"] for each in said(*chunks) if "delta" in each]
        assert deltas == [chunk.content for chunk in sorted(chunks, key=lambda chunk: owners.index(chunk.id))]


def test_a_draft_is_what_langchain_makes_of_the_chunks():
    plain = [AIMessageChunk(content=word, id="m", response_metadata={"model_provider": "openai"}) for word in "abc"]
    for chunks in (THINKS_AND_CALLS, plain):
        draft = Draft("m")
        for chunk in chunks:
            draft.add(token(chunk).message)
        whole = sum(chunks[1:], chunks[0])
        for key in ("content", "tool_calls", "response_metadata"):
            assert draft.message()[key] == getattr(whole, key)
