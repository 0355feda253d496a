"""The pages of one commit: how they stood before its changes, and the writes that save what differs."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from secrets import randbits
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, select

from stepwell.checkpoint import queries as checkpoints
from stepwell.checkpoint.rows import Row
from stepwell.db import bulk
from stepwell.db.bulk import Commit, Insert, Unchanged, Update, Write
from stepwell.db.dialect import among
from stepwell.db.prepared import Prepared
from stepwell.db.schema.assistants import assistants
from stepwell.db.schema.runs import UNFINISHED, events, request_parts, requests, runs, threads
from stepwell.db.types import Layout
from stepwell.runs import labels, payload
from stepwell.runs.dispatch import Job
from stepwell.runs.events import Batch
from stepwell.runs.records import RUN_FIELDS, THREAD_FIELDS, Assistant, Run, Thread, now, run_values, thread_values

RUN_COLUMNS = [runs.c[name] for name in RUN_FIELDS]
Encoded = Sequence[Any]
"""A row as the driver has it. Nothing in it can be changed in place, so it may be kept and shared."""

_THREAD, _RUN, _ASSISTANT = Layout(threads.c), Layout(RUN_COLUMNS), Layout(assistants.c)
_STATUS, _STAMP = THREAD_FIELDS.index("status"), THREAD_FIELDS.index("stamp")
_RUN_THREAD, _RUN_CHANGES = RUN_FIELDS.index("thread_id"), RUN_FIELDS.index("updated_at")
_ASSISTANT_UPDATED = assistants.c.keys().index("updated_at")

_LOCK = Prepared(select(threads).where(among(threads.c.id, "ids")).order_by(threads.c.id).with_for_update())
_UNFINISHED = Prepared(select(*RUN_COLUMNS).where(among(runs.c.thread_id, "ids"), UNFINISHED))
_ASSISTANTS = Prepared(select(assistants).where(among(assistants.c.id, "ids")))
_SAME_THREADS = Unchanged(threads.c.id, threads.c.stamp, lock=True)
_SAME_ASSISTANTS = Unchanged(assistants.c.id, assistants.c.updated_at, lock=False)
_INSERT_THREADS, _INSERT_RUNS, _INSERT_REQUESTS, _INSERT_EVENTS = (
    Insert(t.c) for t in (threads, runs, requests, events)
)
_UPDATE_THREADS = Update(threads.c)
_UPDATE_RUNS = Update([runs.c.id, *RUN_COLUMNS[_RUN_CHANGES:]])
_FINISH_RUNS = Update([*_UPDATE_RUNS.columns, runs.c.secrets])
_INSERT_PARTS = Insert(request_parts.c, skip_taken=True)
_WRITES: tuple[bulk.Statement, ...] = (
    *(_INSERT_THREADS, _UPDATE_THREADS, _INSERT_RUNS, _UPDATE_RUNS, _FINISH_RUNS),
    *(_INSERT_REQUESTS, _INSERT_PARTS, _INSERT_EVENTS),
)
_DELETE_RUNS = Prepared(delete(runs).where(among(runs.c.id, "ids")))
_DELETE_THREADS = [
    Prepared(delete(key.table).where(among(key, "ids")))
    for key in (events.c.thread_id, request_parts.c.thread_id, requests.c.thread_id, runs.c.thread_id, threads.c.id)
]


class Payload(NamedTuple):
    """What is written only once, with a new run."""

    request: payload.Packed
    secrets: bytes | None
    idempotency_key: bytes | None
    fingerprint: bytes | None


@dataclass(slots=True)
class Page:
    """A thread, or the lack of one, with its unfinished runs in order, and what is to be saved with them."""

    id: str
    at: datetime
    thread: Thread | None = None
    runs: list[Run] = field(default_factory=list)
    payloads: dict[str, Payload] = field(default_factory=dict)
    """By run id."""
    rows: list[Row] = field(default_factory=list)
    events: list[tuple[str, Batch]] = field(default_factory=list)
    """Each with the id of its run."""
    jobs: list[Job] = field(default_factory=list)
    erased_runs: list[str] = field(default_factory=list)
    erased: bool = False
    """Whether the stored thread is to be deleted."""
    extras: list[Callable[[Connection], object]] = field(default_factory=list)
    """Rarer writes that must commit with the rest."""

    @property
    def unfinished(self) -> list[Run]:
        return [run for run in self.runs if not run.finished]


class Entry(NamedTuple):
    """A stored thread and its unfinished runs."""

    thread: Encoded
    runs: dict[str, Encoded]


class Sources(NamedTuple):
    """What a book is opened from, by id."""

    threads: dict[str, Entry]
    assistants: dict[str, Encoded]

    @classmethod
    def locked(cls, connection: Connection, thread_ids: Collection[str], assistant_ids: Collection[str]) -> Sources:
        def load(query: Prepared, ids: Collection[str]) -> Sequence[Encoded]:
            return query.encoded_rows(connection, ids=ids) if ids else ()

        entries = {row[0]: Entry(row, {}) for row in load(_LOCK, thread_ids)}
        for row in load(_UNFINISHED, [key for key, entry in entries.items() if entry.thread[_STATUS] == "busy"]):
            entries[row[_RUN_THREAD]].runs[row[0]] = row
        return cls(entries, {row[0]: row for row in load(_ASSISTANTS, assistant_ids)})

    def conditions(self) -> list[Write]:
        """That all of it is still what is stored."""
        return [
            (_SAME_THREADS, [(key, entry.thread[_STAMP]) for key, entry in self.threads.items()]),
            (_SAME_ASSISTANTS, [(key, row[_ASSISTANT_UPDATED]) for key, row in self.assistants.items()]),
        ]


class Book:
    """Change its pages, `close` it, and then `save` it, or if it `is_plain` hand its `commit` to the database."""

    def __init__(self, dialect: str, thread_ids: Collection[str], before: Sources) -> None:
        self._dialect, self.before = dialect, before
        at = now()
        self.pages = {key: Page(key, at) for key in thread_ids}
        self._metadata = {}
        for key, entry in before.threads.items():
            page = self.pages[key]
            page.thread = Thread(*_THREAD.decode(dialect, entry.thread))
            page.runs = sorted(
                (Run(*_RUN.decode(dialect, row)) for row in entry.runs.values()), key=attrgetter("number")
            )
            self._metadata[key] = page.thread.metadata
        self.after: dict[str, Entry] = {}
        self._rows: dict[bulk.Statement, list[Encoded]] = {statement: [] for statement in _WRITES}
        self._relabelling = labels.Relabelling()
        self._needs_order = False

    def assistant(self, key: str | None) -> Assistant | None:
        """A copy of its own for each run, whose nodes may change what they are given."""
        row = self.before.assistants.get(key or "")
        return Assistant(*_ASSISTANT.decode(self._dialect, row)) if row else None

    def close(self) -> None:
        for page in self.pages.values():
            before, after = self._metadata.get(page.id), page.thread.metadata if page.thread else None
            if before is not after and (before or after):
                self._relabelling.add(page.id, labels.of("thread", before), labels.of("thread", after))
            if page.thread:
                self.after[page.id] = self._close_page(page, page.thread)
        for statement, rows in checkpoints.insertions([row for page in self.pages.values() for row in page.rows]):
            self._rows[statement] = list(rows)

    @property
    def is_plain(self) -> bool:
        """Whether its `commit` is all there is to save."""
        return not (self._needs_order or self._relabelling.removed or any(map(_involves_more, self.pages.values())))

    def commit(self, conditions: Sequence[Write] = ()) -> Commit:
        return Commit([*self._rows.items(), self._relabelling.insertion], conditions, mixed=len(self.pages) > 1)

    def save(self, connection: Connection) -> None:
        pages = self.pages.values()
        if erased := [page.id for page in pages if page.erased]:
            checkpoints.delete_threads(connection, erased)
            for statement in _DELETE_THREADS:
                statement.run(connection, [{"ids": erased}])
        self._relabelling.remove(connection)
        if self._needs_order:
            self._stop_runs_first(connection)
        bulk.run(connection, self.commit())
        if erased := [run_id for page in pages for run_id in page.erased_runs]:
            payload.delete_of_runs(connection, erased)
            _DELETE_RUNS.run(connection, [{"ids": erased}])
        for page in pages:
            for extra in page.extras:
                extra(connection)

    def _stop_runs_first(self, connection: Connection) -> None:
        """So that no thread has two running runs, even for a moment."""
        changed, status = self._rows[_UPDATE_RUNS], _UPDATE_RUNS.columns.index(runs.c.status)
        self._rows[_UPDATE_RUNS] = [row for row in changed if row[status] == "running"]
        stopped = [row for row in changed if row[status] != "running"]
        bulk.run(connection, Commit([(_FINISH_RUNS, self._rows[_FINISH_RUNS]), (_UPDATE_RUNS, stopped)]))
        self._rows[_FINISH_RUNS] = []

    def _close_page(self, page: Page, thread: Thread) -> Entry:
        dialect, stored = self._dialect, None if page.erased else self.before.threads.get(page.id)
        unfinished, written = dict[str, Encoded](), 0
        for run in page.runs:
            row = _RUN.encode(dialect, run_values(run))
            written += self._write_run(page, run, row, stored.runs.get(run.id) if stored else None)
            if not run.finished:
                unfinished[run.id] = row
        self._needs_order |= written > 1
        for run_id, batch in page.events:
            event = (page.id, batch.last, batch.after, run_id, page.at, batch.data)
            self._add(_INSERT_EVENTS, _INSERT_EVENTS.layout.encode(dialect, event))
        row = _THREAD.encode(dialect, thread_values(thread))
        if written or stored is None or row != list(stored.thread):
            thread.stamp = row[_STAMP] = randbits(63)
            self._add(_UPDATE_THREADS if stored else _INSERT_THREADS, row)
        return Entry(row, unfinished)

    def _write_run(self, page: Page, run: Run, row: list[Any], stored: Encoded | None) -> bool:
        if stored is None:
            request, secrets, *idempotency = page.payloads[run.id]
            self._add(_INSERT_RUNS, (*row, None if run.finished else secrets, *idempotency))
            self._add(_INSERT_REQUESTS, (page.id, run.number, request.data, request.digests))
            for digest, data in request.parts.items():
                self._add(_INSERT_PARTS, (page.id, digest, data))
        elif run.finished:
            self._add(_FINISH_RUNS, (run.id, *row[_RUN_CHANGES:], None))
        elif row != list(stored):
            self._add(_UPDATE_RUNS, (run.id, *row[_RUN_CHANGES:]))
        else:
            return False
        return True

    def _add(self, statement: bulk.Statement, row: Encoded) -> None:
        self._rows[statement].append(row)


def _involves_more(page: Page) -> bool:
    """Than its own inserts and updates. An erased thread and a run's webhook concern the ledger's companions."""
    return bool(page.erased or page.erased_runs or page.extras or page.jobs or any(r.has_webhook for r in page.runs))
