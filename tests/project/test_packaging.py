"""What is built from the source works away from it."""

import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.system import ROOT


def test_a_wheel_built_from_the_sdist_serves_in_any_folder(serve, tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT], check=True)
    [sdist], [wheel] = tmp_path.glob("dist/*.tar.gz"), tmp_path.glob("dist/*.whl")
    migrations = {path.relative_to(ROOT).as_posix() for path in (ROOT / "migrations").rglob("*.py")}
    assert any("/versions/" in name for name in migrations)
    with tarfile.open(sdist) as source, zipfile.ZipFile(wheel) as built:
        assert migrations <= {name.partition("/")[2] for name in source.getnames()}
        assert {f"stepwell/db/{name}" for name in migrations} | {"stepwell/py.typed"} <= set(built.namelist())

    venv.create(tmp_path / "env", with_pip=True)
    subprocess.run([tmp_path / "env/bin/pip", "install", "--quiet", "--no-deps", wheel], check=True)
    # This lends it the dependencies. The editable install is a .pth file itself, which is not followed.
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    where = [tmp_path / "env/bin/python", "-c", "import stepwell; print(stepwell.__file__)"]
    assert Path(subprocess.check_output(where, text=True).strip()).is_relative_to(packages)

    project = tmp_path / "project"
    project.mkdir()
    shutil.copy(ROOT / "examples" / "approval.py", project)
    server = serve(None, None, "approval.py:graph", cwd=project, command=[tmp_path / "env/bin/stepwell", "serve"])
    [assistant] = server.client.assistants.search()
    result = server.client.runs.wait(None, assistant["assistant_id"], input={"order": "A", "amount": 5})
    assert result["status"] == "paid"
    assert any((project / ".stepwell").iterdir())


def test_constraints_pin_every_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    groups = [
        project["project"]["dependencies"],
        *project["project"]["optional-dependencies"].values(),
        *project["dependency-groups"].values(),
    ]
    pins = dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.M))
    for wanted in (Requirement(line) for group in groups for line in group):
        pinned = pins.get(canonicalize_name(wanted.name))
        assert pinned and pinned in wanted.specifier, f"{wanted} is not pinned to fit: run scripts/pin"


@pytest.mark.parametrize(
    ("arguments", "adds_examples"),
    [
        ([], True),
        (["--port", "9", "--host", "::1", "--database-url", "sqlite:///a.db", "--host=::1"], True),
        (["--config", "mine.json"], False),
        (["--config=mine.json"], False),
        (["--no-auth", "my graphs/a.py:graph"], False),
    ],
)
def test_the_serve_script_falls_back_on_the_examples(arguments, adds_examples, tmp_path):
    """In a copy of the script whose bootstrap does nothing and whose Python prints its arguments."""
    for name, body in {"scripts/bootstrap": "", ".venv/bin/python": r'printf "%s\n" "$@"'}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    script = shutil.copy(ROOT / "scripts" / "serve", tmp_path / "scripts")
    passed = subprocess.check_output([script, *arguments], cwd=tmp_path, text=True).splitlines()
    examples = ["--config", f"{tmp_path}/examples/stepwell.json"] if adds_examples else []
    assert passed == ["-m", "stepwell", "serve", *examples, *arguments]
