"""The journal of a saver that only has `put` and `put_writes`."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig

from stepwell.checkpoint.ids import created_at
from stepwell.checkpoint.journal import Writes
lazy from stepwell.checkpoint.base import BaseCheckpointSaver, Checkpoint, CheckpointMetadata, CheckpointTuple

_Call = tuple[bool, tuple[Any, ...]]
"""Whether it is a `put` rather than a `put_writes`, and its arguments."""


class DirectJournal:
    """Is always due, because it holds the run's own objects, which user code could change before they are stored."""

    due = True

    def __init__(self, saver: BaseCheckpointSaver, config: RunnableConfig, start: CheckpointTuple | None) -> None:
        self._saver = saver
        self._config = config
        self._latest: str | None = start.checkpoint["id"] if start else None
        self._versions: dict[str, Any] = start.checkpoint.get("channel_versions", {}) if start else {}
        self._calls: deque[_Call] = deque()

    def put(
        self,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        changed: Collection[str],
        results: Sequence[tuple[str, Writes]] = (),
    ) -> None:
        for task_id, writes in results:
            self.put_writes(task_id, writes)
        checkpoint_id, values = checkpoint["id"], dict(checkpoint["channel_values"])
        # Many savers file each value under its version. The id of the checkpoint that wrote it is unique across forks.
        new_versions = {key: checkpoint_id for key in values if key in changed or key not in self._versions}
        self._versions = {key: new_versions.get(key) or self._versions[key] for key in values}
        whole = {"ts": created_at(checkpoint_id), "versions_seen": {}, **checkpoint}
        whole.update(channel_values=values, channel_versions=self._versions)
        self._calls.append((True, (self._address(), whole, dict(metadata), new_versions)))
        self._latest = checkpoint_id

    def put_writes(self, task_id: str, writes: Writes) -> None:
        self._calls.append((False, (self._address(), list(writes), task_id)))

    def flush(self) -> None:
        for is_put, arguments in self._take():
            (self._saver.put if is_put else self._saver.put_writes)(*arguments)

    async def aflush(self) -> None:
        for is_put, arguments in self._take():
            await (self._saver.aput if is_put else self._saver.aput_writes)(*arguments)

    def _take(self) -> Iterator[_Call]:
        while self._calls:
            yield self._calls.popleft()

    def _address(self) -> RunnableConfig:
        configurable = {"checkpoint_ns": "", **self._config["configurable"], "checkpoint_id": self._latest}
        return {**self._config, "configurable": configurable}
