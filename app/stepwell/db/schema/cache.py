"""Cached results of nodes and tasks."""

from sqlalchemy import Column, Double, LargeBinary, Text

from stepwell.db.schema.base import Key, table

entries = table(
    "cache_entries",
    Column("id", Key, primary_key=True),  # A digest of namespace and key.
    Column("namespace", Key, nullable=False, index=True),  # A digest too.
    Column("expires_at", Double, index=True),  # Seconds since the epoch.
    Column("format", Text, nullable=False),
    Column("value", LargeBinary, nullable=False),
)
