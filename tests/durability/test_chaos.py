import sys
from pathlib import Path

from tests.durability.chaos import FAULTS, chaos


def test_chaos_finds_no_violation(own_postgres):
    violations, tally = chaos(own_postgres, seconds=0, seed=1)
    assert violations == []
    assert all(tally[what] for what in (*FAULTS, "runs", "approvals", "events"))


def test_chaos_notices_a_missing_fence(own_postgres):
    unfenced = [sys.executable, Path(__file__).with_name("unfenced.py"), "serve"]
    violations, _ = chaos(own_postgres, seconds=0, seed=1, clients=3, faults=["freeze"], command=unfenced)
    assert any("checkpoint was repeated" in violation or "stream" in violation for violation in violations), violations
