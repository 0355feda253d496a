"""The library needs neither `langgraph` nor `langchain`, which the suite installs only to compare with."""

import re
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.system import ROOT

ABSENT = re.compile(r"langgraph|langchain(?!_core|_protocol)|deepagents")
IMPORTS_THEM = re.compile(rf"^\s*(?:from|import) (?:{ABSENT.pattern})", re.M)


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """An interpreter that has every other package of this one."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    for installed in Path(sysconfig.get_path("purelib")).iterdir():
        if not ABSENT.match(installed.name):
            (packages / installed.name).symlink_to(installed)
    return folder / "bin" / "python"


@pytest.mark.parametrize("package", ["langgraph", "langgraph_sdk", "langchain"])
def test_the_package_is_absent(python, package):
    assert b"ModuleNotFoundError" in subprocess.run([python, "-c", f"import {package}"], capture_output=True).stderr


@pytest.mark.parametrize("suite", ["engine", "agents"])
def test_the_suite_passes(python, suite):
    files = [path for path in (ROOT / "tests" / suite).rglob("test_*.py") if not IMPORTS_THEM.search(path.read_text())]
    assert files
    command = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "not sqlite and not postgres", *files]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_the_examples_are_served(python, serve):
    server = serve(ROOT / "examples" / "stepwell.json", None, command=[python, "-m", "stepwell", "serve"])
    assert server.client.runs.wait(None, "approval", input={"order": "A", "amount": 5})["status"] == "paid"
