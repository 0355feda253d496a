"""Savers whose rows go through the ledger, which fences them."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from sqlalchemy import Connection

from stepwell.checkpoint.queries import SqlTable, insert_rows
from stepwell.checkpoint.reading import Stored
from stepwell.checkpoint.rows import Collected, Row, Table, WriteRow
from stepwell.checkpoint.sql import SqlSaver
from stepwell.db import DatabaseUnavailable
from stepwell.runs.backlog import Backlog
from stepwell.runs.outlines import Source
from stepwell.runs.services import Services

RETRY_SECONDS = 0.25


class AttemptSaver(SqlSaver):
    """Hands its rows to an attempt's backlog. `empty` says that the thread had no checkpoint when it began."""

    def __init__(self, services: Services, backlog: Backlog, run_id: str, *, empty: bool) -> None:
        super().__init__(services.database, backlog, run_id=run_id, max_state_bytes=services.settings.max_state_bytes)
        self._backlog, self._empty = backlog, empty

    async def before_read(self) -> None:
        await self._backlog.store_rows()

    async def find(self, thread_id: str, ns: str, checkpoint_id: str | None) -> Stored | None:
        if ns not in self._backlog.heads and self._empty and thread_id == self._backlog.thread_id:
            return None
        if self._backlog.blocked and self._backlog.holds(ns):
            raise RuntimeError("An async node must call this subgraph with `await graph.ainvoke(...)`, not `invoke`.")
        return await super().find(thread_id, ns, checkpoint_id)

    def latest(self, ns: str) -> Source | None:
        """The checkpoint that this attempt last added to a namespace, or else began from, if it has large values."""
        thread_id = self._backlog.thread_id
        wanted = self._backlog.heads.get(ns) or self.last_used(thread_id, ns)
        for cache in (self._cache, self._in_use):
            checkpoint_id, frame = cache.get(thread_id, ns)
            if checkpoint_id and checkpoint_id == wanted and frame.slots:
                return Source(ns, checkpoint_id, frame.slots)
        return None

    def _unstored_writes(self, ns: str, checkpoint_id: str | None) -> Sequence[WriteRow]:
        # Parallel tasks share a namespace that names no task, and their checkpoints interleave.
        is_shared = bool(ns) and ":" not in ns.rpartition("|")[2]
        return () if is_shared else self._backlog.writes_after(ns, checkpoint_id)

    async def _store(self, row: Row, absorbed: Sequence[WriteRow] = ()) -> bool:
        self._backlog.add(row, absorbed)
        await self._backlog.aflush()
        return True

    async def _read[T](self, operation: Callable[[Table], T]) -> T:
        """An accepted run outlasts any outage."""
        while True:
            try:
                return await super()._read(operation)
            except DatabaseUnavailable:
                if self._backlog.blocked:
                    raise
                await asyncio.sleep(RETRY_SECONDS)

    def _wait[T](self, work: Coroutine[Any, Any, T]) -> T:
        with self._backlog.waiting():
            return super()._wait(work)


class DraftSaver(SqlSaver):
    """Keeps its rows for the caller to commit, and meanwhile reads as if they were stored."""

    def __init__(self, services: Services) -> None:
        self.rows = Collected()
        super().__init__(services.database, self.rows, max_state_bytes=services.settings.max_state_bytes)

    async def _read[T](self, operation: Callable[[Table], T]) -> T:
        def read_with_draft(connection: Connection) -> T:
            connection.exec_driver_sql("SAVEPOINT draft")
            insert_rows(connection, self.rows)
            found = operation(SqlTable(connection))
            connection.exec_driver_sql("ROLLBACK TO draft")
            return found

        return await (self.database.write(read_with_draft) if self.rows else super()._read(operation))
