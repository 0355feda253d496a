"""`stepwell dev`: a server in a child process, replaced whenever the project changes."""

import os
import signal
import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

import typer
lazy from watchfiles import watch

from stepwell.cli.common import Failure, config_file
from stepwell.cli.serve import Config, DatabaseUrl, Graphs, Host, NoAuth, Port
lazy from stepwell.registry.project import CONFIG_NAMES, ProjectError, is_file, load_project, split_reference

DRAIN_SECONDS = "1"
"""A run that is cut short goes on in the next server, so a reload need not wait for it."""
STOP_SECONDS = 10


def dev(
    graphs: Graphs = None,
    config: Config = None,
    host: Host = None,
    port: Port = None,
    database_url: DatabaseUrl = None,
    no_auth: NoAuth = False,
) -> None:
    """Serve, and reload when the code, the config or the env file changes. Threads are kept."""
    if not (graphs or os.environ.get("STEPWELL_GRAPHS") or config_file(config)):
        raise Failure("There is no config file here. Name a graph, as in `graph.py:graph`, or run `stepwell init`.")
    options = {"CONFIG": config, "HOST": host, "PORT": port, "DATABASE_URL": database_url, "NO_AUTH": no_auth or None}
    given = {f"STEPWELL_{name}": str(value) for name, value in options.items() if value is not None}
    server = _Child(graphs or [], {"STEPWELL_DRAIN_SECONDS": DRAIN_SECONDS, **os.environ, **given})
    config = config or (Path(named) if (named := os.environ.get("STEPWELL_CONFIG")) else None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        folders, settings = _sources(config, graphs or [])
        for changes in watch(*folders, yield_on_timeout=True, rust_timeout=200):
            files = {file for _, name in changes if (file := Path(name)).suffix == ".py" or file in settings}
            if files:
                _, settings = _sources(config, graphs or [])
                server.reload(files)
            server.tend()
    except KeyboardInterrupt:
        pass
    finally:
        server.stop()


def _sources(config: Path | None, graphs: list[str]) -> tuple[set[Path], set[Path]]:
    """The folders to watch, and the files in them that matter beside Python's."""
    files = {file.resolve() for file in ([config] if config else map(Path, CONFIG_NAMES))}
    files |= {file.with_name(".env") for file in files}
    folders = {file.parent for file in files}
    with suppress(ProjectError):  # The server will say what is wrong.
        project = load_project(config, graphs)
        modules = (split_reference(entry.path)[0] for entry in project.graphs.values())
        files |= {project.path(project.env)} if isinstance(project.env, str) else set()
        folders |= {*project.import_folders(), *(file.parent for file in files)}
        folders |= {project.path(module).parent for module in modules if is_file(module)}
    if not (folders := {folder for folder in folders if folder.is_dir()}):
        raise Failure(f"There is no folder {config and config.parent}.")
    return {folder for folder in folders if folders.isdisjoint(folder.parents)}, files


class _Child:
    def __init__(self, graphs: list[str], environment: dict[str, str]) -> None:
        self._command, self._environment = [sys.executable, "-m", "stepwell", "serve", *graphs], environment
        self._process: subprocess.Popen[bytes] | None = None
        self._due = True

    def tend(self) -> None:
        if self._due:
            self._process, self._due = subprocess.Popen(self._command, env=self._environment), False
        elif self._process and self._process.poll() is not None:
            self._process = None
            _say("The server has stopped. It starts again when you save a change.")

    def reload(self, files: Collection[Path]) -> None:
        sources = [file for file in files if file.suffix == ".py"]
        for source in sources:
            # Python would trust its cached bytecode after two saves of one length within a second.
            Path(cache_from_source(source)).unlink(missing_ok=True)
        if self._process and (problem := next(filter(None, map(_syntax_error, sources)), None)):
            _say(f"{problem} Still serving the code as it was.")
            return
        _say(f"{', '.join(sorted(file.name for file in files)[:3])} changed. Reloading.")
        self.stop()
        self._due = True

    def stop(self) -> None:
        if process := self._process:
            process.terminate()
            try:
                process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        self._process = None


def _syntax_error(file: Path) -> str | None:
    try:
        with suppress(OSError):  # It was deleted, which is a change like any other.
            compile(file.read_bytes(), file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        return f"{type(error).__name__}: {error}."
    return None


def _say(message: str) -> None:
    typer.secho(f"stepwell: {message}", err=True, fg="yellow")
