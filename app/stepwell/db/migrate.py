"""Bringing a database up to this release."""

import importlib
import pkgutil

from sqlalchemy import Connection, text

from stepwell.db import schema
from stepwell.db.schema.base import SCHEMA, metadata


def upgrade(connection: Connection) -> None:
    for module in pkgutil.iter_modules(schema.__path__):
        importlib.import_module(f"{schema.__name__}.{module.name}")
    if connection.dialect.name == "postgresql":
        connection.execute(text("SELECT pg_advisory_xact_lock(7310311)"))
        connection.execute(text(f"CREATE SCHEMA IF NOT EXISTS {SCHEMA}"))
    metadata.create_all(connection)
