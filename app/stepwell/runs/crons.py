"""What a client can do with crons, and their firing.

A cron's `next_run_date` is the truth, and jobs only point at it. A firing moves that date on in the transaction that
admits its run, so it cannot happen twice.
"""

import logging
import uuid
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from sqlalchemy import Connection, Table, select

from stepwell.checkpoint import codec
from stepwell.db.schema.assistants import assistants
from stepwell.db.schema.chores import crons
from stepwell.db.schema.runs import threads
from stepwell.runs import labels, queries, schedules, wire
from stepwell.runs.access import Caller, User, allowed
from stepwell.runs.assistants import Assistants
from stepwell.runs.book import Page
from stepwell.runs.dispatch import Dispatcher, Job
from stepwell.runs.errors import Invalid, NotFound, Refusal, ShuttingDown, TooBusy
from stepwell.runs.labels import Labels
from stepwell.runs.listing import Listing, Window
from stepwell.runs.records import Json, now
from stepwell.runs.request import RunRequest
from stepwell.runs.runs import Order, Runs
from stepwell.runs.schedules import Cron
from stepwell.runs.services import Services
from stepwell.runs.targets import check_webhook
from stepwell.runs.threads import visible
from stepwell.runs.write_only import with_secrets_kept

log = logging.getLogger(__name__)
HORIZON = timedelta(minutes=1)
"""A cron gets a job only once it is due this soon, so a deleted one leaves nothing behind in the queue."""
BUSY_SECONDS = 5.0
TIMING = ("schedule", "timezone", "end_time", "enabled")
RENAMED = {"stream_subgraphs": "subgraphs", "stream_resumable": "resumable"}


class _Fired(Exception):
    """Another process got there first, or the cron has changed. It undoes the transaction."""


def _trusted(user: User | None, headers: Json) -> Caller:
    caller = Caller(headers)
    caller.user = user
    return caller


