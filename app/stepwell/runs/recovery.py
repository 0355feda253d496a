"""Finding runs whose process is gone, or whose job was lost, and putting them back in line."""

import asyncio
import contextlib
import logging
from functools import partial

from sqlalchemy import Connection, bindparam, select

from stepwell.db.schema.runs import RUNNING, UNFINISHED, runs, workers
from stepwell.runs import lifecycle
from stepwell.runs.dispatch import Job
from stepwell.runs.errors import Fenced
from stepwell.runs.ledger import RUN_COLUMNS
from stepwell.runs.records import Run, now
from stepwell.runs.services import Services
from stepwell.runs.worker import Worker

log = logging.getLogger(__name__)
_UNHELD = select(*RUN_COLUMNS).where(RUNNING, runs.c.worker_id.not_in(select(workers.c.id)))
_PENDING = select(runs.c.thread_id, runs.c.due_at).where(UNFINISHED, runs.c.status == "pending")
_STARVED = _PENDING.where(runs.c.updated_at <= bindparam("before"))


class Reconciler:
    def __init__(self, services: Services, worker: Worker) -> None:
        self._services, self._worker = services, worker

    async def recover(self) -> None:
        """Release the runs of processes that are no longer listed."""
        unheld = await self._services.database.read(_unheld)
        await asyncio.gather(*(self._release(run) for run in unheld if run.worker_id != self._worker.id))

    async def remind(self) -> None:
        """Make a job for every waiting run."""
        at = now()
        for thread_id, due_at in await self._services.database.read(lambda c: c.execute(_PENDING).all()):
            job = Job("run", thread_id, max(0, (due_at - at).total_seconds()) if due_at else 0)
            await self._services.ledger.change(thread_id, lambda page, job=job: page.jobs.append(job))

    async def _release(self, run: Run) -> None:
        with contextlib.suppress(Fenced):
            await self._services.ledger.change(run.thread_id, partial(lifecycle.release, attempt=run, crashed=True))
            log.warning("Run %s lost its process, and continues from its last checkpoint", run.id)


def _unheld(connection: Connection) -> list[Run]:
    return [Run(*row) for row in connection.execute(_UNHELD)]
