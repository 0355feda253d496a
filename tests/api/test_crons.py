"""Cron records. Firing is not tested: the shortest standard schedule is one minute."""

from datetime import UTC, datetime

import pytest
from langgraph_sdk.errors import NotFoundError, UnprocessableEntityError

from tests.api.support import EMPTY

NEW_YEAR = "0 0 1 1 *"


@pytest.fixture
def assistant(client, tag):
    made = client.assistants.create("steps", {"configurable": {"tag": tag}})["assistant_id"]
    yield made
    for cron in client.crons.search(assistant_id=made):
        client.crons.delete(cron["cron_id"])


def create(client, assistant, **options):
    return client.crons.create(assistant, **{"schedule": NEW_YEAR, "input": EMPTY, **options})


def next_run(cron):
    when = datetime.fromisoformat(cron["next_run_date"]).astimezone(UTC)
    return when.month, when.day, when.hour


def test_create_returns_the_cron(client, assistant):
    cron = create(client, assistant, metadata={"k": 1})
    assert (cron["assistant_id"], cron["thread_id"], cron["schedule"]) == (assistant, None, NEW_YEAR)
    assert (cron["enabled"], cron["metadata"]["k"], cron["payload"]["input"]) == (True, 1, EMPTY)
    assert next_run(cron) == (1, 1, 0)


def test_timezone_shifts_the_next_run(client, assistant):
    create(client, assistant, timezone="Asia/Tokyo")
    [cron] = client.crons.search(assistant_id=assistant)
    assert next_run(cron) == (12, 31, 15)


def test_thread_cron_does_not_run_at_creation(client, assistant, thread):
    client.crons.create_for_thread(thread, assistant, schedule=NEW_YEAR, input=EMPTY)
    assert [c["thread_id"] for c in client.crons.search(thread_id=thread)] == [thread]
    assert client.runs.list(thread) == []


def test_count_and_delete(client, assistant):
    create(client, assistant)
    [cron] = client.crons.search(assistant_id=assistant)
    assert client.crons.count(assistant_id=assistant) == 1
    client.crons.delete(cron["cron_id"])
    assert client.crons.count(assistant_id=assistant) == 0
    with pytest.raises(NotFoundError):
        client.crons.delete(cron["cron_id"])


def test_bad_schedule(client, assistant):
    with pytest.raises(UnprocessableEntityError):
        create(client, assistant, schedule="whenever")
