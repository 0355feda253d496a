"""The database behind a connection that a program opened for itself."""

import asyncio
import sqlite3
from importlib import import_module
from typing import Any
from urllib.parse import urlencode

from stepwell.db import Database, open_database
from stepwell.db.database import Operation
from stepwell.db.portal import Portal
from stepwell.db.sqlite import SqliteDatabase

_POSTGRES_OPTIONS = (
    *("host", "port", "dbname", "user", "password", "passfile", "connect_timeout", "application_name"),
    *("sslmode", "sslcert", "sslkey", "sslpassword", "sslrootcert", "sslcrl", "target_session_attrs"),
)


def database_of(conn: Any, pool_size: int = 10) -> Database:
    """A `sqlite3` connection is used. One of aiosqlite or psycopg, or a pool, only says where to connect."""
    libraries = {cls.__module__.partition(".")[0] for cls in type(conn).__mro__}
    if isinstance(conn, Database):
        return conn
    if isinstance(conn, str):
        return open_database(conn, pool_size=pool_size)
    if isinstance(conn, sqlite3.Connection):
        return SqliteDatabase(conn)
    if "aiosqlite" in libraries:
        return _SameFile(conn)
    if "psycopg" in libraries:
        return _same_server(conn.info.dsn, {"password": conn.info.password}, pool_size)
    if "psycopg_pool" in libraries:
        return _same_server(conn.conninfo, conn.kwargs or {}, conn.max_size)
    raise TypeError(
        f"Expected a URL, a path, or a sqlite3, aiosqlite or psycopg connection, not {type(conn).__name__}."
    )


def _same_server(conninfo: str, overrides: dict[str, Any], pool_size: int) -> Database:
    given = import_module("psycopg.conninfo").conninfo_to_dict(conninfo) | overrides
    query = urlencode({name: given[name] for name in _POSTGRES_OPTIONS if given.get(name)})
    return open_database(f"postgresql://?{query}", pool_size=pool_size)


class _SameFile(Database):
    """The file of an aiosqlite connection, which only async code can ask for its name."""

    name, shared = "SQLite", False

    def __init__(self, conn: Any) -> None:
        self.portal = Portal()
        self._conn = conn
        self._opened: Database | None = None
        self._opening = asyncio.Lock()

    async def _open(self) -> Database:
        if self._opened is not None:
            return self._opened
        return await asyncio.wrap_future(self.portal.start(self._open_once()))

    async def _open_once(self) -> Database:
        async with self._opening:
            self._opened = self._opened or SqliteDatabase(await self._path() or ":memory:")
            return self._opened

    async def _path(self) -> str:
        try:
            files = await self._conn.execute_fetchall("PRAGMA database_list")
        except ValueError:  # `aiosqlite.connect(path)` was not awaited.
            async with self._conn:
                return await self._path()
        return str(files[0][2])

    async def read[**P, T](self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await (await self._open()).read(operation, *args, **kwargs)

    async def write[**P, T](self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await (await self._open()).write(operation, *args, **kwargs)

    async def close(self) -> None:
        if self._opened:
            await self._opened.close()
