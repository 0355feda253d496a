"""What a saver is."""

import asyncio
import builtins
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from langchain_core.runnables import RunnableConfig

from stepwell.checkpoint.direct import DirectJournal
from stepwell.checkpoint.ids import created_at, new_checkpoint_id
from stepwell.checkpoint.journal import Journal, Writes
from stepwell.checkpoint.serde.base import SerializerProtocol
from stepwell.checkpoint.serde.jsonplus import JsonPlusSerializer
from stepwell.constants import ERROR, INTERRUPT, RESUME

Checkpoint = dict[str, Any]
"""`v`, `id`, `ts` and `channel_values`, beside whatever else the engine needs. A saver stores every key as given."""

CheckpointMetadata = dict[str, Any]
"""`source`, `step` and `parents`, beside the run's own metadata."""

ChannelVersions = Mapping[str, str | int | float]

PendingWrite = tuple[str, str, Any]
"""A task's id, a channel and a value."""

PruneStrategy = Literal["keep_latest", "delete"]

WRITES_IDX_MAP = {ERROR: -1, INTERRUPT: -3, RESUME: -4}
"""For a saver that files a task's writes by position: the places of those that replace an earlier one."""


class CheckpointTuple(NamedTuple):
    config: RunnableConfig
    checkpoint: Checkpoint
    metadata: CheckpointMetadata
    parent_config: RunnableConfig | None = None
    pending_writes: list[PendingWrite] | None = None

    @property
    def unloadable(self) -> tuple[str, ...]:
        """Stored classes that this process cannot rebuild. Their instances were read as plain data."""
        return ()


def empty_checkpoint() -> Checkpoint:
    checkpoint_id = new_checkpoint_id()
    return {"v": 1, "id": checkpoint_id, "ts": created_at(checkpoint_id), "channel_values": {}}


def get_checkpoint_id(config: RunnableConfig) -> str | None:
    checkpoint_id: str | None = config["configurable"].get("checkpoint_id")
    return checkpoint_id


def get_checkpoint_metadata(config: RunnableConfig, metadata: CheckpointMetadata) -> CheckpointMetadata:
    """The metadata to store, with the scalar entries of the config's own."""
    given = config.get("metadata") or {}
    return {key: value for key, value in given.items() if isinstance(value, str | int | float)} | metadata


class BaseCheckpointSaver[V = Any]:
    """Keeps threads. Implement `get_tuple`, `list`, `put`, `put_writes` and `delete_thread`, or their async twins.

    An async method that is not overridden runs its sync twin in a thread.
    """

    serde: SerializerProtocol = JsonPlusSerializer()
    """For a subclass to turn values into bytes with."""

    def __init__(self, *, serde: SerializerProtocol | None = None) -> None:
        if serde is not None:
            self.serde = serde

    def journal(
        self, config: RunnableConfig, start: CheckpointTuple | None = None, enclosing: Journal | None = None
    ) -> Journal:
        """Open the way for one run to write to the thread and namespace that `config` names."""
        return DirectJournal(self, config, start)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """The checkpoint that `config` names, or without a `checkpoint_id` the latest of its namespace."""
        raise self._lacks("get_tuple")

    def get(self, config: RunnableConfig) -> Checkpoint | None:
        found = self.get_tuple(config)
        return found.checkpoint if found else None

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Checkpoints whose metadata has the entries of `filter`, newest first."""
        raise self._lacks("list")

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Store a child of the checkpoint that `config` names, and return the child's config."""
        raise self._lacks("put")

    def put_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = "") -> None:
        """Store what a task wrote in the step after the checkpoint that `config` names."""
        raise self._lacks("put_writes")

    def delete_thread(self, thread_id: str) -> None:
        raise self._lacks("delete_thread")

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        raise self._lacks("copy_thread")

    def prune(self, thread_ids: Sequence[str], *, strategy: PruneStrategy = "keep_latest") -> None:
        """Forget the threads' past, or with `"delete"` the threads."""
        raise self._lacks("prune")

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Remove what was written by the runs that have one of these as `metadata.run_id`."""
        raise self._lacks("delete_for_runs")

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await asyncio.to_thread(self.get_tuple, config)

    async def aget(self, config: RunnableConfig) -> Checkpoint | None:
        found = await self.aget_tuple(config)
        return found.checkpoint if found else None

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        def everything() -> builtins.list[CheckpointTuple]:
            return [*self.list(config, filter=filter, before=before, limit=limit)]

        for found in await asyncio.to_thread(everything):
            yield found

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await asyncio.to_thread(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = "") -> None:
        await asyncio.to_thread(self.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await asyncio.to_thread(self.delete_thread, thread_id)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await asyncio.to_thread(self.copy_thread, source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: PruneStrategy = "keep_latest") -> None:
        await asyncio.to_thread(self.prune, thread_ids, strategy=strategy)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await asyncio.to_thread(self.delete_for_runs, run_ids)

    def _lacks(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not implement {method}().")
