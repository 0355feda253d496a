"""Threads, foreground runs, state, history, interrupts and errors."""

from datetime import datetime

import pytest
from langgraph_sdk.errors import ConflictError, NotFoundError

from tests.api.support import EMPTY, new_id, payload


def test_health_and_info(http):
    assert http.get("/ok").status_code == 200
    assert isinstance(http.get("/info").json()["flags"], dict)


def test_create_and_get_thread(client):
    made = client.threads.create(metadata={"k": "v"})
    got = client.threads.get(made["thread_id"])
    assert (got["thread_id"], got["status"], got["metadata"]["k"]) == (made["thread_id"], "idle", "v")
    assert datetime.fromisoformat(got["created_at"]).tzinfo is not None


def test_thread_id_conflict_and_do_nothing(client):
    thread = new_id()
    assert client.threads.create(thread_id=thread, metadata={"n": 1})["thread_id"] == thread
    with pytest.raises(ConflictError):
        client.threads.create(thread_id=thread)
    again = client.threads.create(thread_id=thread, metadata={"n": 2}, if_exists="do_nothing")
    assert again["metadata"]["n"] == 1


def test_deleted_thread_is_404_with_a_message(client, thread):
    client.threads.delete(thread)
    for read in (client.threads.get, client.threads.get_state, client.threads.get_history):
        with pytest.raises(NotFoundError) as caught:
            read(thread)
        body = caught.value.body
        assert isinstance(body.get("detail") or body.get("message"), str)


def test_search_threads_newest_first_with_paging(client, tag):
    ids = [client.threads.create(metadata={"tag": tag})["thread_id"] for _ in range(3)]

    def found(**options):
        return [t["thread_id"] for t in client.threads.search(metadata={"tag": tag}, **options)]

    assert found() == ids[::-1]
    assert found(sort_by="created_at", sort_order="asc", limit=2, offset=1) == ids[1:]


def test_count_threads(client, tag):
    for _ in range(2):
        client.threads.create(metadata={"tag": tag})
    assert client.threads.count(metadata={"tag": tag}) == 2
    assert client.threads.count(metadata={"tag": tag}, status="busy") == 0


def test_search_threads_by_ids_with_select(client, thread):
    rows = client.threads.search(ids=[thread], select=["thread_id", "status"])
    assert rows == [{"thread_id": thread, "status": "idle"}]


def test_copy_thread_is_independent(client, thread):
    client.runs.wait(thread, "steps", input=EMPTY)
    copy = client.threads.copy(thread)["thread_id"]
    client.threads.delete(thread)
    assert client.threads.get_state(copy)["values"] == {"log": ["a", "b"]}
    assert len(client.threads.get_history(copy)) == 4


def test_prune_deletes_threads(client, thread):
    assert client.threads.prune([thread]) == {"pruned_count": 1}
    with pytest.raises(NotFoundError):
        client.threads.get(thread)


def test_create_thread_with_supersteps(client):
    seed = [{"updates": [{"values": {"log": ["seed"]}, "as_node": "a"}]}]
    thread = client.threads.create(graph_id="steps", supersteps=seed)["thread_id"]
    state = client.threads.get_state(thread)
    assert (state["values"], state["next"]) == ({"log": ["seed"]}, ["b"])


def test_new_thread_has_empty_state_and_history(client, thread):
    state = client.threads.get_state(thread)
    assert (state["values"], state["next"], state["tasks"]) == ({}, [], [])
    assert client.threads.get_history(thread) == []


def test_stream_defaults_to_values_after_metadata(client, thread):
    parts = list(client.runs.stream(thread, "steps", input=EMPTY))
    assert parts[0].event == "metadata"
    assert parts[0].data["run_id"] == client.runs.list(thread)[0]["run_id"]
    assert payload(parts) == [("values", {"log": log}) for log in ([], ["a"], ["a", "b"])]


def test_stream_updates(client, thread):
    parts = client.runs.stream(thread, "steps", input=EMPTY, stream_mode="updates")
    assert payload(parts) == [("updates", {"a": {"log": ["a"]}}), ("updates", {"b": {"log": ["b"]}})]


def test_history_is_a_chain_newest_first(client, thread):
    client.runs.wait(thread, "steps", input=EMPTY)
    history = client.threads.get_history(thread)
    assert [s["next"] for s in history] == [[], ["b"], ["a"], ["__start__"]]
    assert [s["metadata"]["step"] for s in history] == [2, 1, 0, -1]
    assert [s["metadata"]["source"] for s in history] == ["loop", "loop", "loop", "input"]
    ids = [s["checkpoint"]["checkpoint_id"] for s in history]
    assert [s["parent_checkpoint"]["checkpoint_id"] for s in history[:-1]] == ids[1:]
    assert history[-1]["parent_checkpoint"] is None
    assert ids == sorted(ids, reverse=True)  # the JS branch view orders ids as strings
    assert client.threads.get_state(thread)["checkpoint"]["checkpoint_id"] == ids[0]


def test_history_limit_before_and_metadata(client, thread):
    client.runs.wait(thread, "steps", input=EMPTY)

    def steps(**options):
        return [s["metadata"]["step"] for s in client.threads.get_history(thread, **options)]

    cursor = client.threads.get_history(thread, limit=2)[-1]["checkpoint"]
    assert steps(limit=2) == [2, 1]
    assert steps(before={"configurable": cursor}) == [0, -1]
    assert steps(metadata={"source": "input"}) == [-1]


