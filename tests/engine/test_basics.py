"""The core promises of the library."""

import asyncio
import operator
import sqlite3
import subprocess
import sys
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

import pytest
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.runnables import Runnable
from pydantic import BaseModel

from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.graph import END, START, MessagesState, StateGraph, add_messages
from stepwell.graph.message import REMOVE_ALL_MESSAGES
from stepwell.managed.is_last_step import IsLastStep, RemainingSteps
from stepwell.types import Command, Interrupt, Send, interrupt

THREAD = {"configurable": {"thread_id": "well-1"}}


class Tank(TypedDict, total=False):
    litres: int
    notes: Annotated[list, operator.add]


class Budgeted(TypedDict):
    litres: int
    left: RemainingSteps
    final: IsLastStep


def fill(state):
    return {"litres": state["litres"] + 30}


def leak(state):
    return {"litres": state["litres"] - 4}


def note(text):
    return lambda state: {"notes": [text]}


def line(*nodes, schema=Tank, **options):
    builder = StateGraph(schema).add_sequence(nodes)
    first = nodes[0]
    builder.add_edge(START, first[0] if isinstance(first, tuple) else first.__name__)
    return builder.compile(**options)


def pump(seen, until, **options):
    """A one-node loop that records the managed values it is given."""

    def stroke(state):
        seen.append((state["left"], state["final"]))
        return {"litres": state["litres"] + 1}

    builder = StateGraph(Budgeted).add_node(stroke).add_edge(START, "stroke")
    builder.add_conditional_edges("stroke", lambda s: END if until(s) else "stroke")
    return builder.compile(**options)


# Building and running


def test_start_and_end_are_plain_strings():
    assert (START, END) == ("__start__", "__end__")


def test_compiled_graph_is_a_runnable():
    graph = line(fill, leak)
    assert type(graph).__name__ == "CompiledStateGraph"
    assert isinstance(graph, Runnable)
    assert graph.invoke({"litres": 1}) == {"litres": 27, "notes": []}
    assert asyncio.run(graph.ainvoke({"litres": 2}))["litres"] == 28
    inputs = [{"litres": 0}, {"litres": 100}]
    assert [r["litres"] for r in graph.batch(inputs)] == [26, 126]
    assert [r["litres"] for r in asyncio.run(graph.abatch(inputs))] == [26, 126]


def test_reducer_merges_and_plain_key_overwrites():
    graph = line(("a", lambda s: {"litres": 9, "notes": ["a"]}))
    assert graph.invoke({"litres": 1, "notes": ["in"]}) == {"litres": 9, "notes": ["in", "a"]}


def test_set_entry_point_equals_edge_from_start():
    graph = StateGraph(Tank).add_node(fill).set_entry_point("fill").compile(name="cistern")
    assert (graph.name, graph.invoke({"litres": 0})["litres"]) == ("cistern", 30)


@pytest.mark.parametrize("path_map", [{True: "spill", False: "hold"}, ["spill", "hold"]])
def test_conditional_edges(path_map):
    def route(state):
        full = state["litres"] > 50
        return full if isinstance(path_map, dict) else ("spill" if full else "hold")

    builder = StateGraph(Tank).add_node(fill).add_edge(START, "fill")
    for name in ("spill", "hold"):
        builder.add_node(name, note(name)).add_edge(name, END)
    graph = builder.add_conditional_edges("fill", route, path_map).compile()
    assert graph.invoke({"litres": 21}) == {"litres": 51, "notes": ["spill"]}
    assert graph.invoke({"litres": 20}) == {"litres": 50, "notes": ["hold"]}


@pytest.mark.parametrize("how", ["join", "defer"])
def test_waiting_for_uneven_branches(how):
    builder = StateGraph(Tank)
    for name in ("near", "far1", "far2"):
        builder.add_node(name, note(name))
    builder.add_node("meet", note("meet"), defer=how == "defer")
    builder.add_edge(START, "near").add_edge(START, "far1").add_edge("far1", "far2")
    if how == "join":
        builder.add_edge(["near", "far2"], "meet")
    else:
        builder.add_edge("near", "meet").add_edge("far2", "meet")
    assert builder.compile().invoke({})["notes"] == ["far1", "near", "far2", "meet"]


