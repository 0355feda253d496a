"""A real `stepwell serve` process."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
from langgraph_sdk import get_sync_client

from tests.support.system import eventually, free_port


def clean_environment():
    """This process's variables, without those that would configure a server or send traces."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("STEPWELL_", "LANGSMITH_", "LANGCHAIN_"))}


class Server:
    """`with Server(config, database_url, "--workers", "2") as server:` starts a server, and kills it afterwards.

    `config` and `database_url` may be None. It runs in `cwd`, by default a temporary folder. `client` is the official
    SDK and `http` a plain client; both send `api_key`, and both outlive a restart, which keeps the port.
    """

    def __init__(self, config, database_url, *args, env=None, cwd=None, api_key=None, command=None):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.database_url = database_url
        self.command = [
            *(command or [sys.executable, "-m", "stepwell", "serve"]),
            *(["--config", config] if config else []),
            *["--port", str(self.port)],
            *(["--database-url", database_url] if database_url else []),
            *args,
        ]
        self.env = {**clean_environment(), "PYTHONUNBUFFERED": "1", **(env or {})}
        self._folder = tempfile.TemporaryDirectory(prefix="stepwell-server-")
        self._log = Path(self._folder.name) / "server.log"
        self.cwd = Path(cwd or self._folder.name)
        self.process = None
        self.client = get_sync_client(url=self.url, api_key=api_key, timeout=30)
        self.http = httpx.Client(base_url=self.url, timeout=30, headers={"x-api-key": api_key} if api_key else None)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def log(self):
        """All that it has printed, restarts included."""
        return self._log.read_text(errors="replace")

    def start(self, wait=True):
        with self._log.open("ab") as log:
            # A process group of its own lets a signal reach its workers too.
            self.process = subprocess.Popen(
                self.command, cwd=self.cwd, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                process_group=0,
            )  # fmt: skip
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self):
        eventually(self._is_ready, seconds=90)

    def stop(self, seconds=60):
        """Send SIGTERM and return the exit code."""
        self.process.terminate()
        return self.process.wait(seconds)

    def kill(self):
        # The group is gone if the server has already exited.
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def freeze(self):
        os.killpg(self.process.pid, signal.SIGSTOP)

    def thaw(self):
        os.killpg(self.process.pid, signal.SIGCONT)

    def restart(self):
        """Stop the server if it is running, and start it again."""
        self.stop()
        self.start()

    def close(self):
        if self.process and self.process.returncode is None:
            self.kill()
        self.client.close()
        self.http.close()
        self._folder.cleanup()

    def _is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"The server exited with code {self.process.returncode}:\n{self.log}")
        try:
            return self.http.get("/ok", timeout=2).is_success
        except httpx.TransportError:
            return False
