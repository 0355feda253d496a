"""Bringing a database up to this release."""

from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, Table, Text, inspect, select, text
lazy from alembic.operations import Operations
lazy from alembic.runtime.migration import MigrationContext
lazy from alembic.script import ScriptDirectory

from stepwell.db.database import DatabaseError
from stepwell.db.schema.base import SCHEMA

_PACKAGED = Path(__file__).with_name("migrations")
FOLDER = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[3] / "migrations"
REVISIONS = sorted(path.name.partition("_")[0] for path in (FOLDER / "versions").glob("[0-9]*.py"))
VERSION = Table("stepwell_version", MetaData(schema=SCHEMA), Column("version_num", Text))
ADVISORY_LOCK = 0x5354_4550_5745_4C4C


def revision(connection: Connection) -> str | None:
    """The revision that the database is at, or None if it has no tables of ours."""
    if not inspect(connection).has_table(VERSION.name, connection.schema_for_object(VERSION)):
        return None
    found: str | None = connection.scalar(select(VERSION))
    return found


def is_current(connection: Connection) -> bool:
    found = revision(connection)
    if found is not None and found not in REVISIONS:
        raise DatabaseError(
            f"The database is at revision {found}, which is newer than this stepwell knows ({REVISIONS[-1]}). "
            "Upgrade stepwell."
        )
    return found == REVISIONS[-1]


def upgrade(connection: Connection) -> None:
    """Call it in a transaction: all the migrations apply, or none."""
    if connection.dialect.name == "postgresql":
        # Importing Alembic can take longer than a transaction may otherwise sit idle.
        connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
        connection.execute(text(f"SELECT pg_advisory_xact_lock({ADVISORY_LOCK})"))
        # IF NOT EXISTS would need the right to create schemas even when an administrator has made this one.
        if not inspect(connection).has_schema(SCHEMA):
            connection.execute(text(f"CREATE SCHEMA {SCHEMA}"))
    if not is_current(connection):
        _run_alembic(connection)


def _run_alembic(connection: Connection) -> None:
    """Without Alembic's global context, so that several databases can be upgraded at once."""
    scripts = ScriptDirectory(FOLDER)
    options = {"version_table": VERSION.name, "version_table_schema": connection.schema_for_object(VERSION)}
    context = MigrationContext.configure(connection, opts=options)
    due = list(scripts.iterate_revisions("head", context.get_current_revision()))
    for script in reversed(due):
        script.module.upgrade(Operations(context))
    context.stamp(scripts, "head")
