"""Whatever repeats the state in a stream is stored as a reference, and replays as it was sent."""

import pytest

from tests.api.support import data_of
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
