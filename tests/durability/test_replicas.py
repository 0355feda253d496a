"""Two replicas that stay alive, with the database to themselves and behind a pooler."""

import asyncio
import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import asyncpg
import pytest

from stepwell.db.roster import signed
from tests.durability.support import BOTH, ENGINES, LEASE, NATIVE, Fleet, frames, pgbouncer
from tests.support.postgres import query
from tests.support.system import eventually

direct = pytest.mark.parametrize("pair", ["direct"], indirect=True)


@pytest.fixture(scope="module", params=["direct", "pgbouncer"])
def pair(request, new_database):
    pooled = request.param == "pgbouncer"
    with (
        new_database("postgres") as url,
        pgbouncer(url) if pooled else nullcontext(url) as address,
        Fleet(address, NATIVE if pooled else BOTH) as fleet,
    ):
        a, b = fleet.start(2)
        yield SimpleNamespace(a=a, b=b, probe=fleet.probe, url=url)
        assert "Traceback" not in a.log + b.log


def test_runs_sent_to_both_at_once_all_land_in_order(pair):
    probe = pair.probe().queue(pair.a)

    def send(n):
        body = {**probe.body, "input": {"tag": f"run{n}", "at": 0, "steps": 2}}
        return (pair.a, pair.b)[n % 2].http.post(probe.runs + ("/wait" if n % 3 else ""), json=body).raise_for_status()

    with ThreadPoolExecutor(20) as pool:
        list(pool.map(send, range(20)))
    eventually(lambda: probe.about(pair.b)["status"] == "idle")
    accepted = [run["kwargs"]["input"] for run in pair.b.client.runs.list(probe.thread, limit=100)[::-1]]
    assert len(accepted) == 21
    assert probe.values(pair.a)["log"] == [f"{run['tag']}:{at}" for run in accepted for at in range(run["steps"])]


def test_a_stream_is_taken_up_on_the_other_where_it_broke_off(pair):
    probe = pair.probe(steps=500, hold=250)
    with probe.stream(pair.a, stream_mode="custom", recursion_limit=500) as reply:
        events = [event for _, event in zip(range(100), frames(reply.iter_lines()), strict=False)]
    with pair.b.http.stream("GET", f"{probe.run}/stream", headers={"last-event-id": events[-1]["id"]}) as reply:
        probe.open()
        events += frames(reply.iter_lines())
    assert [json.loads(event["data"])["at"] for event in events[1:]] == list(range(500))


@pytest.mark.parametrize("node", ["obeys", "ignore cancel"])
def test_a_cancel_on_the_other_answers_once_the_run_has_stopped(pair, node):
    probe = pair.probe(steps=5, hold=2, then=node).start_on(pair.a, stream_mode="custom").reached(2)
    if node != "obeys":
        probe.open()
        time.sleep(0.2)
    pair.b.http.post(f"{probe.run}/cancel?wait=1").raise_for_status()
    assert probe.status(pair.b) == "interrupted"
    assert probe.about(pair.b)["status"] != "busy"
    assert probe.done() == list("012")
    assert pair.b.http.get(f"{probe.run}/partial").json()["custom"] == [{"at": at} for at in range(3)]


def test_one_answer_sent_to_both_is_used_once(pair):
    probe = pair.probe("approval")
    (asked,) = probe.start_on(pair.a).join(pair.b)["__interrupt__"]
    path, body = f"/threads/{probe.thread}/resume", {"answers": {asked["id"]: "yes"}}
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(lambda server: server.http.post(path, json=body), [pair.a, pair.b] * 3)
    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 5
    assert probe.values(pair.b)["log"] == ["quote:yes"]


def test_an_idempotency_key_makes_one_run(pair):
    probe, key = pair.probe(), {"idempotency-key": str(uuid.uuid4())}
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda s: s.http.post(probe.runs, json=probe.body, headers=key), [pair.a, pair.b] * 4))
    assert len({reply.raise_for_status().json()["run_id"] for reply in replies}) == 1
    assert pair.b.http.post(f"{probe.runs}/wait", json=probe.body, headers=key).json()["log"] == probe.log(1)
    assert pair.a.http.post(probe.runs, json={**probe.body, "input": {}}, headers=key).status_code == 422
    assert probe.done() == ["0"]


def test_a_delayed_run_waits_for_its_time(pair):
    began = time.monotonic()
    probe = pair.probe().queue(pair.a, after_seconds=0.5)
    assert probe.join(pair.b)["log"] == probe.log(1)
    assert time.monotonic() - began >= 0.5


@direct
def test_runs_that_replace_each_other_at_once_all_stop(pair):
    probe = pair.probe(hold=0).start_on(pair.a)
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda s: probe.start_on(s, multitask_strategy="interrupt"), [pair.a, pair.a, pair.b] * 4))

    def statuses():
        return [run["status"] for run in pair.a.client.runs.list(probe.thread, limit=100)]

    eventually(lambda: statuses() == ["running"] + ["interrupted"] * 12)
    probe.open()


@direct
def test_deleting_a_thread_on_the_other_stops_its_run(pair):
    probe = pair.probe(steps=1000, pause=0.01)
    with probe.stream(pair.a, recursion_limit=1000) as reply:
        pair.b.client.threads.delete(probe.reached(2).thread)
        reply.read()
    assert len(probe.done()) < 1000
    for table in ("runs", "events"):
        assert not query(pair.url, f"SELECT FROM stepwell.stepwell_{table} WHERE thread_id = $1", probe.thread)


