"""SQLite: one thread writes, and another reads beside it."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, StaticPool, create_engine
from sqlalchemy.exc import DBAPIError

from stepwell.db.database import Database, DatabaseUnavailable, Operation
from stepwell.db.portal import Portal
from stepwell.db.schema.base import SCHEMA

PRAGMAS = ("synchronous=FULL", "foreign_keys=ON")
BUSY_SECONDS = 30
# Faults of the file or the disk, as opposed to faults of a statement.
OUTAGES = ("BUSY", "CANTOPEN", "CORRUPT", "FULL", "IOERR", "NOTADB", "READONLY")


class SqliteDatabase(Database):
    dialect = "sqlite"
    shared = False

    def __init__(self, source: str | sqlite3.Connection) -> None:
        self.portal = Portal()
        self.path = Path(source) if isinstance(source, str) and source != ":memory:" else None
        self.name = str(self.path or "SQLite")
        self._writer = _Lane(source)
        self._reader = _Lane(source) if self.path else self._writer

    async def read[**P, T](self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(self._reader, "BEGIN", lambda connection: operation(connection, *args, **kwargs))

    async def write[**P, T](self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(
            self._writer, "BEGIN IMMEDIATE", lambda connection: operation(connection, *args, **kwargs)
        )

    async def _run[T](self, lane: _Lane, begin: str, work: Callable[[Connection], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(lane.thread, lane.transact, begin, work)
        except (sqlite3.Error, DBAPIError) as error:
            cause: Any = getattr(error, "orig", error)
            if any(outage in getattr(cause, "sqlite_errorname", "") for outage in OUTAGES):
                raise DatabaseUnavailable(f"Cannot use the database {self.name}: {cause}") from error
            raise

    async def close(self) -> None:
        for lane in dict.fromkeys([self._reader, self._writer]):
            await asyncio.wrap_future(lane.thread.submit(lane.close))
            lane.thread.shutdown(wait=False)


class _Lane:
    """A connection and the one thread that uses it."""

    def __init__(self, source: str | sqlite3.Connection) -> None:
        self.thread = ThreadPoolExecutor(1, thread_name_prefix="stepwell-sqlite")
        self._source = source

    @cached_property
    def _driver(self) -> sqlite3.Connection:
        if isinstance(self._source, sqlite3.Connection):
            return self._source
        driver = sqlite3.connect(self._source, timeout=BUSY_SECONDS, isolation_level=None, cached_statements=512)
        _switch_to_wal(driver)
        for pragma in PRAGMAS:
            driver.execute(f"PRAGMA {pragma}")
        return driver

    @cached_property
    def _connection(self) -> Connection:
        engine = create_engine("sqlite://", creator=lambda: self._driver, poolclass=StaticPool, hide_parameters=True)
        return engine.connect().execution_options(schema_translate_map={SCHEMA: None})

    def transact[T](self, begin: str, work: Callable[[Connection], T]) -> T:
        connection = self._connection
        with self._driver as driver:
            if not driver.in_transaction:
                driver.execute(begin)
            return work(connection)

    def close(self) -> None:
        if isinstance(self._source, str) and "_driver" in vars(self):
            self._driver.close()


def _switch_to_wal(driver: sqlite3.Connection) -> None:
    """Of those that switch a new file at once, SQLite refuses all but one without waiting, lest they deadlock."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            driver.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if "BUSY" not in error.sqlite_errorname or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
