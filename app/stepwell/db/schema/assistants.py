"""Assistants, and every version that each has had. `stepwell.runs.records` explains the columns."""

from sqlalchemy import Column, Index, Integer, Text

from stepwell.db.schema.base import Key, table
from stepwell.db.types import Instant, Json

assistants = table(
    "assistants",
    Column("id", Key, primary_key=True),
    Column("graph_id", Key, nullable=False),
    Column("name", Key, nullable=False, index=True),
    Column("description", Text),
    Column("config", Json, nullable=False),
    Column("context", Json, nullable=False),
    Column("metadata", Json, nullable=False),
    Column("version", Integer, nullable=False),
    Column("created_at", Instant, nullable=False, index=True),
    Column("updated_at", Instant, nullable=False, index=True),
    Index(None, "graph_id", "created_at"),
)

versions = table(
    "assistant_versions",
    Column("id", Key, primary_key=True),
    Column("graph_id", Key, nullable=False),
    Column("name", Key, nullable=False),
    Column("description", Text),
    Column("config", Json, nullable=False),
    Column("context", Json, nullable=False),
    Column("metadata", Json, nullable=False),
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("created_at", Instant, nullable=False),
)
