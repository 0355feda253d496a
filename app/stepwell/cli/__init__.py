"""The `stepwell` command."""

from importlib import metadata
from typing import Annotated

import typer

from stepwell.cli import check, db, dev, draw, init, run, serve

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (init.init, dev.dev, serve.serve, serve.worker, run.run, check.check, draw.draw):
    app.command()(command)
app.add_typer(db.db, name="db")


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"stepwell {metadata.version('stepwell')}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """A self-hosted HTTP server for stateful graphs and agents."""


def main() -> None:
    app(prog_name="stepwell")
