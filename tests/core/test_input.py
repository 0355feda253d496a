"""Requests as people really send them work, and bad ones get a quick, readable refusal."""

import json
import math

import pytest

AWKWARD = ["page\x00two", "cut \ud83e", "line\r\nbreak", 'owner\'s "team"; --', "é🙂"]


def post(http, path, body):
    """ASCII escapes let a lone surrogate through, as a browser's JSON.stringify does."""
    return http.post(path, content=json.dumps(body))


@pytest.mark.parametrize("text", AWKWARD, ids=ascii)
def test_awkward_text_comes_back_unchanged(http, text):
    thread = post(http, "/threads", {"metadata": {text: text}}).json()["thread_id"]
    value = {text: [text]}
    body = {"assistant_id": "echo", "input": {"value": value}, "metadata": {"m": text}, "context": {text: text}}
    assert post(http, f"/threads/{thread}/runs/wait", body).json()["log"] == [value]
    assert http.get(f"/threads/{thread}/state").json()["values"]["log"] == [value]
    assert http.get(f"/threads/{thread}/runs").json()[0]["kwargs"]["input"] == {"value": value}
    [found] = post(http, "/threads/search", {"metadata": {text: text}, "ids": [thread]}).json()
    assert found["metadata"][text] == text
    failed = post(http, f"/threads/{thread}/runs/wait", {"assistant_id": "fails", "input": {"value": text}})
    assert failed.json()["__error__"]["message"] == http.get(f"/threads/{thread}").json()["error"]["message"] == text


def test_awkward_numbers_keep_their_value_and_type(http, thread):
    sent = [-0.0, 3e25, 10**30, 2**63, 1.0, math.nan, math.inf]
    reply = post(http, f"/threads/{thread}/runs/wait", {"assistant_id": "echo", "input": {"value": sent}})
    for values in (reply.json(), http.get(f"/threads/{thread}/state").json()["values"]):
        assert repr(values["value"]) == repr([*sent[:5], None, None])


@pytest.mark.parametrize(
    ("encoding", "headers"),
    [
        ("utf-8", {"content-type": "application/x-www-form-urlencoded"}),
        ("utf-8-sig", {"content-type": "application/json; charset=utf-8"}),
        ("utf-16", {"content-type": "text/plain"}),
        ("utf-16-be", {}),
    ],
)
def test_a_body_as_editors_save_it(http, thread, encoding, headers):
    text = json.dumps({"assistant_id": "echo", "input": {"value": "é"}}, indent=2, ensure_ascii=False) + "\n"
    content = text.replace("\n", "\r\n").encode(encoding)
    assert http.post(f"/threads/{thread.upper()}/runs/wait/", content=content, headers=headers).json()["log"] == ["é"]


def test_no_body_nulls_and_unknown_fields(http):
    assert http.post("/threads").json()["metadata"] == {}
    body = {"assistant_id": "echo", "input": {"value": 1}, "config": None, "stream_mode": None, "from_the_future": 1}
    assert http.post("/runs/wait", json=body).json()["log"] == [1]


@pytest.mark.parametrize(
    ("path", "content", "status", "named"),
    [
        ("/threads", '{"metadata": }', 422, "line 1 column 14"),
        ("/threads", b"\xff\xfe\xfd", 422, "not JSON"),
        ("/threads", "[]", 422, "body"),
        ("/threads", '{"thread_id": "seven"}', 422, "thread_id"),
        ("/threads", '{"metadata": {"a": %s}}' % ("[" * 101 + "]" * 101), 422, "max_json_depth"),
        ("/threads", "[" * 100_000, 422, "max_json_depth"),
        ("/threads", '{"metadata": {"a": "%s"}}' % ("x" * 70_000), 422, "max_metadata_bytes"),
        ("/threads/search", '{"sort_by": "id; DROP TABLE x"}', 422, "sort_by"),
        ("/threads/search", '{"limit": 1001}', 422, "max_page_size"),
        ("/runs/batch", json.dumps([{"assistant_id": "echo"}] * 1001), 422, "max_batch_size"),
        ("/runs/wait", '{"assistant_id": "ghost"}', 422, "echo"),
        ("/runs/wait", '{"assistant_id": "echo", "checkpoint": {"checkpoint_ns": "\\u0000"}}', 422, "checkpoint_ns"),
        ("/runs/wait", '{"assistant_id": "echo", "config": {"configurable": {"checkpoint_id": 7}}}', 422, "checkpoint"),
        ("/threads/search", '{"values": {"a": "%s"}}' % ("x" * 70_000), 422, "values is larger"),
        ("/nowhere", "{}", 404, "Not Found"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_refusal_names_its_cause(http, path, content, status, named):
    reply = http.post(path, content=content)
    assert reply.status_code == status
    assert named in reply.json()["detail"]


def test_a_list_is_checked_only_up_to_its_first_bad_item(http):
    detail = http.post("/threads/search", json={"ids": ["one", "two"]}).json()["detail"]
    assert detail == "ids.0: must be a UUID"


@pytest.mark.parametrize("announced", [True, False])
def test_a_huge_body_is_refused_while_it_is_read(http, announced):
    chunks = (b" " * 2**20 for _ in range(30))
    reply = http.post("/threads", content=b"".join(chunks) if announced else chunks)
    assert (reply.status_code, "max_body_bytes" in reply.json()["detail"]) == (413, True)


@pytest.mark.parametrize(
    ("graph", "value", "limit"), [("fan", 501, "500"), ("echo", "x" * 4_000_000, "3")], ids=["tasks", "state"]
)
def test_past_a_limit_of_the_graph_the_run_fails_and_the_thread_still_works(client, thread, graph, value, limit):
    error = client.runs.wait(thread, graph, input={"value": value}, raise_error=False)["__error__"]
    assert limit in error["message"]
    assert client.runs.wait(thread, "fan", input={"value": 500})["log"] == list(range(500))
