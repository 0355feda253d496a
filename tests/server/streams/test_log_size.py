"""Whatever repeats the state in a stream is stored as a reference, and replays as it was sent."""

import asyncio

import pytest
from sqlalchemy import select

from stepwell.checkpoint.envelope import unseal
from stepwell.db import open_database
from stepwell.db.schema.runs import events
from tests.api.support import data_of
from tests.server.streams.graphs import noise
from tests.server.streams.support import MODES, opened, rejoin, stream, until

TURNS, NEW_BYTES = 24, 4000


def turn(number):
    return {"messages": [{"role": "user", "content": f"turn {number}"}]}


def assert_steady(sizes):
    early, late = sizes[TURNS // 2 - 1] - sizes[TURNS // 4 - 1], sizes[-1] - sizes[-1 - TURNS // 4]
    assert late < 1.25 * early
    assert late / (TURNS // 4) < 3 * NEW_BYTES


def logged(http, thread):
    return http.get(f"/threads/{thread}/storage").json()["event_bytes"]


@pytest.mark.parametrize("modes", [["updates"], MODES], ids=["updates", "all"])
def test_a_late_turn_logs_no_more_than_an_early_one(http, thread, modes):
    sizes = []
    for number in range(TURNS):
        live = stream(http, thread, "retells", turn(number), modes, stream_subgraphs=True)
        sizes.append(logged(http, thread))
    assert_steady(sizes)
    [rewritten] = [update["rewrite"] for update in data_of(live, "updates") if "rewrite" in update]
    assert rewritten["messages"][TURNS]["additional_kwargs"] == {"seen": 2 * TURNS}
    assert rejoin(http, thread, live[0].data["run_id"], "-1") == live


@pytest.mark.parametrize("options", [{"stream_mode": ["events"]}, {"durability": "exit"}], ids=["events", "exit"])
def test_runs_that_report_states_of_no_checkpoint_log_only_what_is_new(http, thread, options):
    sizes, modes = [], options.get("stream_mode", ["values", "updates"])
    for number in range(TURNS):
        live = stream(http, thread, "chats", turn(number), modes, **options)
        sizes.append(logged(http, thread))
    assert_steady(sizes)
    assert rejoin(http, thread, live[0].data["run_id"], "-1") == live


def test_commands_log_only_what_is_new(http, thread):
    sizes = []
    for number in range(TURNS):
        command = {"id": 1, "method": "run.start", "params": {"assistant_id": "retells", "input": turn(number)}}
        started = http.post(f"/threads/{thread}/commands", json=command).json()
        final = http.get(f"/threads/{thread}/runs/{started['result']['run_id']}/join").json()
        sizes.append(logged(http, thread))
    assert_steady(sizes)
    subscription = {"channels": ["updates"], "since": started["meta"]["applied_through_seq"], "depth": 0}
    with opened(http, "POST", f"/threads/{thread}/stream/events", json=subscription) as seen:
        updates = [
            each.data["params"]["data"] for each in until(seen, lambda e: e.data["params"]["data"]["node"] == "file")
        ]
    assert [update["node"] for update in updates] == ["child", "rewrite", "file"]
    assert updates[1]["values"] == {key: final[key] for key in ("messages", "files", "story")}


def test_history_has_each_steps_result(client, thread):
    for number in range(3):
        final = client.runs.wait(thread, "retells", input=turn(number))
    history = client.threads.get_history(thread, limit=4)
    results = {task["name"]: task["result"] for state in history for task in state["tasks"]}
    assert results["file"] == {"pages": final["pages"][-1:]}
    assert results["rewrite"]["story"] == final["story"]
    assert history[0]["values"] == final
    assert len(final["pages"]) == 3


def stored_events(server, thread):
    async def read():
        database, query = open_database(server.database_url), select(events.c.data).where(events.c.thread_id == thread)
        rows = await database.read(lambda connection: connection.scalars(query).all())
        await database.close()
        return b"".join(map(unseal, rows))

    return asyncio.run(read())


@pytest.mark.parametrize("graph", ["signs_in", "connects"])
def test_what_a_model_hides_is_neither_sent_nor_logged(server, http, thread, graph):
    live = stream(http, thread, graph, {"story": "".join(map(noise, range(6)))}, ["values", "updates", "tasks"])
    assert "'card': '*11'" in repr(live)
    for seen in (repr(live).encode(), stored_events(server, thread)):
        assert b"hunter2" not in seen
        assert b"4111111111111111" not in seen
    assert rejoin(http, thread, live[0].data["run_id"], "-1") == live


def test_a_subgraph_may_save_nothing(client, thread):
    assert client.runs.wait(thread, "forgets", input={"log": []})["messages"][0]["content"] == "f0 f1 "


@pytest.mark.parametrize("server", ["postgres-langgraph"], indirect=True)
def test_tasks_that_share_a_subgraphs_namespace_keep_their_writes(client, thread):
    client.runs.wait(thread, "binds", input={"pages": []})
    history = client.threads.get_history(thread, limit=30, checkpoint={"checkpoint_ns": "bind"})
    # Whether a task starts from a sibling's checkpoint is a race in LangGraph, so each step is checked by itself.
    states = {state["checkpoint"]["checkpoint_id"]: state for state in history}
    steps = [(states[s["parent_checkpoint"]["checkpoint_id"]], s) for s in history if s["metadata"]["source"] == "loop"]
    assert len(steps) == 9
    for before, after in steps:
        assert after["values"]["pages"] == before["values"]["pages"] + before["tasks"][0]["result"]["pages"]
