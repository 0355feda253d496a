"""Reads of threads and runs."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, func, select

from stepwell.checkpoint import queries as checkpoints
from stepwell.db.prepared import Prepared
from stepwell.db.schema.runs import OF_RUN, events, request_parts, requests, runs, threads
from stepwell.runs import payload
from stepwell.runs.book import RUN_COLUMNS
from stepwell.runs.records import Run, Thread
from stepwell.runs.request import RunRequest

_THREAD = Prepared(select(threads).where(threads.c.id == bindparam("id")))
_RUN = Prepared(select(*RUN_COLUMNS).where(runs.c.id == bindparam("id")))
_RUNS = select(*RUN_COLUMNS, *payload.STORED).where(OF_RUN)
_RUN_AND_REQUEST = Prepared(_RUNS.where(runs.c.id == bindparam("id")))
_BY_KEY = select(runs.c.id, runs.c.fingerprint).where(runs.c.idempotency_key == bindparam("key"))


def thread(connection: Connection, thread_id: str) -> Thread | None:
    row = _one(_THREAD, connection, thread_id)
    return Thread(*row) if row else None


def stored_bytes(connection: Connection, thread_id: str) -> dict[str, int]:
    sizes = {"checkpoint_bytes": checkpoints.stored_bytes(connection, thread_id)}
    for name, tables in (("run_bytes", [requests, request_parts]), ("event_bytes", [events])):
        totals = (select(func.sum(func.length(t.c.data))).where(t.c.thread_id == thread_id) for t in tables)
        sizes[name] = sum(connection.scalar(total) or 0 for total in totals)
    return {**sizes, "total_bytes": sum(sizes.values())}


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
