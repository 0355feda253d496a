"""The one writer of threads and runs.

A change is a function over one thread's `Page`, free of I/O. The ledger locks the threads of every waiting change,
applies the changes in order and saves what differs, in one transaction with a fixed number of statements.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection, bindparam, delete, insert, null, select, tuple_, update
from sqlalchemy.exc import IntegrityError

from stepwell.checkpoint import queries as checkpoints
from stepwell.checkpoint.rows import Row
from stepwell.db import Batcher, Database
from stepwell.db.dialect import among
from stepwell.db.prepared import Prepared, Write, run_together
from stepwell.db.schema.assistants import assistants
from stepwell.db.schema.runs import UNFINISHED, events, requests, runs, threads
from stepwell.runs import labels
from stepwell.runs.dispatch import Dispatcher, Job
from stepwell.runs.errors import Refusal
from stepwell.runs.records import (
    RUN_FIELDS,
    THREAD_FIELDS,
    Assistant,
    Json,
    Run,
    Thread,
    now,
    run_values,
    thread_values,
)

T = TypeVar("T")
RUN_COLUMNS = [runs.c[name] for name in RUN_FIELDS]

_STATUS, _METADATA = THREAD_FIELDS.index("status"), THREAD_FIELDS.index("metadata")

_LOCK = Prepared(select(threads).where(among(threads.c.id, "ids")).order_by(threads.c.id).with_for_update())
_UNFINISHED = Prepared(select(*RUN_COLUMNS).where(among(runs.c.thread_id, "ids"), UNFINISHED))
_ASSISTANTS = Prepared(select(assistants).where(among(assistants.c.id, "ids")))
_INSERT_THREAD, _INSERT_RUN, _INSERT_EVENTS = (Prepared(insert(table)) for table in (threads, runs, events))
_UPDATE_THREAD = Prepared(update(threads).where(threads.c.id == bindparam("key")))
_UPDATE_RUN = Prepared(update(runs).where(runs.c.id == bindparam("key")))
_FINISH_RUN = Prepared(update(runs).where(runs.c.id == bindparam("key")).values(secrets=null()))
_INSERT_REQUEST = Prepared(insert(requests))
_NUMBERS = select(runs.c.thread_id, runs.c.number).where(among(runs.c.id, "ids"))
_DELETE_RUNS = [
    Prepared(delete(requests).where(tuple_(requests.c.thread_id, requests.c.number).in_(_NUMBERS))),
    Prepared(delete(runs).where(among(runs.c.id, "ids"))),
]
_DELETE_THREADS = [
    Prepared(delete(key.table).where(among(key, "ids")))
    for key in (events.c.thread_id, requests.c.thread_id, runs.c.thread_id, threads.c.id)
]


@dataclass(slots=True)
class Page:
    """A locked thread, or the lack of one, with its unfinished runs in order, and what is to be saved with them."""

    id: str
    at: datetime
    thread: Thread | None = None
    runs: list[Run] = field(default_factory=list)
    payloads: dict[str, Json] = field(default_factory=dict)
    """For each new run, the columns that are written only once."""
    rows: list[Row] = field(default_factory=list)
    events: list[Json] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    erased_runs: list[str] = field(default_factory=list)
    erased: bool = False
    """Whether the stored thread is to be deleted."""
    extras: list[Callable[[Connection], object]] = field(default_factory=list)
    """Rarer writes that must commit with the rest."""

    @property
    def unfinished(self) -> list[Run]:
        return [run for run in self.runs if not run.finished]


class _Change(NamedTuple):
    thread_id: str
    apply: Callable[[Page, Assistant | None], Any]
    assistant_id: str | None
    fresh: bool


class Ledger:
    def __init__(self, database: Database, dispatcher: Dispatcher) -> None:
        self._database, self._dispatcher = database, dispatcher
        self._batcher: Batcher[_Change, Any] = Batcher(self._commit)
        self.observers: list[Callable[[Sequence[Page]], None]] = []
        """Told of each commit, before those who asked for it."""
        self.companions: list[Callable[[Connection, Sequence[Page]], None]] = []
        """Run inside each transaction, to keep other tables in step."""

    def change(self, thread_id: str, apply: Callable[[Page], T], *, size: int = 0) -> asyncio.Future[T]:
        """`apply` may be called more than once, on another thread. It must raise any `Refusal` before it changes."""
        return self._batcher.submit(_Change(thread_id, lambda page, _: apply(page), None, False), size)

    def change_with(
        self, thread_id: str, assistant_id: str | None, apply: Callable[[Page, Assistant | None], T], *, fresh: bool
    ) -> asyncio.Future[T]:
        """Also reads an assistant. `fresh` says that the server just made the thread id up, so it need not look."""
        return self._batcher.submit(_Change(thread_id, apply, assistant_id, fresh))

    async def drain(self) -> None:
        await self._batcher.drain()

    async def _commit(self, changes: Sequence[_Change]) -> list[Any]:
        try:
            results, pages = await self._database.write(self._transact, changes)
        except IntegrityError:
            # Another process made the same thread first. This time it is there to be locked.
            results, pages = await self._database.write(self._transact, changes)
        if jobs := [job for page in pages for job in page.jobs]:
            self._dispatcher.committed(jobs)
        for observer in self.observers:
            observer(pages)
        return results

    def _transact(self, connection: Connection, changes: Sequence[_Change]) -> tuple[list[Any], list[Page]]:
        book = _Book(connection, changes)
        results: list[Any] = []
        for change in changes:
            try:
                results.append(change.apply(book.pages[change.thread_id], book.assistants.get(change.assistant_id)))
            except Refusal as refusal:
                results.append(refusal)
        pages = list(book.pages.values())
        book.save(pages)
        if jobs := [job for page in pages for job in page.jobs]:
            self._dispatcher.offer(connection, jobs)
        for companion in self.companions:
            companion(connection, pages)
        return results, pages


class _Book:
    """The pages of one transaction, and how they stood when it began."""

    def __init__(self, connection: Connection, changes: Sequence[_Change]) -> None:
        self._connection = connection
        self._threads = self._load(_LOCK, {change.thread_id for change in changes if not change.fresh})
        self._runs = self._load(_UNFINISHED, {key for key, row in self._threads.items() if row[_STATUS] == "busy"})
        wanted = self._load(_ASSISTANTS, {change.assistant_id for change in changes if change.assistant_id})
        self.assistants: dict[str | None, Assistant] = {key: Assistant(*row) for key, row in wanted.items()}
        at = now()
        self.pages = {change.thread_id: Page(change.thread_id, at) for change in changes}
        for key, row in self._threads.items():
            self.pages[key].thread = Thread(*row)
        for run in sorted((Run(*row) for row in self._runs.values()), key=attrgetter("number")):
            self.pages[run.thread_id].runs.append(run)

    def _load(self, query: Prepared, ids: set[str]) -> dict[str, Any]:
        return {row[0]: row for row in query.rows(self._connection, ids=ids)} if ids else {}

    def save(self, pages: list[Page]) -> None:
        if erased := [page.id for page in pages if page.erased]:
            checkpoints.delete_threads(self._connection, erased)
            for statement in _DELETE_THREADS:
                statement.run(self._connection, [{"ids": erased}])
        added, pending = checkpoints.insertions(self._connection, [row for page in pages for row in page.rows])
        logged = (_INSERT_EVENTS, [row for page in pages for row in page.events])
        writes = [*self._thread_writes(pages), *self._run_writes(pages), added, logged, pending]
        # Nothing depends on the order of one run's writes, if at most one of them is pending.
        if len(pages) == 1 and len(pages[0].runs) <= 1 and len(pending[1]) <= 1:
            run_together(self._connection, writes)
        else:
            for statement, batch in writes:
                statement.run(self._connection, batch)
        if erased := [run_id for page in pages for run_id in page.erased_runs]:
            for statement in _DELETE_RUNS:
                statement.run(self._connection, [{"ids": erased}])
        for page in pages:
            for extra in page.extras:
                extra(self._connection)

    def _thread_writes(self, pages: list[Page]) -> list[Write]:
        new, changed, relabelled = [], [], []
        for page in pages:
            stored = self._threads.get(page.id)
            before = stored[_METADATA] if stored else None
            after = page.thread.metadata if page.thread else None
            if before is not after and (before or after):
                relabelled.append((page.id, labels.of("thread", before), labels.of("thread", after)))
            if page.thread is None:
                continue
            values = thread_values(page.thread)
            if stored is None or page.erased:
                new.append(dict(zip(THREAD_FIELDS, values, strict=True)))
            elif stored != values:
                changed.append(dict(zip(THREAD_FIELDS[2:], values[2:], strict=True), key=page.id))
        return [(_INSERT_THREAD, new), (_UPDATE_THREAD, changed), *labels.relabellings(relabelled)]

    def _run_writes(self, pages: list[Page]) -> list[Write]:
        new: list[Json] = []
        changed: list[Json] = []
        finished: list[Json] = []
        asked: list[Json] = []
        fixed = RUN_FIELDS.index("updated_at")
        for page in pages:
            for run in page.runs:
                values = run_values(run)
                if payload := page.payloads.get(run.id):
                    new.append(dict(zip(RUN_FIELDS, values, strict=True), **payload))
                    asked.append({"thread_id": page.id, "number": run.number, "data": new[-1].pop("request")})
                    if run.finished:
                        new[-1]["secrets"] = None
                elif self._runs[run.id] != values:
                    row = dict(zip(RUN_FIELDS[fixed:], values[fixed:], strict=True), key=run.id)
                    (finished if run.finished else changed).append(row)
        # In this order no thread has two running runs, even for a moment.
        changed.sort(key=lambda row: row["status"] == "running")
        return [(_FINISH_RUN, finished), (_UPDATE_RUN, changed), (_INSERT_RUN, new), (_INSERT_REQUEST, asked)]
