"""`stepwell run`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from stepwell.cli.common import OneGraph, choose_graph, prints_aside
from stepwell.cli.serve import Config
lazy from stepwell.cli.display import JsonLines, Progress
lazy from stepwell.cli.process import one_message
lazy from stepwell.cli.terminal_run import TerminalRun


def run(
    graph: OneGraph = None,
    input: Annotated[
        str | None, typer.Option("--input", "-i", metavar="JSON", help="The input, or @FILE.", show_default="{}")
    ] = None,
    message: Annotated[str | None, typer.Option("--message", "-m", help="A user's message, for a chat graph.")] = None,
    context: Annotated[str | None, typer.Option(metavar="JSON", help="The run's context, or @FILE.")] = None,
    recursion_limit: Annotated[int | None, typer.Option(min=1, help="The most steps between two pauses.")] = None,
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON, for scripts.")] = False,
) -> None:
    """Run a graph in the terminal, and answer its questions at the prompt. Nothing is saved.

    Exits with 1 if the run fails, and with 3 if it is left waiting for an answer.
    """
    given, run_context = _json("--input", input or "{}"), _json("--context", context or "null")
    if message is not None:
        if not isinstance(given, dict) or "messages" in given:
            raise typer.BadParameter("It needs an input that is an object without messages.", param_hint="--message")
        given["messages"] = [{"role": "user", "content": message}]

    display = JsonLines(sys.stdout) if as_json else Progress(sys.stdout)
    with one_message(), prints_aside():
        code = TerminalRun(*choose_graph(graph, config), display, run_context, recursion_limit).play(given)
    raise typer.Exit(code)


def _json(option: str, text: str) -> Any:
    try:
        return json.loads(Path(text[1:]).read_bytes() if text.startswith("@") else text)
    except OSError as error:
        raise typer.BadParameter(f"Cannot read {text[1:]}: {error.strerror}.", param_hint=option) from error
    except ValueError as error:
        raise typer.BadParameter(f"Not JSON. {error}.", param_hint=option) from error
