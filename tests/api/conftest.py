"""Every test here drives a real server process, once for each database and engine."""

import re
import shutil
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from tests.api.support import Gate, new_id
from tests.support.server import Server

HERE = Path(__file__).parent


def pytest_itemcollected(item):
    # Heartbeats defeat read timeouts, so a stuck stream needs a hard stop.
    item.add_marker(pytest.mark.timeout(30, func_only=True))


@pytest.fixture(scope="session")
def _servers(new_database, tmp_path_factory):
    """Starts each server when a test first needs it, and keeps it whatever order the tests run in."""
    with ExitStack() as running:

        @cache
        def start(database, engine):
            project = tmp_path_factory.mktemp(engine)
            graphs = re.sub(r"^from stepwell\b", f"from {engine}", (HERE / "graphs.py").read_text(), flags=re.M)
            (project / "graphs.py").write_text(graphs)
            config = shutil.copy(HERE / "langgraph.json", project)
            return running.enter_context(Server(config, running.enter_context(new_database(database))))

        yield start


@pytest.fixture(params=["sqlite-stepwell", "postgres-stepwell", "sqlite-langgraph", "postgres-langgraph"])
def server(request, _servers):
    """Shared between tests. What it logs during a test is shown if the test fails."""
    server = _servers(*request.param.split("-"))
    seen = len(server.log)
    yield server
    print(server.log[seen:])


@pytest.fixture
def url(server):
    return server.url


@pytest.fixture
def tag():
    """A unique value that keeps searches clear of other tests' data."""
    return new_id()


@pytest.fixture
def gate(client, thread):
    held = Gate(client, thread)
    yield held
    held.open()
