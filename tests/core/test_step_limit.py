"""The server's default here is 200, and its ceiling 1000."""

import pytest


def limit_seen(http, assistant, **body):
    return http.post("/runs/wait", json={"assistant_id": assistant, "input": {}, **body}).json()["value"]


def test_request_beats_assistant_beats_graph_beats_server(client, http):
    assistant = client.assistants.create("bound", {"recursion_limit": 50})["assistant_id"]
    assert [limit_seen(http, name) for name in ("budget", "bound", assistant)] == [200, 80, 50]
    assert limit_seen(http, assistant, recursion_limit=30) == 30
    assert limit_seen(http, assistant, config={"recursion_limit": 31}) == 31
    assert limit_seen(http, "nested", recursion_limit=7, config={"recursion_limit": 7}) == 7


@pytest.mark.parametrize(
    "body",
    [
        *({"recursion_limit": limit} for limit in (0, -1, "many", "5", 2.5, True, 1001, 10**30)),
        {"config": {"recursion_limit": 0}},
        {"config": {"configurable": {"recursion_limit": 5}}},
        {"recursion_limit": 5, "config": {"recursion_limit": 6}},
    ],
)
def test_a_bad_limit_is_refused(client, http, thread, body):
    reply = http.post(f"/threads/{thread}/runs", json={"assistant_id": "five", "input": {}, **body})
    assert (reply.status_code, "recursion_limit" in reply.json()["detail"]) == (422, True)
    assert client.runs.list(thread) == []


@pytest.mark.parametrize(("body", "words"), [({}, ("200", "server")), ({"recursion_limit": 3}, ("3", "request"))])
def test_the_error_gives_the_limit_its_source_and_the_pending_node(http, body, words):
    error = http.post("/runs/wait", json={"assistant_id": "endless", "input": {}, **body}).json()["__error__"]
    assert error["error"] == "GraphRecursionError"
    assert all(word in error["message"] for word in (*words, "spin"))


def test_exactly_enough_steps_succeed_and_too_few_lose_nothing(client, http, thread):
    assert client.runs.wait(None, "five", input={}, config={"recursion_limit": 5})["log"] == list("abcde")
    client.runs.wait(thread, "five", input={}, config={"recursion_limit": 2}, raise_error=False)
    stopped = client.threads.get(thread)
    assert (stopped["status"], stopped["values"]) == ("error", {"log": ["a", "b"]})
    assert http.post(f"/threads/{thread}/resume", json={"recursion_limit": 3}).json()["log"] == list("abcde")
    assert client.threads.get(thread)["status"] == "idle"
