import json
import re
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from tests.api.support import new_id
from tests.support.server import Server

GRAPHS = ("everything", "drip", "stalls", "asks", "fails", "grows", "chats", "retells")
GRAPHS += ("signs_in", "connects", "binds", "forgets")


def pytest_itemcollected(item):
    # Heartbeats defeat read timeouts, so a stuck stream needs a hard stop.
    item.add_marker(pytest.mark.timeout(60, func_only=True))


@pytest.fixture(scope="session")
def stream_project(tmp_path_factory):
    def write(engine="stepwell", **config):
        folder, source = tmp_path_factory.mktemp(engine), (Path(__file__).parent / "graphs.py").read_text()
        (folder / "graphs.py").write_text(re.sub(r"^from stepwell\b", f"from {engine}", source, flags=re.M))
        graphs = {name: f"./graphs.py:{name}" for name in GRAPHS}
        (folder / "stepwell.json").write_text(json.dumps({"graphs": graphs, **config}))
        return folder / "stepwell.json"

    return write


@pytest.fixture(scope="session")
def _stream_servers(new_database, stream_project):
    with ExitStack() as running:

        @cache
        def start(database, engine):
            return running.enter_context(Server(stream_project(engine), running.enter_context(new_database(database))))

        yield start


@pytest.fixture(params=["sqlite-stepwell", "postgres-langgraph"])
def server(request, _stream_servers):
    server = _stream_servers(*request.param.split("-"))
    seen = len(server.log)
    yield server
    print(server.log[seen:])


@pytest.fixture
def thread(http):
    return http.post("/threads", json={}).json()["thread_id"]


@pytest.fixture
def gate(tmp_path):
    """A graph that is given this path waits until it is touched."""
    path = tmp_path / new_id()
    yield path
    path.touch()
