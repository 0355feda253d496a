"""`stepwell check`."""

from typing import Annotated
lazy import asyncio
lazy from dataclasses import asdict

import typer

from stepwell.cli.common import AsJson, count, print_json, prints_aside
from stepwell.cli.serve import Config, DatabaseUrl
lazy from stepwell.cli.findings import Findings, examine
lazy from stepwell.cli.process import configure, one_message

SHOWN_THREADS = 20


def check(
    graphs: Annotated[
        list[str] | None, typer.Argument(help="More graphs, as module.py:graph.", show_default=False)
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    config: Config = None,
    database_url: DatabaseUrl = None,
    as_json: AsJson = False,
) -> None:
    """Load the graphs, look for unreachable nodes and dead ends, and list the paused threads this code would strand.

    Exits with 1 if something does not load or a thread would be stranded. It changes nothing.
    """
    with one_message(), prints_aside():
        found = asyncio.run(examine(*configure(config=config, graphs=graphs, database_url=database_url)))
    ok = not (found.errors or found.stranded or (strict and found.warnings))
    if as_json:
        print_json({"ok": ok, **asdict(found)})
    else:
        _report(found)
    raise typer.Exit(0 if ok else 1)


def _report(found: Findings) -> None:
    lines = [("error", "red", text) for text in found.errors] + [("warning", "yellow", t) for t in found.warnings]
    for thread in found.stranded[:SHOWN_THREADS]:
        lines.append(("stranded", "red", f"Thread {thread.thread_id} of {thread.graph_id!r}: {thread.reason}"))
    if found.ignored:
        lines.append(("note", "cyan", f"stepwell does not act on these keys: {', '.join(found.ignored)}"))
    for label, colour, text in lines:
        typer.echo(f"{typer.style(label, fg=colour)}: {text}")
    if (more := len(found.stranded) - SHOWN_THREADS) > 0:
        typer.echo(f"... and {more:,} more, which --json lists.")
    share = f"{len(found.stranded):,} of {count(found.paused_threads, 'paused thread')}"
    threads = f"{share} in {found.database} would be stranded." if found.database else "No database was checked."
    typer.echo(f"Loaded {count(len(found.graphs), 'graph')}. {threads}")
