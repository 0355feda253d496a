"""How commands other than `serve` get at the database."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from stepwell.db import Database, DatabaseError, migrate, open_database
from stepwell.db.schema.runs import runs, threads
from stepwell.db.sqlite import SqliteDatabase
from stepwell.runs.book import Page
from stepwell.runs.dispatch import LocalDispatcher
from stepwell.runs.ledger import Ledger
from stepwell.runs.records import Thread, TtlStrategy
from stepwell.runs.server import DEFAULT_DATABASE, database_url
from stepwell.runs.threads import prune
from stepwell.settings import Settings

PAGE = 200


@asynccontextmanager
async def open_existing(settings: Settings) -> AsyncIterator[Database]:
    """Opening a SQLite file would create it, and a mistyped path would then look like an empty database."""
    database = open_database(settings.database_url or str(DEFAULT_DATABASE))
    try:
        if isinstance(database, SqliteDatabase) and database.path and not database.path.is_file():
            raise DatabaseError(f"There is no database at {database.path}.")
        yield database
    finally:
        await database.close()


async def is_set_up(database: Database) -> bool:
    if await database.read(migrate.revision) is None:
        return False
    if not await database.read(migrate.is_current):
        raise DatabaseError(f"{database.name} is from an older stepwell. Run `stepwell db upgrade` first.")
    return True


async def pages_of_threads(database: Database, *conditions: ColumnElement[bool]) -> AsyncIterator[list[Thread]]:
    def read(connection: Connection, after: str) -> list[Thread]:
        query = select(threads).where(threads.c.id > after, *conditions).order_by(threads.c.id).limit(PAGE)
        return [Thread(*row) for row in connection.execute(query)]

    after = ""
    while page := await database.read(read, after):
        yield page
        after = page[-1].id


async def upgrade(settings: Settings) -> dict[str, Any]:
    database = open_database(database_url(settings))
    try:
        before = await database.read(migrate.revision)
        await database.migrate()
        return {"database": database.name, "from": before, "to": await database.read(migrate.revision)}
    finally:
        await database.close()


async def status(settings: Settings) -> dict[str, Any]:
    async with open_existing(settings) as database:
        found = {"database": database.name, "revision": await database.read(migrate.revision)}
        current = await database.read(migrate.is_current)
        counts = await database.read(_counts) if current else {}
        return {**found, "latest": migrate.REVISIONS[-1], "current": current, **counts}


def _counts(connection: Connection) -> dict[str, dict[str, int]]:
    def by_status(column: ColumnElement[str]) -> dict[str, int]:
        rows = connection.execute(select(column, func.count()).group_by(column).order_by(column))
        return {status: number for status, number in rows}  # noqa: C416

    return {"threads": by_status(threads.c.status), "runs": by_status(runs.c.status)}


@dataclass(frozen=True)
class Pruning:
    settings: Settings
    before: datetime
    statuses: list[str]
    graph_id: str | None
    strategy: TtlStrategy

    async def count(self) -> int:
        query = select(func.count()).select_from(threads).where(*self._conditions())
        async with open_existing(self.settings) as database:
            return await database.read(lambda c: c.execute(query).scalar_one()) if await is_set_up(database) else 0

    async def run(self, advance: Callable[[int], object]) -> int:
        pruned = 0
        async with open_existing(self.settings) as database:
            ledger = Ledger(database, LocalDispatcher())
            async for page in pages_of_threads(database, *self._conditions()):
                pruned += sum(await asyncio.gather(*(ledger.change(thread.id, self._prune) for thread in page)))
                advance(len(page))
        return pruned

    def _conditions(self) -> list[ColumnElement[bool]]:
        of_graph = [threads.c.graph_id == self.graph_id] if self.graph_id else []
        return [threads.c.updated_at < self.before, threads.c.status.in_(self.statuses), *of_graph]

    def _prune(self, page: Page) -> bool:
        """The thread is locked now, and may have come back to life since it was listed."""
        thread = page.thread
        if thread is None or thread.updated_at >= self.before or thread.status not in self.statuses:
            return False
        prune(page, thread, self.strategy)
        return True
