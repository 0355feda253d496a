"""One real server for each database, shared by the tests that do not disturb it."""

from contextlib import ExitStack
from functools import cache

import pytest

from tests.core.project import write_config
from tests.support.server import Server

LIMITS = {"STEPWELL_MAX_TASKS_PER_STEP": "500", "STEPWELL_MAX_STATE_BYTES": "3000000"}


@pytest.fixture(scope="session")
def _core_servers(new_database, tmp_path_factory):
    with ExitStack() as running:

        @cache
        def start(database):
            config = write_config(
                tmp_path_factory.mktemp("core"), recursion_limit={"default": 200, "max": 1000}, secrets=["pin"]
            )
            return running.enter_context(Server(config, running.enter_context(new_database(database)), env=LIMITS))

        yield start


@pytest.fixture(params=["sqlite", "postgres"])
def server(request, _core_servers):
    server = _core_servers(request.param)
    seen = len(server.log)
    yield server
    print(server.log[seen:])
