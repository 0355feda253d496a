"""One run on LangGraph's engine, reported to a `Host` the way stepwell's own engine reports it."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import DEFAULT_RECURSION_LIMIT
from langgraph._internal._constants import CONFIG_KEY_RUNTIME, NULL_TASK_ID
from langgraph.channels.binop import BinaryOperatorAggregate
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.pregel import Pregel
from langgraph.pregel._loop import PregelLoop
from langgraph.runtime import Runtime, ServerInfo

from stepwell.checkpoint.sql import SqlSaver
from stepwell.constants import END, MISSING
from stepwell.engine.host import Host, Namespace, RunResult
from stepwell.registry.langgraph_edits import INTERRUPT
from stepwell.registry.langgraph_trail import Head, Trail
from stepwell.registry.langgraph_types import (
    AnyPregel,
    address_of,
    our_interrupts,
    targets_of,
    their_input,
    update_pairs,
    with_saver,
)
from stepwell.registry.secrets import Redactor
from stepwell.types import Command, Durability, StreamMode

_REBUILT = (DeltaChannel, TranscriptChannel)
"""Channels whose value is not in the checkpoint itself."""


class _NothingToSave:
    def result(self) -> None: ...

    def __await__(self) -> Iterator[None]:
        return iter(())


# Subgraphs inherit "sync", under which LangGraph waits for this even if a `checkpointer=False` graph never sets it.
PregelLoop._put_checkpoint_fut = _NothingToSave()  # type: ignore[assignment]


class LangGraphRun:
    def __init__(
        self,
        pregel: AnyPregel,
        saver: SqlSaver,
        config: RunnableConfig,
        host: Host,
        *,
        stream_mode: Sequence[StreamMode] = (),
        durability: Durability | None = None,
        **options: Any,
    ) -> None:
        """LangGraph takes the other `options` as they are. Of a `RunControl` it reads what ours has too."""
        self._run_id = config.get("metadata", {}).get("run_id")
        redactor = Redactor([config["configurable"], options.get("context")], host.secret_keys)
        self._trail = Trail(saver, host, self._run_id, redactor)
        self._pregel = with_saver(pregel, self._trail)
        self._config, self._host, self._options = _hosted(config, pregel, host), host, options
        self._thread: RunnableConfig = {"configurable": {"thread_id": config["configurable"]["thread_id"]}}
        self._from_latest = not config["configurable"].get("checkpoint_id")
        self._modes = frozenset(stream_mode)
        # The saver's sink decides when rows are committed. "sync" only hands them over in step with the stream.
        self._durability: Durability = "exit" if durability == "exit" else "sync"
        self._values: Any = None
        self._paused = self._amended = False
        self._subgraphs: dict[str, AnyPregel | None] = {"": self._pregel}

    async def execute(self, given: Any) -> RunResult:
        if isinstance(given, Command):
            if given.resume is MISSING and targets_of(given) == [END]:
                return await self._finish_thread(given)
            self._amended = bool(given.update)
            if given.resume is not MISSING:
                self._trail.answers = dict(given.resume)
                if given.update or given.goto:  # A subgraph could otherwise store its answer long before these.
                    self._durability = "sync"
        elif given is None and self._from_latest and await self._trail.aget_tuple(self._thread):
            if answers := self._trail.heads[""].unused_answers(self._run_id):
                return await self.execute(Command(resume=answers))
            if await self._stopped_at_breakpoint():
                return self._result(await self._pregel.aget_state(self._thread))
        if given is None or isinstance(given, Command):
            self._trail.nodes = self._pregel.nodes.keys()
        await self._stream(their_input(given))
        if not self._paused:
            return RunResult(self._output(self._values), (), {})
        rebuilds = any(isinstance(channel, _REBUILT) for channel in self._pregel.channels.values())
        self._trail.recall = self._durability == "sync" and not rebuilds
        return self._result(await self._pregel.aget_state(self._thread))

    async def _stream(self, given: Any) -> None:
        modes: list[Any] = [*self._modes | {"values", "updates"}]
        chunks: Any = self._pregel.astream(
            given, self._config, stream_mode=modes, durability=self._durability, **self._options
        )
        async with aclosing(chunks):
            async for *where, mode, data in chunks:
                ns = where[0] if where else ()
                if mode == "values":
                    await self._show_values(ns, data)
                    continue
                if mode == "updates" and not ns and isinstance(data, dict) and INTERRUPT in data:
                    self._paused = True
                if mode == "checkpoints" or (mode == "debug" and data["type"] == "checkpoint"):
                    self._vouch_for(ns, data.get("payload", data))
                if mode in self._modes:
                    self._host.listener.chunk(mode, ns, _shown(mode, data))

    async def _show_values(self, ns: Namespace, values: Any) -> None:
        asked = ()
        if isinstance(values, dict) and INTERRUPT in values:
            values = dict(values)
            asked = values.pop(INTERRUPT)
        if not ns and not asked:
            self._values = values
        if "values" not in self._modes:
            return
        checkpoint_id = self._checkpoint_of(ns, values)
        if checkpoint_id is None and ns:
            await asyncio.sleep(0)  # A subgraph streams its values a turn before it hands over their checkpoint.
            checkpoint_id = self._checkpoint_of(ns, values)
        self._host.listener.values(ns, values, our_interrupts(asked), checkpoint_id)

    def _vouch_for(self, ns: Namespace, report: dict[str, Any]) -> None:
        """An input's checkpoint is reported before it is handed over, and has its parent's values."""
        configs = [report["config"], report["parent_config"] if report["metadata"]["source"] == "input" else None]
        alike = [config["configurable"].get("checkpoint_id") for config in configs if config]
        if self._host.on_checkpoint and (holder := self._checkpoint_of(ns, report["values"])) and holder in alike:
            self._host.on_checkpoint(ns, holder, report["values"])

    def _checkpoint_of(self, ns: Namespace, values: Any) -> str | None:
        """The id of the latest checkpoint, if reading it back would give these very values."""
        head, graph = self._trail.heads.get("|".join(ns)), self._graph_at(ns)
        if head is None or graph is None or self._durability == "exit" or not isinstance(values, dict):
            return None
        if isinstance(graph.stream_channels_asis, str):
            return None
        stored = head.saved.checkpoint["channel_values"]
        for key in graph.stream_channels_list:
            channel = graph.channels[key]
            if isinstance(channel, _REBUILT):
                # Only the root graph waits for its stream, so that the latest checkpoint is known to be this one.
                same = not ns and self._is_settled(head, key)
            elif key in stored:
                same = values.get(key, MISSING) is stored[key]
            else:
                same = key not in values or (isinstance(channel, BinaryOperatorAggregate) and not values[key])
            if not same:
                return None
        return head.saved.checkpoint["id"]

    def _is_settled(self, head: Head, key: str) -> bool:
        """A command's update shows in the stream before it reaches the saver."""
        return not head.is_written(key) and not (self._amended and head.saved.pending_writes is not None)

    def _graph_at(self, ns: Namespace) -> AnyPregel | None:
        """`None` for a subgraph that is not visible from the root, whose checkpoints cannot be read back."""
        path = "|".join(part.partition(":")[0] for part in ns)
        if path not in self._subgraphs:
            found = next((inner for _, inner in self._pregel.get_subgraphs(namespace=path, recurse=True)), None)
            self._subgraphs[path] = found if isinstance(found, Pregel) else None
        return self._subgraphs[path]

    async def _stopped_at_breakpoint(self) -> bool:
        """Whether an earlier attempt got as far as a breakpoint, which input `None` would pass."""
        before = self._options.get("interrupt_before") or self._pregel.interrupt_before_nodes
        after = self._options.get("interrupt_after") or self._pregel.interrupt_after_nodes
        made = self._trail.heads[""].saved.metadata
        is_own = self._run_id is not None and made.get("run_id") == self._run_id
        if not (before or after) or made.get("source") != "loop" or not (is_own or self._host.steps_used):
            return False
        state = await self._pregel.aget_state(self._thread)
        just_ran = (await self._pregel.aget_state(state.parent_config)).next if after and state.parent_config else ()
        return bool(state.next) and (_holds(before, state.next) or _holds(after, just_ran))

    async def _finish_thread(self, command: Command[Any]) -> RunResult:
        """To LangGraph, `goto=END` adds nothing to the pending tasks, and they would ask again."""
        saved = await self._trail.aget_tuple(self._config)
        if saved and command.update:
            await self._trail.aput_writes(saved.config, update_pairs(command), NULL_TASK_ID)
        await self._pregel.aupdate_state(self._config, None, as_node=END)
        state = await self._pregel.aget_state(self._thread)
        if "values" in self._modes:
            self._host.listener.values((), state.values, (), state.config["configurable"]["checkpoint_id"])
        return self._result(state)

    def _result(self, state: Any) -> RunResult:
        asked = {task.id: our_interrupts(task.interrupts) for task in state.tasks if task.interrupts}
        return RunResult(self._output(state.values), state.next, asked)

    def _output(self, values: Any) -> Any:
        keys = self._pregel.output_channels
        if isinstance(keys, str) or not isinstance(values, dict):
            return values
        return {key: value for key, value in values.items() if key in keys}


