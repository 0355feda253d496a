"""A server process: its settings, its socket and its event loop."""

import asyncio
import gc
import ipaddress
import logging
import socket
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from pydantic import ValidationError

import stepwell.cli.deferring  # Before anything that imports langchain-core.
from stepwell.api.app import create_app, create_worker_app
from stepwell.cli import telemetry
from stepwell.cli.shutdown import GracefulServer
from stepwell.cli.supervisor import supervise
from stepwell.db import DatabaseError, open_database
from stepwell.registry.project import Project, ProjectError, load_project
from stepwell.runs.server import database_url
from stepwell.settings import Settings

log = logging.getLogger("stepwell")
SYNC_THREADS = 1024
"""LangGraph runs sync nodes in the loop's executor, where by default a handful of slow ones hold up the rest."""
GC_THRESHOLD = 20_000
"""At Python's default, a burst of runs has the collector walk all the waiting ones again and again."""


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


def run_server(*, api: bool = True, **options: Any) -> None:
    """Without `api` it only executes runs, and answers /ok and /metrics if it is given a port."""
    with one_message():
        project, settings = configure(**options)
        telemetry.start(settings)
        if (settings.workers > 1 or not api or not settings.max_running) and not _is_shared(settings):
            wish = "A worker" if not api else "--workers" if settings.workers > 1 else "STEPWELL_MAX_RUNNING=0"
            raise StartError(f"{wish} needs Postgres, because SQLite serves one process. Pass --database-url.")
        guarded = bool(not api or settings.api_keys or project.auth or settings.no_auth)
        listeners = [_listen(settings, guarded)] if api or "port" in settings.model_fields_set else []
        announce = partial(_announce, project, settings, listeners if api else [])
        if settings.workers == 1:
            _serve(project, settings, api, listeners, announce)
        else:
            gc.enable()
            supervise(settings.workers, partial(_run_child, options, api, listeners), announce)


def _run_child(options: dict[str, Any], api: bool, listeners: list[socket.socket], ready: Callable[[], None]) -> None:
    with one_message():
        project, settings = configure(**options)
        telemetry.start(settings)
        _serve(project, settings, api, listeners, ready)


def _serve(
    project: Project, settings: Settings, api: bool, listeners: list[socket.socket], ready: Callable[[], None]
) -> None:
    if _is_shared(settings):
        stepwell.cli.deferring.import_sparingly("pgqueuer")
    app = (create_app if api else create_worker_app)(project, settings)
    http = GracefulServer(app, app.state.server)

    async def serve() -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(SYNC_THREADS))
        async with app.router.lifespan_context(app):
            ready()
            gc.collect()
            gc.freeze()
            gc.set_threshold(GC_THRESHOLD)
            gc.enable()
            await http.serve(listeners)
        http.exit_soon()

    http.catch_signals()
    with asyncio.Runner(loop_factory=http.config.get_loop_factory()) as runner:
        serving = runner.get_loop().create_task(serve())
        while not serving.done():
            # From a node, these fail its task and also stop the loop, which must go on.
            with suppress(SystemExit, KeyboardInterrupt):
                runner.get_loop().run_until_complete(serving)
        serving.result()


def _is_shared(settings: Settings) -> bool:
    return settings.database_url is not None and open_database(settings.database_url).shared


def _settings(given: dict[str, Any]) -> Settings:
    try:
        return Settings(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise StartError(f"STEPWELL_{str(problem['loc'][0]).upper()}: {problem['msg']}") from None


def _listen(settings: Settings, guarded: bool) -> socket.socket:
    try:
        found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0])
        if not guarded and not ipaddress.ip_address(address[0]).is_loopback:
            raise StartError(
                f"Anyone who can reach {settings.host} could read every thread. "
                "Set STEPWELL_API_KEYS, add an auth handler, or pass --no-auth."
            )
        return socket.create_server(address, family=family, backlog=4096)
    except OSError as error:
        raise StartError(f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}") from None


def _announce(project: Project, settings: Settings, listeners: list[socket.socket]) -> None:
    if project.ignored:
        log.warning("stepwell does not act on these keys of %s: %s", project.file, ", ".join(project.ignored))
    graphs, database = ", ".join(project.graphs), open_database(database_url(settings)).name
    if not listeners:
        log.info("Running %s, with data in %s", graphs, database)
        return
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    url = f"http://{host}:{listeners[0].getsockname()[1]}{project.http.mount_prefix}"
    log.info("Serving %s at %s, with data in %s", graphs, url, database)
