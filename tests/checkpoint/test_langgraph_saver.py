"""Genuine LangGraph graphs on stepwell's storage."""

import asyncio
import operator
import sys
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt

from stepwell.checkpoint.errors import UnloadableClassError
from stepwell.checkpoint.sql import SqlSaver
from stepwell.db import open_database
from stepwell.registry.langgraph_saver import LangGraphSaver
from tests.checkpoint.support import noise, on_sql, on_sqlite, statements, stored_bytes

THREAD = {"configurable": {"thread_id": "t"}}


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def calls(name, **args):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"call-{name}"}])


@tool
def refund(amount: int) -> str:
    """Pay money back."""
    return f"{amount} {interrupt('refund?')}"


def extend(items, batches):
    return [*items, *(item for batch in batches for item in batch)]


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(extend, snapshot_frequency=7)]


class TranscriptState(TypedDict):
    messages: Annotated[list, TranscriptChannel]


def single(schema, node, saver=None):
    return StateGraph(schema).add_node("reply", node).add_edge(START, "reply").compile(checkpointer=saver)


def reply(state):
    return {"messages": [AIMessage(noise(len(state["messages"]), 1000), id=f"ai{len(state['messages'])}")]}


def turn(number):
    return {"messages": [HumanMessage(noise(f"human{number}", 1000), id=f"human{number}")]}


@on_sql
def test_the_conformance_suite_passes(saver):
    @checkpointer_test(name="stepwell")
    async def make():
        yield LangGraphSaver(saver)

    report = asyncio.run(validate(make))
    assert {name: result.failures for name, result in report.results.items() if not result.passed} == {}


@on_sqlite
@pytest.mark.parametrize(
    ("shape", "is_async"),
    [("chat", True), ("whole list", False), ("subgraph", True), ("delta channel", True), ("transcript", False)],
)
def test_storage_grows_with_the_text(saver, shape, is_async):
    schema = {"delta channel": DeltaState, "transcript": TranscriptState}.get(shape, MessagesState)
    node = {
        "whole list": lambda state: {"messages": state["messages"] + reply(state)["messages"]},
        "subgraph": single(MessagesState, reply),
    }.get(shape, reply)
    graph = single(schema, node, LangGraphSaver(saver))

    async def chat():
        for number in range(30):
            await graph.ainvoke(turn(number), THREAD) if is_async else graph.invoke(turn(number), THREAD)

    asyncio.run(chat())
    assert len(graph.get_state(THREAD).values["messages"]) == 60
    assert stored_bytes(saver) < (4 if shape == "subgraph" else 2.5) * 60_000


@on_sql
@pytest.mark.parametrize("schema", [MessagesState, DeltaState, TranscriptState])
def test_history_edits_and_forks_read_as_on_langgraphs_own_saver(saver, schema):
    def play(checkpointer):
        graph = single(schema, reply, checkpointer)
        for number in range(6):
            graph.invoke(turn(number), THREAD)
        earlier = list(graph.get_state_history(THREAD))[6].config
        graph.invoke(turn("fork"), earlier)
        graph.update_state(THREAD, {"messages": [HumanMessage("edited", id="human1")]})
        graph.update_state(earlier, None, as_node="__copy__")
        graph.invoke({"messages": [RemoveMessage("human0")]}, THREAD, durability="exit")
        return graph, [(each.values, each.next, each.metadata["step"]) for each in graph.get_state_history(THREAD)]

    graph, history = play(LangGraphSaver(saver))
    assert history == play(InMemorySaver())[1]
    graph.checkpointer.prune(["t"])
    assert graph.get_state(THREAD).values == history[0][0]
    assert len(list(graph.get_state_history(THREAD))) < len(history) / 2
    assert len(graph.invoke(turn("last"), THREAD)["messages"]) == len(history[0][0]["messages"]) + 2


@on_sqlite
def test_a_delta_channel_is_read_in_a_few_queries(saver):
    class Unbroken(TypedDict):
        messages: Annotated[list, DeltaChannel(extend, snapshot_frequency=1000)]

    graph = single(Unbroken, reply, LangGraphSaver(saver))
    for number in range(30):
        graph.invoke(turn(number), THREAD)
    with statements() as seen:
        assert len(graph.get_state(THREAD).values["messages"]) == 60
    assert 0 < len(seen) <= 6


