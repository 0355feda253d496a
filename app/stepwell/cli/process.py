"""A server process: its settings, its socket and its event loop."""

import asyncio
import gc
import ipaddress
import logging
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from pydantic import ValidationError

from stepwell.api import create_app
from stepwell.db import DatabaseError
from stepwell.registry.project import Project, ProjectError, load_project
from stepwell.settings import Settings

log = logging.getLogger("stepwell")


class StartError(Exception):
    pass


@contextmanager
def one_message() -> Iterator[None]:
    """A mistake in how the server was started needs no traceback."""
    try:
        yield
    except (StartError, ProjectError, DatabaseError) as error:
        sys.exit(f"stepwell: {error}")


def configure(**options: Any) -> tuple[Project, Settings]:
    """Options beat the environment, which beats the project's `env`."""
    given = {name: value for name, value in options.items() if value is not None and value is not False and value != []}
    found = _settings(given)
    project = load_project(found.config, found.graphs)
    project.activate()
    return project, _settings(given)


def run_server(**options: Any) -> None:
    with one_message():
        project, settings = configure(**options)
        logging.basicConfig(level="WARNING", format="%(asctime)s %(levelname)s %(message)s")
        log.setLevel(settings.log_level.upper())
        listener = _listen(project, settings)
        app = create_app(project, settings)
        config = uvicorn.Config(
            app, lifespan="off", log_config=None, access_log=False, server_header=False, timeout_keep_alive=75,
            timeout_graceful_shutdown=int(settings.drain_seconds),
        )  # fmt: skip

        async def serve() -> None:
            async with app.router.lifespan_context(app):
                _announce(project, settings, listener, app.state.server.database.name)
                gc.freeze()
                await _Server(config).serve([listener])

        with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
            runner.run(serve())


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: Any) -> None:
        super().handle_exit(sig, frame)
        # uvicorn would raise the signal again on its way out, before the runs have been handed on.
        self._captured_signals.clear()


def _settings(given: dict[str, Any]) -> Settings:
    try:
        return Settings(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise StartError(f"STEPWELL_{str(problem['loc'][0]).upper()}: {problem['msg']}") from None


def _listen(project: Project, settings: Settings) -> socket.socket:
    try:
        found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0])
        guarded = settings.api_keys or project.auth or settings.no_auth
        if not guarded and not ipaddress.ip_address(address[0]).is_loopback:
            raise StartError(
                f"Anyone who can reach {settings.host} could read every thread. "
                "Set STEPWELL_API_KEYS, add an auth handler, or pass --no-auth."
            )
        return socket.create_server(address, family=family, backlog=4096)
    except OSError as error:
        raise StartError(f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}") from None


def _announce(project: Project, settings: Settings, listener: socket.socket, database: str) -> None:
    if project.ignored:
        log.warning("stepwell does not act on these keys of %s: %s", project.file, ", ".join(project.ignored))
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    url = f"http://{host}:{listener.getsockname()[1]}{project.http.mount_prefix}"
    log.info("Serving %s at %s, with data in %s", ", ".join(project.graphs), url, database)
