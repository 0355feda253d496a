"""The saver that stores only what changed, over any table of rows."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from langchain_core.runnables import RunnableConfig

from stepwell.checkpoint import pruning
from stepwell.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    PruneStrategy,
)
from stepwell.checkpoint.frame_cache import FrameCache
from stepwell.checkpoint.frames import EMPTY, Envelope, Frame
from stepwell.checkpoint.history import History
from stepwell.checkpoint.journal import Journal, Writes
from stepwell.checkpoint.reading import Stored, StoredTuple, address, assemble
from stepwell.checkpoint.recorder import LARGE_PART, Outlet, Recorder, pack_writes
from stepwell.checkpoint.rows import Collected, Row, RowSink, Table, WriteRow
from stepwell.checkpoint.serde.jsonplus import JsonPlusSerializer
from stepwell.checkpoint.unpacking import Unpacker

_TWINNED = ("get_tuple", "list", "put", "put_writes", "delete_thread", "copy_thread", "prune", "delete_for_runs")


class CompactSaver(BaseCheckpointSaver, ABC):
    """Each operation is one coroutine. The async method awaits it, and the sync method waits for it."""

    _envelope: ClassVar[Envelope]
    _shortcuts_ahead = False
    """Whether to write shortcuts before any read has needed one. They speed a first read, and repeat the data."""

    def __init__(self, cache: FrameCache, run_id: str | None = None, max_state_bytes: int | None = None) -> None:
        self._cache = cache
        """Spares reads their chain. Other savers share it, so it may hold frames that were never stored."""
        self._in_use = FrameCache()
        """What this saver has read or stored, and `put` may therefore build on."""
        self._run_id = run_id
        self._max_state_bytes = max_state_bytes
        self._open_runs: WeakValueDictionary[str, Outlet] = WeakValueDictionary()

    def __init_subclass__(cls) -> None:
        """A subclass that overrides only a sync method has it called by the async one too."""
        super().__init_subclass__()
        for name in _TWINNED:
            if name in vars(cls) and f"a{name}" not in vars(cls):
                setattr(cls, f"a{name}", getattr(BaseCheckpointSaver, f"a{name}"))

    @abstractmethod
    async def _read[T](self, operation: Callable[[Table], T]) -> T: ...

    @abstractmethod
    async def _write[T](self, operation: Callable[[Table], T]) -> T:
        """All of the operation takes effect, or none."""

    @abstractmethod
    def _wait[T](self, work: Coroutine[Any, Any, T]) -> T: ...

    @abstractmethod
    def _open_sink(self) -> RowSink:
        """Where one run's rows go."""

    def journal(
        self, config: RunnableConfig, start: CheckpointTuple | None = None, enclosing: Journal | None = None
    ) -> Journal:
        if self._intercepts_writes():
            return super().journal(config, start)
        thread_id, ns, _ = locate(config)
        frame = start.frame if isinstance(start, StoredTuple) and locate(start.config)[:2] == (thread_id, ns) else EMPTY
        if isinstance(enclosing, Recorder) and enclosing.writes_to(self, thread_id):
            outlet = enclosing.outlet
            outlet.shortcuts_ahead = False  # What a subgraph adds is stored twice already.
            frame = frame if start else enclosing.lend_frame()
        else:
            outlet = self._open_runs[thread_id] = self._outlet(self._open_sink())
        return Recorder(outlet, thread_id, ns, self._run_of(config), start.checkpoint["id"] if start else None, frame)

    def _intercepts_writes(self) -> bool:
        cls, patched = type(self), vars(self)
        return any(name in patched or getattr(cls, name) is not own for name, own in _WRITERS)

    def _outlet(self, sink: RowSink) -> Outlet:
        return Outlet(self, sink, self._envelope, self._cache, self._max_state_bytes, self._shortcuts_ahead)

    def _run_of(self, config: RunnableConfig, metadata: Mapping[str, Any] | None = None) -> str | None:
        run_id = self._run_id or (metadata or {}).get("run_id")
        run_id = run_id or (config.get("metadata") or {}).get("run_id") or config["configurable"].get("run_id")
        return str(run_id) if run_id else None

    async def find(self, thread_id: str, ns: str, checkpoint_id: str | None) -> Stored | None:
        """What `aget_tuple` gives, for a caller that decodes only part of it."""
        _, known = self._cache.get(thread_id, ns)
        ids = [checkpoint_id] if checkpoint_id else None
        found = await self._read(lambda table: table.find(thread_id, ns, ids, known.anchor))
        if not found.heads:
            if ids is None and not ns:
                self._in_use.forget([thread_id])  # Somebody else may have deleted it.
            return None
        (stored,) = assemble(found, self._envelope, known)
        self._remember(thread_id, ns, stored.row.id, stored.frame, read=True)
        return stored

    def _remember(self, thread_id: str, ns: str, checkpoint_id: str, frame: Frame, *, read: bool = False) -> None:
        self._in_use.put(thread_id, ns, checkpoint_id, frame)
        if frame.slots:
            self._cache.put(thread_id, ns, checkpoint_id, frame, read=read)

    def last_used(self, thread_id: str, ns: str) -> str | None:
        """The id of the checkpoint that was last put or read in a namespace, if that is still remembered."""
        return self._in_use.get(thread_id, ns)[0]

    async def frame_of(self, thread_id: str, ns: str, checkpoint_id: str) -> Frame:
        """A checkpoint's large values, still packed."""
        cached_id, frame = self._in_use.get(thread_id, ns)
        if cached_id == checkpoint_id:
            return frame
        stored = await self.find(thread_id, ns, checkpoint_id)
        return stored.frame if stored else EMPTY

    def _decode(self, stored: Stored) -> StoredTuple:
        return stored.decode(Unpacker())

    async def _get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        stored = await self.find(*locate(config))
        return self._decode(stored) if stored else None

    async def _next_page(self, history: History) -> Iterator[Stored]:
        return history.page(*await self._read(history.fetch))

    async def _put(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata
    ) -> RunnableConfig:
        thread_id, ns, parent_id = locate(config)
        frame = EMPTY
        if parent_id:
            frame = await self.frame_of(thread_id, ns, parent_id)
        elif callers := metadata.get("parents"):
            # Any stored frame of the caller will do, and its very latest may still be on the way.
            frame = self._in_use.get(thread_id, max(callers, key=len))[1].lent()
        rows = Collected()
        # The cache must not hear of the checkpoint before it is accepted.
        outlet = Outlet(self, rows, self._envelope, None, self._max_state_bytes, self._shortcuts_ahead)
        recorder = Recorder(outlet, thread_id, ns, self._run_of(config, metadata), parent_id, frame)
        recorder.put_absorbing(checkpoint, metadata, absorbed := self._unstored_writes(ns, parent_id))
        if not await self._store(rows[0], absorbed):
            raise ValueError(f"The checkpoint {checkpoint['id']} is already stored. A change needs a new id.")
        self._remember(thread_id, ns, checkpoint["id"], recorder.frame)
        return address(thread_id, ns, checkpoint["id"])

    async def _put_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str) -> None:
        thread_id, ns, checkpoint_id = locate(config)
        if not checkpoint_id:
            raise ValueError("Writes belong to a checkpoint: the config needs a checkpoint_id.")
        packed, rows = pack_writes(writes), Collected()
        frame = await self.frame_of(thread_id, ns, checkpoint_id) if len(packed) >= LARGE_PART else EMPTY
        recorder = Recorder(self._outlet(rows), thread_id, ns, self._run_of(config), checkpoint_id, frame)
        recorder.put_packed_writes(task_id, packed, task_path)
        await self._store(rows[0])

    def _unstored_writes(self, ns: str, checkpoint_id: str | None) -> Sequence[WriteRow]:
        """A checkpoint's writes that are still on their way, if its namespace's next row is sure to be its child."""
        return ()

    async def _store(self, row: Row, absorbed: Sequence[WriteRow] = ()) -> bool:
        """The `absorbed` rows need no longer be stored."""
        return await self._write(lambda table: table.insert(row))

    async def _remove(self, thread_ids: Sequence[str], removal: Callable[[Table], None]) -> None:
        for outlet in filter(None, map(self._open_runs.get, thread_ids)):
            with suppress(Exception):  # That is for the run to report.
                await outlet.sink.aflush()
            outlet.deletions += 1
        await self._write(removal)
        self._cache.forget(thread_ids)
        self._in_use.forget(thread_ids)

    async def _prune(self, thread_ids: Sequence[str], strategy: PruneStrategy) -> None:
        ids = _several(thread_ids)

        def keep_latest(table: Table) -> None:
            for thread_id in ids:
                pruning.keep_latest(table, self._envelope, thread_id)

        if strategy not in ("keep_latest", "delete"):
            raise ValueError(f"The strategy is 'keep_latest' or 'delete', not {strategy!r}.")
        await self._remove(ids, keep_latest if strategy == "keep_latest" else lambda table: table.delete(ids))

    async def _delete_for_runs(self, run_ids: Sequence[str]) -> None:
        runs = set(_several(run_ids))
        thread_ids = await self._read(lambda table: table.threads_of_runs(runs))

        def delete(table: Table) -> None:
            for thread_id in thread_ids:
                pruning.delete_for_runs(table, self._envelope, thread_id, runs)

        await self._remove(thread_ids, delete)

    async def _copy_thread(self, source: str, target: str) -> None:
        await self._write(lambda table: table.copy(str(source), str(target)))

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._wait(self._get_tuple(config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._get_tuple(config)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        history = History(self._envelope, self._cache, config, filter, before, limit)
        while not history.done:
            yield from map(self._decode, self._wait(self._next_page(history)))

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        async for stored in self.scan(config, filter, before, limit):
            yield self._decode(stored)

    async def scan(
        self,
        config: RunnableConfig | None,
        wanted: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[Stored]:
        """What `alist` gives, for a caller that decodes only part of it."""
        history = History(self._envelope, self._cache, config, wanted, before, limit)
        while not history.done:
            for stored in await self._next_page(history):
                yield stored

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self._wait(self._put(config, checkpoint, metadata))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await self._put(config, checkpoint, metadata)

    def put_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = "") -> None:
        self._wait(self._put_writes(config, writes, task_id, task_path))

    async def aput_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = "") -> None:
        await self._put_writes(config, writes, task_id, task_path)

    def delete_thread(self, thread_id: str) -> None:
        self._wait(self._prune([thread_id], "delete"))

    async def adelete_thread(self, thread_id: str) -> None:
        await self._prune([thread_id], "delete")

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self._wait(self._copy_thread(source_thread_id, target_thread_id))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self._copy_thread(source_thread_id, target_thread_id)

    def prune(self, thread_ids: Sequence[str], *, strategy: PruneStrategy = "keep_latest") -> None:
        self._wait(self._prune(thread_ids, strategy))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: PruneStrategy = "keep_latest") -> None:
        await self._prune(thread_ids, strategy)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        self._wait(self._delete_for_runs(run_ids))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await self._delete_for_runs(run_ids)


_WRITERS = [(name, vars(CompactSaver)[name]) for name in ("put", "aput", "put_writes", "aput_writes")]


def require_own_encoding(serde: object) -> None:
    """Storing only what changed depends on it."""
    if serde is not None and type(serde) is not JsonPlusSerializer:
        raise TypeError(f"The built-in savers take only a JsonPlusSerializer as serde, not {type(serde).__name__}.")


def locate(config: RunnableConfig) -> tuple[str, str, str | None]:
    """The thread, the namespace and the checkpoint id that a config names."""
    configurable = config.get("configurable") or {}
    thread_id = configurable.get("thread_id")
    if thread_id is None:
        raise ValueError('A checkpointer needs a thread: pass {"configurable": {"thread_id": ...}} as the config.')
    checkpoint_id = configurable.get("checkpoint_id")
    return str(thread_id), configurable.get("checkpoint_ns") or "", str(checkpoint_id) if checkpoint_id else None


def _several(ids: Sequence[str]) -> list[str]:
    if isinstance(ids, str):
        raise TypeError(f"Expected a list of ids, not the single string {ids!r}.")
    return [str(one) for one in ids]
