"""SQL savers that open a database of their own."""

import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Self

from stepwell.checkpoint.compact import require_own_encoding
from stepwell.checkpoint.connections import database_of
from stepwell.checkpoint.rows import Table
from stepwell.checkpoint.serde.base import SerializerProtocol
from stepwell.checkpoint.sql import SqlSaver


class _Standalone(SqlSaver):
    """Creates its tables when it is first used."""

    def __init__(self, conn: Any, *, serde: SerializerProtocol | None = None) -> None:
        require_own_encoding(serde)
        super().__init__(database_of(conn))
        self.conn = conn

    async def before_read(self) -> None:
        await self.database.migrate()

    async def _write[T](self, operation: Callable[[Table], T]) -> T:
        await self.database.migrate()
        return await super()._write(operation)


class SyncConnected(_Standalone):
    @classmethod
    @contextmanager
    def from_conn_string(
        cls, conn_string: str | os.PathLike[str], *, serde: SerializerProtocol | None = None
    ) -> Iterator[Self]:
        """Connect, and close the connections afterwards."""
        saver = cls(os.fspath(conn_string), serde=serde)
        try:
            saver.setup()
            yield saver
        finally:
            saver.database.portal.run_last(saver.database.close())

    def setup(self) -> None:
        """Create or upgrade the tables now."""
        self._wait(self.database.migrate())


class AsyncConnected(_Standalone):
    @classmethod
    @asynccontextmanager
    async def from_conn_string(
        cls, conn_string: str | os.PathLike[str], *, serde: SerializerProtocol | None = None
    ) -> AsyncIterator[Self]:
        """Connect, and close the connections afterwards."""
        saver = cls(os.fspath(conn_string), serde=serde)
        try:
            await saver.setup()
            yield saver
        finally:
            await saver.database.close()
            saver.database.portal.close()

    async def setup(self) -> None:
        """Create or upgrade the tables now."""
        await self.database.migrate()