@direct
def test_nodes_that_outlast_the_lease_run_once_and_one_that_blocks_is_named(pair):
    slow = [pair.probe(f"{engine}slow", pause=2.5 * LEASE).start_on(pair.a).reached("slow") for engine in ENGINES]
    quick = pair.probe().start_on(pair.a)
    assert quick.join(pair.a)["log"] == quick.log(1)
    assert [probe.status(pair.a) for probe in slow] == ["running"] * 2

    servers = dict(zip(ENGINES, (pair.a, pair.b), strict=True))
    blocking = [pair.probe(f"{engine}steps", hold=0, then="block").start_on(servers[engine]) for engine in ENGINES]
    for probe in [*(probe.open() for probe in blocking), *slow]:
        assert len(probe.join(pair.b)["log"]) == len(probe.done()) == 1
    for server in servers.values():
        assert "Node 'step' has blocked the event loop" in server.log
        assert "time.sleep(3)" in server.log
        assert "Node 'slow'" not in server.log


@direct
@pytest.mark.parametrize("engine", ENGINES, ids=["native", "langgraph"])
def test_sync_nodes_that_sleep_delay_nobody(pair, engine):
    sleepers = [pair.probe(f"{engine}slow", pause=600).start_on(pair.a) for _ in range(40)]
    assert pair.probe(f"{engine}slow", pause=0).start_on(pair.a).join(pair.a)["log"] == ["slept"]
    for probe in sleepers:
        pair.a.http.post(f"{probe.reached('slow').run}/cancel?wait=1").raise_for_status()


@direct
def test_a_frozen_process_that_wakes_writes_nothing(pair):
    probe = pair.probe(steps=5, hold=2)
    with probe.stream(pair.a) as reply:
        probe.reached(2).saved(pair.a, 2)
        pair.a.freeze()
        try:
            probe.reached(2, times=2).open()
            assert probe.join(pair.b)["log"] == probe.log(5)
            history = probe.history(pair.b)
        finally:
            pair.a.thaw()
        *_, last = frames(reply.iter_lines())
    assert json.loads(last["data"])["log"] == probe.log(5)
    assert probe.start_on(pair.a, input=None).join(pair.a)["log"] == probe.log(5)
    assert probe.history(pair.a) == history


@direct
def test_a_lost_job_and_an_unanswered_claim_are_repaired(pair):
    lost, stray = (pair.probe().queue(pair.a, after_seconds=3600) for _ in range(2))
    runs = "UPDATE stepwell.stepwell_runs SET due_at = NULL"
    query(pair.url, f"{runs} WHERE thread_id = $1", lost.thread)
    claimed = "status = 'running', attempt = 1, worker_id = (SELECT min(id) FROM stepwell.stepwell_workers)"
    query(pair.url, f"{runs}, {claimed} WHERE thread_id = $1", stray.thread)
    for probe in (lost, stray):
        assert probe.join(pair.b)["log"] == probe.log(1)


@direct
def test_a_run_whose_every_attempt_breaks_ends_as_an_error(pair):
    probe = pair.probe().queue(pair.a, after_seconds=3600)
    stray = "status = 'running', attempt = 5, crashes = 4, worker_id = (SELECT min(id) FROM stepwell.stepwell_workers)"
    query(pair.url, f"UPDATE stepwell.stepwell_runs SET {stray} WHERE thread_id = $1", probe.thread)
    assert probe.join(pair.b)["__error__"]["error"] == "InternalError"
    assert probe.about(pair.b)["status"] == "error"


def test_a_dead_process_loses_its_locks(pair):
    probe, name = pair.probe(), str(uuid.uuid4())
    probe.start_on(pair.a).join(pair.a)

    async def freeze_in_a_transaction():
        frozen = await asyncpg.connect(signed(pair.a.database_url, name))
        await frozen.execute(f"INSERT INTO stepwell.stepwell_workers VALUES ('{name}', 0)")
        await frozen.execute(f"BEGIN; SELECT FROM stepwell.stepwell_threads WHERE id = '{probe.thread}' FOR UPDATE")
        assert probe.start_on(pair.b).join(pair.b)["log"] == probe.log(1) * 2
        frozen.terminate()

    asyncio.run(freeze_in_a_transaction())


@direct
@pytest.mark.parametrize("engine", ENGINES, ids=["native", "langgraph"])
@pytest.mark.parametrize(
    ("graph", "fields", "done"),
    [
        ("steps", {}, ["0", "1"]),
        ("steps", {"interrupt_before": ["step"]}, []),
        ("steps", {"interrupt_after": ["step"]}, ["0"]),
        ("approval", {}, []),
    ],
    ids=["finished", "before", "after", "asked"],
)
def test_a_crash_between_the_last_checkpoint_and_the_end_changes_nothing(pair, engine, graph, fields, done):
    probe = pair.probe(engine + graph, steps=2)
    result = probe.start_on(pair.a, **fields).join(pair.a)
    query(
        pair.url,
        """WITH thread AS (UPDATE stepwell.stepwell_threads SET status = 'busy' WHERE id = $1)
        UPDATE stepwell.stepwell_runs SET status = 'running', worker_id = 'gone' WHERE thread_id = $1""",
        probe.thread,
    )
    assert probe.join(pair.b) == result
    assert probe.done() == done
