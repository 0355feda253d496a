"""Whatever a crash, a lost reply or a lost notification left undone is found here, by looking at the tables.

Every process does all of it. Each repair is fenced, so it does no harm when two make it, or when one is wrong.
"""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import Collection
from datetime import timedelta
from functools import partial

from sqlalchemy import Connection, bindparam, exists, func, or_, select, text

from stepwell.db.bus import EVERYTHING
from stepwell.db.dialect import among
from stepwell.db.prepared import Prepared
from stepwell.db.schema.runs import RUNNING, UNFINISHED, runs, workers
from stepwell.runs import lifecycle, queries
from stepwell.runs.book import RUN_COLUMNS
from stepwell.runs.dispatch import Dispatcher, Job
from stepwell.runs.errors import Fenced
from stepwell.runs.lifecycle import Ending, Progress
from stepwell.runs.records import CancelAction, Run, now
from stepwell.runs.services import Services
from stepwell.runs.tasks import Bell, Tasks
from stepwell.runs.worker import Worker

log = logging.getLogger(__name__)
ROUNDS_PER_LEASE = 5
AUDITED_PER_SECOND = 2000
REMINDERS_AT_ONCE = 500

_UNHELD = Prepared(select(*RUN_COLUMNS).where(RUNNING, runs.c.worker_id.not_in(select(workers.c.id))))
_HELD = select(runs.c.thread_id, runs.c.id, runs.c.attempt, runs.c.cancel).where(
    RUNNING, runs.c.worker_id == bindparam("worker")
)
_ALL_HELD, _SOME_HELD = Prepared(_HELD), Prepared(_HELD.where(among(runs.c.thread_id, "ids")))
_WAITING = (UNFINISHED, runs.c.status == "pending")
_COUNT = select(func.count()).select_from(runs).where(*_WAITING)
_PENDING = select(runs.c.thread_id, runs.c.due_at).where(*_WAITING).distinct()
_other = runs.alias("other")
_STARVED = (
    select(runs.c.thread_id)
    .where(*_WAITING, runs.c.updated_at <= bindparam("before"))
    .where(or_(runs.c.due_at.is_(None), runs.c.due_at <= bindparam("before")))
    .where(~exists().where(_other.c.thread_id == runs.c.thread_id, text("other.status = 'running'")))
    .distinct()
    .limit(REMINDERS_AT_ONCE)
)
Held = dict[str, tuple[str, int, CancelAction | None]]
"""By thread id, the run that a process holds, its attempt, and its cancel."""


