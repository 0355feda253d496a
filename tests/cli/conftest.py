import pytest
from typer.testing import CliRunner

from stepwell.cli import app
from tests.registry.conftest import write  # noqa: F401


@pytest.fixture
def stepwell(write, monkeypatch):  # noqa: F811
    """Runs a command in this process, in the project that `write` fills."""
    monkeypatch.delenv("STEPWELL_DATABASE_URL", raising=False)
    return lambda *args, typed=None: CliRunner().invoke(app, args, input=typed, catch_exceptions=False)


@pytest.fixture(params=["stepwell", "langgraph"])
def engine(request):
    return request.param
