"""When crons fire, and that they fire once."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell.runs.schedules import next_tick
from tests.support.postgres import query
from tests.support.system import eventually

EVERY_SECOND, NEW_YEAR, EMPTY = "* * * * * *", "0 0 1 1 *", {"log": []}


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("schedule", "after", "expected"),
    [
        ("0 9 * * *", "2027-03-13 14:00", "2027-03-14 13:00"),  # Nine o'clock moves with the clocks.
        ("30 2 * * *", "2027-03-14 06:00", "2027-03-14 07:00"),  # 02:30 is skipped, so it fires at 03:00.
        ("30 1 * * *", "2027-11-07 05:30", "2027-11-08 06:30"),  # 01:30 comes twice, and fires once,
        ("30 1 * * *", "2027-11-07 06:10", "2027-11-08 06:30"),  # even when asked during the second.
        ("30 * * * *", "2027-11-07 05:30", "2027-11-07 06:30"),  # An hourly one fires in both.
    ],
)
def test_clock_changes(schedule, after, expected):
    assert next_tick(schedule, "America/New_York", utc(after)) == utc(expected)


@given(
    st.sampled_from(["30 1 * * *", "15 2 * * *", "0 0 * * *", "*/20 * * * *"]),
    st.sampled_from(["America/New_York", "Australia/Lord_Howe", "America/Santiago"]),
    st.sampled_from(["2027-03-14", "2027-11-07", "2027-04-03", "2027-09-05", "2027-10-02"]),
    st.integers(0, 30 * 60),
)
def test_a_daily_tick_is_ahead_and_never_far(schedule, zone, day, minutes):
    after = utc(day) + timedelta(minutes=minutes)
    assert after < next_tick(schedule, zone, after) <= after + timedelta(hours=25)


def test_fires_on_its_thread_with_its_secrets_until_disabled(client):
    thread = client.threads.create()["thread_id"]
    config = {"configurable": {"api_key": "hush"}}
    cron = client.crons.create_for_thread(thread, "echo", schedule=NEW_YEAR, input=EMPTY, config=config)
    changed = client.crons.update(cron["cron_id"], schedule=EVERY_SECOND, config={"configurable": {"color": "red"}})
    [run, *_] = eventually(lambda: client.runs.list(thread, status="success"))
    client.crons.update(cron["cron_id"], enabled=False)
    assert client.threads.get_state(thread)["values"]["log"][0] == {"reversed": "hsuh", "user": None, "color": "red"}
    assert run["metadata"]["cron_id"] == cron["cron_id"]
    assert "hush" not in json.dumps([cron, changed, run, client.crons.search(thread_id=thread)])
    time.sleep(0.3)
    fired = len(client.runs.list(thread, limit=100))
    time.sleep(1.2)
    assert len(client.runs.list(thread, limit=100)) == fired
    assert [client.crons.search(thread_id=thread, enabled=on) != [] for on in (True, False)] == [False, True]
    client.threads.delete(thread)
    assert client.crons.count(thread_id=thread) == 0


def test_each_firing_gets_a_thread_until_the_end_time(client, http, receiver):
    end = datetime.now(UTC) + timedelta(seconds=2)
    options = {"end_time": end, "webhook": receiver.url, "on_run_completed": "keep"}
    path = "/runs/crons/" + client.crons.create("echo", schedule=EVERY_SECOND, input=EMPTY, **options)["cron_id"]
    assert http.get(f"/threads/{receiver.bodies(1)[0]['thread_id']}").json()["status"] == "idle"
    eventually(lambda: http.get(path).json()["next_run_date"] is None)
    revived = http.patch(path, json={"end_time": None, "webhook": None, "schedule": NEW_YEAR}).json()
    assert (revived["end_time"], revived["next_run_date"][4:10]) == (None, "-01-01")
    assert revived["payload"]["input"] == EMPTY and "webhook" not in revived["payload"]


def test_replicas_fire_a_tick_once_and_downtime_counts_as_one(serve, configure, postgres_url):
    config = configure()
    first, second = serve(config, postgres_url), serve(config, postgres_url)
    thread = first.client.threads.create()["thread_id"]

    def fired():
        return len(second.client.runs.list(thread, limit=1000))

    began = time.time()
    cron = first.client.crons.create_for_thread(thread, "echo", schedule=EVERY_SECOND, input=EMPTY)["cron_id"]
    eventually(lambda: fired() >= 3)
    second.client.crons.update(cron, schedule=NEW_YEAR)
    assert fired() <= time.time() - began + 1

    # Twenty new years were missed, and both replicas come back to find that out.
    time.sleep(0.3)
    before = fired()
    for replica in (first, second):
        replica.kill()
    query(postgres_url, "UPDATE stepwell.stepwell_crons SET next_run_date = '2001-01-01T00:00:00Z'")
    first.start(wait=False)
    second.start()
    first.wait_until_ready()
    eventually(lambda: not second.http.get(f"/runs/crons/{cron}").json()["next_run_date"].startswith("2001"))
    assert fired() == before + 1


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"schedule": "61 * * * *"}, 422),
        ({"schedule": "0 0 */31 2 1#5"}, 422),
        ({"schedule": "\0"}, 422),
        ({"schedule": "9" * 5000}, 422),
        ({"timezone": "../../etc/passwd"}, 422),
        ({"timezone": "\ud83e"}, 422),
        ({"end_time": "9999-12-31T23:59:59-10:00"}, 422),
        ({"recursion_limit": 0}, 422),
        ({"webhook": "file:///hook"}, 422),
        ({"assistant_id": "unknown"}, 422),
        ({"assistant_id": "00000000-0000-4000-8000-000000000000"}, 404),
        ({"input": {"\0": ["\ud83e", 10**30]}, "metadata": {"\0": 1}, "end_time": "2999-01-01T00:00:00"}, 200),
    ],
)
def test_odd_input(http, fields, status):
    body = {"assistant_id": "echo", "schedule": NEW_YEAR}
    path = "/runs/crons/" + http.post("/runs/crons", json=body).json()["cron_id"]
    assert http.post("/runs/crons", content=json.dumps(body | fields)).status_code == status
    assert http.patch(path, content=json.dumps(fields)).status_code == status


def test_a_limit_alone_joins_the_config(http):
    body = {"assistant_id": "echo", "schedule": NEW_YEAR, "config": {"tags": ["t"]}, "metadata": {"a": 1}}
    path = "/runs/crons/" + http.post("/runs/crons", json=body).json()["cron_id"]
    changed = http.patch(path, json={"recursion_limit": 7, "metadata": {"b": 2}}).json()
    assert changed["payload"]["config"] == {"tags": ["t"], "recursion_limit": 7}
    assert changed["metadata"] == {"a": 1, "b": 2}
