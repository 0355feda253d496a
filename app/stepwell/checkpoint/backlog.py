"""Stores a run's rows behind it, when a SQL saver is used as a library."""

import asyncio
from collections import deque
from collections.abc import Sequence

from stepwell.checkpoint.rows import Row
from stepwell.db import Batcher, Portal

LINGER_SECONDS = 0.005
"""How long a row waits for company. Most short runs end sooner, and so commit once."""
MOST_BYTES = 4 << 20
_ROW_OVERHEAD = 512


class Backlog:
    """Rows are added from any thread, and stored from the portal's. Past `MOST_BYTES` the run has to wait."""

    def __init__(self, portal: Portal, batcher: Batcher[Sequence[Row], None]) -> None:
        self._portal = portal
        self._batcher = batcher
        self._rows: deque[Row] = deque()
        self._size = 0
        self._scheduled = False
        self._storing = asyncio.Lock()
        self._failure: Exception | None = None

    def add(self, row: Row) -> None:
        self._rows.append(row)
        self._size += len(row.data) + _ROW_OVERHEAD
        if not self._scheduled:
            self._scheduled = True
            self._portal.start(self._store_soon())

    @property
    def due(self) -> bool:
        return self._size > MOST_BYTES or self._failure is not None

    def flush(self) -> None:
        if self._rows:
            self._portal.call(self._store())
        if self._failure:
            raise self._failure

    async def aflush(self) -> None:
        if self._rows:
            await asyncio.shield(asyncio.wrap_future(self._portal.start(self._store())))
        if self._failure:
            raise self._failure

    async def _store_soon(self) -> None:
        await asyncio.sleep(LINGER_SECONDS)
        self._scheduled = False
        await self._store()

    async def _store(self) -> None:
        async with self._storing:
            # After a failure nothing more is stored, since later rows build on those that were lost.
            if not self._rows or self._failure:
                return
            rows, size, self._size = list(self._rows.copy()), self._size, 0
            try:
                await self._batcher.submit(rows, size)
            except Exception as error:
                self._failure = error
                return
            for _ in rows:
                self._rows.popleft()
