"""Threads, their runs, and their event logs. `stepwell.runs.records` explains the columns."""

from sqlalchemy import BigInteger, Boolean, Column, Float, Index, Integer, LargeBinary, Text, and_, text

from stepwell.db.schema.base import Key, table
from stepwell.db.types import Instant, Json

# Spelled out, because neither database uses a partial index for a bound value.
UNFINISHED = text("status IN ('pending', 'running')")
RUNNING = text("status = 'running'")


def _partial(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(f"stepwell_{name}", *columns, unique=unique, postgresql_where=text(where), sqlite_where=text(where))


threads = table(
    "threads",
    Column("id", Key, primary_key=True),
    Column("created_at", Instant, nullable=False, index=True),
    Column("updated_at", Instant, nullable=False, index=True),
    Column("state_updated_at", Instant, nullable=False, index=True),
    Column("metadata", Json, nullable=False),
    Column("status", Key, nullable=False),
    Column("config", Json, nullable=False),
    Column("assistant_id", Key),
    Column("graph_id", Text),
    Column("checkpoint_id", Key),
    Column("paused", Boolean, nullable=False),
    Column("interrupts", Json, nullable=False),
    Column("error", Json),
    Column("run_count", Integer, nullable=False),
    Column("epoch", Integer, nullable=False),
    Column("last_event", BigInteger, nullable=False),
    Column("temporary", Boolean, nullable=False),
    Column("ttl_minutes", Float),
    Column("ttl_strategy", Text),
    Column("expires_at", Instant),
    Column("stamp", BigInteger, nullable=False),
    Index(None, "status", "created_at"),
    _partial("threads_expiring", "temporary", "expires_at", where="expires_at IS NOT NULL"),
)

runs = table(
    "runs",
    Column("id", Key, primary_key=True),
    Column("thread_id", Key, nullable=False),
    Column("number", Integer, nullable=False),
    Column("assistant_id", Key, nullable=False),
    Column("graph_id", Text, nullable=False),
    Column("created_at", Instant, nullable=False),
    Column("updated_at", Instant, nullable=False),
    Column("status", Key, nullable=False),
    Column("due_at", Instant),
    Column("answers", Json),
    Column("cancel", Text),
    Column("worker_id", Key),
    Column("attempt", Integer, nullable=False),
    Column("crashes", Integer, nullable=False),
    Column("saves", Integer, nullable=False),
    Column("consumed", Boolean, nullable=False),
    Column("first_checkpoint_id", Key),
    Column("checkpoint_id", Key),
    Column("events_after", BigInteger),
    Column("last_event", BigInteger),
    Column("error", Json),
    Column("interrupts", Json),
    Column("has_webhook", Boolean, nullable=False),
    Column("secrets", LargeBinary),
    Column("idempotency_key", LargeBinary),
    Column("fingerprint", LargeBinary),
    Index(None, "thread_id", "number", unique=True),
    _partial("runs_unfinished", "thread_id", where=UNFINISHED.text),
    _partial("one_running_run_per_thread", "thread_id", where=RUNNING.text, unique=True),
    _partial("runs_by_key", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True),
)

# Apart from its run, whose row Postgres copies whole at every update.
requests = table(
    "run_requests",
    Column("thread_id", Key, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("data", LargeBinary, nullable=False),
    Column("digests", Text),
)
request_parts = table(
    "request_parts",
    Column("thread_id", Key, primary_key=True),
    Column("digest", Key, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)
OF_RUN = and_(requests.c.thread_id == runs.c.thread_id, requests.c.number == runs.c.number)

events = table(
    "events",
    Column("thread_id", Key, primary_key=True),
    Column("last", BigInteger, primary_key=True, autoincrement=False),
    Column("after", BigInteger, nullable=False),
    Column("run_id", Key, nullable=False),
    Column("created_at", Instant, nullable=False, index=True),
    Column("data", LargeBinary, nullable=False),
)

labels = table(
    "labels",
    Column("label", LargeBinary, primary_key=True),
    Column("owner_id", Key, primary_key=True),
    sqlite_with_rowid=False,
)

workers = table(
    "workers",
    Column("id", Key, primary_key=True),
    Column("beat", BigInteger, nullable=False),
)