@on_sql
def test_sends_errors_and_pauses_survive(saver):
    class State(TypedDict):
        log: Annotated[list, operator.add]

    failures = [ConnectionError("down")]

    def work(arg):
        if arg == (2,) and failures:
            raise failures.pop()
        return {"log": [interrupt("ok?") if arg == (1,) else arg]}

    builder = StateGraph(State).add_node(work)
    builder.add_conditional_edges(START, lambda state: [Send("work", (number,)) for number in range(3)])
    graph = builder.compile(checkpointer=LangGraphSaver(saver))
    with pytest.raises(ConnectionError):
        graph.invoke({}, THREAD)
    assert graph.get_state(THREAD).tasks[2].error == "ConnectionError('down')"
    assert graph.invoke(None, THREAD)["__interrupt__"][0].value == "ok?"
    assert graph.invoke(Command(resume="yes"), THREAD) == {"log": [(0,), "yes", (2,)]}


@on_sqlite
def test_secrets_stay_out_of_metadata(saver):
    graph = single(MessagesState, reply, LangGraphSaver(saver, secret_keys={"pin"}))
    graph.invoke(turn(0), {"configurable": {"thread_id": "t", "api_key": "x", "pin": "y", "tone": "dry"}})
    assert graph.get_state(THREAD).metadata.keys() & {"api_key", "pin", "tone"} == {"tone"}


@dataclass
class Receipt:
    total: int


@on_sqlite
def test_a_missing_class_is_shown_but_not_run(saver, monkeypatch):
    schema = TypedDict("State", {"receipt": object})  # noqa: UP013
    single(schema, lambda state: {"receipt": Receipt(3)}, LangGraphSaver(saver)).invoke({}, THREAD)
    monkeypatch.setitem(sys.modules, Receipt.__module__, None)
    assert single(schema, lambda state: {}, LangGraphSaver(saver)).get_state(THREAD).values == {"receipt": {"total": 3}}
    with pytest.raises(UnloadableClassError, match="Receipt"):
        single(schema, lambda state: {}, LangGraphSaver(saver, strict=True)).invoke({}, THREAD)


def after_restart(url, make_agent, given, *, prune=False):
    async def run():
        database = open_database(url)
        await database.migrate()
        try:
            saver = LangGraphSaver(SqlSaver(database), strict=True)
            if prune:
                await saver.aprune(["t"])
            return await make_agent(saver).ainvoke(given, THREAD)
        finally:
            await database.close()
            database.portal.close()

    return asyncio.run(run())


def test_a_langchain_agent_resumes_after_a_restart(database_url):
    from langchain.agents import create_agent

    model = Scripted(messages=iter([calls("refund", amount=5), AIMessage("done")]))

    def agent(saver):
        return create_agent(model, [refund], checkpointer=saver)

    assert after_restart(database_url, agent, turn(0))["__interrupt__"][0].value == "refund?"
    messages = after_restart(database_url, agent, Command(resume="approved"))["messages"]
    assert [message.content for message in messages[2:]] == ["5 approved", "done"]


def test_a_deep_agent_paused_in_a_subagent_resumes_after_a_restart_and_a_prune(database_url):
    from deepagents import create_deep_agent

    steps = [
        calls("write_file", file_path="/a.txt", content="hello"),
        calls("task", description="pay", subagent_type="clerk"),
    ]
    lead = Scripted(messages=iter([*steps, AIMessage("done")]))
    clerk = Scripted(messages=iter([calls("refund", amount=5), AIMessage("paid")]))
    subagent = {"name": "clerk", "description": "Pays.", "system_prompt": "Pay.", "tools": [refund], "model": clerk}

    def agent(saver):
        return create_deep_agent(lead, subagents=[subagent], checkpointer=saver)

    assert after_restart(database_url, agent, turn(0))["__interrupt__"][0].value == "refund?"
    state = after_restart(database_url, agent, Command(resume="approved"), prune=True)
    assert [message.content for message in state["messages"][-2:]] == ["paid", "done"]
    assert len(state["messages"]) == 6
    assert list(state["files"]) == ["/a.txt"]
