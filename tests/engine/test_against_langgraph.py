"""Random graphs, driven the same way on stepwell and on LangGraph, give the same results, streams and history.

The generator stays clear of the documented differences, which test_differences.py pins instead.
"""

import asyncio
import importlib
import operator
import re
from collections import Counter
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated, TypedDict

import langgraph.graph
import langgraph.managed
import langgraph.types
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepwell.graph
from stepwell.errors import InvalidUpdateError
from tests.engine.graphs import wire

THREAD = {"configurable": {"thread_id": "t"}, "recursion_limit": 200}
MODES = ["values", "updates", "custom", "tasks", "checkpoints"]


@dataclass(frozen=True)
class Node:
    edges: frozenset
    router: tuple
    """Lists of targets, of which the state picks one."""
    goto: frozenset
    sends: tuple
    loops_to: int | None
    questions: int
    fails_once: bool
    silent: bool
    defer: bool
    inner: Shape | None


@dataclass(frozen=True)
class Shape:
    nodes: tuple
    entries: frozenset
    joins: tuple


def rarely(strategy, otherwise, one_in=4):
    return st.integers(1, one_in).flatmap(lambda roll: strategy if roll == one_in else st.just(otherwise))


@st.composite
def shapes(draw, depth=0):
    size = draw(st.integers(1, 3) if depth else st.integers(2, 6))
    # LangGraph starts a deferred node beside waiting Sends; stepwell holds it until they are done.
    deferring = draw(st.booleans())
    nodes = []
    for index in range(size):
        later = st.sampled_from(range(index + 1, size)) if index + 1 < size else st.nothing()
        some = st.frozensets(later, max_size=2) if index + 1 < size else st.just(frozenset())
        inner = draw(rarely(shapes(depth + 1), None, 6)) if depth < 2 else None
        nodes.append(
            Node(
                edges=draw(some),
                router=draw(rarely(st.tuples(some, some), ())),
                goto=frozenset() if inner else draw(rarely(some, frozenset())),
                sends=() if deferring else tuple(sorted(draw(rarely(some, ())))) * draw(st.integers(1, 2)),
                loops_to=draw(rarely(st.integers(0, index), None, 6)) if not depth else None,
                questions=draw(rarely(st.integers(1, 2), 0)),
                fails_once=draw(rarely(st.just(True), False, 10)),
                silent=not depth and draw(rarely(st.just(True), False, 8)),
                defer=deferring and draw(rarely(st.just(True), False)),
                inner=inner,
            )
        )
    joins = []
    if size > 2 and draw(st.booleans()):
        target = draw(st.integers(2, size - 1))
        joins.append((tuple(sorted(draw(st.sets(st.integers(0, target - 1), min_size=2, max_size=3)))), target))
    return Shape(tuple(nodes), frozenset({0, *draw(st.sets(st.integers(0, size - 1), max_size=2))}), tuple(joins))


def engine(package):
    types = importlib.import_module(f"{package.__name__.partition('.')[0]}.types")
    memory = importlib.import_module(f"{package.__name__.partition('.')[0]}.checkpoint.memory")
    return SimpleNamespace(StateGraph=package.StateGraph, Saver=memory.InMemorySaver, types=types)


def build(api, shape, failed, prefix="n"):
    """Each level has a log of its own, and a reducer of its own for the key that all levels share."""
    log = f"log{len(prefix)}"

    def highest(old, new):
        return max(old, new)

    schema = TypedDict("State", {log: Annotated[list, operator.add], "peak": Annotated[int, highest], "note": str})
    output = TypedDict("Output", {"peak": Annotated[int, highest]}) if len(prefix) > 1 else schema
    builder = api.StateGraph(schema, output_schema=output)

    def names(indexes):
        return [f"{prefix}{index}" for index in sorted(indexes)]

    def body(name, node):
        async def run(state, writer):
            answers = [api.types.interrupt(f"{name}?{n}{state.get('note')}") for n in range(node.questions)]
            if node.fails_once and name not in failed:
                failed.add(name)
                # LangGraph loses the routes of a sibling that it cancels half way, so let them finish.
                for _ in range(1500):
                    await asyncio.sleep(0)
                raise ConnectionError(name)
            writer(name)
            update = None if node.silent else {log: [name, *answers], "peak": len(state.get(log, ())) + 1}
            return api.types.Command(update=update, goto=names(node.goto)) if node.goto else update

        return run

    def router(node):
        async def route(state):
            count = len(state[log])
            targets = names(node.router[count % 2]) if node.router else []
            if node.loops_to is not None and count < 5 and not (node.silent or node.inner):
                targets += names([node.loops_to])
            return targets + [api.types.Send(f"{prefix}{to}", {"note": f"sent{n}"}) for n, to in enumerate(node.sends)]

        return route

    for index, node in enumerate(shape.nodes):
        name = f"{prefix}{index}"
        action = build(api, node.inner, failed, f"{name}i").compile() if node.inner else body(name, node)
        builder.add_node(name, action, defer=node.defer)
        for target in names(node.edges):
            builder.add_edge(name, target)
        if node.router or node.sends or node.loops_to is not None:
            builder.add_conditional_edges(name, router(node))
    for name in names(shape.entries):
        builder.add_edge("__start__", name)
    for sources, target in shape.joins:
        builder.add_edge(names(sources), f"{prefix}{target}")
    return builder


def plain(value):
    """Without ids, without classes that belong to one engine, and with lists of questions in a fixed order."""
    if type(value).__name__ == "Interrupt":
        return f"interrupt {value.value}"
    if isinstance(value, dict):
        ignored = ("id", "config", "parent_config", "parents", "state")
        return {key: plain(item) for key, item in sorted(value.items()) if key not in ignored}
    if isinstance(value, list | tuple):
        items = [plain(item) for item in value]
        return sorted(items, key=repr) if all("?" in str(item) and len(str(item)) < 80 for item in items) else items
    return re.sub(r":[0-9a-f-]{36}", "", value) if isinstance(value, str) else value


