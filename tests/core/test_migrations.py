"""Replaying the migrations gives exactly the tables that the code declares."""

import asyncio
import importlib
import pkgutil
import sqlite3
import threading
import uuid
from contextlib import closing

from sqlalchemy import inspect, text

from stepwell.db import open_database, schema
from stepwell.db.schema.base import SCHEMA, metadata
from tests.support.postgres import query


def on(url, *steps):
    async def take_steps():
        database = open_database(url)
        try:
            return [await (database.migrate() if step is None else database.write(step)) for step in steps][-1]
        finally:
            await database.close()

    return asyncio.run(take_steps())


def create_declared(connection):
    for module in pkgutil.iter_modules(schema.__path__):
        importlib.import_module(f"{schema.__name__}.{module.name}")
    if connection.dialect.name == "postgresql":
        connection.execute(text(f"CREATE SCHEMA {SCHEMA}"))
    metadata.create_all(connection)


def describe(connection):
    inspector, where = inspect(connection), SCHEMA if connection.dialect.name == "postgresql" else None

    def index(found):
        return repr({**found, "dialect_options": {k: str(v) for k, v in found.get("dialect_options", {}).items()}})

    return {
        name: (
            repr(inspector.get_columns(name, where)),
            inspector.get_pk_constraint(name, where),
            sorted(map(index, inspector.get_indexes(name, where))),
        )
        for name in inspector.get_table_names(where)
        if name.startswith("stepwell_") and name != "stepwell_version"
    }


def test_migrations_yield_the_declared_schema(new_database, database_url):
    with new_database("sqlite" if database_url.startswith("sqlite") else "postgres") as other:
        declared = on(other, create_declared, describe)
    assert len(declared) > 10
    assert on(database_url, None, describe) == declared


def test_many_may_migrate_at_once(database_url):
    async def together():
        databases = [open_database(database_url) for _ in range(4)]
        await asyncio.gather(*(database.migrate() for database in databases))
        for database in databases:
            await database.close()

    asyncio.run(together())
    assert "stepwell_threads" in on(database_url, describe)


def test_a_new_file_that_another_is_writing_is_waited_for(tmp_path):
    with closing(sqlite3.connect(tmp_path / "new.db", check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        threading.Timer(0.2, other.commit).start()
        assert "stepwell_threads" in on(f"sqlite:///{tmp_path / 'new.db'}", None, describe)


def test_owning_the_schema_is_enough(postgres_url):
    role = f"plain_{uuid.uuid4().hex}"
    query(postgres_url, f"CREATE ROLE {role}")
    query(postgres_url, f"CREATE SCHEMA {SCHEMA} AUTHORIZATION {role}")
    try:
        assert "stepwell_threads" in on(f"{postgres_url}?role={role}", None, describe)
        assert query(postgres_url, "SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = $1", SCHEMA) == [
            (role,)
        ]
    finally:
        query(postgres_url, f"DROP OWNED BY {role}")
        query(postgres_url, f"DROP ROLE {role}")
