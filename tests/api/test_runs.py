"""Background runs, cancelling, multitask strategies, disconnects and reconnects."""

import time

import pytest
from langgraph_sdk.errors import ConflictError, NotFoundError

from tests.api.support import EMPTY, frames, payload
from tests.support.system import eventually

FIRST_RUN = ["1", "first", "done"]
SECOND_RUN = ["2", "first", "done"]


def status(client, thread, run):
    return client.runs.get(thread, run)["status"]


def test_create_then_join(client, thread):
    announced = []
    run = client.runs.create(thread, "steps", input=EMPTY, metadata={"k": 1}, on_run_created=announced.append)
    assert (run["status"], run["thread_id"], run["metadata"]["k"]) == ("pending", thread, 1)
    assert announced == [{"run_id": run["run_id"], "thread_id": thread}]
    assert client.runs.join(thread, run["run_id"]) == {"log": ["a", "b"]}
    assert status(client, thread, run["run_id"]) == "success"


def test_list_newest_first_and_delete(client, thread):
    ids = []
    for graph in ("steps", "fail"):
        ids.append(client.runs.create(thread, graph, input=EMPTY)["run_id"])
        client.runs.join(thread, ids[-1])
    assert [r["run_id"] for r in client.runs.list(thread)] == ids[::-1]
    assert [r["run_id"] for r in client.runs.list(thread, status="success")] == ids[:1]
    client.runs.delete(thread, ids[0])
    with pytest.raises(NotFoundError):
        client.runs.get(thread, ids[0])


def test_busy_while_running(client, thread, gate):
    run = gate.start()
    assert client.threads.get(thread)["status"] == "busy"
    assert [r["run_id"] for r in client.runs.list(thread, status="running")] == [run]
    with pytest.raises(ConflictError):
        client.threads.update_state(thread, {"log": ["x"]}, as_node="first")


def test_cancel_with_rollback_erases_the_run(client, thread, gate):
    client.runs.cancel(thread, gate.start(), wait=True, action="rollback")
    eventually(lambda: client.runs.list(thread) == [], seconds=3)
    assert client.threads.get_history(thread) == []


def test_cancel_many(client, thread, gate):
    run = gate.start()
    client.runs.cancel_many(thread_id=thread, run_ids=[run])
    eventually(lambda: status(client, thread, run) == "interrupted")


def test_delayed_run_stays_pending_and_can_be_cancelled(client, thread):
    run = client.runs.create(thread, "steps", input=EMPTY, after_seconds=60)["run_id"]
    time.sleep(1.2)
    assert status(client, thread, run) == "pending"
    client.runs.cancel(thread, run)
    eventually(lambda: status(client, thread, run) == "interrupted")
    assert client.threads.get_history(thread) == []


def test_multitask_reject(client, thread, gate):
    run = gate.start()
    with pytest.raises(ConflictError):
        client.runs.create(thread, "gated", input={"log": ["2"]}, multitask_strategy="reject")
    gate.open()
    assert client.runs.join(thread, run) == {"log": FIRST_RUN}


def test_multitask_interrupt(client, thread, gate):
    first = gate.start()
    result = client.runs.wait(thread, "gated", input={"log": ["2"]}, multitask_strategy="interrupt")
    assert result == {"log": ["1", "first", *SECOND_RUN]}
    assert status(client, thread, first) == "interrupted"


def test_multitask_rollback(client, thread, gate):
    first = gate.start()
    result = client.runs.wait(thread, "gated", input={"log": ["2"]}, multitask_strategy="rollback")
    assert result == {"log": SECOND_RUN}
    with pytest.raises(NotFoundError):
        client.runs.get(thread, first)


def test_pending_runs_expose_their_input(client, thread):
    """The JS queue view rebuilds itself from this listing after a page load."""
    run = client.runs.create(thread, "steps", input={"log": ["queued"]}, after_seconds=60)["run_id"]
    [row] = client.runs.list(thread, status="pending", select=["run_id", "kwargs", "created_at"])
    client.runs.cancel(thread, run)
    assert (row["run_id"], row["kwargs"]["input"]) == (run, {"log": ["queued"]})


def test_stateless_run_keeps_its_thread_only_on_request(client):
    kept = client.runs.create(None, "steps", input=EMPTY, on_completion="keep")
    assert client.runs.join(kept["thread_id"], kept["run_id"]) == {"log": ["a", "b"]}
    dropped = client.runs.create(None, "steps", input=EMPTY)
    eventually(lambda: client.http.client.get(f"/threads/{dropped['thread_id']}").status_code == 404)
    assert client.threads.get(kept["thread_id"])["status"] == "idle"


@pytest.mark.parametrize(("route", "rejoin"), [("stream", "stream"), ("wait", "join")])
def test_location_headers(http, thread, route, rejoin):
    response = http.post(f"/threads/{thread}/runs/{route}", json={"assistant_id": "steps", "input": EMPTY})
    [run] = http.get(f"/threads/{thread}/runs").json()
    path = f"/threads/{thread}/runs/{run['run_id']}"
    assert response.headers["content-location"] == path
    assert response.headers["location"].partition("?")[0] == f"{path}/{rejoin}"


def hang_up_mid_run(http, thread, gate, **body):
    """Stream a gated run until it is held, then drop the connection."""
    body |= {"assistant_id": "gated", "input": {"log": ["1"]}, "config": gate.config}
    with http.stream("POST", f"/threads/{thread}/runs/stream", json=body) as response:
        events = frames(response)
        run = next(events).data["run_id"]
        last = next(f for f in events if f.data == {"log": ["1", "first"]})
    return run, last


def test_on_disconnect_cancel(client, http, thread, gate):
    run, _ = hang_up_mid_run(http, thread, gate, on_disconnect="cancel")
    eventually(lambda: status(client, thread, run) == "interrupted")


def test_run_survives_disconnect_by_default(client, http, thread, gate):
    run, _ = hang_up_mid_run(http, thread, gate)
    time.sleep(0.5)
    gate.open()
    assert client.runs.join(thread, run) == {"log": FIRST_RUN}


def test_reconnect_with_last_event_id_gets_only_what_was_missed(client, http, thread, gate):
    run, last = hang_up_mid_run(http, thread, gate, stream_resumable=True, on_disconnect="continue")
    assert last.id
    gate.open()
    client.runs.join(thread, run)
    missed = client.runs.join_stream(thread, run, last_event_id=last.id)
    assert payload(missed) == [("values", {"log": FIRST_RUN})]


def test_join_stream_filters_by_mode(client, thread, gate):
    run = gate.start(stream_resumable=True, stream_mode=["values", "updates"])
    gate.open()
    parts = client.runs.join_stream(thread, run, last_event_id="-1", stream_mode="updates")
    assert payload(parts) == [("updates", {"first": {"log": ["first"]}}), ("updates", {"hold": {"log": ["done"]}})]
