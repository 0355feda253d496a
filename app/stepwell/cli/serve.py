"""`stepwell serve` and `stepwell worker`."""

import gc
from pathlib import Path
from typing import Annotated, Any

import typer

lazy from stepwell.cli.process import run_server

Graphs = Annotated[list[str] | None, typer.Argument(help="Graphs to serve, as module.py:graph.", show_default=False)]
Config = Annotated[Path | None, typer.Option(help="By default stepwell.json, or else langgraph.json.")]
Host = Annotated[str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")]
Port = Annotated[int | None, typer.Option(show_default="2024")]
DatabaseUrl = Annotated[str | None, typer.Option(help="postgresql://...", show_default="SQLite in .stepwell/")]
NoAuth = Annotated[bool, typer.Option("--no-auth", help="Serve beyond loopback with no keys and no auth handler.")]
Workers = Annotated[int | None, typer.Option(help="How many processes. Several need Postgres.", show_default="1")]
HealthPort = Annotated[int | None, typer.Option(help="Answer /ok and /metrics on this port.", show_default="none")]


def serve(
    graphs: Graphs = None,
    config: Config = None,
    host: Host = None,
    port: Port = None,
    database_url: DatabaseUrl = None,
    workers: Workers = None,
    no_auth: NoAuth = False,
) -> None:
    """Serve graphs over HTTP. Every option is also a STEPWELL_* environment variable."""
    _start(
        graphs=graphs, config=config, host=host, port=port, database_url=database_url, workers=workers, no_auth=no_auth
    )


def worker(
    graphs: Graphs = None,
    config: Config = None,
    host: Host = None,
    port: HealthPort = None,
    database_url: Annotated[str | None, typer.Option(help="postgresql://...", show_default=False)] = None,
    workers: Workers = None,
) -> None:
    """Execute queued runs, crons and webhooks, without the HTTP API. It needs Postgres."""
    _start(api=False, graphs=graphs, config=config, host=host, port=port, database_url=database_url, workers=workers)


def _start(**options: Any) -> None:
    gc.disable()  # Until the server is up: imports make many objects and little garbage.
    run_server(**options)
