"""A project: its config file, the graphs named on the command line, and the environment they run in."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from pydantic import Field, ValidationError

from stepwell.checkpoint.classes import allow_project
from stepwell.registry.sections import Auth, Checkpointer, GraphEntry, Http, RecursionLimit, Section, Store, Webhooks

CONFIG_NAMES = ("stepwell.json", "langgraph.json")


class ProjectError(Exception):
    """The project cannot be loaded. The message names the cause, and is all that a user needs to see."""


class Project(Section):
    root: Path
    """The folder that the config's paths start from."""
    file: Path | None = None
    graphs: dict[str, GraphEntry] = Field(default={})
    dependencies: list[str] = Field(default=[])
    env: str | dict[str, str | int | float | bool] = Field(default=".env", repr=False)
    auth: Auth | None = None
    store: Store = Field(default_factory=Store)
    checkpointer: Checkpointer = Field(default_factory=Checkpointer)
    http: Http = Field(default_factory=Http)
    webhooks: Webhooks = Field(default_factory=Webhooks)
    recursion_limit: RecursionLimit = Field(default_factory=RecursionLimit)
    secrets: list[str] = Field(default=[])
    """Keys to treat as secret, beside those whose names give them away."""

    guards = ("auth", "encryption", "secrets")

    @property
    def ignored(self) -> list[str]:
        """The dotted names of the keys that stepwell does not act on."""
        return list(self.unknown_keys())

    def path(self, written: str) -> Path:
        """Where a path in the config leads, whichever system's slashes it has."""
        return Path(os.path.normpath(self.root / written.replace("\\", "/")))

    def import_folders(self) -> list[Path]:
        """The root and the local dependencies, each with its `src`. The other dependencies are for an installer."""
        folders = [self.root, *map(self.path, self.dependencies)]
        return list(dict.fromkeys(path for folder in folders for path in (folder, folder / "src") if path.is_dir()))

    def environment(self) -> dict[str, str]:
        """The variables that `env` gives, under those of the process."""
        if isinstance(self.env, dict):
            given = {name: value if isinstance(value, str) else json.dumps(value) for name, value in self.env.items()}
        else:
            given = _read_dotenv(self.path(self.env))
        return given | dict(os.environ)

    def activate(self) -> None:
        """Make this process the project's: set its variables, and let imports and checkpoints find its code."""
        os.environ.update(self.environment())
        for folder in self.import_folders():
            make_importable(folder)


def make_importable(folder: Path) -> None:
    # At the end of the path, a project's `email.py` or `mcp.py` cannot take the place of the real one.
    entries = (folder, folder.parent) if is_package(folder) else (folder,)
    sys.path += [str(entry) for entry in entries if str(entry) not in sys.path]
    allow_project(folder)


def is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def find_config() -> Path | None:
    return next((Path(name) for name in CONFIG_NAMES if Path(name).is_file()), None)


def load_project(config: Path | None, graphs: Sequence[str] = ()) -> Project:
    """Read `config`, or the config file of the current folder, and add `graphs` as a command line gives them."""
    file = config or find_config()
    if file is None and not graphs:
        raise ProjectError(
            f"There is no {' or '.join(CONFIG_NAMES)} in {Path.cwd()}. "
            "Name a graph, as in `graph.py:graph`, or start a project with `stepwell init`."
        )
    place = {"root": file.absolute().parent.resolve(), "file": file.absolute()} if file else {"root": Path.cwd()}
    try:
        project = Project.model_validate((_read_json(file) if file else {}) | place)
        environment = project.environment()
        project.webhooks.fill_in(environment)
        project.recursion_limit.fill_in(environment)
    except ValidationError as error:
        raise ProjectError(f"{file}: {_first_problem(error)}") from error
    except ValueError as error:
        raise ProjectError(str(error)) from error
    project.graphs |= named_graphs(graphs)
    if not project.graphs:
        raise ProjectError(f'{file} names no graphs. Add one, as in "graphs": {{"agent": "./agent.py:graph"}}.')
    return project


def split_reference(reference: str) -> tuple[str, str | None]:
    """`"./file.py:name"` as the file or module, and the name if there is one. A drive letter is part of the file."""
    source, colon, name = reference.strip().rpartition(":")
    return (source, name) if colon and not is_file(name) else (reference.strip(), None)


def is_file(source: str) -> bool:
    return source.endswith(".py") or "/" in source or "\\" in source


def named_graphs(arguments: Sequence[str]) -> dict[str, GraphEntry]:
    graphs: dict[str, GraphEntry] = {}
    for argument in arguments:
        graph_id, equals, reference = argument.partition("=")
        if not equals or is_file(graph_id):
            graph_id, reference = "", argument
        source, name = split_reference(reference)
        if is_file(source):
            file = Path(source).absolute()
            source, stem = str(file), file.parent.name if file.stem == "__init__" else file.stem
        else:
            stem = source.rpartition(".")[2]
        graph_id = graph_id or (name if name and name != "graph" else stem)
        if graph_id in graphs:
            raise ProjectError(f"Two graphs would have the id {graph_id!r}. Name one, as in `other={reference}`.")
        graphs[graph_id] = GraphEntry(path=f"{source}:{name or 'graph'}")
    return graphs


def _read_json(file: Path) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found and found[key] != value:
                raise ProjectError(f"{file}: {key!r} is given twice, with different values.")
            found[key] = value
        return found

    try:
        content = json.loads(file.read_bytes(), object_pairs_hook=without_repeats)
    except OSError as error:
        raise ProjectError(f"Cannot read the config file {file}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ProjectError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    except json.JSONDecodeError as error:
        raise ProjectError(f"{file}, line {error.lineno}, column {error.colno}: not JSON. {error.msg}.") from error
    if not isinstance(content, dict):
        raise ProjectError(f'{file} must hold a JSON object, such as {{"graphs": {{"agent": "./agent.py:graph"}}}}.')
    return content


def _read_dotenv(file: Path) -> dict[str, str]:
    try:
        values = dotenv_values(file, encoding="utf-8-sig")
    except OSError as error:
        raise ProjectError(f"Cannot read {file}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ProjectError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    return {name: value for name, value in values.items() if value is not None}


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    if problem["loc"][:1] == ("env",):
        return "env: give the path of a dotenv file, or an object of names and values."
    reason = {
        "extra_forbidden": "stepwell does not act on this key, so it would restrict nothing.",
        "model_type": "Input should be an object",
    }.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    return f"{'.'.join(map(str, problem['loc']))}: {reason}" if problem["loc"] else reason
