"""Stores that open a database of their own, for programs that run without the server."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, closing, contextmanager
from typing import Any, Self, TypedDict

from stepwell.checkpoint.connections import database_of
from stepwell.store.base import IndexConfig, TTLConfig
from stepwell.store.sql import SqlStore


class PoolConfig(TypedDict, total=False):
    max_size: int
    """The most connections to open. They are opened as they are needed."""


class _Standalone(SqlStore):
    """Answers sync and async calls alike."""

    def __init__(
        self,
        conn: Any,
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        pool_config: PoolConfig | None = None,
    ) -> None:
        super().__init__(database_of(conn, (pool_config or {}).get("max_size") or 10), index=index, ttl=ttl)
        self._sweeper: Future[None] | None = None

    def _start_sweeper(self, minutes: float | None) -> Future[None]:
        if self._sweeper is None or self._sweeper.done():
            self._sweeper = self.database.portal.start(self.keep_sweeping(minutes))
        return self._sweeper

    def _stop_sweeper(self) -> bool:
        """A sweep that is cut short is rolled back or finished, so there is never anything to wait for."""
        if self._sweeper:
            self._sweeper.cancel()
        return True


class SyncStore(_Standalone):
    @classmethod
    @contextmanager
    def from_conn_string(cls, conn_string: str, **options: Any) -> Iterator[Self]:
        """Takes the constructor's options, and closes the store afterwards."""
        with closing(cls(conn_string, **options)) as store:
            yield store

    def setup(self) -> None:
        self.database.portal.call(self.database.migrate())

    def start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> Future[None]:
        return self._start_sweeper(sweep_interval_minutes)

    def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        return self._stop_sweeper()

    def close(self) -> None:
        self._stop_sweeper()
        self.database.portal.run_last(self.database.close())


class AsyncStore(_Standalone):
    @classmethod
    @asynccontextmanager
    async def from_conn_string(cls, conn_string: str, **options: Any) -> AsyncIterator[Self]:
        """Takes the constructor's options, and closes the store afterwards."""
        store = cls(conn_string, **options)
        try:
            yield store
        finally:
            await store.close()

    async def setup(self) -> None:
        await self.database.migrate()

    async def sweep_ttl(self) -> int:  # type: ignore[override]
        return await self.asweep_ttl()

    async def start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> asyncio.Future[None]:
        return asyncio.wrap_future(self._start_sweeper(sweep_interval_minutes))

    async def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        return self._stop_sweeper()

    async def close(self) -> None:
        self._stop_sweeper()
        await self.database.close()
        self.database.portal.close()