class Reconciler:
    def __init__(self, services: Services, worker: Worker, dispatcher: Dispatcher) -> None:
        self._services, self._worker, self._dispatcher = services, worker, dispatcher
        self._database, self._lease = services.database, services.settings.lease_seconds
        self._round = self._lease / ROUNDS_PER_LEASE
        self.deaths, self.doubts = Bell(), Bell()
        """Ring them when a process has lost its lease, and when notifications may have been missed."""
        self._touched: set[str] = set()
        self._news = Bell()
        self._strays: set[tuple[str, int]] = set()
        self._audit_due = 0.0

    async def start(self, tasks: Tasks) -> None:
        await self._recover()
        if not self._database.shared:
            await self._rebuild_jobs()
        tasks.repeat(self._recover, self._round, self.deaths)
        tasks.repeat(self._count, self._round)
        tasks.repeat(self._catch_up, self._round, self.doubts)
        tasks.repeat(self._audit_touched, None, self._news)
        tasks.repeat(self._remind, self._lease)

    def heard(self, topics: Collection[str]) -> None:
        """Another process has changed these threads."""
        if EVERYTHING in topics:
            self._audit_due = 0
            self.doubts.ring()
        self._services.hub.changed_elsewhere(topics)
        if touched := self._worker.executions.keys() & topics:
            self._touched |= touched
            self._news.ring()

    async def _recover(self) -> None:
        """Release the runs of processes that are no longer listed."""
        rows = await self._database.read(lambda connection: _UNHELD.rows(connection))
        unheld = [run for row in rows if (run := Run(*row)).worker_id != self._worker.id]
        is_suspect = partial(lifecycle.is_suspect, max_crashes=self._services.settings.max_crashes)
        # A crash ends a run only if no other suspect was in that process. Suspects go first, to commit together.
        suspects = Counter(run.worker_id for run in unheld if is_suspect(run))
        unheld.sort(key=is_suspect, reverse=True)
        released = await asyncio.gather(
            *(self._release(run, crashed=not is_suspect(run) or suspects[run.worker_id] == 1) for run in unheld)
        )
        if count := sum(released):
            log.warning("%d run(s) lost their process, and continue from their last checkpoints", count)

    async def _count(self) -> None:
        await self._worker.waiting.correct(self._database.read(lambda db: db.execute(_COUNT).scalar_one()))

    async def _catch_up(self) -> None:
        executions = self._worker.executions
        if time.monotonic() >= self._audit_due:
            self._audit_due = time.monotonic() + len(executions) / AUDITED_PER_SECOND
            await self._release_strays(await self._audit(None))
        await self._services.hub.poll(executions)

    async def _audit_touched(self) -> None:
        touched, self._touched = self._touched, set()
        if touched:
            await self._audit(touched)

    async def _audit(self, thread_ids: set[str] | None) -> Held:
        """Stop what was cancelled, deleted or taken over elsewhere."""
        executions = self._worker.executions
        # Only what began before the read: its claim is sure to show.
        checked = [executions[key] for key in executions.keys() & thread_ids] if thread_ids else [*executions.values()]
        held = await self._database.read(_held, self._worker.id, thread_ids)
        for execution in checked:
            run = execution.run
            run_id, attempt, cancel = held.get(run.thread_id, (None, None, None))
            if (run_id, attempt) != (run.id, run.attempt):
                execution.abandon(Fenced("The run was taken over or deleted"))
            elif cancel:
                execution.cancel(cancel)
        return held

    async def _release_strays(self, held: Held) -> None:
        """Runs that are held here and that nothing executes: their claim went unanswered, or their attempt broke."""
        running = {(execution.run.id, execution.run.attempt) for execution in self._worker.executions.values()}
        before, self._strays = self._strays, {(run_id, attempt) for run_id, attempt, _ in held.values()} - running
        # At first sight it may only be starting or ending.
        for run_id, attempt in before & self._strays:
            if (run := await self._database.read(queries.run, run_id)) and run.attempt == attempt:
                if run.crashes < self._services.settings.max_crashes:
                    await self._release(run, crashed=True)
                else:
                    await self._give_up(run)

    async def _give_up(self, run: Run) -> None:
        """Not even its failure could be reported in the usual way."""
        error = {"error": "InternalError", "message": "The server could not execute the run. Its log has the cause."}
        last, ending = Progress(0), Ending("error", None, error)
        with contextlib.suppress(Fenced):
            await self._services.ledger.change(run.thread_id, lambda page: lifecycle.finish(page, run, last, ending))
        self._services.hub.changed_elsewhere([run.thread_id])

    async def _release(self, run: Run, *, crashed: bool) -> bool:
        try:
            await self._services.ledger.change(run.thread_id, partial(lifecycle.release, attempt=run, crashed=crashed))
        except Fenced:
            return False
        return True

    async def _remind(self) -> None:
        """Runs that could have started a lease ago, while there was room here, may have lost their jobs."""
        if self._worker.room > 0:
            bound = {"before": now() - timedelta(seconds=self._lease)}
            starved = await self._database.read(lambda connection: connection.scalars(_STARVED, bound).all())
            await self._offer([Job("run", thread_id, reminder=True) for thread_id in starved])

    async def _rebuild_jobs(self) -> None:
        at, waiting = now(), await self._database.read(lambda connection: connection.execute(_PENDING).all())
        await self._offer([Job("run", key, (due_at - at).total_seconds() if due_at else 0) for key, due_at in waiting])

    async def _offer(self, jobs: list[Job]) -> None:
        if jobs:
            await self._database.write(self._dispatcher.offer, jobs)
            self._dispatcher.committed(jobs)


def _held(connection: Connection, worker_id: str, thread_ids: set[str] | None) -> Held:
    if thread_ids:
        return {row[0]: row[1:] for row in _SOME_HELD.rows(connection, worker=worker_id, ids=thread_ids)}
    return {row[0]: row[1:] for row in _ALL_HELD.rows(connection, worker=worker_id)}
