"""A start that cannot work stops with one message, and a server is safe by default."""

import socket
import sqlite3
import subprocess
import sys

import httpx
import pytest

from tests.core.project import GRAPHS, write_config
from tests.support.server import clean_environment
from tests.support.system import free_port

ECHO = f"{GRAPHS}:echo"


@pytest.fixture
def refused(tmp_path):
    def start(*args, **env):
        command = [sys.executable, "-m", "stepwell", "serve", "--port", str(free_port()), *args]
        done = subprocess.run(
            command, cwd=tmp_path, env=clean_environment() | env, capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 1
        assert "Traceback" not in done.stderr
        return done.stderr

    return start


def test_a_module_that_fails_to_import(refused, tmp_path):
    (tmp_path / "broken.py").write_text("\nimport no_such_package\n")
    message = refused("broken.py:graph")
    assert "no_such_package" in message and "broken.py" in message


def test_a_wrong_graph_name(refused):
    assert "ghost" in refused(f"{GRAPHS}:ghost")


@pytest.mark.parametrize("password", ["hunter2", "hunter2/x", "hun@ter2"])
def test_an_unreachable_database_without_its_password(refused, password):
    port = free_port()
    message = refused(ECHO, "--database-url", f"postgres://me:{password}@127.0.0.1:{port}/db")
    assert "database" in message and "ter2" not in message


def test_a_file_that_is_not_a_database(refused, tmp_path):
    (tmp_path / "notes.db").write_text("my notes\n" * 200)
    assert "not a database" in refused(ECHO, "--database-url", "sqlite:///notes.db")
    assert (tmp_path / "notes.db").read_text() == "my notes\n" * 200


def test_a_taken_port(refused):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert port in refused(ECHO, "--port", port)


def test_a_bad_setting(refused):
    assert "STEPWELL_MAX_RUNNING" in refused(ECHO, STEPWELL_MAX_RUNNING="lots")


def test_a_database_newer_than_the_code(refused, serve, tmp_path):
    serve(None, None, ECHO, cwd=tmp_path).stop()
    with sqlite3.connect(tmp_path / ".stepwell" / "stepwell.db") as database:
        database.execute("UPDATE stepwell_version SET version_num = '9999'")
    database.close()
    assert "newer" in refused(ECHO)


def test_beyond_loopback_needs_auth(refused):
    assert "STEPWELL_API_KEYS" in refused(ECHO, "--host", "0.0.0.0")


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({"origin": "https://pages.example"}, False),
        ({"origin": "null"}, False),
        ({"origin": "http://localhost.example"}, False),
        ({"host": "rebound.example:2024"}, False),
        ({"host": "rebound.example", "origin": "http://rebound.example"}, False),
        ({"origin": "http://localhost:3000"}, True),
        ({"host": "stepwell:2024"}, True),
        ({"host": "[::1]:2024"}, True),
    ],
    ids=str,
)
def test_without_auth_foreign_pages_are_refused(http, headers, allowed):
    reply = http.post("/threads", headers=headers)
    assert reply.status_code == (200 if allowed else 403)
    assert reply.headers.get("access-control-allow-origin") == (headers.get("origin") if allowed else None)


def test_api_keys_configured_origins_and_a_prefix(serve, tmp_path):
    http = {"cors": {"allow_origins": ["https://app.example"]}, "mount_prefix": "/api", "disable_store": True}
    server = serve(write_config(tmp_path, http=http, ui={}), None, env={"STEPWELL_API_KEYS": "first-key, second-key"})

    def status(path="/api/threads", **headers):
        return httpx.post(server.url + path, headers={k.replace("_", "-"): v for k, v in headers.items()}).status_code

    assert [status(), status(x_api_key="wrong"), status(authorization="Basic first-key")] == [401] * 3
    assert [status(x_api_key="first-key"), status(authorization="Bearer second-key")] == [200] * 2
    assert [status(path, x_api_key="first-key") for path in ("/threads", "/api/store/namespaces")] == [404] * 2
    for origin, expected in (("https://app.example", 200), ("http://localhost:3000", 403)):
        asking = {
            "origin": origin,
            "access-control-request-method": "POST",
            "access-control-request-headers": "x-api-key",
        }
        assert server.http.options("/api/threads", headers=asking).status_code == expected
    assert "first-key" not in server.log
    assert ": ui" in server.log
