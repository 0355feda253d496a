"""Deleting what has had its time: threads with a TTL, the threads of stateless runs, and stored events."""

import asyncio
from datetime import datetime, timedelta

from sqlalchemy import Connection, bindparam, delete, exists, select

from stepwell.db.dialect import among
from stepwell.db.schema.chores import webhooks
from stepwell.db.schema.runs import UNFINISHED, events, runs, threads
from stepwell.db.types import EPOCH
from stepwell.runs.book import Page
from stepwell.runs.records import now
from stepwell.runs.services import Services
from stepwell.runs.threads import prune

BATCH = 500
REVIEW = timedelta(days=1)
"""How often the events that were kept are looked at again, for threads that stopped being paused without a run."""

_AWAITED = exists().where(
    webhooks.c.thread_id == threads.c.id, webhooks.c.outcome.is_not(None), webhooks.c.body.is_(None)
)
_EXPIRED = (
    select(threads.c.id)
    .where(threads.c.temporary == bindparam("temporary"), threads.c.expires_at <= bindparam("at"), ~_AWAITED)
    .order_by(threads.c.expires_at)
    .limit(bindparam("limit"))
)
_AGED = (events.c.created_at > bindparam("after"), events.c.created_at <= bindparam("until"))
_EDGE = select(events.c.created_at).where(*_AGED).order_by(events.c.created_at).offset(BATCH - 1).limit(1)
_OLD = select(events.c.thread_id, events.c.last).where(*_AGED)
_BEFORE_LAST_RUN = (
    select(runs.c.events_after)
    .where(runs.c.thread_id == threads.c.id, runs.c.last_event.is_not(None))
    .order_by(runs.c.number.desc())
    .limit(1)
    .scalar_subquery()
)
_LOCK = select(threads.c.id).where(among(threads.c.id, "ids")).order_by(threads.c.id).with_for_update()
_KEPT = (
    select(runs.c.thread_id, runs.c.events_after).where(among(runs.c.thread_id, "ids"), UNFINISHED),
    select(threads.c.id, _BEFORE_LAST_RUN).where(among(threads.c.id, "ids"), threads.c.paused),
)
_DELETE = delete(events).where(events.c.thread_id == bindparam("thread"), events.c.last <= bindparam("upto"))


class Sweeper:
    def __init__(self, services: Services) -> None:
        self._services, self._database = services, services.database
        self._swept, self._reviewed = EPOCH, now()

    async def threads(self, *, temporary: bool) -> None:
        """A thread whose values a webhook has yet to read is left for the next sweep."""
        limit = BATCH if temporary else self._services.project.checkpointer.ttl.sweep_limit
        asked = {"temporary": temporary, "at": now(), "limit": limit}
        while expired := await self._database.read(lambda connection: connection.scalars(_EXPIRED, asked).all()):
            if not any(await asyncio.gather(*(self._services.ledger.change(key, _expire) for key in expired))):
                return

    async def events(self) -> None:
        """Each sweep starts where the last ended, so the events that must be kept cost nothing, however many."""
        at = now()
        if at - self._reviewed > REVIEW:
            self._swept, self._reviewed = EPOCH, at
        lifetime = min(self._services.settings.event_ttl_seconds, (at - EPOCH).total_seconds())
        while self._swept < (until := at - timedelta(seconds=lifetime)):
            edge, old = await self._database.read(_old_events, self._swept, until)
            if old:
                await self._database.write(_delete_events, old)
            self._swept = edge


def _expire(page: Page) -> bool:
    thread = page.thread
    if not (thread and thread.expires_at and thread.expires_at <= page.at) or page.unfinished:
        return False
    prune(page, thread, "delete" if thread.temporary else thread.ttl_strategy or "delete")
    return True


def _old_events(connection: Connection, after: datetime, until: datetime) -> tuple[datetime, dict[str, int]]:
    """How far in time one batch reaches, and each thread's last event in it."""
    edge = connection.scalar(_EDGE, {"after": after, "until": until}) or until
    rows = connection.execute(_OLD, {"after": after, "until": edge})
    return edge, dict(sorted((thread_id, last) for thread_id, last in rows))


def _delete_events(connection: Connection, old: dict[str, int]) -> None:
    """From the start of each log, so that what an earlier sweep had to keep goes with the events that followed it."""
    upto, ids = dict(old), {"ids": list(old)}
    # In the ledger's order, since it may be deleting the same rows.
    connection.execute(_LOCK, ids).all()
    for query in _KEPT:
        for thread_id, before in connection.execute(query, ids).all():
            if before is not None:
                upto[thread_id] = min(upto[thread_id], before)
    connection.execute(_DELETE, [{"thread": thread_id, "upto": last} for thread_id, last in upto.items()])
