"""The half of a compiled graph that looks at threads and subgraphs without running anything."""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any, cast

from langchain_core.runnables import RunnableConfig

from stepwell.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from stepwell.config import SCOPE
from stepwell.constants import CONF
from stepwell.engine.action import referents
from stepwell.engine.agenda import Task
from stepwell.engine.concurrency import finish
from stepwell.engine.edit import edit
from stepwell.engine.policies import cache_namespace
from stepwell.engine.program import Program
from stepwell.engine.reading import Reader, snapshot_of
from stepwell.engine.recorder import address
from stepwell.engine.run import Run, lasting_ns
from stepwell.engine.settings import Settings, merge, resolve
from stepwell.engine.state import State
from stepwell.types import Checkpointer, StateSnapshot, StateUpdate
lazy from stepwell.cache.base import BaseCache
lazy from stepwell.engine.pregel import AnyGraph
lazy from stepwell.store.base import BaseStore


class ThreadAccess:
    def __init__(
        self, program: Program, checkpointer: Checkpointer, store: BaseStore | None, cache: BaseCache | None
    ) -> None:
        self.program = program
        self.checkpointer, self.store, self.cache = checkpointer, store, cache
        self.config: RunnableConfig | None = None
        """What `with_config` has bound."""
        self._subgraphs: dict[str, AnyGraph | None] = {}

    def subgraph_of(self, name: str) -> AnyGraph | None:
        """The graph that a node is, or visibly calls."""
        if name not in self._subgraphs:
            action = self.program.node(name).action
            found = _find_graph(action.target, 4) if action else None
            self._subgraphs[name] = None if found is None or found.program is self.program else found
        return self._subgraphs[name]

    def subgraph_ns(self, task: Task, ns: str) -> str | None:
        """Where a task of this graph, which runs in `ns`, keeps its subgraph's checkpoints."""
        inner = self.subgraph_of(task.node.name)
        if inner is None or inner.checkpointer is False:
            return None
        own = f"{ns}|{task.node.name}:{task.id}".removeprefix("|")
        return lasting_ns(own) if inner.checkpointer is True else own

    def get_subgraphs(self, *, namespace: str | None = None, recurse: bool = False) -> Iterator[tuple[str, AnyGraph]]:
        for name in self.program.nodes:
            inner = self.subgraph_of(name)
            if inner is None or (namespace is not None and namespace.partition("|")[0] != name):
                continue
            if namespace in (None, name):
                yield name, inner
            if recurse and namespace != name:
                deeper = inner.get_subgraphs(namespace=namespace and namespace.partition("|")[2], recurse=True)
                yield from ((f"{name}|{path}", graph) for path, graph in deeper)

    async def aget_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> AsyncIterator[tuple[str, AnyGraph]]:
        for found in self.get_subgraphs(namespace=namespace, recurse=recurse):
            yield found

    def graph_at(self, ns: str) -> AnyGraph:
        """The graph whose checkpoints are kept in a namespace."""
        graph = cast("AnyGraph", self)
        for name in (part.partition(":")[0] for part in ns.split("|") if part and not part.isdigit()):
            inner = graph.subgraph_of(name)
            if inner is None:
                raise ValueError(f"Subgraph {lasting_ns(ns)!r} not found: {name!r} is not a node with a graph in it.")
            graph = inner
        return graph

    def _open(self, config: RunnableConfig, blocking: bool) -> tuple[Reader, AnyGraph, str, Any]:
        """A reader for the thread that a config names, and the graph, namespace and checkpoint id in it."""
        if not isinstance(self.checkpointer, BaseCheckpointSaver):
            raise ValueError("No checkpointer set. Compile the graph with one to read or edit its threads.")
        configurable = merge(self.config, config)[CONF]
        if configurable.get("thread_id") is None:
            raise ValueError('Name a thread: pass config={"configurable": {"thread_id": ...}}.')
        ns = "" if SCOPE in configurable else configurable.get("checkpoint_ns") or ""
        graph = self.graph_at(ns)
        reader = Reader(self.checkpointer, str(configurable["thread_id"]), blocking)
        return reader, graph, lasting_ns(ns) if graph.checkpointer is True else ns, configurable.get("checkpoint_id")

    def snapshot_of(self, saved: CheckpointTuple, *, pending: bool = True) -> StateSnapshot:
        """A checkpoint that is already loaded, as `get_state` would show it, or without `pending` as history would."""
        return snapshot_of(self.graph_at(saved.config[CONF].get("checkpoint_ns", "")), saved, pending)

    def values_of(self, saved: CheckpointTuple) -> Any:
        """The `values` chunk that was streamed when a checkpoint was made."""
        program = self.graph_at(saved.config[CONF].get("checkpoint_ns", "")).program
        return program.shown.pick(State(program.layout, saved.checkpoint["channel_values"]).values)

    def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        """The thread now, with its finished tasks' writes; or, given a `checkpoint_id`, as it was then."""
        reader, graph, ns, checkpoint_id = self._open(config, True)
        return finish(reader.snapshot(graph, ns, checkpoint_id, subgraphs))

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        reader, graph, ns, checkpoint_id = self._open(config, False)
        return await reader.snapshot(graph, ns, checkpoint_id, subgraphs)

    def get_state_history(
        self,
        config: RunnableConfig,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[StateSnapshot]:
        """The checkpoints of every branch, newest first."""
        reader, graph, ns, checkpoint_id = self._open(config, True)
        where = address(reader.thread_id, ns, checkpoint_id)
        for saved in reader.saver.list(where, filter=filter, before=before, limit=limit):
            yield snapshot_of(graph, saved, False)

    async def aget_state_history(
        self,
        config: RunnableConfig,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[StateSnapshot]:
        reader, graph, ns, checkpoint_id = self._open(config, False)
        where = address(reader.thread_id, ns, checkpoint_id)
        async for saved in reader.saver.alist(where, filter=filter, before=before, limit=limit):
            yield snapshot_of(graph, saved, False)

    async def _edit(
        self, config: RunnableConfig, steps: Sequence[Sequence[StateUpdate]], blocking: bool
    ) -> RunnableConfig:
        reader, graph, ns, checkpoint_id = self._open(config, blocking)
        graph = graph.copy({"checkpointer": reader.saver, "store": graph.store if self.store is None else self.store})
        merged, limit, _ = resolve(graph, merge(self.config, config))
        run = Run(graph, Settings(graph, merged, limit, None), None, blocking)
        run.ns = ns
        return await edit(run, checkpoint_id, steps)

    def update_state(
        self, config: RunnableConfig, values: Any, as_node: str | None = None, task_id: str | None = None
    ) -> RunnableConfig:
        """Save a checkpoint as if `as_node`, by default the node that ran last, had returned `values`."""
        return self.bulk_update_state(config, [[StateUpdate(values, as_node, task_id)]])

    async def aupdate_state(
        self, config: RunnableConfig, values: Any, as_node: str | None = None, task_id: str | None = None
    ) -> RunnableConfig:
        return await self.abulk_update_state(config, [[StateUpdate(values, as_node, task_id)]])

    def bulk_update_state(self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]) -> RunnableConfig:
        """Save one checkpoint for each list of updates."""
        return finish(self._edit(config, supersteps, True))

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        return await self._edit(config, supersteps, False)

    def _cached(self, nodes: Sequence[str] | None) -> tuple[BaseCache, list[tuple[str, ...]]]:
        if self.cache is None:
            raise ValueError("No cache set. Compile the graph with one.")
        return self.cache, [cache_namespace(self.program.node(name)) for name in nodes or self.program.nodes]

    def clear_cache(self, nodes: Sequence[str] | None = None) -> None:
        cache, namespaces = self._cached(nodes)
        cache.clear(namespaces)

    async def aclear_cache(self, nodes: Sequence[str] | None = None) -> None:
        cache, namespaces = self._cached(nodes)
        await cache.aclear(namespaces)


def _find_graph(target: Any, depth: int) -> AnyGraph | None:
    if isinstance(target, ThreadAccess):
        return cast("AnyGraph", target)
    for referent in referents(target) if depth else ():
        if (found := _find_graph(referent, depth - 1)) is not None:
            return found
    return None
