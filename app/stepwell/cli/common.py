"""What the commands share. Each imports the engine and the server only when it runs, so that `--help` is quick."""

import json
import os
import sys
from contextlib import AbstractContextManager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

lazy from stepwell.cli.process import configure
lazy from stepwell.registry.project import Project, find_config, is_file, named_graphs
lazy from stepwell.settings import Settings

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
OneGraph = Annotated[
    str | None,
    typer.Argument(help="A graph id from the config file, or module.py:graph.", show_default="the only one"),
]


class Failure(SystemExit):
    """Ends the command with one message and exit code 1."""

    def __init__(self, message: str) -> None:
        super().__init__(f"stepwell: {message}")


def print_json(value: Any) -> None:
    typer.echo(json.dumps(value, indent=2))


def prints_aside() -> AbstractContextManager[object]:
    """What the project's code prints must not end up in a result that is being piped."""
    return redirect_stdout(sys.stderr)


def config_file(option: Path | None) -> Path | None:
    named = option or os.environ.get("STEPWELL_CONFIG")
    return Path(named) if named else find_config()


def choose_graph(wanted: str | None, config: Path | None) -> tuple[str, Project, Settings]:
    """The graph's id, and a project that has only that graph, so that no other is imported."""
    named = [wanted] if wanted and (":" in wanted or is_file(wanted)) else []
    project, settings = configure(config=config, graphs=named)
    ids = list(named_graphs(named) if named else [wanted] if wanted else project.graphs)
    if len(ids) > 1 or ids[0] not in project.graphs:
        problem = f"There is no graph {wanted!r}" if wanted else "Say which graph"
        raise Failure(f"{problem}. The project has {', '.join(project.graphs)}.")
    project.graphs = {ids[0]: project.graphs[ids[0]]}
    return ids[0], project, settings


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