class Crons:
    def __init__(self, services: Services, dispatcher: Dispatcher, assistants: Assistants, runs: Runs) -> None:
        self._services, self._dispatcher, self._assistants, self._runs = services, dispatcher, assistants, runs
        self._database = services.database
        self.caller_for: Callable[[User | None, Json], Caller] = _trusted
        """Makes the caller of a firing, from its author's user and headers. Auth handlers replace it."""
        services.ledger.companions.append(_follow_threads)

    async def create(self, caller: Caller, thread_id: str | None, timing: Json, payload: Json) -> Cron:
        """`timing` has the `TIMING` fields and `on_run_completed`. `payload` is a run's body."""
        key, at = uuid.uuid4(), now()
        value = {**timing, "cron_id": key, "thread_id": thread_id and uuid.UUID(thread_id)}
        value["user_id"] = caller.user and caller.user["identity"]
        _, payload, metadata = await self._permit(caller, "create", value, payload)
        assistant = await self._assistants.find(caller, payload.pop("assistant_id"))
        cron = Cron(
            str(key), assistant.id, thread_id, at, at, **{name: value[name] for name in timing},
            next_run_date=None, metadata=metadata, payload=_revised({}, payload, frozenset()), author=_author(caller),
        )  # fmt: skip
        await self._check_target(caller, cron)
        _plan(cron)
        return await self._save(lambda _: (None, cron))

    async def find(self, caller: Caller, cron_id: str) -> Cron:
        required = await caller.permit("crons", "read", {"cron_id": uuid.UUID(cron_id)})
        return _visible(await self._database.read(schedules.load, cron_id), cron_id, required)

    async def update(self, caller: Caller, cron_id: str, timing: Json, payload: Json) -> Cron:
        """Whoever changes what a cron runs becomes its author, so that nobody can act in another's name."""
        value: Json = {"schedule": None, **timing, "cron_id": uuid.UUID(cron_id)}
        rewrites = bool(payload)
        required, payload, metadata = await self._permit(caller, "update", value, payload)
        changes = {name: value[name] for name in timing}
        current = _visible(await self._database.read(schedules.load, cron_id), cron_id, required)
        if current.thread_id and "on_run_completed" in changes:
            raise Invalid("on_run_completed is for a cron that has no thread")
        if name := payload.pop("assistant_id", None):
            changes["assistant_id"] = (await self._assistants.find(caller, name)).id
        if rewrites:
            changes["author"] = _author(caller)
            await self._check_target(caller, replace(current, **changes))

        def revise(connection: Connection) -> tuple[Cron, Cron]:
            old = _visible(schedules.load(connection, cron_id, lock=True), cron_id, required)
            new = replace(old, **changes, metadata={**old.metadata, **metadata}, updated_at=now())
            new.payload = _revised(old.payload, payload, self._services.secret_keys)
            self._services.check_metadata(new.metadata)
            # Any other change leaves a firing that is due as it is.
            if any(getattr(old, name) != getattr(new, name) for name in TIMING):
                _plan(new)
            return old, new

        return await self._save(revise)

    async def delete(self, caller: Caller, cron_id: str) -> None:
        required = await caller.permit("crons", "delete", {"cron_id": uuid.UUID(cron_id)})

        def erase(connection: Connection) -> None:
            _visible(schedules.load(connection, cron_id, lock=True), cron_id, required)
            schedules.erase(connection, crons.c.id, [cron_id])

        await self._database.write(erase)

    async def search(self, caller: Caller, query: Json, window: Window) -> list[Cron]:
        """`query` has `assistant_id`, `thread_id`, `enabled` and `metadata`."""
        listing = await self._listing(caller, query, window.limit, window.offset)
        return [Cron(*row) for row in await self._database.read(listing.page, window)]

    async def count(self, caller: Caller, query: Json) -> int:
        return await self._database.read((await self._listing(caller, query, 0, 0)).total)

    async def remind(self) -> None:
        """Make a job for every cron that is overdue or soon due."""
        soon = select(crons.c.id, crons.c.next_run_date).where(
            crons.c.next_run_date <= now() + HORIZON, crons.c.enabled
        )
        if jobs := [_job(*row) for row in await self._database.read(lambda connection: connection.execute(soon).all())]:
            await self._database.write(self._dispatcher.offer, jobs)
            self._dispatcher.committed(jobs)

    async def fire(self, job: Job) -> float | None:
        cron_id = job.key.partition(" ")[0]
        cron = await self._database.read(schedules.load, cron_id)
        if not (cron and cron.enabled and (due := cron.next_run_date) and _job(cron_id, due).key == job.key):
            return None
        if (early := (due - now()).total_seconds()) > 0:
            return early
        jobs: list[Job] = []
        advance = partial(self._advance, cron_id=cron_id, fired=due, jobs=jobs)
        keep = cron.on_run_completed == "keep"
        order = Order(cron.thread_id, cron.assistant_id, _request(cron), keep_thread=keep, alongside=advance)
        with suppress(_Fired):
            try:
                await self._runs.create(self.caller_for(cron.user, codec.decode(cron.author)["headers"]), order)
            except TooBusy, ShuttingDown:
                return BUSY_SECONDS
            except Refusal as refusal:
                await self._database.write(advance)
                log.warning("Cron %s skipped its run of %s: %s", cron_id, due, refusal)
            self._dispatcher.committed(jobs)
        return None

    def _advance(self, connection: Connection, cron_id: str, fired: datetime, jobs: list[Job]) -> None:
        """From now and not from the firing, so that the ticks missed while no server was up fire only once."""
        cron = schedules.load(connection, cron_id, lock=True)
        if cron is None or cron.next_run_date != fired:
            raise _Fired
        jobs[:] = self._store(connection, cron, replace(cron, next_run_date=cron.due_after(max(now(), fired))))

    async def _save(self, change: Callable[[Connection], tuple[Cron | None, Cron]]) -> Cron:
        def commit(connection: Connection) -> tuple[Cron, list[Job]]:
            old, new = change(connection)
            if old is None and new.thread_id:
                _hold(connection, threads, "Thread", new.thread_id)
            if old is None or old.assistant_id != new.assistant_id:
                _hold(connection, assistants, "Assistant", new.assistant_id)
            return new, self._store(connection, old, new)

        cron, jobs = await self._database.write(commit)
        self._dispatcher.committed(jobs)
        return cron

    def _store(self, connection: Connection, old: Cron | None, new: Cron) -> list[Job]:
        schedules.save(connection, old, new)
        if not (new.enabled and new.next_run_date and new.next_run_date <= now() + HORIZON):
            return []
        jobs = [_job(new.id, new.next_run_date)]
        self._dispatcher.offer(connection, jobs)
        return jobs

    async def _permit(self, caller: Caller, action: str, value: Json, payload: Json) -> tuple[Labels, Json, Json]:
        """Handlers stamp `metadata`, or the payload's. Gives the labels, the payload without it, and the metadata."""
        shared = dict(payload.get("metadata", {}))
        value |= {"metadata": shared, "payload": {**payload, "metadata": shared}}
        required = await caller.permit("crons", action, value)
        payload = dict(value["payload"])
        versions = (shared, payload.pop("metadata", {}), value["metadata"])
        metadata = wire.plain({key: item for stamped in versions for key, item in stamped.items()})
        self._services.check_metadata(metadata)
        if payload.get("webhook") is not None:
            check_webhook(self._services.project, payload["webhook"])
        return required, payload, metadata

    async def _check_target(self, caller: Caller, cron: Cron) -> None:
        """Refuse now what every firing would be refused."""
        assistant = await self._assistants.find(caller, cron.assistant_id)
        if assistant.graph_id not in self._services.default_assistants:
            raise NotFound("Graph", assistant.graph_id)
        if cron.thread_id:
            request = _request(replace(cron, payload=wire.plain(cron.payload)))
            required = (await caller.permit_run(cron.thread_id, str(uuid.uuid4()), assistant.id, request)).thread_labels
            if visible(await self._database.read(queries.thread, cron.thread_id), cron.thread_id, required).temporary:
                raise NotFound("Thread", cron.thread_id)

    async def _listing(self, caller: Caller, query: Json, limit: int, offset: int) -> Listing:
        value = {**query, "limit": limit, "offset": offset}
        value["assistant_id"] = query["assistant_id"] and uuid.UUID(self._services.assistant_id(query["assistant_id"]))
        value["thread_id"] = query["thread_id"] and uuid.UUID(query["thread_id"])
        required = await caller.permit("crons", "search", value)
        conditions = [crons.c[name] == str(value[name]) for name in ("assistant_id", "thread_id") if value[name]]
        if value["enabled"] is not None:
            conditions.append(crons.c.enabled == value["enabled"])
        return Listing(crons, required | labels.containing("cron", value["metadata"]), conditions)


