"""The official JavaScript SDK and both React hooks."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

from tests.support.system import ROOT, unavailable

JS = Path(__file__).parent / "js"


@pytest.fixture(scope="session")
def node_project(tmp_path_factory):
    """A folder with the script and its packages, which are installed once for each version of package.json."""
    if not (shutil.which("node") and shutil.which("npm")):
        unavailable("needs Node.js and npm, to run the JavaScript clients")
    packages = ROOT / ".npm_cache" / hashlib.sha256((JS / "package.json").read_bytes()).hexdigest()[:12]
    packages.mkdir(parents=True, exist_ok=True)
    with FileLock(packages / "lock"):
        if not (packages / "installed").exists():
            shutil.copy(JS / "package.json", packages)
            subprocess.run(["npm", "install", "--no-package-lock", "--no-audit", "--no-fund"], cwd=packages, check=True)
            (packages / "installed").touch()
    project = tmp_path_factory.mktemp("js")
    (project / "node_modules").symlink_to(packages / "node_modules")
    shutil.copy(JS / "check.mjs", project)
    return project


@pytest.mark.timeout(180, func_only=True)
def test_javascript_clients(node_project, url):
    env = {**os.environ, "SERVER_URL": url}
    checked = subprocess.run(["node", "check.mjs"], cwd=node_project, env=env, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert ", 0 failed" in checked.stdout
