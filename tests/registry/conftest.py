import json
import os
import sys
from textwrap import dedent

import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write files into a project in the current folder. What loading it does to the process is undone afterwards."""
    root = tmp_path / "mon projet é"
    root.mkdir()
    monkeypatch.chdir(root)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delenv("STEPWELL_RECURSION_LIMIT", raising=False)
    environment, modules = dict(os.environ), set(sys.modules)

    def write_files(files):
        for name, content in files.items():
            file = root / name
            file.parent.mkdir(parents=True, exist_ok=True)
            text = json.dumps(content) if isinstance(content, dict) else content
            file.write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
        return root

    yield write_files
    for name in sys.modules.keys() - modules:
        if str(tmp_path) in repr(getattr(sys.modules[name], "__spec__", None)) or name.startswith("stepwell_project"):
            sys.modules.pop(name)
    os.environ.clear()
    os.environ.update(environment)