def _visible(cron: Cron | None, cron_id: str, required: Labels) -> Cron:
    if cron is None or not allowed(required, "cron", cron.metadata):
        raise NotFound("Cron", cron_id)
    return cron


def _plan(cron: Cron) -> None:
    if schedules.next_tick(cron.schedule, cron.timezone, cron.updated_at) is None:
        raise Invalid(f"schedule: no date matches {cron.schedule!r}")
    cron.next_run_date = cron.due_after(cron.updated_at)


def _revised(old: Json, given: Json, secret_keys: Collection[str]) -> Json:
    """A null removes a field. A `recursion_limit` on its own goes into the config."""
    payload = {**old, **with_secrets_kept(given, old, secret_keys)}
    if limit := payload.pop("recursion_limit", None):
        payload["config"] = {**payload.get("config", {}), "recursion_limit": limit}
    return {name: value for name, value in payload.items() if value is not None}


def _request(cron: Cron) -> RunRequest:
    given = {RENAMED.get(name, name): value for name, value in cron.payload.items()}
    known = {name: value for name, value in given.items() if name in RunRequest.__struct_fields__}
    return RunRequest(**known, metadata={**cron.metadata, "cron_id": cron.id})


def _author(caller: Caller) -> bytes:
    return codec.encode({"user": caller.user and dict(caller.user), "headers": caller.headers})


def _job(cron_id: str, due: datetime) -> Job:
    return Job("cron", f"{cron_id} {due.timestamp():.0f}", max(0, (due - now()).total_seconds()), reminder=True)


def _hold(connection: Connection, table: Table, kind: str, key: str) -> None:
    """Keep a record from being deleted until this commits, so that its deletion sees the cron."""
    if not connection.execute(select(table.c.id).where(table.c.id == key).with_for_update(read=True)).first():
        raise NotFound(kind, key)


def _follow_threads(connection: Connection, pages: Sequence[Page]) -> None:
    if erased := [page.id for page in pages if page.erased]:
        schedules.erase(connection, crons.c.thread_id, erased)
