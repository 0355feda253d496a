"""The commands + events protocol, which `@langchain/react` 1.x uses for every run."""

from contextlib import contextmanager

from tests.api.support import EMPTY, frames, new_id, user
from tests.support.system import eventually

ENDED = ("completed", "failed", "interrupted")


def command(http, thread, method, **params):
    reply = http.post(f"/threads/{thread}/commands", json={"id": 7, "method": method, "params": params})
    assert reply.status_code == 200  # clients treat any other status as a transport failure
    assert reply.json()["id"] == 7
    return reply.json()


def start(http, thread, graph, input, **params):
    reply = command(http, thread, "run.start", assistant_id=graph, input=input, **params)
    assert reply["type"] == "success"
    return reply["result"]["run_id"]


@contextmanager
def subscription(http, thread, *channels, **filters):
    body = {"channels": ["lifecycle", *channels], **filters}
    with http.stream("POST", f"/threads/{thread}/stream/events", json=body) as response:
        assert response.status_code == 200
        assert response.headers["content-type"].startswith("text/event-stream")
        yield (frame.data for frame in frames(response))


def until_run_ends(events):
    seen = []
    for event in events:
        seen.append(event)
        params = event["params"]
        if event["method"] == "lifecycle" and not params["namespace"] and params["data"]["event"] in ENDED:
            return seen
    raise AssertionError("the stream closed before a root lifecycle event ended the run")


def collect(http, thread, *channels, **filters):
    with subscription(http, thread, *channels, **filters) as events:
        return until_run_ends(events)


def data(events, method):
    return [e["params"]["data"] for e in events if e["method"] == method]


def test_run_start_creates_the_thread_and_an_ordinary_run(client, http):
    thread = new_id()
    run = start(http, thread, "steps", EMPTY)
    eventually(lambda: client.runs.get(thread, run)["status"] == "success")
    assert client.threads.get_state(thread)["values"] == {"log": ["a", "b"]}


def test_envelope_values_and_lifecycle(http, thread):
    start(http, thread, "steps", EMPTY)
    events = collect(http, thread, "values")
    assert data(events, "values") == [{"log": []}, {"log": ["a"]}, {"log": ["a", "b"]}]
    assert [d["event"] for d in data(events, "lifecycle")] == ["running", "completed"]
    assert {(e["type"], tuple(e["params"]["namespace"])) for e in events} == {("event", ())}
    assert all(isinstance(e["params"]["timestamp"], int) for e in events)
    numbers = [e["seq"] for e in events]
    assert numbers == sorted(set(numbers))
    assert len({e["event_id"] for e in events}) == len(events)


def test_subscribe_before_the_thread_exists(http):
    thread = new_id()
    with subscription(http, thread, "values") as events:
        start(http, thread, "steps", EMPTY)
        assert data(until_run_ends(events), "values")[-1] == {"log": ["a", "b"]}


def test_replay_keeps_event_ids_and_since_skips(http, thread):
    def ids(events):
        return [e["event_id"] for e in events]

    start(http, thread, "steps", EMPTY)
    events = collect(http, thread, "values")
    assert ids(collect(http, thread, "values")) == ids(events)  # clients drop duplicates by this id
    assert ids(collect(http, thread, "values", since=events[1]["seq"])) == ids(events[2:])


def test_text_arrives_as_content_blocks(http, thread):
    start(http, thread, "chat", user("hi"))
    events = collect(http, thread, "messages", "values")
    messages = data(events, "messages")
    assert [m["event"] for m in messages] == [
        "message-start",
        "content-block-start",
        *["content-block-delta"] * 3,
        "content-block-finish",
        "message-finish",
    ]
    assert [m["delta"] for m in messages[2:5]] == [
        {"type": "text-delta", "text": t} for t in ("Hello", " big", " world")
    ]
    assert (messages[5]["index"], messages[5]["content"]["text"]) == (0, "Hello big world")
    assert (messages[0]["role"], messages[0]["id"]) == ("ai", data(events, "values")[-1]["messages"][-1]["id"])


def test_tool_call_block(http, thread):
    start(http, thread, "chat", user("add"))
    messages = data(collect(http, thread, "messages"), "messages")
    block = next(m["content"] for m in messages if m["event"] == "content-block-finish")
    assert [block[k] for k in ("type", "id", "name", "args")] == ["tool_call", "call_1", "add", {"a": 2, "b": 3}]


def test_failed_run(http, thread):
    start(http, thread, "fail", EMPTY)
    last = data(collect(http, thread), "lifecycle")[-1]
    assert last["event"] == "failed"
    assert "boom" in last["error"]


def test_interrupt_and_respond(client, http, thread):
    start(http, thread, "ask", EMPTY)
    with subscription(http, thread, "input", "values") as events:
        paused = until_run_ends(events)
        [request] = data(paused, "input.requested")
        assert request["payload"] == {"question": "ok?"}
        assert data(paused, "lifecycle")[-1]["event"] == "interrupted"
        reply = command(http, thread, "input.respond", namespace=[], interrupt_id=request["interrupt_id"], response="y")
        assert reply["type"] == "success"
        assert data(until_run_ends(events), "values")[-1] == {"log": ["before", "answer:y", "after"]}


def test_respond_to_several_interrupts_at_once(client, http, thread):
    client.runs.join(thread, start(http, thread, "ask_two", EMPTY))
    pending = client.threads.get_state(thread)["interrupts"]
    answers = [{"namespace": [], "interrupt_id": i["id"], "response": i["value"].upper()} for i in pending]
    assert command(http, thread, "input.respond", responses=answers)["type"] == "success"
    eventually(lambda: sorted(client.threads.get_state(thread)["values"]["log"]) == ["left:LEFT", "right:RIGHT"])


def test_respond_to_an_unknown_interrupt(client, http, thread):
    client.runs.join(thread, start(http, thread, "ask", EMPTY))
    reply = command(http, thread, "input.respond", namespace=[], interrupt_id="0" * 32, response="y")
    assert (reply["type"], reply["error"]) == ("error", "no_such_interrupt")


def test_subgraph_namespaces_and_depth(http, thread):
    start(http, thread, "nested", {"text": ""})
    inner = [e for e in collect(http, thread, "values") if e["params"]["namespace"]]
    assert {e["params"]["namespace"][0].partition(":")[0] for e in inner} == {"child"}
    assert data(inner, "values") == [{"text": "o"}, {"text": "oi"}]
    assert [d["event"] for d in data(inner, "lifecycle")] == ["started", "completed"]
    root_only = collect(http, thread, "values", namespaces=[[]], depth=0)
    assert [e["params"]["namespace"] for e in root_only] == [[]] * len(root_only)


def test_python_sdk_thread_stream(client):
    with client.threads.stream(assistant_id="chat") as stream:
        stream.run.start(input=user("hi"))
        assert [str(message.text) for message in stream.messages] == ["Hello big world"]
        assert [m["type"] for m in stream.output["messages"]] == ["human", "ai"]
