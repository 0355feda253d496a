"""One replica is killed while it holds a run of every kind, and each test looks at how one of them came out."""

import json
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.durability.support import BOTH, ENGINES, Fleet, frames
from tests.support.system import eventually

ASKING = ["approval", "one_node", "nested"]
DURABILITIES = ["async", "sync", "exit"]
each_engine = pytest.mark.parametrize("engine", ENGINES, ids=["native", "langgraph"])


def hold_runs(fleet, victim, engine):
    def held(state=(), **fields):
        probe = fleet.probe(f"{engine}steps", **{"steps": 6, "hold": 3, **dict(state)})
        return probe.start_on(victim, **fields).reached(3).saved(victim, 3)

    runs = {"plain": held(), "cancelled": held(), "undone": held(), "followed": held()}
    runs["endless"] = held({"steps": 100}, recursion_limit=8)
    runs["just enough"] = held({"steps": 7}, recursion_limit=8 if engine else 7)
    runs["followed"].queue(victim, input={"tag": "next", "at": 0, "steps": 1, "hold": -1})
    for graph in ASKING:
        for durability in DURABILITIES:
            probe = runs[graph, durability] = fleet.probe(engine + graph, hold=0)
            probe.start_on(victim).join(victim)
            probe.start_on(victim, input=None, command={"resume": "yes"}, durability=durability).reached("work")
    return runs


@pytest.fixture(scope="module")
def crash(new_database):
    """With the default lease."""
    with new_database("postgres") as url, Fleet(url, BOTH) as fleet, ExitStack() as stack:
        victim, survivor = fleet.start(2, lease_seconds=None)
        runs = {engine: hold_runs(fleet, victim, engine) for engine in ENGINES}
        streamed = fleet.probe(steps=6, hold=3).start_on(victim, stream_mode="custom").reached(3).saved(victim, 3)
        reply = stack.enter_context(survivor.http.stream("GET", f"{streamed.run}/stream?last_event_id=-1"))
        time.sleep(0.2)
        victim.kill()
        killed = time.monotonic()
        for held in runs.values():
            survivor.http.post(f"{held['cancelled'].run}/cancel").raise_for_status()
            survivor.http.post(f"{held['undone'].run}/cancel?action=rollback").raise_for_status()
        streamed.reached(3, times=2).open()
        seconds = time.monotonic() - killed
        events = list(frames(reply.iter_lines()))
        for held in runs.values():
            for probe in held.values():
                probe.open()
        yield SimpleNamespace(server=survivor, runs=runs, seconds=seconds, events=events)


def test_runs_continue_within_ten_seconds(crash):
    assert crash.seconds < 10


@each_engine
def test_only_the_step_that_was_cut_off_runs_again(crash, engine):
    probe = crash.runs[engine]["plain"]
    assert probe.join(crash.server)["log"] == probe.log(6)
    assert probe.done() == list("0123345")
    assert [state["metadata"]["step"] for state in probe.history(crash.server)] == list(range(-1, 7))
    assert (probe.status(crash.server), probe.about(crash.server)["status"]) == ("success", "idle")


@each_engine
def test_the_next_run_waits_its_turn(crash, engine):
    probe = crash.runs[engine]["followed"]
    assert probe.join(crash.server)["log"] == [*probe.log(6), "next:0"]


@each_engine
def test_a_recovered_run_has_what_was_left_of_its_steps(crash, engine):
    endless, enough = crash.runs[engine]["endless"], crash.runs[engine]["just enough"]
    assert endless.join(crash.server)["__error__"]["error"] == "GraphRecursionError"
    assert endless.values(crash.server)["log"] == endless.log(8)
    assert enough.join(crash.server)["log"] == enough.log(7)


@each_engine
def test_a_cancel_for_a_dead_process_sticks(crash, engine):
    cancelled, undone = crash.runs[engine]["cancelled"], crash.runs[engine]["undone"]
    assert cancelled.join(crash.server)["log"] == cancelled.log(3)
    assert cancelled.status(crash.server) == "interrupted"
    eventually(lambda: crash.server.http.get(undone.run).status_code == 404)
    assert (undone.values(crash.server), undone.about(crash.server)["status"]) == ({}, "idle")
    assert cancelled.done() == undone.done() == list("0123")


@each_engine
@pytest.mark.parametrize("graph", ASKING)
@pytest.mark.parametrize("durability", DURABILITIES)
def test_an_answer_is_neither_lost_nor_given_to_the_next_question(crash, engine, graph, durability):
    probe = crash.runs[engine][graph, durability]
    assert [asked["value"] for asked in probe.join(crash.server)["__interrupt__"]] == ["charge card?"]
    reply = crash.server.http.post(f"/threads/{probe.thread}/resume", json={"value": "no"})
    assert reply.json()["log"] == ["quote:yes", "charge:no"]


def test_a_stream_on_another_replica_gets_the_rest(crash):
    shown = [json.loads(event["data"]) for event in crash.events]
    assert [data.get("at", f"attempt {data.get('attempt')}") for data in shown] == [
        *("attempt 1", 0, 1, 2, 3),
        *("attempt 2", 3, 4, 5),
    ]
    ids = [int(event["id"]) for event in crash.events]
    assert ids == sorted(set(ids))