def describe(snapshot):
    summary = [snapshot.values, snapshot.next, snapshot.metadata["source"], snapshot.metadata["step"]]
    return plain([*summary, [[task.name, task.path, task.result] for task in snapshot.tasks]])


class Driver:
    def __init__(self, package, shape, breakpoints):
        self.api, self.shape, self.failed = engine(package), shape, set()
        # LangGraph leaves a plain answer lying about, where a later question of the same step can take it.
        self.asks_once = not any(node.inner or node.questions > 1 for node in shape.nodes)
        # After a Command's goto it loses sight of the pending task, and shows the update in the checkpoint before.
        self.past_is_clean = True
        self.graph = build(self.api, shape, self.failed).compile(self.api.Saver(), **breakpoints)

    async def run(self, value, config=THREAD):
        chunks = []
        try:
            async for chunk in self.graph.astream(value, config, stream_mode=MODES, subgraphs=True):
                chunks.append(chunk)
        except ConnectionError:  # Only where the retry ends up is compared.
            return await self.run(None)
        return chunks

    async def open_questions(self):
        state = await self.graph.aget_state(THREAD)
        waiting = [task for task in state.tasks if task.result is None]
        return sorted(((i.value, task.path, i.id) for task in waiting for i in task.interrupts), key=lambda q: q[:2])

    async def act(self, action, pick):
        Command, state = self.api.types.Command, await self.graph.aget_state(THREAD)
        history = [snapshot async for snapshot in self.graph.aget_state_history(THREAD)]
        if action == "input" or not history:
            return await self.run({"note": f"note{pick}"})
        if action == "replay" and len(history) > 1:
            return await self.run(None, {**THREAD, **history[1 + pick % (len(history) - 1)].config})
        if action == "edit" and not state.tasks:
            await self.graph.aupdate_state(THREAD, {"log1": ["edit"]}, as_node=f"n{pick % 2}")
            return []
        if action == "goto" and not state.tasks and not self.shape.nodes[pick % 2].defer:
            self.past_is_clean = False
            return await self.run(Command(goto=f"n{pick % 2}", update={"log1": ["goto"]}))
        asked = await self.open_questions()
        if not asked or action == "continue":
            return await self.run(None)
        if len(asked) == 1 and pick % 2 and self.asks_once:
            return await self.run(Command(resume=f"plain{pick}"))
        distinct = len({question[:2] for question in asked}) == len(asked)
        chosen = asked[:1] if action == "answer one" and distinct else asked
        return await self.run(Command(resume={id: f"answer{pick}" for *_, id in chosen}))


async def compare(shape, breakpoints, script):
    ours, theirs = (Driver(package, shape, breakpoints) for package in (stepwell.graph, langgraph.graph))
    for action, pick in [("input", 0), *script]:
        streams = [await driver.act(action, pick) for driver in (ours, theirs)]
        if not theirs.past_is_clean:  # A goto has a checkpoint of its own here.
            streams = [[chunk for chunk in chunks if chunk[1] != "checkpoints"] for chunks in streams]
        if not theirs.failed:
            assert comparable(streams[0]) == comparable(streams[1])
        if not theirs.past_is_clean:
            return
        assert [q[:2] for q in await ours.open_questions()] == [q[:2] for q in await theirs.open_questions()]
        states = [describe(await driver.graph.aget_state(THREAD)) for driver in (ours, theirs)]
        assert states[0] == states[1]
    histories = [[describe(s) async for s in d.graph.aget_state_history(THREAD)] for d in (ours, theirs)]
    assert histories[0] == histories[1]


def comparable(chunks):
    """The root's states in order, and every chunk in any order, since parallel tasks race."""
    # On resume LangGraph announces finished tasks again, without running or ending them.
    ended = {data["id"] for _, mode, data in chunks if mode == "tasks" and "result" in data}
    chunks = [plain(chunk) for chunk in chunks if chunk[1] != "tasks" or chunk[2]["id"] in ended]
    for _, mode, data in chunks:
        if mode == "checkpoints":
            data["next"].sort()
            data["tasks"] = sorted(repr({**task, "result": "result" in task}) for task in data["tasks"])
    states = [data for ns, mode, data in chunks if not ns and mode == "values" and "__interrupt__" not in data]
    return states, dict(Counter(map(repr, chunks)))


ACTIONS = ["answer", "answer", "answer one", "continue", "input", "replay", "edit", "goto"]


@settings(max_examples=max(200, settings.default.max_examples))
@given(
    shapes(),
    rarely(st.dictionaries(st.sampled_from(["interrupt_before", "interrupt_after"]), st.just(["n1"])), {}),
    st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 9)), min_size=2, max_size=6),
)
def test_same_behaviour(shape, breakpoints, script):
    asyncio.run(compare(shape, breakpoints, script))


@pytest.mark.parametrize(
    "result", [langgraph.types.Command(goto="a"), {"__interrupt__": [langgraph.types.Interrupt(1)]}]
)
def test_langgraphs_own_objects_are_refused_not_dropped(result):
    with pytest.raises(InvalidUpdateError, match="LangGraph's"):
        wire("^>a", a=lambda state: result).compile().invoke({})


def test_langgraphs_own_annotations_are_refused():
    class State(TypedDict):
        left: langgraph.managed.RemainingSteps

    with pytest.raises(TypeError, match="'left'"):
        stepwell.graph.StateGraph(State)
