"""A run's stream: what it holds, and that it can be taken up again anywhere."""

import json
import random
import re
import sys
import threading

import httpx
import pytest

from tests.api.support import data_of
from tests.server.streams.support import (
    EMPTY,
    MODES,
    expire,
    on_sqlite,
    opened,
    rejoin,
    started,
    stream,
    take,
    until,
)
from tests.support.system import eventually


def numbers(seen):
    return [chunk["i"] for chunk in data_of(seen, "custom")]


def test_resuming_from_any_id_gives_exactly_the_rest(http, thread):
    chance = random.Random(5)
    for modes in (MODES, ["messages"], *(chance.sample(MODES, 3) for _ in range(2))):
        live = stream(http, thread, "everything", EMPTY, modes, stream_subgraphs=True)
        run = live[0].data["run_id"]
        assert "error" not in {frame.event for frame in live}
        assert len({frame.id for frame in live}) == len(live)
        assert rejoin(http, thread, run, "-1") == live
        within_an_event = [index for index, frame in enumerate(live) if "-" in frame.id][:3]
        for index in (len(live) - 1, *within_an_event, *chance.sample(range(len(live)), min(5, len(live)))):
            assert rejoin(http, thread, run, live[index].id) == live[index + 1 :]


def test_a_reader_that_keeps_hanging_up_sees_each_event_once(http, thread, gate):
    chance = random.Random(6)
    with started(http, thread, "drip", {"n": 300, "gate": str(gate)}, "custom") as live:
        seen = take(live, 2)
    path = f"/threads/{thread}/runs/{seen[0].data['run_id']}/stream"
    while len(seen) <= 600:
        with opened(http, "GET", path, seen[-1].id) as live:
            if len(seen) > 200:
                gate.touch()
            seen += take(live, chance.randint(1, 60))
    assert numbers(seen) == list(range(600))


def test_joining_without_an_id_gives_only_new_events(http, thread, gate):
    with started(http, thread, "drip", {"n": 2, "gate": str(gate)}, "custom") as first:
        run = take(first, 3)[0].data["run_id"]
        with opened(http, "GET", f"/threads/{thread}/runs/{run}/stream") as second:
            gate.touch()
            assert numbers(second) == [2, 3]
    assert rejoin(http, thread, run, None) == []


def test_cumulative_messages_end_as_the_state_has_them(http, thread):
    seen = stream(http, thread, "everything", EMPTY, ["messages", "values"])
    final = {message["id"]: message for message in data_of(seen, "values")[-1]["messages"]}
    latest = {frame.data[0]["id"]: frame.data[0] for frame in seen if frame.event.endswith(("partial", "complete"))}
    assert [key for chunk in data_of(seen, "messages/metadata") for key in chunk] == list(latest)
    for key in ("type", "content", "tool_calls"):
        assert {id: each.get(key) for id, each in latest.items()} == {id: each.get(key) for id, each in final.items()}


def test_tools_mode_is_in_the_words_of_the_react_hook(http, thread):
    progress = data_of(stream(http, thread, "everything", EMPTY, "tools"), "tools")
    begun, ended = (each for each in progress if each["toolCallId"] == "two")
    assert (begun["event"], begun["name"], begun["input"]) == ("on_tool_start", "double", {"n": 2})
    assert (ended["event"], ended["output"]["content"]) == ("on_tool_end", "4")


def test_no_mode_shows_a_secret_or_an_internal_key(http, thread):
    config = {"configurable": {"openai_api_key": "hush-1234", "db_password": "hush-5678"}}
    seen = stream(http, thread, "fails", EMPTY, [*MODES, "events"], config=config, stream_subgraphs=True)
    assert seen[-1][:2] == ("error", {"error": "ValueError", "message": "refused [secret]"})
    assert not re.findall(r'.{0,200}(?:hush|"__pregel_\w+":).{0,50}', json.dumps(seen))
    for report in data_of(seen, "checkpoints"):
        assert report["config"]["configurable"].keys() == {"thread_id", "checkpoint_ns", "checkpoint_id"}


def test_the_log_does_not_copy_the_state_at_each_step(http, thread):
    live = stream(http, thread, "grows", {"n": 40}, ["values", "tasks", "checkpoints", "debug"], recursion_limit=50)
    assert len(data_of(live, "values")[-1]["log"]) == 40
    assert rejoin(http, thread, live[0].data["run_id"], "-1") == live
    # The results alone are 80 KB, and a copy of the state for each event would be 4 MB.
    assert http.get(f"/threads/{thread}/storage").json()["event_bytes"] < 100_000


def test_a_stalled_reader_gets_every_event(http, thread):
    with started(http, thread, "drip", {"n": 1500, "size": 10_000}, "custom") as live:
        run = next(live).data["run_id"]
        http.get(f"/threads/{thread}/runs/{run}/join")
        assert numbers(live) == list(range(3000))


