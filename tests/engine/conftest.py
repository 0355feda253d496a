import pytest

from tests.engine.graphs import Async, Sync


@pytest.fixture(params=[Sync, Async], ids=["sync", "async"])
def run(request):
    return request.param()
