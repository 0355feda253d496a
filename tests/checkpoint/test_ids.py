from datetime import UTC, datetime, timedelta
from uuid import UUID

from stepwell.checkpoint.ids import created_at, new_checkpoint_id


def test_ids_are_uuids_that_sort_by_creation():
    ids = [new_checkpoint_id() for _ in range(20_000)]
    assert ids == sorted(set(ids))
    assert (str(UUID(ids[0])), UUID(ids[0]).version) == (ids[0], 6)
    assert abs(datetime.fromisoformat(created_at(ids[0])) - datetime.now(UTC)) < timedelta(minutes=5)


def test_an_id_follows_one_from_a_faster_clock():
    future = "2f000000-ffff-6fff-bfff-ffffffffffff"
    first, second = new_checkpoint_id(future), new_checkpoint_id(future)
    assert future < first != second > future
    assert new_checkpoint_id() < future
