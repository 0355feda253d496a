"""The adapter, on LangGraph's real engine and a real database."""

import asyncio
import json
import operator
from contextlib import suppress
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.untracked_value import UntrackedValue
from langgraph.errors import GraphRecursionError
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Send as TheirSend
from langgraph.types import interrupt

from stepwell.checkpoint.queries import insert_rows
from stepwell.checkpoint.sql import SqlSaver
from stepwell.db import open_database
from stepwell.engine.host import Host
from stepwell.errors import GraphDrained, InvalidUpdateError, UnknownCheckpointError
from stepwell.registry.events import run_graph
from stepwell.registry.langgraph_graph import langgraph_binder
from stepwell.registry.protocol import schemas
from stepwell.runtime import RunControl, ServerInfo
from stepwell.store.memory import InMemoryStore
from stepwell.types import Command, Interrupt, Send, StateSnapshot

pytestmark = pytest.mark.anyio

MODES = ["values", "updates", "messages", "custom", "tasks", "checkpoints", "debug", "tools"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Log(TypedDict):
    log: Annotated[list, operator.add]


def extend(log, writes):
    return [*log, *(entry for write in writes for entry in write)]


class DeltaLog(TypedDict):
    log: Annotated[list, DeltaChannel(extend)]


def say(word):
    return lambda state: {"log": [word]}


def ask(*questions):
    return lambda state: {"log": [interrupt(question) for question in questions]}


def chain(state=Log, /, **nodes):
    return StateGraph(state).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def side_by_side(state=Log, /, **nodes):
    builder = StateGraph(state)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder


def answer(result, **by_question):
    asked = [each for questions in result.interrupts.values() for each in questions]
    return {each.id: by_question[each.value] for each in asked if each.value in by_question}


def questions(result):
    return sorted(each.value for asked in result.interrupts.values() for each in asked)


class Attempt(SqlSaver):
    """Keeps rows as a server does, until a read needs them. Its process dies after commit number `dies_after`."""

    due = True

    def __init__(self, database, dies_after=None):
        super().__init__(database, self)
        self.rows, self.commits, self.reads, self.dies_after = [], 0, 0, dies_after
        self.turn = asyncio.Lock()

    def add(self, row):
        self.rows.append(row)

    async def aflush(self):
        await asyncio.sleep(0)
        async with self.turn:
            if self.rows and self.commits == self.dies_after:
                raise ConnectionAbortedError
            if rows := self.rows:
                self.rows, self.commits = [], self.commits + 1
                await self.database.write(insert_rows, rows)

    async def before_read(self):
        self.reads += 1
        await self.aflush()


class Thread:
    """Drives one thread the way the server does, and listens to its runs."""

    def __init__(self, database, builder, name="t"):
        self.database, self.bind, self.runs = database, langgraph_binder(builder), 0
        self.config = {"configurable": {"thread_id": name}}
        self.graph = self.bind(SqlSaver(database), None)
        self.chunks, self.states = [], []

    def chunk(self, mode, ns, data):
        self.chunks.append((mode, ns, data))

    def values(self, ns, values, interrupts, checkpoint_id):
        self.states.append((ns, json.loads(json.dumps(values, default=repr)), interrupts, checkpoint_id))

    async def run(self, given, *, again=False, saver=None, config=None, host=None, store=None, **options):
        self.runs += not again
        config = {**(config or {}), "metadata": {"run_id": f"run-{self.runs}"}}
        config["configurable"] = config.get("configurable", {}) | self.config["configurable"]
        graph = self.bind(saver or SqlSaver(self.database), store)
        return await run_graph(graph, given, config, host=Host(self, **(host or {})), **options)

    async def state(self):
        return await self.graph.aget_state(self.config)


@pytest.fixture
async def thread(tmp_path):
    database = open_database(f"sqlite:///{tmp_path / 'threads.db'}")
    await database.migrate()
    yield lambda *args: Thread(database, *args)
    await database.close()


@pytest.mark.parametrize("durability", [None, "sync", "exit"])
@pytest.mark.parametrize("value", [None, {}, False, {"a": 1}])
async def test_any_value_answers_and_a_pause_costs_no_read(thread, value, durability):
    t = thread(chain(a=say("a"), q=ask("ok?")))
    saver = Attempt(t.database)
    paused = await t.run({"log": []}, saver=saver, durability=durability)
    assert (paused.output, paused.next) == ({"log": ["a"]}, ("q",))
    assert saver.reads == 1 or durability == "exit"
    state = await t.state()
    assert isinstance(state, StateSnapshot) and isinstance(state.interrupts[0], Interrupt)
    assert paused.interrupts == {state.tasks[0].id: state.interrupts}
    done = await t.run(Command(resume={state.interrupts[0].id: value}), durability=durability)
    assert done == ({"log": ["a", value]}, (), {})


async def test_answering_one_question_of_two_leaves_the_other(thread):
    t = thread(side_by_side(x=ask("x"), y=ask("y")))
    paused = await t.run({"log": []})
    half = await t.run(Command(resume=answer(paused, x=1)))
    assert (half.output, half.next, questions(half)) == ({"log": [1]}, ("y",), ["y"])
    assert [each.value for each in (await t.state()).interrupts] == ["y"]


@pytest.mark.parametrize("nested", [False, True])
async def test_an_answer_that_a_failed_node_took_cannot_be_given_again(thread, nested):
    failures = [ValueError("once")]

    def node(state):
        first = interrupt("quote")
        if failures:
            raise failures.pop()
        return {"log": [first, interrupt("charge")]}

    t = thread(chain(inner=chain(node=node).compile()) if nested else chain(node=node))
    paused = await t.run({"log": []})
    with pytest.raises(ValueError, match="once"):
        await t.run(Command(resume=answer(paused, quote="yes")))
    assert (await t.state()).interrupts == ()
    paused = await t.run(None)
    assert questions(paused) == ["charge"]
    assert (await t.run(Command(resume=answer(paused, charge="no")))).output == {"log": ["yes", "no"]}


async def test_a_rejected_answer_leaves_its_question_open(thread):
    t = thread(chain(q=lambda state: {"log": [interrupt("age", response_schema=int)]}))
    paused = await t.run({"log": []})
    with pytest.raises(ValueError, match="valid integer"):
        await t.run(Command(resume=answer(paused, age="old")))
    assert (await t.state()).interrupts[0].response_schema == {"type": "integer"}
    assert (await t.run(Command(resume=answer(paused, age=7)))).output == {"log": [7]}


class Two(TypedDict, total=False):
    log: Annotated[list, operator.add]
    notes: Annotated[list, operator.add]


@pytest.mark.parametrize("durability", [None, "exit"])
@pytest.mark.parametrize("nested", [False, True])
async def test_after_a_crash_at_any_commit_each_answer_counts_exactly_once(thread, nested, durability):
    inner = side_by_side(x=ask("quote", "charge"), y=ask("email"))
    builder = (
        chain(Two, inner=inner.compile()) if nested else side_by_side(Two, x=ask("quote", "charge"), y=ask("email"))
    )
    for dies_after in range(20):
        t = thread(builder, f"t{dies_after}")
        paused = await t.run({"log": []})
        command = Command(resume=answer(paused, quote="q", email="e"), update={"notes": ["n"]})
        saver = Attempt(t.database, dies_after)
        with suppress(ConnectionAbortedError):
            await t.run(command, saver=saver, durability=durability)
        paused = await t.run(None if saver.commits else command, again=True)
        assert questions(paused) == ["charge"]
        done = await t.run(Command(resume=answer(paused, charge="c")))
        assert done.output == {"log": ["q", "c", "e"], "notes": ["n"]}
        if not saver.rows:
            break
    assert dies_after > 1


@pytest.mark.parametrize("breakpoint", [{"interrupt_before": ["b"]}, {"interrupt_after": ["a"]}])
async def test_a_recovered_run_does_not_pass_a_breakpoint(thread, breakpoint):
    t = thread(chain(a=say("a"), b=say("b")))
    held = ({"log": ["a"]}, ("b",), {})
    assert await t.run({"log": []}, **breakpoint) == held
    assert await t.run(None, again=True, **breakpoint) == held
    assert await t.run(None, **breakpoint) == ({"log": ["a", "b"]}, (), {})


async def test_a_drained_run_continues_with_what_was_left_of_its_budget(thread):
    control = RunControl()

    def step(state):
        if len(state["log"]) == 3:
            control.request_drain("deploy")
        return {"log": [0]}

    t = thread(chain(step=step).add_edge("step", "step"))
    with pytest.raises(GraphDrained, match="deploy"):
        await t.run(
            {"log": []}, config={"recursion_limit": 10}, control=control, host={"server_info": ServerInfo("a", "g")}
        )
    with pytest.raises(GraphRecursionError):
        await t.run(None, again=True, config={"recursion_limit": 10}, host={"steps_used": 4})
    assert len((await t.state()).values["log"]) == 10


async def test_goto_end_finishes_a_paused_thread(thread):
    t = thread(side_by_side(a=say("a"), q=ask("ok?")))
    await t.run({"log": []})
    done = await t.run(Command(goto=["__end__"], update=[["log", ["resolved"]]]), stream_mode=["values"])
    assert (sorted(done.output["log"]), done.next, done.interrupts) == (["a", "resolved"], (), {})
    assert (await t.state()).values == done.output == t.states[-1][1]


async def test_sends_are_converted_and_limited(thread):
    t = thread(chain(a=say("a")).add_node("echo", lambda word: {"log": [word]}))
    await t.run({"log": []})
    assert (await t.run(Command(goto=Send("echo", "hi")))).output == {"log": ["a", "hi"]}
    wide = thread(
        chain(a=say("a")).add_node("b", say("b")).add_conditional_edges("a", lambda _: [TheirSend("b", 0)] * 4), "w"
    )
    with pytest.raises(InvalidUpdateError, match="over the limit of 3"):
        await wide.run({"log": []}, host={"max_tasks": 3})


@pytest.mark.parametrize("state", [Log, DeltaLog])
async def test_values_name_a_checkpoint_only_if_it_holds_them(thread, state):
    inner = chain(i=say("i"), j=say("j")).compile()
    t = thread(chain(state, a=say("a"), inner=inner, q=ask("ok?")).add_node("b", say("b")).add_edge("inner", "b"))
    saver = Attempt(t.database)
    saver.due = False
    options = {"stream_mode": ["values"], "subgraphs": True, "saver": saver}
    paused = await t.run({"log": ["in"]}, **options)
    await t.run(Command(resume=answer(paused, **{"ok?": 1}), update={"log": ["edit"]}), **options)
    await saver.aflush()
    named = [(ns, values, checkpoint_id) for ns, values, _, checkpoint_id in t.states if checkpoint_id]
    for ns, values, checkpoint_id in named:
        where = {"thread_id": "t", "checkpoint_ns": "|".join(ns), "checkpoint_id": checkpoint_id}
        assert (await t.graph.aget_state({"configurable": where})).values == values
    assert len([ns for ns, *_ in named if not ns]) >= 4 and any(ns for ns, *_ in named)
    assert [each.value for _, _, asked, _ in t.states for each in asked] == ["ok?"]
    assert not any("__interrupt__" in values for _, values, *_ in t.states)
    latest = (await SqlSaver(t.database).aget_latest(["t"]))["t"]
    assert await t.graph.values_of(latest) == t.states[-1][1]


async def test_values_that_are_never_stored_name_no_checkpoint(thread):
    class Fleeting(TypedDict):
        client: Annotated[list, UntrackedValue]

    t = thread(chain(Fleeting, a=lambda state: {"client": []}))
    await t.run({}, stream_mode=["values"])
    assert t.states[-1] == ((), {"client": []}, (), None)


async def test_secrets_reach_the_node_and_nothing_else(thread):
    def node(state, config, runtime):
        assert (config["configurable"]["api_key"], config["configurable"]["pin"]) == ("hush-1", "hush-2")
        runtime.store.put(("seen",), "info", {"graph": runtime.server_info.graph_id, "user": runtime.server_info.user})
        return {"messages": [AIMessage("hello")]}

    t, store = thread(chain(MessagesState, inner=chain(MessagesState, node=node).compile())), InMemoryStore()
    await t.run(
        {"messages": []},
        config={"configurable": {"api_key": "hush-1", "pin": "hush-2", "colour": "red"}},
        host={"secret_keys": frozenset({"pin"}), "server_info": ServerInfo("a", "g", "someone")},
        store=store,
        stream_mode=[*MODES, "events"],
        subgraphs=True,
    )
    stored = [saved.metadata async for saved in SqlSaver(t.database).alist(None)]
    assert "hush" not in repr([t.chunks, stored]) and stored[0]["colour"] == "red"
    assert {"events", "messages", "checkpoints", "debug"} <= {mode for mode, _, _ in t.chunks}
    assert store.get(("seen",), "info").value == {"graph": "g", "user": "someone"}


async def test_only_the_modes_asked_for_are_heard(thread):
    def double(n: int) -> int:
        """Double a number."""
        return 2 * n

    t = thread(chain(MessagesState, tools=ToolNode([double])))
    call = AIMessage("", tool_calls=[{"name": "double", "args": {"n": 2}, "id": "c"}])
    await t.run({"messages": [call]}, stream_mode=["tools"])
    assert [(mode, data["event"]) for mode, _, data in t.chunks] == [
        ("tools", "tool-started"),
        ("tools", "tool-finished"),
    ]
    assert t.states == []


async def test_an_entrypoint_pauses_and_returns_its_value(thread):
    calls = []

    @task
    def confirm(question):
        return interrupt(question)

    @entrypoint()
    def flow(n: int) -> list:
        return [task(lambda: calls.append(n) or n)().result(), confirm("first").result(), interrupt("second")]

    t = thread(flow)
    paused = await t.run(3, stream_mode=["values"])
    paused = await t.run(Command(resume=answer(paused, first="a")))
    assert questions(paused) == ["second"]
    assert await t.run(Command(resume=answer(paused, second="b"))) == ([3, "a", "b"], (), {})
    assert calls == [3] and schemas(t.graph)["input_schema"]["type"] == "integer"


async def test_the_output_schema_limits_the_output(thread):
    builder = (
        StateGraph(Two, output_schema=Log).add_node("a", lambda _: {"log": [1], "notes": [2]}).add_edge(START, "a")
    )
    assert (await thread(builder).run({})).output == {"log": [1]}


async def test_unknown_checkpoints_and_nodes_are_our_errors(thread):
    t = thread(chain(a=say("a")))
    await t.run({"log": []})
    missing = {"configurable": {"thread_id": "t", "checkpoint_id": "1f000000-0000-6000-8000-000000000000"}}
    for attempt in (
        t.graph.aget_state(missing),
        t.graph.aupdate_state(missing, {}),
        t.run({"log": []}, config=missing),
    ):
        with pytest.raises(UnknownCheckpointError):
            await attempt
    with pytest.raises(InvalidUpdateError):
        await t.graph.aupdate_state(t.config, {}, as_node="nobody")
    assert len([state async for state in t.graph.aget_state_history(t.config)]) == 3


@pytest.mark.parametrize("inside", [False, True])
async def test_replaying_an_answered_question_asks_it_again(thread, inside):
    t = thread(chain(inner=chain(a=say("a"), q=ask("colour")).compile()))
    paused = await t.run({"log": []})
    state = await t.graph.aget_state(t.config, subgraphs=True)
    await t.run(Command(resume=answer(paused, colour="red")))
    paused = await t.run(None, config=state.tasks[0].state.config if inside else state.config)
    assert (await t.run(Command(resume=answer(paused, colour="blue")))).output == {"log": ["a", "blue"]}


async def test_a_subgraph_called_from_a_thread_pauses_and_resumes(thread):
    inner = chain(a=say("a"), q=ask("first", "second")).compile()
    t = thread(chain(outer=lambda state: inner.invoke(state)))
    paused = await t.run({"log": []})
    paused = await t.run(Command(resume=answer(paused, first=1)))
    assert (await t.run(Command(resume=answer(paused, second=2)))).output == {"log": ["a", 1, 2]}
