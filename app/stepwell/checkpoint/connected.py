"""SQL savers that open a database of their own."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Self

from stepwell.checkpoint.sql import SqlSaver
from stepwell.db import Database, open_database


class _Standalone(SqlSaver):
    def __init__(self, database: Database) -> None:
        if not isinstance(database, Database):
            name = type(self).__name__
            raise TypeError(f"{name} cannot use a {type(database).__name__}. Open it with {name}.from_conn_string().")
        super().__init__(database)


class SyncConnected(_Standalone):
    @classmethod
    @contextmanager
    def from_conn_string(cls, conn_string: str | os.PathLike[str]) -> Iterator[Self]:
        """Connect, and create the tables if they are missing."""
        database = open_database(os.fspath(conn_string))
        try:
            saver = cls(database)
            saver.setup()
            yield saver
        finally:
            database.portal.run_last(database.close())

    def setup(self) -> None:
        """Create or upgrade the tables."""
        self._wait(self.database.migrate())


class AsyncConnected(_Standalone):
    @classmethod
    @asynccontextmanager
    async def from_conn_string(cls, conn_string: str | os.PathLike[str]) -> AsyncIterator[Self]:
        """Connect, and create the tables if they are missing."""
        database = open_database(os.fspath(conn_string))
        try:
            saver = cls(database)
            await saver.setup()
            yield saver
        finally:
            await database.close()
            database.portal.close()

    async def setup(self) -> None:
        """Create or upgrade the tables."""
        await self.database.migrate()