def _hosted(config: RunnableConfig, pregel: AnyPregel, host: Host) -> RunnableConfig:
    hosted = config.copy()
    if info := host.server_info:
        user: Any = info.user
        runtime = Runtime(store=pregel.store, server_info=ServerInfo(info.assistant_id, info.graph_id, user))
        hosted["configurable"] = {**config["configurable"], CONFIG_KEY_RUNTIME: runtime}
    if host.steps_used:
        limit = config.get("recursion_limit") or (pregel.config or {}).get("recursion_limit") or DEFAULT_RECURSION_LIMIT
        hosted["recursion_limit"] = max(1, limit - host.steps_used - 2)  # LangGraph gives a resumed run two more.
    return hosted


def _holds(breakpoints: str | Sequence[str], nodes: Sequence[str]) -> bool:
    return any(node != "__start__" and (breakpoints == "*" or node in breakpoints) for node in nodes)


def _shown(mode: str, data: Any) -> Any:
    if mode == "updates" and isinstance(data, dict) and INTERRUPT in data:
        return {**data, INTERRUPT: our_interrupts(data[INTERRUPT])}
    if mode == "checkpoints":
        return {**data, "config": address_of(data["config"]), "parent_config": address_of(data["parent_config"])}
    if mode == "debug" and data["type"] == "checkpoint":
        return {**data, "payload": _shown("checkpoints", data["payload"])}
    return data
