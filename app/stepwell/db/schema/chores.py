"""Crons, and webhooks that are still to be sent. `Cron` and `stepwell.runs.webhooks` explain the columns."""

from sqlalchemy import Boolean, Column, Index, Integer, LargeBinary, Text

from stepwell.db.schema.base import Key, table
from stepwell.db.types import Instant, Json

crons = table(
    "crons",
    Column("id", Key, primary_key=True),
    Column("assistant_id", Key, nullable=False),
    Column("thread_id", Key),
    Column("created_at", Instant, nullable=False, index=True),
    Column("updated_at", Instant, nullable=False, index=True),
    Column("schedule", Text, nullable=False),
    Column("timezone", Text, nullable=False),
    Column("end_time", Instant),
    Column("enabled", Boolean, nullable=False),
    Column("on_run_completed", Text),
    Column("next_run_date", Instant),
    Column("metadata", Json, nullable=False),
    Column("payload", Json, nullable=False),
    Column("author", LargeBinary, nullable=False),
    Index(None, "assistant_id", "created_at"),
    Index(None, "thread_id", "created_at"),
    Index(None, "next_run_date", "enabled"),
)

webhooks = table(
    "webhooks",
    Column("run_id", Key, primary_key=True),
    Column("thread_id", Key, nullable=False, index=True),
    Column("url", Text, nullable=False),
    Column("run", Json, nullable=False),
    Column("outcome", Json),
    Column("checkpoint_id", Key),
    Column("body", LargeBinary),
    Column("tries", Integer, nullable=False),
    Column("due_at", Instant, index=True),
)
