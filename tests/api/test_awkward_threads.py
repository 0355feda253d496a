"""Threads whose values, code or questions do not stay tidy."""

import pytest
from httpx import HTTPStatusError

from tests.api.support import EMPTY


def question(result):
    [asked] = result["__interrupt__"]
    return asked


def test_a_question_outlives_edits_and_its_answer_counts_once(client, thread):
    client.runs.wait(thread, "deployed", input=EMPTY)
    date = question(client.runs.wait(thread, "deployed", command={"resume": "Ann"}))
    for edit in ("one", "two"):
        client.threads.update_state(thread, {"log": [edit]})
        assert client.threads.get_state(thread)["interrupts"] == [date]

    answer = {"resume": {date["id"]: "May"}}
    assert question(client.runs.wait(thread, "deployed", command=answer))["value"] == "place?"
    with pytest.raises(HTTPStatusError, match="409"):
        client.runs.wait(thread, "deployed", command=answer)
    done = client.runs.wait(thread, "deployed", command={"resume": "Oslo"})
    assert done == {"log": ["before", "one", "two", "Ann", "May", "Oslo"]}


def test_a_paused_subgraph_is_edited_and_answered_at_its_own_latest_checkpoint(client, thread):
    client.runs.wait(thread, "nested_ask", input={"text": "x"})
    paused_at = client.threads.get_state(thread, subgraphs=True)["tasks"][0]["state"]["checkpoint"]
    edited = client.threads.update_state(thread, {"text": "edited"}, checkpoint=paused_at)["checkpoint"]
    with pytest.raises(HTTPStatusError, match="409"):
        client.runs.wait(thread, "nested_ask", command={"resume": "?"}, checkpoint=paused_at)
    assert client.runs.wait(thread, "nested_ask", command={"resume": "!"}, checkpoint=edited) == {"text": "edited!"}


@pytest.mark.parametrize(("change", "named"), [({"node": "review"}, "'approve'"), ({"broken": True}, "factory broke")])
def test_under_changed_code_a_thread_is_readable_and_keeps_its_pause(client, http, thread, change, named):
    asked = question(client.runs.wait(thread, "deployed", input=EMPTY))
    failed = http.post(f"/threads/{thread}/resume", json={"value": "Ann", "config": {"configurable": change}})
    assert named in failed.json()["__error__"]["message"]

    state = client.threads.get_state(thread)
    assert (state["values"], state["next"], state["interrupts"]) == ({"log": ["before"]}, ["approve"], [asked])
    assert client.threads.get_history(thread)[0]["values"] == state["values"]
    assert client.threads.search(ids=[thread])[0]["values"] == state["values"]
    assert question(client.runs.wait(thread, "deployed", command={"resume": "Ann"}))["value"] == "date?"


def test_an_invalid_write_can_be_seen_and_repaired(client, http, thread):
    failed = http.post(f"/threads/{thread}/runs/wait", json={"assistant_id": "aging", "input": {"age": 1}})
    assert "age" in failed.json()["__error__"]["message"]
    assert [task["name"] for task in client.threads.get_state(thread)["tasks"]] == ["grow"]
    assert client.threads.get_history(thread)[0]["values"] == {"age": "old"}
    client.threads.update_state(thread, {"age": 3}, as_node="spoil")
    assert client.runs.wait(thread, "aging") == {"age": 4}


def test_a_value_that_cannot_be_shown_hides_nothing_else(client, thread):
    shown = {"value": {"model": None, "1": "2020-01-02T00:00:00+00:00"}}
    assert client.runs.wait(thread, "awkward", input={"value": ""}) == shown
    assert client.threads.get(thread)["values"] == client.threads.get_history(thread)[0]["values"] == shown


@pytest.mark.parametrize(("value", "error"), [("unspeakable", "Unspeakable"), ("exit", "SystemExit")])
def test_any_exception_fails_only_its_run(http, value, error):
    failed = http.post("/runs/wait", json={"assistant_id": "awkward", "input": {"value": value}})
    assert failed.json()["__error__"]["error"] == error


def test_a_tools_error_does_not_quote_a_secret(client, thread):
    config, modes = {"configurable": {"api_key": "example-key"}}, ["tools", "tasks", "debug", "events"]
    parts = list(client.runs.stream(thread, "leaky", input={"messages": []}, config=config, stream_mode=modes))
    for shown in (parts, client.threads.get_history(thread), client.threads.get(thread)):
        assert "refused [secret]" in str(shown)
        assert "example-key" not in str(shown)


def test_a_run_and_its_states_name_their_own_graph_and_thread(client, thread):
    for graph in ("steps", "custom"):
        client.runs.wait(thread, graph, input=EMPTY)
    assert [run["metadata"]["graph_id"] for run in client.runs.list(thread)] == ["custom", "steps"]
    history = client.threads.get_history(thread, metadata={"thread_id": thread})
    assert {state["metadata"]["thread_id"] for state in history} == {thread}


@pytest.mark.parametrize("context", [None, {}, {"undeclared": 1}])
def test_a_context_that_needs_nothing_gets_its_defaults(client, context):
    assert client.runs.wait(None, "echo_context", input={}, context=context) == {"seen": {"tone": "plain"}}


def test_a_thread_can_be_seeded_with_a_command(client):
    update = {"values": None, "command": {"update": {"log": ["seed"]}, "goto": "b"}, "as_node": "a"}
    thread = client.threads.create(graph_id="steps", supersteps=[{"updates": [update]}])
    assert client.runs.wait(thread["thread_id"], "steps") == {"log": ["seed", "b"]}
