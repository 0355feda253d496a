"""This process among the others that share its database. On SQLite there are none."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from stepwell.db import Database
from stepwell.db.bus import EVERYTHING, Bus
from stepwell.db.line import Line
from stepwell.db.postgres import PostgresDatabase
from stepwell.db.roster import Roster
from stepwell.runs.book import Page
from stepwell.runs.dispatch import Dispatcher, LocalDispatcher
from stepwell.runs.pulse import Pulse
from stepwell.runs.recovery import Reconciler
from stepwell.runs.tasks import Tasks
lazy from stepwell.runs.queue import QueueDispatcher  # PgQueuer is slow to import.

POLL_SECONDS = 0.1
BUS_SECONDS = 10


class Cluster:
    def __init__(self, database: Database, lease: float) -> None:
        self._postgres = database if isinstance(database, PostgresDatabase) else None
        self._lease = lease
        self._bus: Bus | None = None
        self._roster: Roster | None = None
        self._pulse: Pulse | None = None
        self.dispatcher: Dispatcher = LocalDispatcher()
        if self._postgres:
            self._bus = Bus(Line(self._postgres, BUS_SECONDS))
            self.dispatcher = QueueDispatcher(self._postgres, self._bus, lease)

    @property
    def others(self) -> int:
        """How many other processes are in service."""
        return self._roster.others if self._roster else 0

    def committed(self, pages: Sequence[Page]) -> None:
        if self._bus:
            self._bus.announce(page.id for page in pages)

    def retire(self) -> None:
        """This process will hold no more runs, so nobody should count on it."""
        if self._pulse:
            self._pulse.retired = True

    @asynccontextmanager
    async def joined(self, name: str, reconciler: Reconciler) -> AsyncIterator[None]:
        def on_beat(someone_lost: bool) -> None:
            if self._bus and self.others:
                self._bus.expect_company()
            if someone_lost:
                reconciler.deaths.ring()
                reconciler.heard([EVERYTHING])

        if self._postgres:
            self._roster = Roster(Line(self._postgres, max(1, self._lease / 2)), name, self._lease)
        self._pulse = Pulse(self._roster, self._lease, on_beat)
        async with self._pulse.beating(), Tasks() as tasks:
            if self._postgres and self._bus:
                self._bus.listeners.append(reconciler.heard)
                tasks.start(self._poll(reconciler) if self._postgres.behind_pooler else self._bus.serve())
            yield

    async def _poll(self, reconciler: Reconciler) -> None:
        """A pooler passes no notifications on."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if self.others:
                reconciler.doubts.ring()
