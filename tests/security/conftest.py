"""A server that runs the JWT example's handlers."""

import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import httpx
import jwt
import pytest

from tests.core.project import write_config
from tests.support.server import Server

EXAMPLE = Path(__file__).parents[2] / "examples" / "private_threads" / "auth.py"
JWT_SECRET = "a-signing-secret-for-the-tests-only"


def token(identity, secret=JWT_SECRET, seconds=3600):
    return jwt.encode({"sub": identity, "exp": time.time() + seconds}, jwt.Key.load(secret, "HS256"))


@pytest.fixture(scope="session")
def _guarded_servers(new_database, tmp_path_factory):
    with ExitStack() as running:

        @cache
        def start(database):
            config = write_config(tmp_path_factory.mktemp("guarded"), auth={"path": f"{EXAMPLE}:auth"}, secrets=["pin"])
            url = running.enter_context(new_database(database))
            return running.enter_context(Server(config, url, env={"JWT_SECRET": JWT_SECRET}))

        yield start


@pytest.fixture(params=["sqlite", "postgres"])
def server(request, _guarded_servers):
    server = _guarded_servers(request.param)
    seen = len(server.log)
    yield server
    print(server.log[seen:])


@pytest.fixture
def as_user(server):
    """`as_user(identity)` gives an HTTP client that carries that user's token."""
    with ExitStack() as clients:
        yield lambda identity, **options: clients.enter_context(
            httpx.Client(
                base_url=server.url, headers={"authorization": f"Bearer {token(identity, **options)}"}, timeout=20
            )
        )
