"""A server with short lifetimes, which may send webhooks to a receiver that the test starts on this machine."""

import json
import re
import shutil
import threading
from contextlib import ExitStack
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.server import Server
from tests.support.system import eventually

CONFIG = {
    "graphs": {name: f"./graphs.py:{name}" for name in ("echo", "hang", "fail", "ask", "factory")},
    "checkpointer": {"ttl": {"sweep_interval_minutes": 0.003, "sweep_limit": 2}},
    "http": {"app": "./webapp.py:app"},
    "webhooks": {"headers": {"x-signature": "ours"}, "url": {"disable_loopback": False}},
}


@pytest.fixture(scope="session")
def configure(tmp_path_factory):
    """`configure(**sections)` gives the config file of a copy of the project. With `file`, it rewrites that one."""

    def write(file=None, **sections):
        if file is None:
            folder = tmp_path_factory.mktemp("resources") / "project"
            file = shutil.copytree(Path(__file__).with_name("project"), folder) / "stepwell.json"
        file.write_text(json.dumps(CONFIG | sections))
        return file

    return write


@pytest.fixture(scope="session")
def _servers(new_database, configure):
    with ExitStack() as running:

        @cache
        def start(database):
            url = running.enter_context(new_database(database))
            return running.enter_context(Server(configure(), url, env={"STEPWELL_EVENT_TTL_SECONDS": "0.3"}))

        yield start


@pytest.fixture(params=["sqlite", "postgres"])
def server(request, _servers):
    server = _servers(request.param)
    seen = len(server.log)
    yield server
    print(server.log[seen:])
    assert not re.search("background task failed|will be tried again|Exception in ASGI", server.log[seen:])


class Receiver(ThreadingHTTPServer):
    """Answers with each of `statuses` in turn, and then with 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            status = self.server.statuses.pop(0) if self.server.statuses else 200
            self.server.calls.append({"path": self.path, "headers": self.headers, "body": body})
            self.send_response(status)
            self.send_header("location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.url, self.calls, self.statuses = f"http://127.0.0.1:{self.server_port}/hook", [], []

    def bodies(self, count):
        eventually(lambda: len(self.calls) >= count, 30)
        return [call["body"] for call in self.calls]


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.01,), daemon=True).start()
        yield receiver
        receiver.shutdown()
