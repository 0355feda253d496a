"""Fixtures for the whole suite: databases, savers and servers, all real."""

import os
from contextlib import ExitStack, contextmanager
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

from tests.support.postgres import NO_POSTGRES, Postgres, empty_tables, find_binaries, fresh_database
from tests.support.system import unavailable

settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.register_profile("explore", settings.get_profile("repeatable"), derandomize=False, max_examples=2000)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def _cluster():
    """Starts Postgres when it is first asked for. Fixtures that depend on this one are torn down before it stops."""
    with ExitStack() as running:

        @cache
        def url():
            if given := os.environ.get("STEPWELL_TEST_DATABASE_URL"):
                return given
            if not find_binaries():
                unavailable(NO_POSTGRES)
            return running.enter_context(Postgres()).url

        yield url


@pytest.fixture(scope="session")
def cluster_url(_cluster):
    """A Postgres cluster that this process's tests share. Each pytest worker starts its own."""
    return _cluster()


@pytest.fixture
def own_postgres():
    """A cluster for one test, which may stop, crash and restart it."""
    if not find_binaries():
        unavailable("needs Postgres's server binaries, to stop and start a cluster")
    with Postgres() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def new_database(_cluster, tmp_path_factory):
    """`with new_database("sqlite" or "postgres") as url:`, for fixtures of any scope."""

    @contextmanager
    def create(kind):
        if kind == "sqlite":
            yield f"sqlite:///{tmp_path_factory.mktemp('sqlite') / 'stepwell.db'}"
        else:
            with fresh_database(_cluster()) as url:
                yield url

    return create


@pytest.fixture
def postgres_url(new_database):
    with new_database("postgres") as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, new_database):
    with new_database(request.param) as url:
        yield url


@pytest.fixture(scope="session")
def _saver_database(new_database):
    """Creating and migrating a Postgres database costs more than most tests, so savers share one."""
    with new_database("postgres") as url:
        yield url


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def saver(request, tmp_path):
    """An empty checkpointer of each kind, for sync and async calls alike."""
    if request.param == "memory":
        from stepwell.checkpoint.memory import InMemorySaver

        yield InMemorySaver()
    elif request.param == "sqlite":
        from stepwell.checkpoint.sqlite import SqliteSaver

        with SqliteSaver.from_conn_string(str(tmp_path / "saver.db")) as sqlite:
            yield sqlite
    else:
        from stepwell.checkpoint.postgres import PostgresSaver

        url = request.getfixturevalue("_saver_database")
        empty_tables(url)
        with PostgresSaver.from_conn_string(url) as postgres:
            postgres.setup()
            yield postgres


@pytest.fixture
def serve():
    """`serve(config, database_url, *args, env=...)` starts a `Server` that lasts for the test."""
    from tests.support.server import Server

    with ExitStack() as servers:

        def start(*args, **options):
            server = servers.enter_context(Server(*args, **options))
            servers.callback(lambda: print(server.log))
            return server

        yield start


# Each folder that uses these defines its own `server`.
@pytest.fixture
def client(server):
    return server.client


@pytest.fixture
def http(server):
    return server.http


@pytest.fixture
def thread(client):
    return client.threads.create()["thread_id"]