@on_sqlite
def test_expired_events_are_told_and_do_not_touch_other_runs(server, http, thread, gate):
    with started(http, thread, "drip", {"n": 1, "gate": str(gate)}, "custom") as first:
        run = next(first).data["run_id"]
        body = {"assistant_id": "drip", "input": {"n": 1}, "stream_mode": "custom"}
        queued = http.post(f"/threads/{thread}/runs", json=body).json()["run_id"]
        with opened(http, "GET", f"/threads/{thread}/runs/{queued}/stream") as early:
            gate.touch()
            live = list(early)
        last = list(first)[-1]
    assert (live[0].data["run_id"], numbers(live)) == (queued, [0, 1])
    expire(server, thread, run)
    assert rejoin(http, thread, queued, "-1") == rejoin(http, thread, queued, "1") == live
    for seen in ("-1", last.id):
        refused = http.get(f"/threads/{thread}/runs/{run}/stream", headers={"Last-Event-ID": seen})
        assert (refused.status_code, "expired" in refused.json()["detail"]) == (410, True)


def test_a_stream_ends_with_its_run_however_that_ends(http, thread, gate):
    with started(http, thread, "drip", {"n": 1, "gate": str(gate)}, "custom") as running:
        run = take(running, 2)[0].data["run_id"]
        with started(http, thread, "drip", {"n": 1}, "custom") as waiting:
            queued = http.get(f"/threads/{thread}/runs").json()[0]["run_id"]
            http.post(f"/threads/{thread}/runs/{queued}/cancel")
            assert list(waiting) == []
        with opened(http, "GET", f"/threads/{thread}/runs/{run}/stream", "9" * 18) as ahead:
            http.post(f"/threads/{thread}/runs/{run}/cancel?action=rollback")
            assert list(running) == list(ahead) == []
    with started(http, thread, "drip", {"n": 1, "gate": str(gate)}, "custom") as running:
        take(running, 2)
        http.delete(f"/threads/{thread}")
        assert "deleted" in list(running)[-1].data["message"]


def test_a_filter_survives_reconnecting(http, thread):
    run = stream(http, thread, "drip", {"n": 1}, ["custom", "values"])[0].data["run_id"]
    location = http.get(f"/threads/{thread}/runs/{run}/stream?stream_mode=custom").headers["location"]
    with opened(http, "GET", location, "-1") as seen:
        assert [frame.event for frame in seen] == ["metadata", "custom", "custom"]


def test_a_malformed_id_is_refused(http, thread):
    run = stream(http, thread, "drip", {"n": 1}, "custom")[0].data["run_id"]
    assert http.get(f"/threads/{thread}/runs/{run}/stream", headers={"Last-Event-ID": "1.5"}).status_code == 422


def test_tokens_streamed_before_a_cancel_can_be_fetched(http, thread, gate):
    with started(http, thread, "stalls", {"log": [], "gate": str(gate)}, ["messages-tuple", "custom"]) as live:
        seen = until(live, lambda frame: frame.event == "messages" and frame.data[0]["content"] == "w39 ")
    path = f"/threads/{thread}/runs/{seen[0].data['run_id']}"
    eventually(lambda: "w39" in http.get(f"{path}/partial").text)
    http.post(f"{path}/cancel?wait=1")
    output = http.get(f"{path}/partial").json()
    [message] = output["messages"]
    assert (message["partial"], message["type"], message["id"]) == (True, "ai", seen[-1].data[0]["id"])
    assert message["content"] == "".join(f"w{index} " for index in range(40))
    assert (output["status"], output["custom"], output["custom_count"]) == ("interrupted", data_of(seen, "custom"), 2)
    http.post(f"/threads/{thread}/state", json={"values": {"messages": [message]}}).raise_for_status()
    assert http.get(f"{path}/partial").json()["messages"] == []


def test_a_stream_outlasts_a_database_restart(serve, stream_project, own_postgres):
    http = serve(stream_project(), own_postgres.url).http
    thread = http.post("/threads", json={}).json()["thread_id"]
    with started(http, thread, "drip", {"n": 1500, "size": 10_000}, "custom") as live:
        run = next(live).data["run_id"]
        http.get(f"/threads/{thread}/runs/{run}/join")
        own_postgres.crash()
        restart = threading.Timer(1, own_postgres.start)
        restart.start()
        seen = numbers(live)
        restart.join()
    assert seen == list(range(3000))


def test_a_wait_that_another_servers_shutdown_cuts_short_breaks(serve, stream_project, gate):
    config = stream_project()
    (config.parent / "mounted.py").write_text(
        "from pathlib import Path\n"
        "from stepwell.api import create_app\n"
        "from stepwell.registry.project import load_project\n"
        "app = create_app(load_project(Path('stepwell.json')))\n"
    )
    server = serve(None, None, cwd=config.parent, command=[sys.executable, "-m", "uvicorn", "mounted:app"])
    body = {"assistant_id": "drip", "input": {"n": 1, "gate": str(gate)}}
    with server.http.stream("POST", "/runs/wait", json=body) as response:
        server.process.terminate()
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()
