"""Streams and callbacks."""

import asyncio
import threading
from typing import Annotated, TypedDict

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk

from stepwell.graph import END, MessagesState
from stepwell.graph.ui import delete_ui_message, push_ui_message, ui_message_reducer
from stepwell.types import TracePolicy, omit_payload
from tests.engine.graphs import Form, T, asks, fails, saved, shape, wire


def test_debug_mode_wraps_only_checkpoints_and_tasks(run):
    events = run.stream(saved(wire("^>a", a=lambda s, writer: writer("ping"))), {}, T, stream_mode="debug")
    assert [(e["step"], e["type"]) for e in events] == [
        (-1, "checkpoint"), (0, "checkpoint"), (1, "task"), (1, "task_result"), (1, "checkpoint"),
    ]  # fmt: skip
    assert all(set(e) == {"step", "type", "timestamp", "payload"} for e in events)


def test_v1_tuple_shapes(run):
    graph, chunk = wire("^>a").compile(), {"a": {"log": ["a"]}}
    assert run.stream(graph, {}, stream_mode=["updates"]) == [("updates", chunk)]
    assert run.stream(graph, {}, subgraphs=True) == [((), chunk)]
    assert run.stream(graph, {}, stream_mode=["updates"], subgraphs=True) == [((), "updates", chunk)]
    assert run.invoke(graph, {}, stream_mode="updates") == [chunk]


def test_v2_parts_and_output(run):
    graph = saved(wire("^>a", a=asks("q")))
    parts = run.stream(graph, {"x": 1}, T, stream_mode=["values", "updates"], version="v2")
    pending, values = graph.get_state(T).interrupts, {"log": [], "x": 1}
    assert parts == [
        {"type": "values", "ns": (), "data": values, "interrupts": ()},
        {"type": "updates", "ns": (), "data": {"__interrupt__": pending}},
        {"type": "values", "ns": (), "data": values, "interrupts": pending},
    ]
    out = run.invoke(graph, None, T, version="v2")
    assert (out.value, out.interrupts) == (values, pending)
    assert run.invoke(wire("^>a", Form).compile(), {"n": "2"}, version="v2").value == Form(n=2, log=["a"])


def test_custom_chunks_arrive_while_the_node_is_running():
    received = threading.Event()

    def node(state, writer):
        writer("early")
        return {"x": received.wait(5)}

    chunks = []
    for _, chunk in wire("^>a", a=node).compile().stream({}, stream_mode=["custom", "updates"]):
        chunks.append(chunk)
        received.set()
    assert chunks == ["early", {"a": {"x": True}}]


def speak(text, **config):
    return GenericFakeChatModel(messages=iter([text])).with_config(**config).invoke("?")


def test_tokens_stream_from_plain_invoke_without_repeating_the_message(run):
    def node(state):
        return {"messages": [*state["messages"], speak("low tide"), AIMessage("typed")]}

    events = run.stream(wire("^>a", MessagesState, a=node).compile(), {"messages": ["hi"]}, stream_mode="messages")
    assert [(type(m).__name__, m.content) for m, _ in events] == [
        ("AIMessageChunk", "low"), ("AIMessageChunk", " "), ("AIMessageChunk", "tide"), ("AIMessage", "typed"),
    ]  # fmt: skip
    assert {(meta["langgraph_node"], meta["langgraph_step"]) for _, meta in events} == {("a", 1)}
    assert len({m.id for m, _ in events} - {None}) == 2


def test_nostream_tag_silences_a_model(run):
    graph = wire("^>a", a=lambda s: {"x": speak("hush", tags=["nostream"]).content + speak("loud").content}).compile()
    assert [m.content for m, _ in run.stream(graph, {}, stream_mode="messages")] == ["loud"]


def test_subgraph_tokens_and_custom_chunks_need_subgraphs_true(run):
    inner = wire("^>i", i=lambda s, writer: writer("c") or {"x": speak("deep").content}).compile()
    graph, modes = wire("^>s", s=inner).compile(), ["messages", "custom"]
    assert run.stream(graph, {}, stream_mode=modes) == []
    events = run.stream(graph, {}, stream_mode=modes, subgraphs=True)
    assert [(shape(ns), mode) for ns, mode, _ in events] == [(("s:*",), "custom"), (("s:*",), "messages")]


def test_astream_events_reports_graph_and_node_runs():
    async def main():
        graph = wire("^>a").compile(name="g")
        return [(e["event"][9:], e["name"]) async for e in graph.astream_events({}, version="v2")]

    assert asyncio.run(main()) == [
        ("start", "g"), ("start", "a"), ("stream", "a"), ("end", "a"), ("stream", "g"), ("end", "g"),
    ]  # fmt: skip


def test_the_next_step_waits_for_the_consumer_and_closing_ends_the_run(saver):
    ran = []
    graph = saved(wire("^>a a>b", b=ran.append), saver)
    chunks = graph.stream({}, T)
    assert next(chunks) == {"a": {"log": ["a"]}}
    chunks.close()
    assert (ran, graph.get_state(T).next) == ([], ("b",))


def test_closing_an_async_stream_cancels_the_running_node():
    events = []

    async def talk(state, writer):
        writer("hello")
        try:
            await asyncio.sleep(30)
        finally:
            events.append("stopped")

    async def main():
        chunks = wire("^>a", a=talk).compile().astream({}, stream_mode="custom")
        events.append(await anext(chunks))
        await chunks.aclose()
        events.append("closed")

    asyncio.run(main())
    assert events == ["hello", "stopped", "closed"]


