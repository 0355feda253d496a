"""The manual's code runs, and the README's transcript is what a real server says."""

import re
import subprocess
import sys

import pytest

from tests.support.server import clean_environment
from tests.support.system import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
VARYING = [r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|\+00:00)"]
"""Ids and times."""
SEPARATOR = "\x1e"


def blocks(page, language):
    return list(re.finditer(rf"^```{language}\n(.*?)^```$", page.read_text(), re.M | re.S))


def pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if blocks(page, language)]


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_blocks_run(page, tmp_path):
    # The prose is left as blank lines, so that a traceback's line numbers are the page's.
    program = ""
    for block in blocks(page, "python"):
        program += "\n" * (block.string.count("\n", 0, block.start(1)) - program.count("\n")) + block[1]
    (tmp_path / "page.py").write_text(program)
    ran = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, env=clean_environment(), capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr


def exchanges(page):
    """Each `$ ` command, which a backslash may continue, and the output shown under it."""
    pattern = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.M)
    return [exchange for block in blocks(page, "console") for exchange in pattern.findall(block[1])]


def matches(shown, output):
    """Spacing is free, `...` stands for anything, and an id or a time for any other."""

    def steady(text):
        return re.sub(r"\s", "", re.sub("|".join(VARYING), "<varies>", text))

    return re.fullmatch(".*?".join(map(re.escape, steady(shown).split("..."))), steady(output)) is not None


def test_matching_is_loose_only_where_a_transcript_says_so():
    shown = '{"id": "0f8fad5b-d9cb-469f-a165-70867728950e", ..., "n": 1}'
    assert matches(shown, '{"id":"7c9e6679-7425-40de-944b-e07fc1f90ae7","x":[],"n":1}\n')
    assert not matches(shown, '{"id":"7c9e6679-7425-40de-944b-e07fc1f90ae7","x":[],"n":2}')
    assert not matches("", "error")


def test_the_readme_transcript_replays(serve, tmp_path):
    server, steps = serve(ROOT / "examples" / "stepwell.json", None), exchanges(ROOT / "README.md")
    assert steps, "the README has no transcript"
    script = f"\nprintf '{SEPARATOR}'\n".join(command for command, _ in steps)
    script = re.sub(r"(localhost|127\.0\.0\.1):2024", f"127.0.0.1:{server.port}", script)
    ran = subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    for (command, shown), output in zip(steps, ran.stdout.split(SEPARATOR), strict=True):
        assert matches(shown, output), f"$ {command}\nThe README shows:\n{shown}\nIt printed:\n{output}"
