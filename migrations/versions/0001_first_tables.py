"""The first tables. The types are spelled out here, so that later changes to the code cannot change this file."""

from sqlalchemy import (
    REAL,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    Float,
    Index,
    Integer,
    LargeBinary,
    Text,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY

revision = "0001"
down_revision = None

Key = Text().with_variant(Text(collation="C"), "postgresql")
Instant = DateTime(timezone=True).with_variant(BigInteger(), "sqlite")
Serial = BigInteger().with_variant(Integer(), "sqlite")
Floats = LargeBinary().with_variant(ARRAY(REAL, dimensions=1), "postgresql")


def required(name, kind):
    return Column(name, kind, nullable=False)


def partial(name, *columns, where, unique=False):
    return Index(name, *columns, unique=unique, postgresql_where=text(where), sqlite_where=text(where))


def tables():
    yield (
        "stepwell_assistant_versions",
        [
            Column("id", Key, primary_key=True),
            required("graph_id", Key),
            required("name", Key),
            Column("description", Text),
            required("config", LargeBinary),
            required("context", LargeBinary),
            required("metadata", LargeBinary),
            Column("version", Integer, primary_key=True),
            required("created_at", Instant),
        ],
    )
    yield (
        "stepwell_assistants",
        [
            Column("id", Key, primary_key=True),
            required("graph_id", Key),
            required("name", Key),
            Column("description", Text),
            required("config", LargeBinary),
            required("context", LargeBinary),
            required("metadata", LargeBinary),
            required("version", Integer),
            required("created_at", Instant),
            required("updated_at", Instant),
            Index("stepwell_assistants_by_created_at", "created_at"),
            Index("stepwell_assistants_by_graph_id_created_at", "graph_id", "created_at"),
            Index("stepwell_assistants_by_name", "name"),
            Index("stepwell_assistants_by_updated_at", "updated_at"),
        ],
    )
    yield (
        "stepwell_cache_entries",
        [
            Column("id", Key, primary_key=True),
            required("namespace", Key),
            Column("expires_at", Double),
            required("format", Text),
            required("value", LargeBinary),
            Index("stepwell_cache_entries_by_expires_at", "expires_at"),
            Index("stepwell_cache_entries_by_namespace", "namespace"),
        ],
    )
    yield (
        "stepwell_checkpoint_writes",
        [
            Column("position", Serial, primary_key=True),
            required("thread_id", Key),
            required("ns", Key),
            required("checkpoint_id", Key),
            Column("run_id", Key),
            required("data", LargeBinary),
            Index("stepwell_checkpoint_writes_by_checkpoint", "thread_id", "ns", "checkpoint_id"),
        ],
    )
    yield (
        "stepwell_checkpoints",
        [
            Column("thread_id", Key, primary_key=True),
            Column("ns", Key, primary_key=True),
            Column("id", Key, primary_key=True),
            Column("parent_id", Key),
            Column("run_id", Key),
            required("data", LargeBinary),
            Column("base_id", Key),
            Column("base_ns", Key),
            required("hidden", Boolean),
            Column("shortcut_id", Key),
        ],
    )
    yield (
        "stepwell_crons",
        [
            Column("id", Key, primary_key=True),
            required("assistant_id", Key),
            Column("thread_id", Key),
            required("created_at", Instant),
            required("updated_at", Instant),
            required("schedule", Text),
            required("timezone", Text),
            Column("end_time", Instant),
            required("enabled", Boolean),
            Column("on_run_completed", Text),
            Column("next_run_date", Instant),
            required("metadata", LargeBinary),
            required("payload", LargeBinary),
            required("author", LargeBinary),
            Index("stepwell_crons_by_assistant_id_created_at", "assistant_id", "created_at"),
            Index("stepwell_crons_by_created_at", "created_at"),
            Index("stepwell_crons_by_next_run_date_enabled", "next_run_date", "enabled"),
            Index("stepwell_crons_by_thread_id_created_at", "thread_id", "created_at"),
            Index("stepwell_crons_by_updated_at", "updated_at"),
        ],
    )
    yield (
        "stepwell_events",
        [
            Column("thread_id", Key, primary_key=True),
            Column("last", BigInteger, primary_key=True),
            required("after", BigInteger),
            required("run_id", Key),
            required("created_at", Instant),
            required("data", LargeBinary),
            Index("stepwell_events_by_created_at", "created_at"),
        ],
    )
    yield (
        "stepwell_labels",
        [
            Column("label", LargeBinary, primary_key=True),
            Column("owner_id", Key, primary_key=True),
        ],
    )
    yield (
        "stepwell_request_parts",
        [
            Column("thread_id", Key, primary_key=True),
            Column("digest", Key, primary_key=True),
            required("data", LargeBinary),
        ],
    )
    yield (
        "stepwell_run_requests",
        [
            Column("thread_id", Key, primary_key=True),
            Column("number", Integer, primary_key=True),
            required("data", LargeBinary),
            Column("digests", Text),
        ],
    )
    yield (
        "stepwell_runs",
        [
            Column("id", Key, primary_key=True),
            required("thread_id", Key),
            required("number", Integer),
            required("assistant_id", Key),
            required("graph_id", Text),
            required("created_at", Instant),
            required("updated_at", Instant),
            required("status", Key),
            Column("due_at", Instant),
            Column("answers", LargeBinary),
            Column("cancel", Text),
            Column("worker_id", Key),
            required("attempt", Integer),
            required("crashes", Integer),
            required("saves", Integer),
            required("consumed", Boolean),
            Column("first_checkpoint_id", Key),
            Column("checkpoint_id", Key),
            Column("events_after", BigInteger),
            Column("last_event", BigInteger),
            Column("error", LargeBinary),
            Column("interrupts", LargeBinary),
            required("has_webhook", Boolean),
            Column("secrets", LargeBinary),
            Column("idempotency_key", LargeBinary),
            Column("fingerprint", LargeBinary),
            partial("stepwell_one_running_run_per_thread", "thread_id", where="status = 'running'", unique=True),
            partial("stepwell_runs_by_key", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True),
            Index("stepwell_runs_by_thread_id_number", "thread_id", "number", unique=True),
            partial("stepwell_runs_unfinished", "thread_id", where="status IN ('pending', 'running')"),
        ],
    )
    yield (
        "stepwell_store_items",
        [
            Column("id", Key, primary_key=True),
            required("namespace", LargeBinary),
            required("created_at", BigInteger),
            required("updated_at", BigInteger),
            Column("lifetime", BigInteger),
            Column("expires_at", BigInteger),
            required("terms", Text),
            required("key", LargeBinary),
            required("value", LargeBinary),
            partial("stepwell_store_items_by_expires_at", "expires_at", where="expires_at IS NOT NULL"),
            Index("stepwell_store_items_by_namespace", "namespace", "updated_at", "id", "expires_at"),
            Index("stepwell_store_items_by_updated_at_id", "updated_at", "id"),
        ],
    )
    yield (
        "stepwell_store_vectors",
        [
            Column("item_id", Key, primary_key=True),
            Column("position", Integer, primary_key=True),
            required("dims", Integer),
            required("vector", Floats),
        ],
    )
    yield (
        "stepwell_threads",
        [
            Column("id", Key, primary_key=True),
            required("created_at", Instant),
            required("updated_at", Instant),
            required("state_updated_at", Instant),
            required("metadata", LargeBinary),
            required("status", Key),
            required("config", LargeBinary),
            Column("assistant_id", Key),
            Column("graph_id", Text),
            Column("checkpoint_id", Key),
            required("paused", Boolean),
            required("interrupts", LargeBinary),
            Column("error", LargeBinary),
            required("run_count", Integer),
            required("epoch", Integer),
            required("last_event", BigInteger),
            required("temporary", Boolean),
            Column("ttl_minutes", Float),
            Column("ttl_strategy", Text),
            Column("expires_at", Instant),
            required("stamp", BigInteger),
            Index("stepwell_threads_by_created_at", "created_at"),
            Index("stepwell_threads_by_state_updated_at", "state_updated_at"),
            Index("stepwell_threads_by_status_created_at", "status", "created_at"),
            Index("stepwell_threads_by_updated_at", "updated_at"),
            partial("stepwell_threads_expiring", "temporary", "expires_at", where="expires_at IS NOT NULL"),
        ],
    )
    yield (
        "stepwell_webhooks",
        [
            Column("run_id", Key, primary_key=True),
            required("thread_id", Key),
            required("url", Text),
            required("run", LargeBinary),
            Column("outcome", LargeBinary),
            Column("checkpoint_id", Key),
            Column("body", LargeBinary),
            required("tries", Integer),
            Column("due_at", Instant),
            Index("stepwell_webhooks_by_due_at", "due_at"),
            Index("stepwell_webhooks_by_thread_id", "thread_id"),
        ],
    )
    yield (
        "stepwell_workers",
        [
            Column("id", Key, primary_key=True),
            required("beat", BigInteger),
        ],
    )


def upgrade(op):
    for name, parts in tables():
        op.create_table(name, *parts, schema="stepwell", sqlite_with_rowid=name != "stepwell_labels")
