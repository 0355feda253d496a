"""`stepwell db`."""

import re
import sys
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import Annotated
lazy import asyncio

import typer
lazy from rich.console import Console
lazy from rich.progress import MofNCompleteColumn, Progress

from stepwell.cli.common import AsJson, Failure, config_file, count, print_json
from stepwell.cli.serve import Config, DatabaseUrl
lazy from stepwell.cli import storage
lazy from stepwell.cli.process import one_message
lazy from stepwell.cli.storage import Pruning
lazy from stepwell.registry.project import Project, load_project
lazy from stepwell.settings import Settings

db = typer.Typer(no_args_is_help=True, help="Look after the database.")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Status(StrEnum):
    idle = "idle"
    error = "error"
    interrupted = "interrupted"


@db.command()
def upgrade(config: Config = None, database_url: DatabaseUrl = None, as_json: AsJson = False) -> None:
    """Create or upgrade the tables. A server also does this when it starts."""
    with one_message():
        done = asyncio.run(storage.upgrade(_settings(config, database_url)))
    if as_json:
        print_json(done)
    else:
        typer.echo(f"{done['database']} is {'already' if done['from'] == done['to'] else 'now'} at {done['to']}.")


@db.command()
def status(config: Config = None, database_url: DatabaseUrl = None, as_json: AsJson = False) -> None:
    """Show the revision, and count threads and runs. Exits with 1 if an upgrade is due."""
    with one_message():
        found = asyncio.run(storage.status(_settings(config, database_url)))
    if as_json:
        print_json(found)
    elif not found["current"]:
        stands = f"is at {found['revision']}, not {found['latest']}" if found["revision"] else "has no tables yet"
        typer.echo(f"{found['database']} {stands}. Run `stepwell db upgrade`.")
    else:
        typer.echo(f"{found['database']} is at {found['revision']}, which is up to date.")
        for noun in ("thread", "run"):
            counts = found[f"{noun}s"]
            parts = ", ".join(f"{number:,} {name}" for name, number in counts.items())
            typer.echo(f"{count(sum(counts.values()), noun)}{parts and ': '}{parts}")
    raise typer.Exit(0 if found["current"] else 1)


@db.command()
def prune(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Untouched for this long: 90m, 12h, 30d, 8w.")],
    statuses: Annotated[
        list[Status] | None, typer.Option("--status", help="Repeat it for several.", show_default="idle")
    ] = None,
    graph: Annotated[str | None, typer.Option(help="Only this graph's threads.")] = None,
    keep_latest: Annotated[bool, typer.Option("--keep-latest", help="Keep each thread, without its history.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and change nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    config: Config = None,
    database_url: DatabaseUrl = None,
    as_json: AsJson = False,
) -> None:
    """Delete old threads, or only their history. A thread with a run in progress is never touched."""
    before = _ago(older_than)

    with one_message():
        wanted = [status.value for status in statuses or [Status.idle]]
        settings = _settings(config, database_url)
        pruning = Pruning(settings, before, wanted, graph, "keep_latest" if keep_latest else "delete")
        matched = asyncio.run(pruning.count())
        of = "the history of " if keep_latest else ""
        if matched and not (dry_run or yes):
            if not sys.stdin.isatty():
                raise Failure(f"This would delete {of}{count(matched, 'thread')}. Pass --yes to go ahead.")
            typer.confirm(f"Delete {of}{count(matched, 'thread')}?", abort=True, err=True)
        pruned = _with_progress(pruning, matched) if matched and not dry_run else 0
    if as_json:
        print_json({"matched": matched, "pruned": pruned, "strategy": pruning.strategy, "dry_run": dry_run})
    else:
        typer.echo(f"{'Would delete' if dry_run else 'Deleted'} {of}{count(matched if dry_run else pruned, 'thread')}.")


def _with_progress(pruning: Pruning, total: int) -> int:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Pruning", total=total)
        return asyncio.run(pruning.run(lambda done: progress.advance(bar, done)))


def _ago(age: str) -> datetime:
    if not (found := re.fullmatch(r"([0-9]{1,9})\s*([smhdw])", age.strip())):
        raise typer.BadParameter("Give a number and one of s, m, h, d and w, as in 30d.", param_hint="--older-than")
    try:
        return datetime.now(UTC) - timedelta(**{_UNITS[found[2]]: int(found[1])})
    except OverflowError:
        raise typer.BadParameter("That is before the year 1.", param_hint="--older-than") from None


def _settings(config: Path | None, database_url: str | None) -> Settings:
    """A project is not needed, but if there is one, its env file may name the database."""
    if not database_url:
        project = load_project(config_file(config)) if config_file(config) else Project(root=Path.cwd())
        database_url = project.environment().get("STEPWELL_DATABASE_URL")
    return Settings.model_construct(database_url=database_url)
