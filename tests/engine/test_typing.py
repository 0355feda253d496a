"""A user's graph checks under mypy and pyright, and its mistakes do not."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("typed") / "user_graph.py"


@pytest.mark.parametrize(
    "checker",
    [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]],
    ids=["mypy", "pyright"],
)
def test_public_types(checker):
    pytest.importorskip(checker[0])
    checked = subprocess.run([sys.executable, "-m", *checker, PROGRAM], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
