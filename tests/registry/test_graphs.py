"""What a config may name as a graph, on each engine."""

import asyncio
import sys

import pytest

from stepwell.checkpoint.sql import SqlSaver
from stepwell.db import open_database
from stepwell.engine.host import Host
from stepwell.registry.events import run_graph
from stepwell.registry.graphs import Registry
from stepwell.registry.project import ProjectError, load_project
from stepwell.registry.protocol import schemas
from stepwell.store.memory import InMemoryStore

MODULE = """
from __future__ import annotations
import contextlib, dataclasses, threading
from typing import TypedDict
from ENGINE.checkpoint.memory import InMemorySaver
from ENGINE.func import entrypoint
from ENGINE.graph import START, StateGraph

class State(TypedDict):
    word: str

@dataclasses.dataclass
class Context:
    tone: str = "calm"

def saying(word):
    return StateGraph(State, Context).add_node("say", lambda state: {"word": word}).add_edge(START, "say")

builder = saying("hi")
compiled = saying("hi").compile(checkpointer=InMemorySaver())

@entrypoint()
def functional(given: dict) -> dict:
    return {"word": "hi"}

def plain(unused=None):
    assert threading.current_thread() is not threading.main_thread()
    return saying("hi")

def any_name(settings):
    return saying(settings["configurable"]["word"]).compile()

async def both(server: ServerRuntime[Context], /, *, cfg: RunnableConfig):
    assert (server.ensure_user(), server.execution_runtime.context) == ("someone", {"tone": "dry"})
    assert await server.store.aget(("a",), "b") is None
    return saying(cfg["configurable"]["word"])

seen = []

@contextlib.asynccontextmanager
async def managed(runtime):
    seen.append((runtime.access_context, runtime.execution_runtime is None))
    yield saying("hi")
    seen.append("closed")

@contextlib.contextmanager
def managed_sync():
    yield saying("hi")

def needy(config, model): ...
def empty_handed(): ...
no_entry = StateGraph(State)
"""


@pytest.fixture(params=["stepwell", "langgraph"])
def engine(request):
    return request.param


@pytest.fixture
def registry_of(write, engine):
    write({"desk.py": MODULE.replace("ENGINE", engine)})
    return lambda name: Registry(load_project(None, [f"g=desk.py:{name}"]))


class Events(list):
    def chunk(self, mode, ns, data):
        self.append((mode, data["event"], data["name"]))


async def run_once(registry, listener):
    database = open_database("sqlite:///threads.db")
    await database.migrate()
    saver, config = SqlSaver(database), {"configurable": {"thread_id": "t", "word": "hi"}}
    who = {"user": "someone", "purpose": "threads.create_run", "context": {"tone": "dry"}}
    try:
        async with registry.open("g", saver=saver, store=InMemoryStore(), config=config, **who) as graph:
            result = await run_graph(graph, {"word": ""}, config, host=Host(listener), stream_mode=["events"])
            stored = await registry.values_of(graph, (await saver.aget_latest(["t"]))["t"])
            return result.output, stored, registry.is_native(graph)
    finally:
        await database.close()


FACTORIES = ["plain", "any_name", "both", "managed", "managed_sync"]


@pytest.mark.parametrize("name", ["builder", "compiled", "functional", *FACTORIES])
def test_every_form_runs_on_the_servers_saver(registry_of, engine, name):
    registry, events = registry_of(name), Events()
    assert asyncio.run(run_once(registry, events)) == ({"word": "hi"}, {"word": "hi"}, engine == "stepwell")
    assert registry.is_factory("g") == (name in FACTORIES)
    assert [events[0][:2], events[-1][:2]] == [("events", "on_chain_start"), ("events", "on_chain_end")]
    assert name == "functional" or ("events", "on_chain_end", "say") in events


async def describe(registry):
    async with registry.open("g") as graph:
        return schemas(graph), set((await graph.aget_graph()).nodes)


def test_a_factory_is_told_that_it_is_only_being_described(registry_of):
    found, nodes = asyncio.run(describe(registry_of("managed")))
    assert sys.modules["desk"].seen == [("assistants.read", True), "closed"]
    assert nodes == {"__start__", "say", "__end__"}
    assert {name: list(schema["properties"]) for name, schema in found.items()} == {
        **{f"{kind}_schema": ["word"] for kind in ("input", "output", "state")},
        **{f"{kind}_schema": ["tone"] for kind in ("context", "config")},
    }


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("seen", "Graph 'g': .* is a list, not a graph"),
        ("needy", "cannot need `model`"),
        ("no_entry", "Graph 'g' does not compile: ValueError: .*entrypoint"),
        ("empty_handed", "gave a NoneType, not a graph"),
    ],
)
def test_what_is_no_graph_is_refused(registry_of, name, message):
    with pytest.raises(ProjectError, match=message):
        asyncio.run(describe(registry_of(name)))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("inner", "Node 'n' is a {other} graph inside a {engine} graph"),
        ("lambda state: interrupt('ok?')", "Node 'n' uses {other}'s `interrupt` in a {engine} graph"),
        ("ours(lambda state: Command(goto='n')).compile()", "uses {other}'s `Command`"),
        ("ToolNode([])", "uses {other}'s `ToolNode`"),
        ("lambda state: inner.invoke(Command(update=state))", None),
    ],
)
def test_parts_of_the_other_engine_are_refused_unless_they_can_work(write, engine, node, message):
    other = "langgraph" if engine == "stepwell" else "stepwell"
    code = f"""
        import {engine}.graph, {other}.graph
        from {other}.prebuilt import ToolNode
        from {other}.types import Command, interrupt

        def ours(node, module={engine}.graph):
            return module.StateGraph(module.MessagesState).add_node("n", node).add_edge("__start__", "n")

        inner = ours(lambda state: None, {other}.graph).compile()
        graph = ours({node})
    """
    write({"desk.py": code})
    project = load_project(None, ["desk.py"])
    if message is None:
        assert list(Registry(project).descriptions) == ["desk"]
    else:
        with pytest.raises(ProjectError, match=message.format(engine=engine, other=other)):
            Registry(project)
