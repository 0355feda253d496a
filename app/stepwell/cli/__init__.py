"""The `stepwell` command."""

import typer

from stepwell.cli.serve import serve

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(serve)


@app.callback()
def _about() -> None:
    """A self-hosted HTTP server for stateful graphs and agents."""


def main() -> None:
    app(prog_name="stepwell")
