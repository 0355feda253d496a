"""How queued work finds a process.

A job is only a nudge: it names something to look at, and the tables decide what may happen. So a job may be
delivered twice or late, and one that is lost is made again by the reconciler.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, Protocol

from sqlalchemy import Connection

from stepwell.runs.tasks import Tasks


class Job(NamedTuple):
    kind: str
    key: str
    delay: float = 0
    reminder: bool = False
    """Stands in for a job that may have been lost. At most one with its kind and key is kept."""


Handler = Callable[[Job], Awaitable[float | None]]
"""Gives None when the job is done, or the seconds after which to deliver it again."""


class Dispatcher(Protocol):
    def offer(self, connection: Connection, jobs: Sequence[Job]) -> None:
        """Add jobs in the caller's transaction."""

    def committed(self, jobs: Sequence[Job]) -> None:
        """That transaction has committed. Called on the event loop."""

    async def serve(self, handle: Handler) -> None:
        """Deliver jobs until cancelled."""


class LocalDispatcher:
    """For one process. It stores nothing, because the reconciler rebuilds its work at start."""

    def __init__(self) -> None:
        self._ready: asyncio.Queue[Job] = asyncio.Queue()
        self._reminders: set[tuple[str, str]] = set()

    def offer(self, connection: Connection, jobs: Sequence[Job]) -> None:
        pass

    def committed(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if job.reminder:
                if job[:2] in self._reminders:
                    continue
                self._reminders.add(job[:2])
            self._queue(job, job.delay)

    async def serve(self, handle: Handler) -> None:
        async with Tasks() as deliveries:
            while True:
                deliveries.start(self._deliver(handle, await self._ready.get()))

    def _queue(self, job: Job, delay: float) -> None:
        if delay > 0:
            asyncio.get_running_loop().call_later(delay, self._ready.put_nowait, job)
        else:
            self._ready.put_nowait(job)

    async def _deliver(self, handle: Handler, job: Job) -> None:
        if (again := await handle(job)) is not None:
            self._queue(job, again)
        elif job.reminder:
            self._reminders.discard(job[:2])
