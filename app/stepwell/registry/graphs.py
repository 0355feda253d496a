"""A project's graphs, loaded once and opened for each use."""

import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any, cast

from langchain_core.runnables import RunnableConfig

from stepwell.checkpoint.base import CheckpointTuple
from stepwell.checkpoint.sql import SqlSaver
from stepwell.engine.reading import snapshot_of
from stepwell.graph.checks import Flaws, find_flaws
from stepwell.graph.state import CompiledStateGraph, StateGraph
from stepwell.registry.factories import Factory, Purpose, ServerRuntime
from stepwell.registry.loading import describe_failure, load_object
from stepwell.registry.mixing import refuse_mixed_engines
from stepwell.registry.project import Project, ProjectError
from stepwell.registry.protocol import Graph
from stepwell.store.base import BaseStore
lazy from stepwell.registry.langgraph_graph import LangGraphGraph, langgraph_binder

type Binder = Callable[[SqlSaver | None, BaseStore | None], Graph]
"""Gives a compiled graph the server's saver and store, in place of any that it was compiled with."""


class Registry:
    def __init__(self, project: Project) -> None:
        project.activate()
        self.descriptions = {graph_id: entry.description for graph_id, entry in project.graphs.items()}
        self._sources = {graph_id: _load(project, graph_id) for graph_id in project.graphs}

    def is_factory(self, graph_id: str) -> bool:
        return isinstance(self._sources[graph_id], Factory)

    @staticmethod
    def is_native(graph: Graph) -> bool:
        """Whether an opened graph runs on stepwell's engine, and not on LangGraph's."""
        return isinstance(graph, CompiledStateGraph)

    @staticmethod
    async def values_of(graph: Graph, saved: CheckpointTuple) -> Any:
        """The state's values, from a thread's latest checkpoint. Only LangGraph's delta channels need another read."""
        if isinstance(graph, CompiledStateGraph):
            return graph.snapshot_of(saved).values
        return await cast("LangGraphGraph", graph).values_of(saved)

    @staticmethod
    def missing_nodes(graph: Graph, saved: CheckpointTuple) -> list[str]:
        """The nodes that one of this graph's checkpoints is waiting for, and that the graph does not have."""
        if isinstance(graph, CompiledStateGraph):
            return sorted(set(snapshot_of(graph, saved, True).next) - graph.nodes.keys())
        return cast("LangGraphGraph", graph).missing_nodes(saved)

    @staticmethod
    def flaws_of(graph: Graph) -> Flaws:
        if isinstance(graph, CompiledStateGraph):
            return find_flaws(graph.builder)
        return cast("LangGraphGraph", graph).flaws()

    def open(
        self,
        graph_id: str,
        *,
        saver: SqlSaver | None = None,
        store: BaseStore | None = None,
        config: RunnableConfig | None = None,
        user: Any = None,
        purpose: Purpose = "assistants.read",
        context: Any = None,
    ) -> AbstractAsyncContextManager[Graph]:
        """The graph, for the length of an `async with`. Only a factory sees the arguments after `store`."""
        source = self._sources[graph_id]
        if not isinstance(source, Factory):
            return nullcontext(source(saver, store))
        config = {"configurable": {}, "metadata": {}, **(config or {})}
        return _from_factory(graph_id, source, saver, config, ServerRuntime(purpose, user, store, context))


@asynccontextmanager
async def _from_factory(
    graph_id: str, factory: Factory, saver: SqlSaver | None, config: RunnableConfig, runtime: ServerRuntime
) -> AsyncIterator[Graph]:
    async with factory.make(config, runtime) as made:
        bind = _binder(made)
        if bind is None:
            raise ProjectError(f"The factory of graph {graph_id!r} gave a {type(made).__name__}, not a graph.")
        yield bind(saver, runtime.store)


def _load(project: Project, graph_id: str) -> Binder | Factory:
    reference = project.graphs[graph_id].path
    try:
        found = load_object(project, reference)
        if bind := _binder(found):
            return bind
        if not callable(found):
            raise ProjectError(f"{reference} is a {type(found).__name__}, not a graph or a function that makes one.")
        return Factory(found)
    except ProjectError as error:
        raise ProjectError(f"Graph {graph_id!r}: {error}") from error.__cause__
    except Exception as error:
        raise ProjectError(f"Graph {graph_id!r} does not compile: {describe_failure(error)}") from error


def _binder(found: Any) -> Binder | None:
    graph = found.compile() if isinstance(found, StateGraph) else found
    if isinstance(graph, CompiledStateGraph):
        refuse_mixed_engines(graph)
        return lambda saver, store: cast(Graph, graph.copy({"checkpointer": saver, "store": store}))
    if "langgraph.pregel" in sys.modules and not callable(found):
        return langgraph_binder(found)
    return None
