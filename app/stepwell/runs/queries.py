"""Reads of threads and runs."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, Select, bindparam, func, or_, select

from stepwell.checkpoint import queries as checkpoints
from stepwell.db.dialect import looked_up
from stepwell.db.prepared import Prepared
from stepwell.db.schema.runs import OF_RUN, events, request_parts, requests, runs, threads
from stepwell.runs import labels, payload
from stepwell.runs.book import RUN_COLUMNS
from stepwell.runs.labels import Labels
from stepwell.runs.records import Run, Thread
from stepwell.runs.request import RunRequest

SortOrder = Literal["asc", "desc"]
_THREAD = Prepared(select(threads).where(threads.c.id == bindparam("id")))
_RUN = Prepared(select(*RUN_COLUMNS).where(runs.c.id == bindparam("id")))
_RUNS = select(*RUN_COLUMNS, *payload.STORED).where(OF_RUN)
_RUN_AND_REQUEST = Prepared(_RUNS.where(runs.c.id == bindparam("id")))
_BY_KEY = select(runs.c.id, runs.c.fingerprint).where(runs.c.idempotency_key == bindparam("key"))
_ALL = select(threads).select_from(threads)


class ThreadFilter(NamedTuple):
    labels: Labels
    ids: Sequence[str] | None = None
    status: str | None = None

    def query(self, connection: Connection) -> Select[*tuple[Any, ...]]:
        rare = labels.rare(connection, self.labels)
        query = _labelled(connection.dialect.name).params(label=rare) if rare else _ALL
        thread = query.selected_columns
        found = [or_(~thread.temporary, thread.status == "busy"), *labels.conditions(thread.id, self.labels - {rare})]
        if self.ids:
            found.append(thread.id.in_(self.ids))
        if self.status:
            found.append(thread.status == self.status)
        return query.where(*found)


@cache
def _labelled(dialect: str) -> Select[*tuple[Any, ...]]:
    """The threads that have a label. Given IN, Postgres may walk all the threads instead."""
    owners = labels.OWNERS.subquery()
    joined, columns = looked_up(dialect, owners, threads, threads.c.id == owners.c.owner_id)
    return select(*columns).select_from(joined)


def thread(connection: Connection, thread_id: str) -> Thread | None:
    row = _one(_THREAD, connection, thread_id)
    return Thread(*row) if row else None


def search_threads(
    connection: Connection, wanted: ThreadFilter, sort_by: str, order: SortOrder, limit: int, offset: int
) -> list[Thread]:
    names = dict.fromkeys(
        ["id" if sort_by == "thread_id" else sort_by, *(["created_at"] if sort_by == "status" else [])]
    )
    query = wanted.query(connection).limit(limit).offset(offset)
    keys = [query.selected_columns[name] for name in {**names, "id": None}]
    rows = connection.execute(query.order_by(*(getattr(key, order)() for key in keys))).all()
    return [Thread(*row) for row in rows]


def count_threads(connection: Connection, wanted: ThreadFilter) -> int:
    return connection.execute(wanted.query(connection).with_only_columns(func.count())).scalar_one()


def stored_bytes(connection: Connection, thread_id: str) -> dict[str, int]:
    sizes = {"checkpoint_bytes": checkpoints.stored_bytes(connection, thread_id)}
    for name, tables in (("run_bytes", [requests, request_parts]), ("event_bytes", [events])):
        totals = (select(func.sum(func.length(t.c.data))).where(t.c.thread_id == thread_id) for t in tables)
        sizes[name] = sum(connection.scalar(total) or 0 for total in totals)
    return {**sizes, "total_bytes": sum(sizes.values())}


def thread_ids(connection: Connection, wanted: ThreadFilter) -> Sequence[str]:
    query = wanted.query(connection)
    return connection.scalars(query.with_only_columns(query.selected_columns.id)).all()


def run(connection: Connection, run_id: str) -> Run | None:
    row = _one(_RUN, connection, run_id)
    return Run(*row) if row else None


def run_and_request(connection: Connection, run_id: str) -> tuple[Run, RunRequest] | None:
    return next(iter(_with_requests(connection, _RUN_AND_REQUEST.rows(connection, id=run_id))), None)


def list_runs(
    connection: Connection, thread_id: str, status: str | None, limit: int, offset: int
) -> list[tuple[Run, RunRequest]]:
    query = _RUNS.where(runs.c.thread_id == thread_id, *([runs.c.status == status] if status else []))
    rows = connection.execute(query.order_by(runs.c.number.desc()).limit(limit).offset(offset))
    return _with_requests(connection, rows.all())


def _with_requests(connection: Connection, rows: Sequence[Sequence[Any]]) -> list[tuple[Run, RunRequest]]:
    pairs = zip(rows, payload.read(connection, rows), strict=True)
    return [(Run(*row[: len(RUN_COLUMNS)]), request.unpack()) for row, request in pairs if request]


def run_with_key(connection: Connection, key: bytes) -> tuple[str, bytes] | None:
    row = connection.execute(_BY_KEY, {"key": key}).first()
    return (row[0], row[1]) if row else None


def _one(query: Prepared, connection: Connection, key: str) -> tuple[Any, ...] | None:
    return next(iter(query.rows(connection, id=key)), None)