def test_input_output_and_context_schemas():
    class In(TypedDict):
        litres: int

    class Out(TypedDict):
        notes: Annotated[list, operator.add]

    @dataclass
    class Site:
        name: str

    def label(state: Tank, runtime):
        return {"notes": [f"{runtime.context.name}:{state['litres']}"]}

    builder = StateGraph(Tank, context_schema=Site, input_schema=In, output_schema=Out)
    graph = builder.add_node(label).add_edge(START, "label").compile()
    assert graph.invoke({"litres": 3, "notes": ["dropped"]}, context=Site("east")) == {"notes": ["east:3"]}


def test_edge_to_unknown_node_fails_compile():
    builder = StateGraph(Tank).add_node(fill).add_edge(START, "fill").add_edge("fill", "ghost")
    with pytest.raises(ValueError, match="ghost"):
        builder.compile()


def test_default_stream_is_updates_and_values_has_every_step():
    graph = line(fill, leak)
    assert list(graph.stream({"litres": 0})) == [{"fill": {"litres": 30}}, {"leak": {"litres": 26}}]
    assert [v["litres"] for v in graph.stream({"litres": 0}, stream_mode="values")] == [0, 30, 26]


def test_custom_and_messages_modes():
    from stepwell.config import get_stream_writer

    def talk(state):
        get_stream_writer()("thinking")
        return {"messages": GenericFakeChatModel(messages=iter(["water rises"])).invoke("?")}

    graph = line(talk, schema=MessagesState)
    assert list(graph.stream({"messages": []}, stream_mode="custom")) == ["thinking"]
    tokens = graph.stream({"messages": []}, stream_mode="messages")
    assert [m.content for m, _ in tokens] == ["water", " ", "rises"]


def test_drawing_and_subgraph_listing():
    inner = line(leak)
    graph = line(fill, ("inner", inner))
    assert graph.get_graph().draw_mermaid(with_styles=False).split() == (
        ["graph", "TD;", "__start__", "-->", "fill;", "fill", "-->", "inner;", "inner", "-->", "__end__;"]
    )
    assert list(graph.get_subgraphs()) == [("inner", inner)]


