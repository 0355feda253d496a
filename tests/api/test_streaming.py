"""Stream modes on the run routes, and the stream that follows a whole thread."""

import threading

from tests.api.support import EMPTY, data_of, payload, user


def stream(client, thread, graph, input, mode, **options):
    return list(client.runs.stream(thread, graph, input=input, stream_mode=mode, **options))


def test_modes_interleave_in_step_order(client, thread):
    assert payload(stream(client, thread, "steps", EMPTY, ["values", "updates"])) == [
        ("values", {"log": []}),
        ("updates", {"a": {"log": ["a"]}}),
        ("values", {"log": ["a"]}),
        ("updates", {"b": {"log": ["b"]}}),
        ("values", {"log": ["a", "b"]}),
    ]


def test_custom(client, thread):
    parts = stream(client, thread, "custom", EMPTY, "custom")
    assert payload(parts) == [("custom", {"progress": 1}), ("custom", {"progress": 2})]


def test_messages_tuple_tokens(client, thread):
    parts = stream(client, thread, "chat", user("hi"), ["messages-tuple", "values"])
    tuples = data_of(parts, "messages")
    assert [chunk["content"] for chunk, _ in tuples if chunk["content"]] == ["Hello", " big", " world"]
    assert {(chunk["type"], meta["langgraph_node"]) for chunk, meta in tuples} == {("AIMessageChunk", "model")}
    final = data_of(parts, "values")[-1]["messages"][-1]
    assert (final["type"], final["content"]) == ("ai", "Hello big world")
    assert {chunk["id"] for chunk, _ in tuples} == {final["id"]}  # otherwise UIs show the reply twice


def test_messages_mode_is_cumulative(client, thread):
    parts = stream(client, thread, "chat", user("hi"), "messages")
    partials = [m for [m] in data_of(parts, "messages/partial")]
    assert list(dict.fromkeys(m["content"] for m in partials)) == ["Hello", "Hello big", "Hello big world"]
    [metadata] = data_of(parts, "messages/metadata")
    assert metadata[partials[0]["id"]]["metadata"]["langgraph_node"] == "model"


def test_messages_in_state_are_plain_objects(client, thread):
    mine = {"id": "m1", "type": "human", "content": "add"}
    client.runs.wait(thread, "chat", input={"messages": [mine]})
    messages = client.threads.get_state(thread)["values"]["messages"]
    assert [(m["type"], m["content"]) for m in messages] == [
        ("human", "add"),
        ("ai", ""),
        ("tool", "5"),
        ("ai", "Sum is 5"),
    ]
    assert messages[0]["id"] == "m1"
    assert [(c["id"], c["name"], c["args"]) for c in messages[1]["tool_calls"]] == [("call_1", "add", {"a": 2, "b": 3})]


def test_interrupt_in_values_and_updates(client, thread):
    parts = stream(client, thread, "ask", EMPTY, ["values", "updates"])
    [in_updates] = data_of(parts, "updates")[-1]["__interrupt__"]
    [in_values] = data_of(parts, "values")[-1]["__interrupt__"]
    assert in_updates["value"] == in_values["value"] == {"question": "ok?"}
    assert in_updates["id"] == in_values["id"]


def test_subgraph_events_are_hidden_by_default(client, thread):
    parts = stream(client, thread, "nested", {"text": ""}, "updates")
    assert payload(parts) == [("updates", {"outer": {"text": "o"}}), ("updates", {"child": {"text": "oi"}})]


def test_subgraph_tokens(client, thread):
    events = payload(stream(client, thread, "nested_chat", user("hi"), "messages-tuple", stream_subgraphs=True))
    assert {name.partition(":")[0] for name, _ in events} == {"messages|agent"}
    assert "".join(chunk["content"] for _, (chunk, _) in events) == "Hello big world"


def test_subgraph_interrupt_state_and_resume(client, thread):
    client.runs.wait(thread, "nested_ask", input={"text": ""})
    [task] = client.threads.get_state(thread)["tasks"]
    assert task["checkpoint"]["checkpoint_ns"] == f"child:{task['id']}"
    [task] = client.threads.get_state(thread, subgraphs=True)["tasks"]
    assert (task["state"]["values"], task["state"]["next"]) == ({"text": "p"}, ["inner"])
    assert client.runs.wait(thread, "nested_ask", command={"resume": "!"}) == {"text": "p!"}


def test_subgraph_history_by_namespace(client, thread):
    events = payload(stream(client, thread, "nested", {"text": ""}, "updates", stream_subgraphs=True))
    namespace = events[1][0].removeprefix("updates|")
    [latest] = client.threads.get_history(thread, limit=1, checkpoint={"checkpoint_ns": namespace})
    assert (latest["values"], latest["checkpoint"]["checkpoint_ns"]) == ({"text": "oi"}, namespace)


def test_tasks(client, thread):
    started, finished = data_of(stream(client, thread, "custom", EMPTY, "tasks"), "tasks")
    assert (started["name"], started["input"], started["id"]) == ("emit", EMPTY, finished["id"])
    assert (finished["result"], finished["error"], finished["interrupts"]) == ({"log": ["emit"]}, None, [])


def test_debug(client, thread):
    events = data_of(stream(client, thread, "custom", EMPTY, "debug"), "debug")
    assert [(e["step"], e["type"]) for e in events] == [
        (-1, "checkpoint"),
        (0, "checkpoint"),
        (1, "task"),
        (1, "task_result"),
        (1, "checkpoint"),
    ]


def test_events_mode_carries_model_tokens(client, thread):
    events = data_of(stream(client, thread, "chat", user("hi"), "events"), "events")
    tokens = [e["data"]["chunk"]["content"] for e in events if e["event"] == "on_chat_model_stream"]
    assert "".join(tokens) == "Hello big world"


def test_thread_stream_follows_a_later_run(client, thread):
    starter = threading.Timer(0.5, client.runs.create, (thread, "steps"), {"input": EMPTY})
    starter.start()
    seen = []
    try:
        for part in client.threads.join_stream(thread):
            seen.append(part)
            if part.event == "metadata" and part.data.get("status") == "run_done":
                break
    finally:
        starter.join()
    assert data_of(seen, "values")[-1] == {"log": ["a", "b"]}
    assert seen[-1].data["run_id"] == client.runs.list(thread)[0]["run_id"]
