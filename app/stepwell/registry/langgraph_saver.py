"""A LangGraph checkpointer over stepwell's storage, for graphs that run on LangGraph's engine."""

import asyncio
from collections.abc import AsyncIterator, Collection, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_serializable_checkpoint_metadata,
)
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptRef
from langgraph.store.base import Item
from langgraph.types import Send

from stepwell.checkpoint import base
from stepwell.checkpoint.classes import allow_modules
from stepwell.checkpoint.compact import locate
from stepwell.checkpoint.errors import UnloadableClassError
from stepwell.checkpoint.sql import SqlSaver
from stepwell.checkpoint.standard_types import Standard, add_standard
from stepwell.checkpoint.unpacking import Unpacker
from stepwell.config import is_secret
from stepwell.errors import UnknownNodeError
from stepwell.registry import langgraph_carried as carried

TRIGGER = "branch:to:"
USUAL_DELAY, LONGEST_DELAY = 0.02, 1.0
"""Seconds that a checkpoint may lag behind its writes. After that they are stored whole."""

allow_modules(["langgraph.types", "langgraph.checkpoint.serde.types"])
add_standard(
    Send,
    Standard(
        "langgraph.Send",
        lambda send: (send.node, send.arg, send.timeout),
        lambda node, arg, timeout: Send(node, arg, timeout=timeout),
    ),
)
add_standard(
    Item,
    Standard("langgraph.Item", lambda item: [{key: getattr(item, key) for key in Item.__slots__}], lambda f: Item(**f)),
)


class LangGraphSaver(BaseCheckpointSaver[int]):
    """A `strict` one is for running: it refuses a checkpoint with a class that cannot be rebuilt.

    The sync methods wait for the async ones, so a subclass overrides only those.
    """

    def __init__(self, saver: SqlSaver, *, strict: bool = False, secret_keys: Collection[str] = ()) -> None:
        super().__init__()
        self.saver = saver
        self.nodes: Collection[str] | None = None
        """If set, a checkpoint that waits on any other is refused. LangGraph would take it for a finished one."""
        self._strict = strict
        self._secret_keys = secret_keys
        self._arrivals: dict[str, Future[None]] = {}

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        found = await self.saver.aget_tuple(config)
        if found and self.nodes is not None and not config["configurable"].get("checkpoint_ns"):
            for channel in found.checkpoint["channel_values"]:
                if channel.startswith(TRIGGER) and (node := channel.removeprefix(TRIGGER)) not in self.nodes:
                    raise UnknownNodeError(f"The thread is waiting on {node!r}, which is not a node of this graph.")
        return found and self._converted(found)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        async for found in self.saver.alist(config, filter=filter, before=before, limit=limit):
            yield self._converted(found)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        hidden = {key for key in config["configurable"] if is_secret(key) or key in self._secret_keys}
        merged = get_serializable_checkpoint_metadata(config, metadata)
        shown = {key: value for key, value in merged.items() if key not in hidden}
        values = await carried.to_stored(self.saver, config, checkpoint, metadata)
        try:
            return await self.saver.aput(config, {**checkpoint, "channel_values": values}, shown, new_versions)
        finally:
            if arrival := self._arrivals.pop(checkpoint["id"], None):
                arrival.set_result(None)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await self._wait_for_checkpoint(*locate(config))
        await self.saver.aput_writes(config, writes, task_id, task_path)

    async def _wait_for_checkpoint(self, thread_id: str, ns: str, checkpoint_id: str | None) -> None:
        """LangGraph saves in the background, so writes can overtake the checkpoint that they are to be a patch of."""

        def has_arrived() -> bool:
            return (self.saver.last_used(thread_id, ns) or "") >= (checkpoint_id or "")

        if checkpoint_id is None or has_arrived():
            return
        arrival = asyncio.wrap_future(self._arrivals.setdefault(checkpoint_id, Future()))
        if not has_arrived():
            await asyncio.wait([arrival], timeout=USUAL_DELAY)
        if not (arrival.done() or has_arrived() or await self.saver.find(thread_id, ns, checkpoint_id)):
            await asyncio.wait([arrival], timeout=LONGEST_DELAY)
        if abandoned := self._arrivals.pop(checkpoint_id, None):
            abandoned.set_result(None)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """Reads the ancestors a page at a time, and decodes no value but the seeds."""
        histories = {channel: DeltaChannelHistory(writes=[]) for channel in channels}
        target = await self.saver.find(*locate(config)) if channels else None
        if target is None or target.row.parent_id is None:
            return histories
        unseeded, wanted, unpacker = set(channels), target.row.parent_id, Unpacker()
        where: RunnableConfig = {"configurable": {"thread_id": target.row.thread_id, "checkpoint_ns": target.row.ns}}
        async for stored in self.saver.scan(where, before={"configurable": {"checkpoint_id": target.row.id}}):
            if stored.row.id != wanted:
                continue
            writes = [(task.id, *write) for task in stored.tasks(unpacker) for write in task.writes]
            for write in reversed(writes):
                if write[1] in unseeded:
                    histories[write[1]]["writes"].append(write)
            for channel, seed in stored.values(unseeded, unpacker).items():
                histories[channel]["seed"] = seed
                unseeded.remove(channel)
            if not unseeded or stored.row.parent_id is None:
                break
            wanted = stored.row.parent_id
        self._check(unpacker.unloadable)
        for history in histories.values():
            history["writes"].reverse()
        return histories

    async def aget_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        unpacker = Unpacker()
        transcript = await carried.read_transcript(self.saver, config, ref, unpacker)
        self._check(unpacker.unloadable)
        return transcript

    async def adelete_thread(self, thread_id: str) -> None:
        await self.saver.adelete_thread(thread_id)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self.saver.acopy_thread(source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await self.saver.aprune(thread_ids, strategy=cast(base.PruneStrategy, strategy))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await self.saver.adelete_for_runs(run_ids)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._wait(self.aget_tuple(config))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        return map(self._converted, self.saver.list(config, filter=filter, before=before, limit=limit))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self._wait(self.aput(config, checkpoint, metadata, new_versions))

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._wait(self.aput_writes(config, writes, task_id, task_path))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return self._wait(self.aget_delta_channel_history(config=config, channels=channels))

    def get_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        return self._wait(self.aget_transcript(config=config, ref=ref))

    def delete_thread(self, thread_id: str) -> None:
        self._wait(self.adelete_thread(thread_id))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self._wait(self.acopy_thread(source_thread_id, target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        self._wait(self.aprune(thread_ids, strategy=strategy))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        self._wait(self.adelete_for_runs(run_ids))

    def _wait[T](self, work: Coroutine[Any, Any, T]) -> T:
        return self.saver.database.portal.call(work)

    def _check(self, unloadable: tuple[str, ...]) -> None:
        if self._strict and unloadable:
            raise UnloadableClassError(unloadable)

    def _converted(self, found: base.CheckpointTuple) -> CheckpointTuple:
        self._check(found.unloadable)
        checkpoint = cast(Checkpoint, {**found.checkpoint, "channel_values": carried.from_stored(found.checkpoint)})
        metadata = cast(CheckpointMetadata, found.metadata)
        return CheckpointTuple(found.config, checkpoint, metadata, found.parent_config, found.pending_writes)
