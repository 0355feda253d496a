"""Assistants. `stepwell.runs.records` explains the columns."""

from sqlalchemy import Column, Integer, Text

from stepwell.db.schema.base import Key, table
from stepwell.db.types import Instant, Json

assistants = table(
    "assistants",
    Column("id", Key, primary_key=True),
    Column("graph_id", Text, nullable=False),
    Column("name", Key, nullable=False),
    Column("description", Text),
    Column("config", Json, nullable=False),
    Column("context", Json, nullable=False),
    Column("metadata", Json, nullable=False),
    Column("version", Integer, nullable=False),
    Column("created_at", Instant, nullable=False, index=True),
    Column("updated_at", Instant, nullable=False),
)
