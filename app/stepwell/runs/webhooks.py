"""Telling a URL that a run has ended, at least once.

A row is added with the run and gets its `outcome` and `due_at` in the transaction that ends the run. It holds its
own copy of the run, which a rollback may delete. The first try adds the values and keeps the `body` for the rest.
"""

import asyncio
import logging
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import httpx2
from sqlalchemy import Connection, bindparam, delete, insert, select, update

from stepwell.db.dialect import among
from stepwell.db.schema.chores import webhooks
from stepwell.runs import queries, snapshots, wire
from stepwell.runs.access import SERVER
from stepwell.runs.book import Page
from stepwell.runs.dispatch import Dispatcher, Job
from stepwell.runs.errors import Invalid, NotFound, Unusable
from stepwell.runs.payload import Packed
from stepwell.runs.records import Json, Run, now
from stepwell.runs.services import Services
from stepwell.runs.shapes import show_run
from stepwell.runs.targets import Sender

log = logging.getLogger(__name__)
WAITS = (1, 4, 15, 60, 300, 900, 3600)
"""Seconds from each failed try to the next."""
TRY_SECONDS = 20
LEASE = timedelta(seconds=TRY_SECONDS + 10)
"""How long a try keeps other processes away. If its own dies, the next try comes after this."""
AT_ONCE = 100
WORTH_REPEATING = (408, 425, 429)

_THIS = webhooks.c.run_id == bindparam("key")
_UPDATE, _DELETE = update(webhooks).where(_THIS), delete(webhooks).where(_THIS)
_ABANDON = delete(webhooks).where(among(webhooks.c.thread_id, "ids"), webhooks.c.outcome.is_(None))


class Webhooks:
    def __init__(self, services: Services, dispatcher: Dispatcher) -> None:
        self._services, self._database, self._dispatcher = services, services.database, dispatcher
        self._sender, self._room = Sender(services.project), asyncio.Semaphore(AT_ONCE)
        services.ledger.companions.append(self._record)
        services.ledger.observers.append(self._committed)

    async def remind(self) -> None:
        """Make a job for every webhook that is overdue or soon due."""
        at = now()
        soon = select(webhooks.c.run_id, webhooks.c.due_at).where(webhooks.c.due_at <= at + LEASE)
        rows = await self._database.read(lambda connection: connection.execute(soon).all())
        if jobs := [_job(run_id, max(0, (due_at - at).total_seconds())) for run_id, due_at in rows]:
            await self._database.write(self._dispatcher.offer, jobs)
            self._dispatcher.committed(jobs)

    async def deliver(self, job: Job) -> float | None:
        async with self._room:
            row = await self._database.write(_claim, job.key)
            if isinstance(row, float | None):
                return row
            failure, final = await self._send(row)
        if failure and not final and row.tries < len(WAITS):
            wait = WAITS[row.tries]
            await self._change(_UPDATE, job.key, due_at=now() + timedelta(seconds=wait))
            log.info("The webhook of run %s failed (%s), and is tried again in %d s", job.key, failure, wait)
            return wait
        await self._change(_DELETE, job.key)
        if failure:
            log.warning("The webhook of run %s is given up on try %d: %s", job.key, row.tries + 1, failure)
        return None

    async def _send(self, row: Any) -> tuple[str | None, bool]:
        """What went wrong, without the URL, which may hold a token; and whether another try would be useless."""
        if (body := row.body) is None:
            body = wire.dumps({**row.run, **row.outcome, "values": await self._values(row)})
            await self._change(_UPDATE, row.run_id, body=body)
        try:
            async with asyncio.timeout(TRY_SECONDS):
                status = await self._sender.post(row.url, body, {"idempotency-key": row.run_id})
        except Invalid as refusal:
            return str(refusal), True
        except (httpx2.HTTPError, OSError, ValueError) as error:
            return type(error).__name__, False
        return None if 200 <= status < 300 else f"status {status}", status < 500 and status not in WORTH_REPEATING

    async def _values(self, row: Any) -> Any:
        """The state as the run left it, or None if that is no longer stored."""
        thread = row.checkpoint_id and await self._database.read(queries.thread, row.thread_id)
        if not thread:
            return None
        moved_on = thread.checkpoint_id != row.checkpoint_id
        config = snapshots.config_of(thread, SERVER, "", row.checkpoint_id if moved_on else None)
        if not (saved := await self._services.saver.aget_tuple(config)):
            return None
        try:
            async with self._services.use_graph(row.outcome["graph_id"], "threads.read", config) as graph:
                return snapshots.output_of(graph, await self._services.registry.values_of(graph, saved))
        except (NotFound, Unusable) as error:  # The graph may be gone, or its factory may need a user.
            log.info("The webhook of run %s gets the stored values, for want of its graph: %r", row.run_id, error)
            return snapshots.raw_values(saved)

    async def _change(self, statement: Any, run_id: str, **values: Any) -> None:
        await self._database.write(lambda connection: connection.execute(statement, {"key": run_id, **values}).close())

    def _record(self, connection: Connection, pages: Sequence[Page]) -> None:
        if erased := [page.id for page in pages if page.erased]:
            connection.execute(_ABANDON, {"ids": erased})
        hooked = _hooked(pages)
        if new := [_opening(run, page.payloads[run.id].request) for page, run in hooked if run.id in page.payloads]:
            connection.execute(insert(webhooks), new)
        if ended := [_closing(run, page.at) for page, run in hooked if run.finished]:
            connection.execute(_UPDATE, ended)
            self._dispatcher.offer(connection, [_job(row["key"]) for row in ended])

    def _committed(self, pages: Sequence[Page]) -> None:
        if jobs := [_job(run.id) for _, run in _hooked(pages) if run.finished]:
            self._dispatcher.committed(jobs)


def _hooked(pages: Sequence[Page]) -> list[tuple[Page, Run]]:
    return [(page, run) for page in pages for run in page.runs if run.has_webhook]


def _job(run_id: str, delay: float = 0) -> Job:
    return Job("webhook", run_id, delay, reminder=True)


def _opening(run: Run, packed: Packed) -> Json:
    request = packed.unpack()
    shown = wire.plain(show_run(run, request))
    return {"run_id": run.id, "thread_id": run.thread_id, "url": request.webhook, "run": shown, "tries": 0}


def _closing(run: Run, at: datetime) -> Json:
    outcome = {"status": run.status, "updated_at": run.updated_at, "graph_id": run.graph_id, "error": run.error}
    outcome |= {"interrupts": run.interrupts or {}}
    return {"key": run.id, "outcome": wire.plain(outcome), "checkpoint_id": run.checkpoint_id, "due_at": at}


def _claim(connection: Connection, run_id: str) -> Any:
    """The row as it was, or the seconds until it is due, or None if there is nothing to send."""
    row, at = connection.execute(select(webhooks).where(_THIS).with_for_update(), {"key": run_id}).first(), now()
    if row is None or row.due_at is None:
        return None
    if row.due_at > at:
        return (row.due_at - at).total_seconds()
    if row.tries > len(WAITS):
        log.warning("The webhook of run %s is given up: its last try did not end", run_id)
        connection.execute(_DELETE, {"key": run_id})
        return None
    connection.execute(_UPDATE, {"key": run_id, "tries": row.tries + 1, "due_at": at + LEASE})
    return row
