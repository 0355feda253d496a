"""How queued work finds a process.

A job is only a nudge: it names something to look at, and the tables decide what may happen. So a job may be
delivered twice or late, and one that is lost is made again by the reconciler.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from stepwell.db import DatabaseUnavailable
from stepwell.runs.tasks import Bell, Tasks

log = logging.getLogger(__name__)
BATCH = 100
MOST_AT_ONCE = 500
"""Of each kind, so that slow webhooks hold up no run."""
OUTAGE_DELAY = 0.5
FAILURE_DELAY = 30.0


class Job(NamedTuple):
    kind: str
    key: str
    delay: float = 0
    reminder: bool = False
    """Stands in for a job that may have been lost. At most one with its kind and key is kept."""


Handler = Callable[[Job], Awaitable[float | None]]
"""Gives None when the job is done, or the seconds after which to deliver it again."""
Room = Callable[[str], int]
"""How many more jobs of a kind this process can take. Whoever raises it from 0 must `wake` the dispatcher."""


class Delivery(NamedTuple):
    job: Job
    settle: Callable[[float | None], None]
    """Takes the handler's verdict."""


class Dispatcher(ABC):
    def __init__(self) -> None:
        self._bell = Bell()
        self._in_hand: Counter[str] = Counter()

    @abstractmethod
    def offer(self, connection: Connection, jobs: Sequence[Job]) -> None:
        """Add jobs in the caller's transaction."""

    @abstractmethod
    def committed(self, jobs: Sequence[Job]) -> None:
        """That transaction has committed. Called on the event loop."""

    @abstractmethod
    async def _take(self, kinds: Collection[str], most: int) -> list[Delivery]:
        """Jobs that are due, oldest first."""

    def wake(self) -> None:
        self._bell.ring()

    async def serve(self, handlers: Mapping[str, Handler], room: Room) -> None:
        """Deliver jobs until cancelled."""
        async with Tasks() as deliveries:
            while True:
                spare = {kind: min(room(kind), MOST_AT_ONCE - self._in_hand[kind]) for kind in handlers}
                kinds = [kind for kind in spare if spare[kind] > 0]
                most = min([BATCH, *(spare[kind] for kind in kinds)])
                taken = await self._take(kinds, most) if kinds else []
                for delivery in taken:
                    self._in_hand[delivery.job.kind] += 1
                    deliveries.start(self._deliver(handlers[delivery.job.kind], delivery))
                await asyncio.sleep(0)  # The handlers take up their room as they begin.
                if len(taken) < most:
                    await self._bell.wait()

    async def _deliver(self, handle: Handler, delivery: Delivery) -> None:
        job = delivery.job
        again: float | None = 0  # A handler that is cut short by shutdown gives its job back.
        try:
            again = await handle(job)
        except DatabaseUnavailable:
            again = OUTAGE_DELAY
        except Exception:
            log.exception("The %s job for %s failed, and will be tried again", job.kind, job.key)
            again = FAILURE_DELAY
        finally:
            delivery.settle(again)
            if self._in_hand[job.kind] == MOST_AT_ONCE:
                self.wake()
            self._in_hand[job.kind] -= 1


class LocalDispatcher(Dispatcher):
    """For one process. It stores nothing, because the reconciler rebuilds its work at start."""

    def __init__(self) -> None:
        super().__init__()
        self._due: defaultdict[str, deque[Job]] = defaultdict(deque)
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

    async def _take(self, kinds: Collection[str], most: int) -> list[Delivery]:
        taken = []
        for kind in kinds:
            due = self._due[kind]
            taken += [self._delivery(due.popleft()) for _ in range(min(most, len(due)))]
        return taken

    def _delivery(self, job: Job) -> Delivery:
        def settle(again: float | None) -> None:
            if again is not None:
                self._queue(job, again)
            elif job.reminder:
                self._reminders.discard(job[:2])

        return Delivery(job, settle)

    def _queue(self, job: Job, delay: float) -> None:
        if delay > 0:
            asyncio.get_running_loop().call_later(delay, self._queue, job, 0)
        else:
            self._due[job.kind].append(job)
            self.wake()
