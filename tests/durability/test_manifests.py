"""The deployment files agree with the command line and with the time that a drain takes."""

import pytest
import yaml
from typer.main import get_command

from stepwell.cli import app
from stepwell.runs.worker import HAND_ON_SECONDS
from stepwell.settings import Settings
from tests.support.system import ROOT

LONGEST_DRAIN = Settings.model_fields["drain_seconds"].default + HAND_ON_SECONDS


def parse(command, *args):
    return get_command(app).commands[command].make_context(command, list(args)).params


@pytest.mark.parametrize("role", ["api", "worker"])
def test_kubernetes(role):
    deployment, budget, *_ = yaml.safe_load_all((ROOT / f"deploy/kubernetes/{role}.yaml").read_text())
    template = deployment["spec"]["template"]
    (container,) = template["spec"]["containers"]
    assert parse(*container["args"])["port"] == container["ports"][0]["containerPort"]
    assert budget["spec"]["selector"]["matchLabels"] == template["metadata"]["labels"]
    assert template["spec"]["terminationGracePeriodSeconds"] > LONGEST_DRAIN


@pytest.mark.parametrize("role", ["api", "worker"])
def test_compose(role):
    service = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"][role]
    assert parse(*service["command"])
    assert (service["profiles"], service["ports"]) == (["replicas"], [])
    assert int(service["stop_grace_period"].removesuffix("s")) > LONGEST_DRAIN
