import pytest

from tests.durability.support import Fleet


@pytest.fixture
def fleet(postgres_url):
    with Fleet(postgres_url) as fleet:
        yield fleet
