"""A graph that was built with LangGraph, as the server's `Graph`. It runs on LangGraph's engine."""

import copy
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.graph import Graph as Drawing
from langgraph import types as theirs
from langgraph._internal._constants import NULL_TASK_ID
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from stepwell.checkpoint import base
from stepwell.checkpoint.sql import SqlSaver
from stepwell.engine.host import Host, RunResult
from stepwell.errors import UnknownCheckpointError
from stepwell.graph import state as ours
from stepwell.graph.checks import Flaws, find_flaws
from stepwell.graph.jsonschema import json_schema
from stepwell.registry.langgraph_edits import INTERRUPT, move_questions
from stepwell.registry.langgraph_run import LangGraphRun
from stepwell.registry.langgraph_saver import TRIGGER, LangGraphSaver
from stepwell.registry.langgraph_store import LangGraphStore
from stepwell.registry.langgraph_trail import SENDS
from stepwell.registry.langgraph_types import (
    AnyPregel,
    our_errors,
    our_snapshot,
    their_input,
    with_saver,
    without_validation,
)
from stepwell.registry.mixing import refuse_mixed_engines
from stepwell.store.base import BaseStore
from stepwell.types import StateSnapshot, StateUpdate


def langgraph_binder(found: Any) -> Callable[[SqlSaver | None, BaseStore | None], LangGraphGraph] | None:
    pregel = found.compile() if isinstance(found, StateGraph) else found
    refuse_mixed_engines(pregel)
    return partial(LangGraphGraph, pregel) if isinstance(pregel, Pregel) else None