def test_update_state_as_node_then_continue(client, thread):
    client.runs.wait(thread, "steps", input=EMPTY)
    written = client.threads.update_state(thread, {"log": ["x"]}, as_node="a")["checkpoint"]
    state = client.threads.get_state(thread)
    assert state["checkpoint"]["checkpoint_id"] == written["checkpoint_id"]
    assert (state["next"], state["metadata"]["source"]) == (["b"], "update")
    assert client.runs.wait(thread, "steps") == {"log": ["a", "b", "x", "b"]}


def test_run_from_an_old_checkpoint_forks(client, thread):
    client.runs.wait(thread, "steps", input=EMPTY)
    head, middle, *_ = client.threads.get_history(thread)
    where = {k: v for k, v in middle["checkpoint"].items() if k != "thread_id"}  # as useStream does
    forked = client.runs.wait(thread, "steps", input={"log": ["x"]}, checkpoint=where)
    assert forked == {"log": ["a", "x", "a", "b"]}
    assert client.threads.get_state(thread)["values"] == forked
    assert client.threads.get_state(thread, head["checkpoint"])["values"] == {"log": ["a", "b"]}


def test_interrupt_shows_in_result_and_state(client, thread):
    result = client.runs.wait(thread, "ask", input=EMPTY)
    [raised] = result.pop("__interrupt__")
    assert (result, raised["value"]) == ({"log": ["before"]}, {"question": "ok?"})
    state = client.threads.get_state(thread)
    [task] = state["tasks"]
    assert (state["next"], task["name"]) == (["ask"], "ask")
    assert [i["id"] for i in task["interrupts"]] == [i["id"] for i in state["interrupts"]] == [raised["id"]]
    assert client.threads.get(thread)["status"] == "interrupted"


def test_paused_run_is_a_success_and_thread_lists_its_interrupts(client, thread):
    client.runs.wait(thread, "ask", input=EMPTY)
    assert client.runs.list(thread)[0]["status"] == "success"
    [task] = client.threads.get_state(thread)["tasks"]
    by_task = client.threads.get(thread)["interrupts"]
    assert [i["value"] for i in by_task[task["id"]]] == [{"question": "ok?"}]


def test_resume_with_an_update(client, thread):
    client.runs.wait(thread, "ask", input=EMPTY)
    result = client.runs.wait(thread, "ask", command={"resume": "y", "update": {"log": ["u"]}})
    assert result == {"log": ["before", "u", "answer:y", "after"]}


def test_resume_as_agent_chat_ui_sends_it(client, thread):
    """It adds `input: {}` and the head checkpoint; neither may restart or fork the graph."""
    client.runs.wait(thread, "ask", input=EMPTY)
    head = {"checkpoint_id": client.threads.get_state(thread)["checkpoint"]["checkpoint_id"], "checkpoint_ns": ""}
    result = client.runs.wait(thread, "ask", input={}, checkpoint=head, command={"resume": "y"})
    assert result == {"log": ["before", "answer:y", "after"]}


def test_resume_parallel_interrupts_by_id(client, thread):
    raised = client.runs.wait(thread, "ask_two", input=EMPTY)["__interrupt__"]
    answers = {i["id"]: i["value"].upper() for i in raised}
    assert len(answers) == 2
    result = client.runs.wait(thread, "ask_two", command={"resume": answers})
    assert sorted(result["log"]) == ["left:LEFT", "right:RIGHT"]


@pytest.mark.parametrize("pause", [{"interrupt_before": ["b"]}, {"interrupt_after": ["a"]}], ids=["before", "after"])
def test_static_breakpoint(client, thread, pause):
    assert client.runs.wait(thread, "steps", input=EMPTY, **pause)["log"] == ["a"]
    assert client.threads.get(thread)["status"] == "interrupted"
    assert client.runs.wait(thread, "steps") == {"log": ["a", "b"]}


def test_failure_in_wait(client, thread):
    result = client.runs.wait(thread, "fail", input=EMPTY, raise_error=False)
    assert (result["__error__"]["error"], result["__error__"]["message"]) == ("ValueError", "boom")


def test_failure_in_stream_and_state(client, thread):
    event, error = payload(client.runs.stream(thread, "fail", input=EMPTY))[-1]
    assert (event, error["error"], error["message"]) == ("error", "ValueError", "boom")
    assert client.runs.list(thread)[0]["status"] == client.threads.get(thread)["status"] == "error"
    state = client.threads.get_state(thread)
    assert (state["values"], state["next"]) == ({"log": ["a"]}, ["boom"])
    assert "boom" in state["tasks"][0]["error"]


def test_run_on_missing_thread(client):
    thread = new_id()
    with pytest.raises(NotFoundError):
        client.runs.create(thread, "steps", input=EMPTY)
    assert client.runs.wait(thread, "steps", input=EMPTY, if_not_exists="create") == {"log": ["a", "b"]}
    assert client.threads.get(thread)["thread_id"] == thread


def test_bad_run_requests_are_refused(http, thread):
    def status(**body):
        return http.post(f"/threads/{thread}/runs", json={"input": EMPTY, **body}).status_code

    assert status() == 422
    assert status(assistant_id=new_id()) == 404
    assert status(assistant_id="no_such_graph") in (404, 422)
    assert status(assistant_id="steps", stream_mode=["no_such_mode"]) == 422  # JS retries on 422 only