def test_an_update_arrives_while_a_sibling_is_running():
    received = threading.Event()
    chunks = []
    for chunk in wire("^>a ^>b", a=lambda s: {"x": received.wait(10)}).compile().stream({}):
        chunks.append(chunk)
        received.set()
    assert chunks == [{"b": {"log": ["b"]}}, {"a": {"x": True}}]


def test_chunks_before_a_failure_are_delivered_first():
    chunks = wire("^>a", a=lambda s, writer: fails(writer("last words"))).compile().stream({}, stream_mode="custom")
    assert next(chunks) == "last words"
    with pytest.raises(ValueError):
        next(chunks)


def test_chunks_carry_the_id_that_the_provider_gave_in_the_first(run):
    class Naming(GenericFakeChatModel):
        def _stream(self, *args, **kwargs):
            yield ChatGenerationChunk(message=AIMessageChunk("a", id="msg_1"))
            yield ChatGenerationChunk(message=AIMessageChunk("b"))

    graph = wire("^>a", MessagesState, a=lambda s: {"messages": Naming(messages=iter([])).invoke("?")}).compile()
    chunks = run.stream(graph, {}, stream_mode=["messages", "values"])
    assert {data[0].id for mode, data in chunks if mode == "messages"} == {"msg_1"} == {chunks[-1][1]["messages"][0].id}


def test_output_keys_and_printing(run, capsys):
    graph = wire("^>a a>b", b=lambda s: {"x": 1}).compile()
    assert run.invoke(graph, {}, output_keys="log", print_mode="updates") == ["a"]
    assert run.stream(graph, {}, output_keys=["x"], stream_mode="values") == [{"x": 1}]
    assert capsys.readouterr().out.count("[updates]") == 2


class Chains(BaseCallbackHandler):
    run_inline = True

    def __init__(self):
        self.names, self.tree, self.ends = {}, [], []

    def on_chain_start(self, serialized, inputs, *, run_id, parent_run_id, name, **kwargs):
        self.names[run_id] = name
        self.tree.append((self.names.get(parent_run_id), name, inputs))

    def on_chat_model_start(self, serialized, messages, *, parent_run_id, **kwargs):
        self.tree.append((self.names[parent_run_id], "model", None))

    def on_chain_end(self, outputs, *, run_id, **kwargs):
        self.ends.append(self.names[run_id])


def test_callbacks_see_graphs_nodes_routers_and_models_as_a_tree(run):
    def choose(state):
        return END

    inner = wire("^>i", i=lambda s: {"x": speak("hi").content}).compile(name="inner")
    options = {"s": {"trace_policy": TracePolicy(process_inputs=omit_payload)}}
    graph, chains = wire("^>s", s=inner, options=options).add_conditional_edges("s", choose).compile(name="g"), Chains()
    tokens = run.stream(graph, {"x": 1}, {"callbacks": [chains]}, stream_mode="messages", subgraphs=True)
    assert [edge[:2] for edge in chains.tree] == [
        (None, "g"), ("g", "s"), ("s", "inner"), ("inner", "i"), ("i", "model"), ("s", "choose"),
    ]  # fmt: skip
    assert (chains.tree[1][2], chains.ends, len(tokens)) == ({}, ["i", "inner", "choose", "s", "g"], 1)


def test_ui_messages_are_streamed_and_kept(run):
    class Screen(TypedDict):
        ui: Annotated[list, ui_message_reducer]

    def show(state):
        push_ui_message("card", {"a": 1}, id="c")
        push_ui_message("card", {"b": 2}, id="c", merge=True)
        delete_ui_message(push_ui_message("spinner", {})["id"])

    chunks = run.stream(wire("^>a", Screen, a=show).compile(), {}, stream_mode=["custom", "values"])
    assert [mode for mode, _ in chunks] == [*["custom"] * 4, "values"]
    assert [(ui["id"], ui["props"]) for ui in chunks[-1][1]["ui"]] == [("c", {"a": 1, "b": 2})]


@pytest.mark.anyio
async def test_tokens_are_delivered_while_a_model_that_never_waits_is_still_making_them():
    made = []

    class Hasty(GenericFakeChatModel):
        async def _astream(self, *args, **kwargs):
            for number in range(1000):
                made.append(str(number))
                yield ChatGenerationChunk(message=AIMessageChunk(made[-1]))

    async def speak(state):
        return {"messages": await Hasty(messages=iter([])).ainvoke("?")}

    chunks = wire("^>a", MessagesState, a=speak).compile().astream({}, stream_mode="messages")
    heard = [(message.content, len(made)) async for message, _ in chunks if message.content]
    assert [text for text, _ in heard] == made
    assert heard[0][1] < 500


@pytest.mark.anyio
async def test_a_model_that_blocks_an_async_node_keeps_its_tokens_in_order():
    text = " ".join(map(str, range(200)))

    async def speak(state):
        return {"messages": GenericFakeChatModel(messages=iter([text])).invoke("?")}

    chunks = wire("^>a", MessagesState, a=speak).compile().astream({}, stream_mode="messages")
    assert "".join([message.content async for message, _ in chunks]) == text
