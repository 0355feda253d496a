"""`stepwell init`: write a small project that works."""

import json
import shlex
from importlib import metadata, resources
from pathlib import Path
from string import Template
from typing import Annotated
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

import typer

from stepwell.cli.common import AsJson, Failure, print_json

_OPTIONAL = ("README.md", ".gitignore", ".dockerignore")
_PIP = "pip install --no-cache-dir -r"
_GIT = "RUN apt-get update && apt-get install --yes --no-install-recommends git && rm -r /var/lib/apt/lists/*\n"


def init(
    folder: Annotated[Path, typer.Argument(help="Where to put the project. It is created if need be.")] = Path(),
    source: Annotated[
        str | None,
        typer.Option(
            "--from",
            help="The clone, wheel or git URL that the project installs stepwell from.",
            show_default="where this copy came from",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Start a project: a graph, a test, a config file and a compose file."""
    url = _as_url(source) if source else _own_source()
    fields = {"name": folder.resolve().name, "source": url, **_docker_fields(url)}
    files = {
        folder / template.name.removesuffix(".tmpl"): Template(template.read_text("utf-8")).substitute(fields)
        for template in resources.files(__package__).joinpath("template").iterdir()
    }
    # A folder that is already a repository keeps its own.
    files = {path: text for path, text in files.items() if path.name not in _OPTIONAL or not path.exists()}
    if taken := sorted(path.name for path in files if path.exists()):
        raise Failure(f"{folder.resolve()} already has {', '.join(taken)}. Nothing was written; choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            path.write_text(text, "utf-8")
    except OSError as error:
        raise Failure(f"Cannot write {error.filename}: {error.strerror}.") from error

    names = sorted(path.name for path in files)
    if as_json:
        print_json({"folder": str(folder.resolve()), "files": names, "source": url})
        return
    typer.echo(f"Wrote {', '.join(names)}. Next:\n")
    if folder.resolve() != Path.cwd():
        typer.echo(f"  cd {shlex.quote(str(folder))}")
    typer.echo("""  stepwell run --input '{"question": "my refund"}'\n  stepwell dev""")


def _as_url(source: str) -> str:
    if "://" in source:
        return source if source.startswith(("git+", "file:")) or source.endswith(".whl") else f"git+{source}"
    if source.startswith("git@"):
        return f"git+ssh://{source.replace(':', '/', 1)}"
    path = Path(source).resolve()
    if not ((path.is_file() and path.suffix == ".whl") or (path / "pyproject.toml").is_file()):
        raise Failure(f"--from takes a clone of stepwell, a wheel or a git URL, and {source!r} is none of them.")
    return path.as_uri()


def _own_source() -> str:
    """Installers record where a package came from, unless it came from an index."""
    record = json.loads(metadata.distribution("stepwell").read_text("direct_url.json") or "{}")
    if vcs := record.get("vcs_info"):
        return f"{vcs['vcs']}+{record['url']}@{vcs['commit_id']}"
    if "url" not in record or (record["url"].startswith("file:") and not _path_of(record["url"]).exists()):
        raise Failure("Cannot find where this stepwell was installed from. Give a clone, wheel or git URL with --from.")
    return str(record["url"])


def _path_of(url: str) -> Path:
    return Path(url2pathname(urlsplit(url).path))


def _docker_fields(url: str) -> dict[str, str]:
    if not url.startswith("file:"):
        return {"contexts": "", "install": f"{_GIT if url.startswith('git+') else ''}RUN {_PIP} requirements.txt"}
    # A path on this machine means nothing inside the build, so compose lends it as a second context.
    path = _path_of(url)
    context, inside = (path, "") if path.is_dir() else (path.parent, path.name)
    return {
        "contexts": f"\n      additional_contexts:\n        stepwell: {json.dumps(str(context).replace('$', '$$'))}",
        "install": f"RUN --mount=from=stepwell,source=/{inside},target=/stepwell/{inside} \\\n"
        f"    sed '/^stepwell/ s|file:.*|file:///stepwell/{quote(inside)}|' requirements.txt > /tmp/local.txt \\\n"
        f"    && {_PIP} /tmp/local.txt",
    }
