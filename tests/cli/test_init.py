import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.server import clean_environment


def test_the_new_project_passes_its_test_and_its_check(stepwell, monkeypatch):
    made = json.loads(stepwell("init", "my desk", "--json").stdout)
    monkeypatch.chdir(made["folder"])
    assert Path("requirements.txt").read_text() == f"stepwell @ {made['source']}\n"
    assert stepwell("check", "--strict").exit_code == 0
    ran = stepwell("run", "--input", '{"question": "my refund"}', typed="y\n")
    assert json.loads(ran.stdout)["status"] == "sent"
    command = [sys.executable, "-m", "pytest", "-q"]
    alone = clean_environment() | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert "2 passed" in subprocess.run(command, capture_output=True, text=True, env=alone).stdout


@pytest.mark.parametrize(
    ("source", "url", "context"),
    [
        ("https://example.org/stepwell.git", "git+https://example.org/stepwell.git", None),
        ("git@example.org:team/stepwell.git", "git+ssh://git@example.org/team/stepwell.git", None),
        ("clone", "{root}/clone", "clone"),
        ("dist/stepwell-1-py3-none-any.whl", "{root}/dist/stepwell-1-py3-none-any.whl", "dist"),
    ],
)
def test_stepwell_is_never_installed_by_bare_name(stepwell, write, source, url, context):
    root = write({"clone/pyproject.toml": "", "dist/stepwell-1-py3-none-any.whl": ""})
    assert stepwell("init", "desk", "--from", source).exit_code == 0
    assert (root / "desk/requirements.txt").read_text() == f"stepwell @ {url.format(root=root.as_uri())}\n"
    server = yaml.safe_load((root / "desk/docker-compose.yml").read_text())["services"]["server"]
    assert server["build"].get("additional_contexts") == (context and {"stepwell": str(root / context)})
    assert server["ports"] == ["127.0.0.1:2024:2024"]
    assert "none of them" in stepwell("init", "other", "--from", "stepwell").output


def test_nothing_is_overwritten(stepwell, write):
    root = write({"README.md": "mine", "graph.py": "mine"})
    refused = stepwell("init")
    assert (refused.exit_code, "already has graph.py." in refused.output) == (1, True)
    assert sorted(path.name for path in root.iterdir()) == ["README.md", "graph.py"]
    (root / "graph.py").unlink()
    assert stepwell("init").exit_code == 0
    assert (root / "README.md").read_text() == "mine"


def test_help_imports_nothing_heavy():
    code = "import sys, stepwell.cli; print({'fastapi', 'sqlalchemy', 'langchain_core', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
