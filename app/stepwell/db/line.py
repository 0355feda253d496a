"""A Postgres connection outside the pool, for work that must not queue behind requests."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncpg

from stepwell.db.database import DatabaseUnavailable
from stepwell.db.postgres import PostgresDatabase

FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)


class Line:
    """Each statement commits by itself, so a frozen process holds no lock. After a failure it connects again."""

    def __init__(self, database: PostgresDatabase, timeout: float) -> None:
        self._database, self._timeout = database, timeout
        self._connection: asyncpg.Connection | None = None
        self._turn = asyncio.Lock()

    async def fetch(self, query: str, *args: object) -> list[dict[str, Any]]:
        async with self.connection() as connection:
            return [dict(row) for row in await connection.fetch(query, *args)]

    async def execute(self, query: str, *args: object) -> None:
        async with self.connection() as connection:
            await connection.execute(query, *args)

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[asyncpg.Connection]:
        async with self._turn:
            try:
                async with asyncio.timeout(self._timeout):
                    if self._connection is None or self._connection.is_closed():
                        self._connection = await self._database.connect()
                    yield self._connection
            except BaseException as error:
                self.close()
                if isinstance(error, FAILURES) and not isinstance(error, DatabaseUnavailable):
                    cause = str(error) or type(error).__name__
                    raise DatabaseUnavailable(f"Cannot reach the database {self._database.name}: {cause}") from error
                raise

    def close(self) -> None:
        if self._connection:
            self._connection.terminate()
            self._connection = None
