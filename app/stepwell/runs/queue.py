"""The dispatcher for Postgres: PgQueuer stores, times, claims and redelivers the jobs.

Its `QueueManager` is not used, because that neither reconnects nor knows when this process is full, and it drops
the job of a handler that is cancelled.
"""

import asyncio
import contextlib
import time
import uuid
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, cast

from pgqueuer import DBSettings, Queries
from pgqueuer import Job as Stored
from pgqueuer.domain.types import OPERATIONS, JobId, QueueEntrypoint, QueueManagerId
from pgqueuer.ports.repository import EntrypointExecutionParameter
from sqlalchemy import Connection

from stepwell.db import DatabaseUnavailable
from stepwell.db.bus import EVERYTHING, Bus
from stepwell.db.line import Line
from stepwell.db.postgres import PostgresDatabase
from stepwell.db.schema.base import SCHEMA
from stepwell.runs.dispatch import OUTAGE_DELAY, Delivery, Dispatcher, Handler, Job, Room
from stepwell.runs.tasks import Bell, Tasks

JOBS, TIMERS = "jobs", "timers"
POLL_SECONDS = 1.0
POOLER_POLL_SECONDS = 0.1
SETTLE_SECONDS = 0.02
STATEMENT_SECONDS = 10
# Constructed, so that an application's own PGQUEUER_* variables do not reach it.
_SETTINGS = DBSettings.model_construct(db_schema=SCHEMA)
_UNLIMITED = EntrypointExecutionParameter(concurrency_limit=0)


class _Queries(Queries):
    async def notify_table_changed(self, operation: OPERATIONS) -> None:
        """Nobody listens on PgQueuer's channel: the dispatcher announces its changes on the bus."""


class QueueDispatcher(Dispatcher):
    def __init__(self, database: PostgresDatabase, bus: Bus, lease: float) -> None:
        super().__init__()
        self._database, self._bus, self._lease = database, bus, lease
        self._line = Line(database, STATEMENT_SECONDS)
        self._queries = _Queries(cast(Any, self._line), _SETTINGS)
        self._enqueue = self._queries.qbq.build_enqueue_query("skip")
        self._name = QueueManagerId(uuid.uuid4())
        self._held: dict[JobId, Stored] = {}
        """As last taken, since PgQueuer ignores a verdict on an earlier attempt."""
        self._verdicts: list[tuple[Stored, float | None]] = []
        self._timers_changed, self._settled = Bell(), Bell()
        bus.listeners.append(self._heard)

    def offer(self, connection: Connection, jobs: Sequence[Job]) -> None:
        columns = (
            [0] * len(jobs),
            [job.kind for job in jobs],
            [job.key.encode() for job in jobs],
            [timedelta(seconds=job.delay) for job in jobs],
            [f"{job.kind} {job.key}" if job.reminder else None for job in jobs],
            [None] * len(jobs),
        )
        connection.exec_driver_sql(self._enqueue, [columns])

    def committed(self, jobs: Sequence[Job]) -> None:
        self._announce({TIMERS if job.delay > 0 else JOBS for job in jobs})

    async def serve(self, handlers: Mapping[str, Handler], room: Room) -> None:
        try:
            async with Tasks() as helpers:
                helpers.start(self._keep_time([QueueEntrypoint(kind) for kind in handlers]))
                helpers.start(self._keep_books())
                await super().serve(handlers, room)
        finally:
            with contextlib.suppress(DatabaseUnavailable):
                await self._record_verdicts()
            self._line.close()

    async def _take(self, kinds: Collection[str], most: int) -> list[Delivery]:
        wanted = {QueueEntrypoint(kind): _UNLIMITED for kind in kinds}
        try:
            found = await self._queries.dequeue(most, wanted, self._name, None, timedelta(seconds=self._lease))
        except DatabaseUnavailable:
            return []
        # After a late heartbeat, a job that is still in hand comes round again.
        fresh = [stored for stored in found if stored.id not in self._held]
        self._held.update((stored.id, stored) for stored in found)
        return [
            Delivery(Job(stored.entrypoint, (stored.payload or b"").decode()), partial(self._settle, stored.id))
            for stored in fresh
        ]

    def _settle(self, key: JobId, again: float | None) -> None:
        self._verdicts.append((self._held.pop(key), again))
        self._settled.ring()

    async def _keep_time(self, kinds: list[QueueEntrypoint]) -> None:
        """Look for jobs when the next is due, and now and then for those whose notification was lost."""
        while True:
            pause = POOLER_POLL_SECONDS if self._database.behind_pooler else POLL_SECONDS
            try:
                if until_next := await self._queries.next_deferred_eta(kinds):
                    pause = min(pause, until_next.total_seconds())
            except DatabaseUnavailable:
                pause = OUTAGE_DELAY
            self.wake()  # After asking, so that no job can fall due unseen in between.
            await self._timers_changed.wait(pause)

    async def _keep_books(self) -> None:
        """Record what the handlers said, and show that the slow ones are still at work."""
        renewed = time.monotonic()
        while True:
            await self._settled.wait(self._lease / 8)
            await asyncio.sleep(SETTLE_SECONDS)
            with contextlib.suppress(DatabaseUnavailable):
                await self._record_verdicts()
                if time.monotonic() - renewed > self._lease / 4:
                    renewed = time.monotonic()
                    if self._held:
                        await self._queries.update_heartbeat(list(self._held), queue_manager_id=self._name)

    async def _record_verdicts(self) -> None:
        """They are kept until all are recorded, since recording one twice does no harm."""
        verdicts = self._verdicts.copy()
        if done := [stored for stored, again in verdicts if again is None]:
            await self._queries.log_jobs([(stored, "successful", None) for stored in done])
        for stored, again in verdicts:
            if again is not None:
                await self._queries.retry_job(stored, timedelta(seconds=again), None)
        del self._verdicts[: len(verdicts)]
        if len(done) < len(verdicts):
            self._announce([TIMERS])

    def _announce(self, topics: Collection[str]) -> None:
        self._heard(topics)
        self._bus.announce(topics)

    def _heard(self, topics: Collection[str]) -> None:
        if TIMERS in topics or EVERYTHING in topics:
            self._timers_changed.ring()
        elif JOBS in topics:
            self.wake()
