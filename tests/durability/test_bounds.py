"""Past a limit the server refuses or waits; it does not grow."""

import json

import pytest

from tests.durability.support import Fleet, frames, memory
from tests.support.system import eventually


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def fleet(request, new_database):
    with new_database(request.param) as url, Fleet(url) as fleet:
        fleet.start(max_running=2, max_queued=4, max_queued_per_thread=3, max_run_seconds=30)
        yield fleet


def test_runs_beyond_the_limits_wait_and_then_are_refused(fleet):
    (server,) = fleet.servers
    running = [fleet.probe(hold=0).start_on(server).reached(0) for _ in range(2)]
    crowded = running[0].queue(server).queue(server)
    refused = server.http.post(crowded.runs, json=crowded.body)
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert "max_queued_per_thread" in refused.text

    waiting = [fleet.probe().queue(server), fleet.probe().start_on(server)]
    one_more = {"assistant_id": "steps", "input": fleet.probe().body["input"]}
    assert "(max_queued)" in server.http.post("/runs", json=one_more).text
    assert [probe.status(server) for probe in waiting] == ["pending"] * 2

    for probe in [*(probe.open() for probe in running), *waiting]:
        assert "__error__" not in probe.join(server)
    for _ in range(10):
        assert "log" in fleet.probe().queue(server).join(server)


def test_a_stalled_reader_gets_all_of_200_mb_from_a_server_that_grows_by_under_100(fleet):
    (server,) = fleet.servers
    probe, before = fleet.probe("flood", steps=10_000), memory(server)
    with probe.stream(server, stream_mode="custom") as reply:
        eventually(lambda: probe.status(server) == "success", 60)
        events = frames(reply.iter_lines())
        assert next(events)["event"] == "metadata"
        assert [json.loads(event["data"])["at"] for event in events] == list(range(10_000))
    assert memory(server, "VmHWM") - before < 100


def test_a_run_that_takes_too_long_keeps_its_finished_steps(new_database):
    with new_database("sqlite") as url, Fleet(url) as fleet:
        (server,) = fleet.start(max_run_seconds=1)
        probes = [fleet.probe(steps=5, hold=2), fleet.probe(steps=5, hold=1, then="ignore cancel").open()]
        for probe in [probe.queue(server) for probe in probes]:
            assert "max_run_seconds" in probe.join(server)["__error__"]["message"]
            assert (probe.status(server), probe.values(server)["log"]) == ("timeout", probe.log(2))
