"""`stepwell serve`."""

from pathlib import Path
from typing import Annotated

import typer

Graphs = Annotated[list[str] | None, typer.Argument(help="Graphs to serve, as module.py:graph.", show_default=False)]
Config = Annotated[Path | None, typer.Option(help="By default stepwell.json, or else langgraph.json.")]
Host = Annotated[str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")]
Port = Annotated[int | None, typer.Option(show_default="2024")]
DatabaseUrl = Annotated[str | None, typer.Option(help="postgresql://...", show_default="SQLite in .stepwell/")]
NoAuth = Annotated[bool, typer.Option("--no-auth", help="Serve beyond loopback with no keys and no auth handler.")]


def serve(
    graphs: Graphs = None,
    config: Config = None,
    host: Host = None,
    port: Port = None,
    database_url: DatabaseUrl = None,
    no_auth: NoAuth = False,
) -> None:
    """Serve graphs over HTTP. Every option is also a STEPWELL_* environment variable."""
    from stepwell.cli.process import run_server

    run_server(graphs=graphs, config=config, host=host, port=port, database_url=database_url, no_auth=no_auth)
