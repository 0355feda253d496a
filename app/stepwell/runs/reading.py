"""Following a thread's event log, from any point and from any process.

A reader gives each event after its cursor once, in order and in batches: live ones if it can, else stored ones.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from stepwell.db import Database, DatabaseUnavailable
from stepwell.runs import events, queries
from stepwell.runs.access import Caller
from stepwell.runs.errors import EventsExpired, NotFound
from stepwell.runs.events import EPOCH_SHIFT, Event
from stepwell.runs.hub import Watcher
from stepwell.runs.records import Run, Thread
from stepwell.runs.threads import Threads

EXPIRED = "Some of the events have expired. Read the thread's state instead."
RETRY_SECONDS = 0.5


async def patiently[T](read: Callable[[], Awaitable[T]]) -> T:
    """A reply that has begun waits out a database outage, while heartbeats keep it open."""
    while True:
        try:
            return await read()
        except DatabaseUnavailable:
            await asyncio.sleep(RETRY_SECONDS)


class RunReader:
    """Ends when the run has. Raises `EventsExpired` where it cannot go on without a gap."""

    def __init__(self, database: Database, watcher: Watcher, cursor: int) -> None:
        self._database, self._watcher, self._cursor = database, watcher, cursor
        self._first: list[Event] = []
        self._over = False

    async def open(self) -> None:
        """Read the first page now, so that a failure can be a status."""
        self._first = await self._stored()

    async def batches(self, *, wait: bool = True) -> AsyncGenerator[list[Event]]:
        """Without `wait`, it gives only what has happened so far."""
        watcher, batch = self._watcher, self._first
        self._first = []
        while True:
            if batch:
                self._cursor = batch[-1].seq
                yield batch
            if self._over or (batch and batch[-1].mode == "end"):
                return
            if batch := watcher.take(self._cursor):
                continue
            if watcher.stale:
                batch = await patiently(self._stored)
            elif wait:
                await watcher.wait()
            else:
                return

    async def _stored(self) -> list[Event]:
        self._watcher.stale = False
        run, batch = await self._database.read(self._read)
        if batch and batch[0].mode == "expired":
            raise EventsExpired(EXPIRED)
        if run and run.events_after:
            self._cursor = max(self._cursor, run.events_after)
        more = bool(run and batch and batch[-1].seq < (run.last_event or 0))
        self._watcher.stale |= more
        self._over = run is None or (run.finished and not more)
        return batch

    def _read(self, connection: Connection) -> tuple[Run | None, list[Event]]:
        run = queries.run(connection, self._watcher.run_id or "")
        if run is None and queries.thread(connection, self._watcher.thread_id) is None:
            raise EventsExpired("The thread has been deleted, and its events with it.")
        if run is None or run.events_after is None:
            return run, []
        return run, events.read(connection, run.thread_id, max(self._cursor, run.events_after), run.last_event or 0)


class ThreadReader:
    """Follows every run of a thread, which need not exist yet. Raises a `Refusal` once the caller may not see it."""

    def __init__(
        self, database: Database, threads: Threads, caller: Caller, watcher: Watcher, known: Thread | None
    ) -> None:
        self._database, self._threads, self._caller, self._watcher = database, threads, caller, watcher
        self._created_at: datetime | None = known.created_at if known else None

    async def batches(self, cursor: int) -> AsyncGenerator[list[Event]]:
        watcher, permitted = self._watcher, None
        watcher.stale = True
        while True:
            batch = watcher.take(cursor)
            if not batch and watcher.stale:
                batch = await patiently(partial(self._stored, cursor))
            elif not batch:
                await watcher.wait()
            if batch:
                cursor = batch[-1].seq
                # Between runs the thread may have appeared, changed hands, or been deleted and made by someone else.
                if (attempt := (batch[-1].run_id, cursor >> EPOCH_SHIFT)) != permitted:
                    self._check(await patiently(partial(self._threads.find, self._caller, watcher.thread_id)))
                    permitted = attempt
                yield batch

    async def _stored(self, cursor: int) -> list[Event]:
        self._watcher.stale = False
        thread, batch = await self._database.read(self._read, cursor)
        if self._created_at:
            self._check(thread)
        self._watcher.stale |= bool(thread and batch and batch[-1].seq < thread.last_event)
        return batch

    def _read(self, connection: Connection, cursor: int) -> tuple[Thread | None, list[Event]]:
        thread = queries.thread(connection, self._watcher.thread_id)
        return thread, events.read(connection, thread.id, cursor, thread.last_event) if thread else []

    def _check(self, thread: Thread | None) -> None:
        if thread is None or self._created_at not in (None, thread.created_at):
            raise NotFound("Thread", self._watcher.thread_id)
        self._created_at = thread.created_at