class LangGraphGraph:
    def __init__(self, pregel: AnyPregel, saver: SqlSaver | None, store: BaseStore | None) -> None:
        self.pregel = copy.copy(pregel)  # Its own `copy` validates the whole graph again.
        self.pregel.store = None if store is None else LangGraphStore(store)
        self.pregel.checkpointer = None
        self._saver, self._store = saver, store

    @property
    def config(self) -> RunnableConfig | None:
        return self.pregel.config

    @property
    def output_channels(self) -> str | Sequence[str]:
        return self.pregel.output_channels

    async def arun(self, input: Any, config: RunnableConfig, *, host: Host, **options: Any) -> RunResult:
        with our_errors():
            return await LangGraphRun(self.pregel, self._threads(), config, host, **options).execute(input)

    async def values_of(self, saved: base.CheckpointTuple) -> Any:
        """The values of a thread's latest checkpoint, which is already loaded."""
        latest: RunnableConfig = {"configurable": {"thread_id": saved.config["configurable"]["thread_id"]}}
        return (await self._reader(_Loaded(self._threads(), saved)).aget_state(latest)).values

    def missing_nodes(self, saved: base.CheckpointTuple) -> list[str]:
        """LangGraph's own snapshot leaves them out, as if the thread had finished."""
        written = [(channel, value) for _, channel, value in saved.pending_writes or ()]
        written += [(SENDS, send) for send in saved.checkpoint["channel_values"].get(SENDS, ())]
        channels = [*saved.checkpoint["channel_values"], *(channel for channel, _ in written)]
        waiting = {channel.removeprefix(TRIGGER) for channel in channels if channel.startswith(TRIGGER)}
        waiting |= {send.node for channel, send in written if channel == SENDS}
        # A join's channel is named after its sources and then its target, and holds the sources that have run.
        joins = {name: seen for name, seen in saved.checkpoint["channel_values"].items() if name.startswith("join:")}
        waiting |= {name.rpartition(":")[2] for name, seen in joins.items() if seen and seen != (set(), False)}
        return sorted(waiting - self.pregel.nodes.keys())

    def flaws(self) -> Flaws:
        """Found in a stepwell graph of the same shape."""
        builder = getattr(self.pregel, "builder", None)
        if builder is None:
            return Flaws([], [])
        shape: Any = ours.StateGraph(dict)
        for name, spec in builder.nodes.items():
            if not name.startswith("__error_handler__"):
                shape.add_node(name, lambda state: None, destinations=spec.ends or None)
        for source, target in (*builder.edges, *builder.waiting_edges):
            shape.add_edge(source if isinstance(source, str) else list(source), target)
        for source, branches in builder.branches.items():
            for branch in branches.values():
                shape.add_conditional_edges(source, lambda state: None, branch.ends)
        return find_flaws(shape)

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        saver = _AsItWas(self._threads())
        saver.nodes = self.pregel.nodes.keys()
        return our_snapshot(await self._reader(saver).aget_state(config, subgraphs=subgraphs))

    async def aget_state_history(
        self,
        config: RunnableConfig,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[StateSnapshot]:
        pregel = self._reader(LangGraphSaver(self._threads()))
        async for state in pregel.aget_state_history(config, filter=filter, before=before, limit=limit):
            yield our_snapshot(state)

    async def aupdate_state(
        self, config: RunnableConfig, values: Any, as_node: str | None = None, task_id: str | None = None
    ) -> RunnableConfig:
        return await self.abulk_update_state(config, [[StateUpdate(values, as_node, task_id)]])

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        steps = [[theirs.StateUpdate(their_input(values), *rest) for values, *rest in step] for step in supersteps]
        as_nodes = {update.as_node for step in steps for update in step}
        saver = _Exact(self._threads(), strict=True)
        saver.nodes = self.pregel.nodes.keys() if None in as_nodes else None
        pregel, where = self._reader(saver), config["configurable"]
        latest: RunnableConfig = {"configurable": {k: where[k] for k in ("thread_id", "checkpoint_ns") if k in where}}
        with our_errors():
            old = await pregel.aget_state(latest) if await _is_asking(self._threads(), latest, config) else None
            written = await pregel.abulk_update_state(config, steps)
            if old and "__copy__" not in as_nodes:
                await move_questions(saver, old, await pregel.aget_state(latest), as_nodes)
        return written

    async def aget_graph(self, config: RunnableConfig | None = None, *, xray: int | bool = False) -> Drawing:
        return await self.pregel.aget_graph(config, xray=xray)

    async def aget_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> AsyncIterator[tuple[str, LangGraphGraph]]:
        async for name, inner in self.pregel.aget_subgraphs(namespace=namespace, recurse=recurse):
            if isinstance(inner, Pregel):
                yield name, LangGraphGraph(inner, self._saver, self._store)

    def get_input_jsonschema(self) -> dict[str, Any]:
        return self._declared("input_schema") or self.pregel.get_input_jsonschema()

    def get_output_jsonschema(self) -> dict[str, Any]:
        return self._declared("output_schema") or self.pregel.get_output_jsonschema()

    def get_state_jsonschema(self) -> dict[str, Any]:
        return self._declared("state_schema") or self.pregel.get_output_jsonschema()

    def get_context_jsonschema(self) -> dict[str, Any] | None:
        return json_schema(self.pregel.context_schema) if self.pregel.context_schema else None

    def _declared(self, name: str) -> dict[str, Any] | None:
        """LangGraph's own getters give up on a key that JSON cannot describe. An entrypoint has no builder."""
        builder = getattr(self.pregel, "builder", None)
        return json_schema(getattr(builder, name)) if builder else None

    def _reader(self, saver: LangGraphSaver) -> AnyPregel:
        return with_saver(without_validation(self.pregel), saver)

    def _threads(self) -> SqlSaver:
        if self._saver is None:
            raise ValueError("This graph was opened without a saver, so it can only be described.")
        return self._saver


async def _is_asking(saver: SqlSaver, latest: RunnableConfig, edited: RunnableConfig) -> bool:
    """Whether the checkpoint to be edited is the latest, and has a question."""
    saved = await saver.aget_tuple(latest)
    if saved is None or edited["configurable"].get("checkpoint_id") not in (None, saved.checkpoint["id"]):
        return False
    return any(channel == INTERRUPT for _, channel, _ in saved.pending_writes or ())


class _Exact(LangGraphSaver):
    """To LangGraph, a checkpoint that does not exist is an empty thread."""

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        found = await super().aget_tuple(config)
        if found is None and (checkpoint_id := config["configurable"].get("checkpoint_id")):
            raise UnknownCheckpointError(f"The thread has no checkpoint {checkpoint_id!r}.")
        return found


class _AsItWas(_Exact):
    """LangGraph would show a checkpoint with the update of a later command, and the event log refers to it without."""

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        found = await super().aget_tuple(config)
        if found and config["configurable"].get("checkpoint_id"):
            return found._replace(pending_writes=[w for w in found.pending_writes or () if w[0] != NULL_TASK_ID])
        return found


class _Loaded(LangGraphSaver):
    def __init__(self, saver: SqlSaver, saved: base.CheckpointTuple) -> None:
        super().__init__(saver)
        self._saved = saved

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._converted(self._saved)