def test_engine_imports_no_framework_and_no_database():
    code = (
        "import sys, stepwell.graph, stepwell.func;"
        "print(any(name in sys.modules for name in ('langchain', 'langgraph', 'fastapi', 'sqlalchemy')))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


# Messages


def test_messages_state_coerces_and_can_be_extended():
    class Chat(MessagesState):
        mood: str

    graph = line(("reply", lambda s: {"messages": [("assistant", "deep")], "mood": "calm"}), schema=Chat)
    out = graph.invoke({"messages": [{"role": "user", "content": "how deep?"}]})
    assert [(type(m), m.content) for m in out["messages"]] == [(HumanMessage, "how deep?"), (AIMessage, "deep")]
    assert len({m.id for m in out["messages"]} - {None}) == 2
    assert out["mood"] == "calm"


def test_add_messages_appends_replaces_removes_and_clears():
    old = [HumanMessage("p", id="p"), AIMessage("q", id="q")]

    def merged(new):
        return [m.content for m in add_messages(old, new)]

    assert merged([AIMessage("r", id="r")]) == ["p", "q", "r"]
    assert merged([HumanMessage("P", id="p")]) == ["P", "q"]
    assert merged([RemoveMessage(id="p")]) == ["q"]
    assert merged([RemoveMessage(id=REMOVE_ALL_MESSAGES)]) == []


# Command and Send


@pytest.mark.parametrize("goto, notes", [("x", ["x"]), (["y", "x"], ["x", "y"]), (Send("y", {}), ["y"]), (END, [])])
def test_command_updates_and_routes(goto, notes):
    builder = StateGraph(Tank).add_node("valve", lambda s: Command(update={"litres": 8}, goto=goto))
    graph = builder.add_node("x", note("x")).add_node("y", note("y")).add_edge(START, "valve").compile()
    assert graph.invoke({}) == {"litres": 8, "notes": notes}


@pytest.mark.parametrize("declared_by", ["annotation", "destinations"])
def test_declared_command_targets_are_drawn(declared_by):
    def valve(state) -> Command[Literal["x", "y"]]:
        return Command(goto="x")

    builder = StateGraph(Tank).add_node("x", note("x")).add_node("y", note("y"))
    if declared_by == "annotation":
        builder.add_node(valve)
    else:
        builder.add_node("valve", lambda s: valve(s), destinations=("x", "y"))
    edges = builder.add_edge(START, "valve").compile().get_graph().edges
    assert sorted((e.target, e.conditional) for e in edges if e.source == "valve") == [("x", True), ("y", True)]


def test_command_parent_reaches_the_outer_graph():
    inner = line(("up", lambda s: Command(graph=Command.PARENT, goto="roof")))
    builder = StateGraph(Tank).add_node("inner", inner).add_node("roof", note("roof"))
    assert builder.add_edge(START, "inner").compile().invoke({}) == {"notes": ["roof"]}


def test_send_maps_private_inputs_in_one_step():
    def gauge(job, config):
        return {"notes": [(job, config["metadata"]["langgraph_step"])]}

    builder = StateGraph(Tank).add_node(gauge)
    builder.add_conditional_edges(START, lambda s: [Send("gauge", {"n": n}) for n in (7, 2, 5)], ["gauge"])
    assert builder.compile().invoke({"litres": 0})["notes"] == [({"n": 7}, 1), ({"n": 2}, 1), ({"n": 5}, 1)]


# Persistence and pausing


def test_interrupt_pauses_and_the_node_restarts_on_resume():
    entered = []

    def ask(state):
        entered.append(state["litres"])
        return {"notes": [interrupt({"level": state["litres"]})]}

    graph = line(fill, ask, checkpointer=InMemorySaver())
    paused = graph.invoke({"litres": 0}, THREAD)
    (pending,) = paused.pop("__interrupt__")
    assert isinstance(pending, Interrupt) and isinstance(pending.id, str)
    assert (pending.value, paused) == ({"level": 30}, {"litres": 30, "notes": []})
    assert graph.get_state(THREAD).next == ("ask",)
    assert graph.invoke(Command(resume="open"), THREAD) == {"litres": 30, "notes": ["open"]}
    assert entered == [30, 30]


@pytest.mark.parametrize("where", [{"interrupt_before": ["leak"]}, {"interrupt_after": ["fill"]}])
def test_static_breakpoints(where):
    graph = line(fill, leak, checkpointer=InMemorySaver(), **where)
    assert graph.invoke({"litres": 0}, THREAD) == {"litres": 30, "notes": []}
    assert graph.get_state(THREAD).next == ("leak",)
    assert graph.invoke(None, THREAD)["litres"] == 26


def test_history_is_newest_first_and_grows_per_run():
    saver = InMemorySaver()
    assert isinstance(saver, BaseCheckpointSaver)
    graph = line(fill, leak, checkpointer=saver)
    graph.invoke({"litres": 5}, THREAD)
    assert [(s.metadata["step"], s.values.get("litres"), s.next) for s in graph.get_state_history(THREAD)] == [
        (2, 31, ()),
        (1, 35, ("leak",)),
        (0, 5, ("fill",)),
        (-1, None, ("__start__",)),
    ]
    graph.invoke({"litres": 5}, THREAD)
    assert len(list(saver.list(THREAD))) == 8
    saver.delete_thread("well-1")
    assert saver.get_tuple(THREAD) is None


def test_a_thread_continues_through_reducers():
    graph = line(fill, checkpointer=InMemorySaver())
    graph.invoke({"litres": 0, "notes": ["mon"]}, THREAD)
    assert graph.invoke({"litres": 500, "notes": ["tue"]}, THREAD) == {"litres": 530, "notes": ["mon", "tue"]}
    assert graph.invoke({"litres": 0}, {"configurable": {"thread_id": "other"}})["notes"] == []


def test_update_state_and_replay():
    graph = line(fill, leak, checkpointer=InMemorySaver())
    graph.invoke({"litres": 0}, THREAD)
    before_leak = list(graph.get_state_history(THREAD))[1]
    graph.update_state(THREAD, {"litres": 77}, as_node="leak")
    state = graph.get_state(THREAD)
    assert (state.values["litres"], state.next) == (77, ())
    assert graph.invoke(None, before_leak.config)["litres"] == 26


def test_state_api_needs_a_checkpointer():
    with pytest.raises(ValueError, match="checkpointer"):
        line(fill).get_state(THREAD)


def test_unserialisable_state_is_a_type_error():
    with pytest.raises(TypeError):
        line(("a", lambda s: {"litres": object()}), checkpointer=InMemorySaver()).invoke({}, THREAD)


def test_sqlite_pause_survives_a_new_connection(tmp_path):
    from stepwell.checkpoint.sqlite import SqliteSaver

    path = str(tmp_path / "threads.db")
    nodes = (fill, ("ask", lambda s: {"notes": [interrupt("drain?")]}))
    with SqliteSaver.from_conn_string(path) as saver:
        assert isinstance(saver, BaseCheckpointSaver)
        line(*nodes, checkpointer=saver).invoke({"litres": 1}, THREAD)
    connection = sqlite3.connect(path, check_same_thread=False)
    saver = SqliteSaver(connection)
    graph = line(*nodes, checkpointer=saver)
    assert graph.get_state(THREAD).next == ("ask",)
    assert graph.invoke(Command(resume="no"), THREAD) == {"litres": 31, "notes": ["no"]}
    assert len(list(saver.list(THREAD))) == 4
    connection.close()


def test_async_sqlite_saver():
    from stepwell.checkpoint.sqlite.aio import AsyncSqliteSaver

    async def main():
        async with AsyncSqliteSaver.from_conn_string(":memory:") as saver:
            graph = line(fill, checkpointer=saver)
            await graph.ainvoke({"litres": 2}, THREAD)
            return (await graph.aget_state(THREAD)).values

    assert asyncio.run(main()) == {"litres": 32, "notes": []}


# Step budget


def test_is_last_step_allows_a_clean_stop():
    assert pump([], lambda s: s["final"]).invoke({"litres": 0}, {"recursion_limit": 8}) == {"litres": 7}


def test_each_run_on_a_thread_gets_its_own_budget():
    seen = []
    graph = pump(seen, lambda s: s["litres"] == 2, checkpointer=InMemorySaver())
    for limit in (25, 25, 6):
        graph.invoke({"litres": 0}, {**THREAD, "recursion_limit": limit})
    assert [left for left, _ in seen] == [24, 23, 24, 23, 5, 4]


def test_managed_keys_ignore_writes_and_are_never_saved():
    graph = line(
        ("cheat", lambda s: {"left": 999, "final": True}),
        ("read", lambda s: {"litres": (s["left"], s["final"]) == (8, False)}),
        schema=Budgeted,
        checkpointer=InMemorySaver(),
    )
    assert graph.invoke({"litres": 0}, {**THREAD, "recursion_limit": 10}) == {"litres": True}
    assert {key for s in graph.get_state_history(THREAD) for key in s.values} == {"litres"}


def test_managed_values_in_pydantic_and_dataclass_state():
    class Model(BaseModel):
        seen: str = ""
        final: IsLastStep = False

    @dataclass
    class Record:
        seen: str = ""
        final: IsLastStep = False

    for schema in (Model, Record):
        graph = line(("a", lambda s: {"seen": str(s.final)}), schema=schema)
        assert graph.invoke({"seen": ""}, {"recursion_limit": 2}) == {"seen": "True"}


def test_short_import_path_for_managed_values():
    from stepwell.managed import IsLastStep as A
    from stepwell.managed import RemainingSteps as B

    assert (IsLastStep, RemainingSteps) == (A, B)


def test_managed_values_are_an_open_mechanism():
    from stepwell.managed.base import ManagedValue
    from stepwell.managed.is_last_step import IsLastStepManager, RemainingStepsManager

    class Doubled(ManagedValue[int]):
        @staticmethod
        def get(scratchpad):
            return 2 * (scratchpad.stop - scratchpad.step)

    class Gauges(TypedDict, total=False):
        seen: list
        doubled: Annotated[int, Doubled]
        left: Annotated[int, RemainingStepsManager]
        final: Annotated[bool, IsLastStepManager]

    graph = line(("read", lambda s: {"seen": [s["doubled"], s["left"], s["final"]]}), schema=Gauges)
    assert graph.invoke({}, {"recursion_limit": 9}) == {"seen": [16, 8, False]}


def test_ephemeral_value_from_its_own_module_lasts_one_step():
    from stepwell.channels.ephemeral_value import EphemeralValue

    class Signal(Tank, total=False):
        flag: Annotated[str | None, EphemeralValue]

    def look(state):
        return {"notes": [state.get("flag")]}

    graph = line(("raise", lambda s: {"flag": "up"}), ("first", look), ("second", look), schema=Signal)
    assert graph.invoke({})["notes"] == ["up", None]
