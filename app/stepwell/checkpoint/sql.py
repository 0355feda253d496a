"""Threads in Postgres or SQLite."""

from collections.abc import Callable, Collection, Coroutine, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from stepwell.checkpoint import queries
from stepwell.checkpoint.backlog import Backlog
from stepwell.checkpoint.base import CheckpointTuple
from stepwell.checkpoint.compact import CompactSaver
from stepwell.checkpoint.frame_cache import FrameCache
from stepwell.checkpoint.frames import SEALED
from stepwell.checkpoint.queries import SqlTable
from stepwell.checkpoint.reading import StoredTuple, assemble
from stepwell.checkpoint.rows import Row, RowSink, Table, WriteRow
from stepwell.db import Batcher, Database

UNREAD_SECONDS = 60
_caches: WeakKeyDictionary[Database, FrameCache] = WeakKeyDictionary()


class SqlSaver(CompactSaver):
    """Given a `sink`, hands it every new row, so that the owner can store them in transactions of its own.

    Sync methods do their work on the database's portal, so `before_read` and the sink may be awaited on its loop.
    """

    _envelope = SEALED

    def __init__(
        self,
        database: Database,
        sink: RowSink | None = None,
        *,
        run_id: str | None = None,
        max_state_bytes: int | None = None,
    ) -> None:
        cache = _caches.get(database) or _caches.setdefault(database, FrameCache(patience=UNREAD_SECONDS))
        super().__init__(cache, run_id, max_state_bytes)
        self.database = database
        self._sink = sink
        # A program often ends between turns. A server, which brings a sink, has the threads in use in its cache.
        self._shortcuts_ahead = sink is None

    async def before_read(self) -> None:
        """The place to store whatever the sink still holds."""

    async def aget_latest(self, thread_ids: Collection[str]) -> dict[str, CheckpointTuple]:
        """The root graph's latest checkpoint, for each of these threads that has one, in one query."""
        await self.before_read()
        threads = await self.database.read(queries.find_latest, thread_ids)
        return {thread_id: self._decode(assemble(found, SEALED)[0]) for thread_id, found in threads.items()}

    async def aget_many(self, thread_id: str, ns: str, ids: Sequence[str]) -> list[StoredTuple]:
        """Those of the checkpoints that exist, oldest first, in one query."""
        found = await self._read(lambda table: table.find(thread_id, ns, ids, None))
        return [self._decode(stored) for stored in assemble(found, SEALED)] if found.heads else []

    async def _read[T](self, operation: Callable[[Table], T]) -> T:
        await self.before_read()
        return await self.database.read(lambda connection: operation(SqlTable(connection)))

    async def _write[T](self, operation: Callable[[Table], T]) -> T:
        return await self.database.write(lambda connection: operation(SqlTable(connection)))

    def _wait[T](self, work: Coroutine[Any, Any, T]) -> T:
        return self.database.portal.call(work)

    def _open_sink(self) -> RowSink:
        return Backlog(self.database.portal, self._batcher) if self._sink is None else self._sink

    async def _store(self, row: Row, absorbed: Sequence[WriteRow] = ()) -> bool:
        if self._sink is None:
            return await super()._store(row)
        self._sink.add(row)
        if self._sink.due:
            await self._sink.aflush()
        return True

    @cached_property
    def _batcher(self) -> Batcher[Sequence[Row], None]:
        async def commit_together(backlogs: Sequence[Sequence[Row]]) -> list[None]:
            await self.database.write(queries.insert_rows, [row for rows in backlogs for row in rows])
            return [None] * len(backlogs)

        return Batcher(commit_together)
