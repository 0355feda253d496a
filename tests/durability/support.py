"""Replicas on one database, and runs whose progress a test can see and hold."""

import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg

from tests.support.postgres import query
from tests.support.server import Server
from tests.support.system import eventually, free_port, unavailable

NATIVE, BOTH = (Path(__file__).with_name(name) for name in ("native.json", "both.json"))
ENGINES = ["", "langgraph_"]
LEASE = 1.5
WORKER = [sys.executable, "-m", "stepwell", "worker"]


class Fleet(ExitStack):
    """Servers that last for the block."""

    def __init__(self, database_url, config=NATIVE):
        super().__init__()
        self.database_url, self.config = database_url, config
        self.outside = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="stepwell-outside-")))
        self.servers = []

    def add(self, *args, command=None, **settings):
        """It is started, and not waited for, so that several can start at once."""
        settings = {"lease_seconds": LEASE, **settings}
        env = {f"STEPWELL_{name.upper()}": str(value) for name, value in settings.items() if value is not None}
        server = Server(self.config, self.database_url, *args, env={**env, "OUTSIDE": self.outside}, command=command)
        self.callback(server.close)
        self.callback(lambda: print(server.log[-6000:]))
        self.servers.append(server)
        server.start(wait=False)
        return server

    def start(self, count=1, *args, **options):
        servers = [self.add(*args, **options) for _ in range(count)]
        self.ready()
        return servers

    def ready(self):
        for server in self.servers:
            if server.process.returncode is None:
                server.wait_until_ready()

    def probe(self, graph="steps", **state):
        return Probe(self.outside, graph, state)


class Probe:
    """A thread, its latest run, and what its nodes have done outside the database."""

    def __init__(self, outside, graph, state):
        self.thread = str(uuid.uuid4())
        self._files = outside / self.thread
        self.body = {"assistant_id": graph, "if_not_exists": "create"}
        self.body["input"] = {"tag": self.thread, "at": 0, "steps": 1, **state}
        self.runs = f"/threads/{self.thread}/runs"

    def queue(self, server, **fields):
        self.run = (
            server.http.post(self.runs, json={**self.body, **fields}).raise_for_status().headers["content-location"]
        )
        return self

    def start_on(self, server, **fields):
        """A run that is waited on starts in the process that accepts it."""
        with self.stream(server, **fields):
            return self

    @contextmanager
    def stream(self, server, **fields):
        with server.http.stream("POST", f"{self.runs}/stream", json={**self.body, **fields}) as reply:
            self.run = reply.raise_for_status().headers["content-location"]
            yield reply

    def notes(self):
        """What was done, each with the id of the process that did it."""
        file = self._files.with_suffix(".notes")
        return [tuple(line.split()) for line in file.read_text().splitlines()] if file.exists() else []

    def done(self):
        return [what for what, _ in self.notes()]

    def reached(self, what, times=1):
        eventually(lambda: self.done().count(str(what)) >= times, 30)
        return self

    def saved(self, server, at):
        eventually(lambda: self.values(server).get("at") == at)
        return self

    def open(self):
        self._files.with_suffix(".open").touch()
        return self

    def join(self, server):
        return server.http.get(f"{self.run}/join").raise_for_status().json()

    def status(self, server):
        return server.http.get(self.run).raise_for_status().json()["status"]

    def about(self, server):
        return server.http.get(f"/threads/{self.thread}").raise_for_status().json()

    def values(self, server):
        return self.about(server)["values"] or {}

    def history(self, server):
        return server.client.threads.get_history(self.thread, limit=1000)[::-1]

    def log(self, steps):
        return [f"{self.thread}:{at}" for at in range(steps)]


def frames(lines):
    """Server-sent events, as dicts of their fields."""
    frame = {}
    for line in lines:
        name, _, value = line.partition(": ")
        if name:
            frame[name] = value
        elif frame:
            yield frame
            frame = {}


def memory(server, field="VmRSS"):
    """In megabytes."""
    status = Path(f"/proc/{server.process.pid}/status")
    if not status.exists():
        unavailable("needs /proc")
    return next(int(line.split()[1]) for line in status.read_text().splitlines() if line.startswith(field)) / 1024


@contextmanager
def pgbouncer(database_url):
    """The URL of a pooler in transaction mode, with fewer connections than its clients have."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if not program:
        unavailable("needs PgBouncer")
    target, port = urlsplit(database_url), free_port()
    login = f"user={target.username}" + (f" password={target.password}" if target.password else "")
    settings = f"""[databases]
* = host={target.hostname} port={target.port or 5432} {login}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
"""
    url = f"postgresql://{target.username}@127.0.0.1:{port}{target.path}"

    def answers():
        try:
            return query(url, "SELECT 1")
        except OSError, asyncpg.PostgresError:
            return False

    with tempfile.NamedTemporaryFile("w", suffix=".ini") as file:
        print(settings, file=file, flush=True)
        Path(file.name).chmod(0o644)
        user = ["--user=nobody"] if os.geteuid() == 0 else []
        with subprocess.Popen([program, "--quiet", *user, file.name]) as process:
            try:
                eventually(answers)
                yield url
            finally:
                process.kill()
