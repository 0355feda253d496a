from contextlib import ExitStack

import pytest

from stepwell.store.memory import InMemoryStore
from stepwell.store.postgres import PostgresStore
from stepwell.store.sqlite import SqliteStore
from tests.support.postgres import empty_tables, query


@pytest.fixture(scope="session")
def plain_database(new_database):
    with new_database("postgres") as url:
        yield url


@pytest.fixture(scope="session")
def pgvector_database(new_database):
    with new_database("postgres") as url:
        if not query(url, "SELECT FROM pg_available_extensions WHERE name = 'vector'"):
            pytest.skip("needs a Postgres that has pgvector, which is optional")
        # Neither on the search path nor a plain identifier.
        query(url, 'CREATE SCHEMA "Add ons"')
        query(url, 'CREATE EXTENSION vector SCHEMA "Add ons"')
        yield url


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def open_store(request, tmp_path):
    """Opens stores of one kind. Those in SQL share a database, which starts empty."""
    if request.param == "memory":
        yield InMemoryStore
        return
    if request.param == "sqlite":
        kind, address = SqliteStore, str(tmp_path / "store.db")
    else:
        database = "pgvector_database" if request.param == "pgvector" else "plain_database"
        kind, address = PostgresStore, request.getfixturevalue(database)
        empty_tables(address)
    with ExitStack() as stores:
        yield lambda **options: stores.enter_context(kind.from_conn_string(address, **options))


@pytest.fixture
def store(open_store):
    return open_store()


@pytest.fixture
def pass_minutes(monkeypatch):
    """Moves the stores' clock on."""
    from stepwell.store import backend

    class Clock:
        ahead = 0

        def time_ns(self):
            return real.time_ns() + self.ahead

        def __call__(self, minutes):
            self.ahead += int(minutes * 60e9)

    real, clock = backend.time, Clock()
    monkeypatch.setattr(backend, "time", clock)
    return clock
