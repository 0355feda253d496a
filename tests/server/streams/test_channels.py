"""Commands and events, beyond what the official clients exercise."""

import random
from itertools import pairwise

import httpx
import pytest

from tests.api.support import new_id
from tests.api.test_thread_protocol import collect, command, data, start, subscription, until_run_ends
from tests.server.streams.support import CHANNELS, EMPTY, expire, on_sqlite, opened, stream, until
from tests.support.system import eventually

OWNERS = """
from langgraph_sdk import Auth

auth = Auth()

@auth.authenticate
async def authenticate(headers):
    return headers.get(b"x-api-key", b"nobody").decode()

@auth.on.threads
async def owned(ctx, value):
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}
"""


def names(event):
    return [segment.partition(":")[0] for segment in event["params"]["namespace"]]


def lifecycles(events):
    return [("/".join(names(e)), e["params"]["data"]["event"]) for e in events if e["method"] == "lifecycle"]


@pytest.fixture
def everything(http, thread):
    with subscription(http, thread, *CHANNELS) as live:
        start(http, thread, "everything", EMPTY)
        return until_run_ends(live)


def test_any_filter_and_any_since_select_from_the_same_events(http, thread, everything):
    chance = random.Random(9)
    assert all(earlier["seq"] < later["seq"] < 2**53 for earlier, later in pairwise(everything))
    assert collect(http, thread, *CHANNELS) == everything
    for _ in range(15):
        channels, index = chance.sample(CHANNELS, 3), chance.randrange(len(everything) - 1)
        depth = chance.choice([0, 1, 9])
        wanted = [e for e in everything[index + 1 :] if e["method"] in ("lifecycle", *channels)]
        found = collect(http, thread, *channels, since=everything[index]["seq"], depth=depth)
        assert found == [e for e in wanted if len(names(e)) <= depth]


def test_a_namespace_prefix_and_a_named_custom_channel(http, thread, everything):
    body = {"channels": ["custom:progress", "lifecycle"], "namespaces": [["child", "two\nlines"]]}
    with opened(http, "POST", f"/threads/{thread}/stream/events", json=body) as frames:
        seen = [f.data for f in until(frames, lambda f: f.data["params"]["data"].get("event") == "completed")]
    assert [e["method"] for e in seen] == ["lifecycle", "custom", "lifecycle"]
    assert data(seen, "custom") == [{"name": "progress", "payload": 10**30}]
    assert {"payload": "line\nbreak \ud83e"} in data(everything, "custom")


def test_concurrent_messages_do_not_interleave(everything):
    said, current = {}, None
    for each in data([e for e in everything if not names(e)], "messages"):
        assert (each["event"] == "message-start") == (current is None)
        if each["event"] == "message-start":
            current = said[each["metadata"]["langgraph_node"]] = []
        current.append(each)
        current = None if each["event"] == "message-finish" else current
    for node in ("left", "right"):
        deltas = [each["delta"]["text"] for each in said[node] if "delta" in each]
        assert deltas == [f"{node[0]}{index} " for index in range(6)]
    assert [(each["index"], each["content"]) for each in said["plan"] if each["event"] == "content-block-finish"] == [
        (0, {"type": "reasoning", "reasoning": "Two calls."}),
        (1, {"type": "text", "text": "On it"}),
        (2, {"type": "tool_call", "id": "one", "name": "double", "args": {"n": 1}}),
        (3, {"type": "tool_call", "id": "two", "name": "double", "args": {"n": 2}}),
    ]
    assert said["plan"][-1]["usage"]["total_tokens"] == 7


def test_each_state_follows_its_checkpoint(http, thread, everything):
    root = [e for e in everything if not names(e) and e["method"] in ("values", "checkpoints")]
    for before, event in pairwise(root):
        if event["method"] == "values":
            stored = http.get(f"/threads/{thread}/state/{before['params']['data']['id']}").json()
            assert stored["values"] == event["params"]["data"]
            assert stored["parent_checkpoint_id"] == before["params"]["data"]["parent_id"]
    assert {each["event"] for each in data(everything, "tools")} == {"tool-started", "tool-finished"}
    assert {"node": "caller", "values": {"n": 3}} in data(everything, "updates")
    assert next(each for each in data(everything, "tasks") if each["name"] == "caller")["input"]["messages"]


def test_a_subgraphs_events_lie_between_its_start_and_its_end(everything):
    running = set()
    for event in everything:
        ns, status = tuple(event["params"]["namespace"]), event["params"]["data"].get("event")
        if event["method"] == "lifecycle" and status in ("running", "started"):
            running.add(ns)
        assert {ns[:length] for length in range(len(ns) + 1)} <= running
        if event["method"] == "lifecycle" and status == "completed":
            running.remove(ns)
    assert not running


def test_only_the_subgraph_that_failed_is_failed(http, thread):
    start(http, thread, "fails", EMPTY)
    assert lifecycles(collect(http, thread))[1:] == [
        ("fine", "started"),
        ("fine", "completed"),
        ("broken", "started"),
        ("broken", "failed"),
        ("", "failed"),
    ]


def test_a_question_is_asked_once_where_it_arose_and_answered_once(http, thread):
    start(http, thread, "asks", EMPTY)
    paused = collect(http, thread, "input")
    [asked] = [e for e in paused if e["method"] == "input.requested"]
    assert names(asked) == ["outer", "inner"]
    assert lifecycles(paused)[3:] == [("outer/inner", "interrupted"), ("outer", "interrupted"), ("", "interrupted")]
    answer = {"interrupt_id": asked["params"]["data"]["interrupt_id"], "response": None, "update": {"n": 4}}
    assert command(http, thread, "input.respond", **answer)["meta"]["applied_through_seq"] == paused[-1]["seq"]
    assert command(http, thread, "input.respond", **answer)["error"] == "no_such_interrupt"
    resumed = collect(http, thread, "input", "values", since=paused[-1]["seq"])
    assert data(resumed, "input.answered") == [{"interrupt_ids": [answer["interrupt_id"]]}]
    assert data(resumed, "values")[-1]["log"] == [None]


def test_run_start_on_a_paused_thread_answers_it(server, http, thread):
    server.client.runs.join(thread, start(http, thread, "asks", EMPTY))
    assert server.client.runs.join(thread, start(http, thread, "asks", "yes"))["log"] == ["yes"]


def test_a_rollback_ends_the_open_message_and_restores_the_state(server, http, thread, gate):
    before = server.client.runs.wait(thread, "drip", input={"n": 1})
    with subscription(http, thread, "messages", "values") as live:
        until_run_ends(live)
        run = start(http, thread, "stalls", {"gate": str(gate)})
        until(live, lambda e: e["params"]["data"].get("delta", {}).get("text") == "w39 ")
        http.post(f"/threads/{thread}/runs/{run}/cancel?action=rollback")
        message, values, ending = (e["params"]["data"] for e in until_run_ends(live))
    assert (message["event"], values, ending["event"]) == ("error", before, "interrupted")
    with subscription(http, thread, "values") as replayed:
        assert data(until_run_ends(replayed) + until_run_ends(replayed), "values")[-1] == before


@on_sqlite
def test_replay_has_ordinary_runs_and_skips_what_has_expired(server, http, thread):
    first, _ = (stream(http, thread, "drip", {"n": n}, "custom")[0].data["run_id"] for n in (5, 1))
    expire(server, thread, first)
    assert [each["payload"]["i"] for each in data(collect(http, thread, "custom"), "custom")] == [0, 1]


def test_bad_commands_and_subscriptions(http, thread):
    for body in ({}, [], {"id": "1", "method": "run.start"}, {"id": 1, "method": "run.start", "params": 3}):
        refused = http.post(f"/threads/{thread}/commands", json=body)
        assert (refused.status_code, refused.json()["id"], refused.json()["type"]) == (400, None, "error")
    assert http.post(f"/threads/{thread}/commands", content=b"{").json()["error"] == "invalid_argument"
    for body in ({}, {"channels": []}, {"channels": ["nope"]}, {"channels": ["values"], "depth": -1}):
        assert http.post(f"/threads/{thread}/stream/events", json=body).status_code == 400
    fork = {"configurable": {"checkpoint_id": new_id()}}
    for code, method, params in [
        ("unknown_command", "run.stop", {}),
        ("not_supported", "subscription.subscribe", {}),
        ("invalid_argument", "run.start", {}),
        ("invalid_argument", "run.start", {"assistant_id": "nope"}),
        ("invalid_argument", "run.start", {"assistant_id": "drip", "multitaskStrategy": "nope"}),
        ("no_such_checkpoint", "run.start", {"assistant_id": "drip", "config": fork}),
        ("no_such_run", "input.respond", {"interrupt_id": "0" * 32, "response": 1}),
    ]:
        assert command(http, thread, method, **params)["error"] == code
    assert http.get(f"/threads/{thread}/runs").json() == []


def test_an_id_that_is_not_one_never_becomes_a_plain_answer(server, http, thread):
    server.client.runs.join(thread, start(http, thread, "asks", EMPTY))
    assert command(http, thread, "input.respond", interrupt_id="x", response="y")["error"] == "no_such_interrupt"


def test_subscribing_early_gives_nothing_of_a_thread_that_another_user_makes(serve, stream_project):
    config = stream_project(auth={"path": "./auth.py:auth"})
    (config.parent / "auth.py").write_text(OWNERS)
    server, thread, body = serve(config, None, api_key="ana"), new_id(), {"channels": CHANNELS}
    with httpx.Client(base_url=server.url, headers={"x-api-key": "bo"}) as other:
        with opened(other, "POST", f"/threads/{thread}/stream/events", json=body) as frames:
            run = start(server.http, thread, "drip", {"n": 1})
            assert [(frame.event, frame.data["error"]) for frame in frames] == [("error", "NotFound")]
        assert lifecycles(collect(server.http, thread))[-1] == ("", "completed")
        begin = {"id": 1, "method": "run.start", "params": {"assistant_id": "drip", "input": {"n": 1}}}
        assert other.post(f"/threads/{thread}/commands", json=begin).status_code == 404
        assert other.post(f"/threads/{thread}/stream/events", json=body).status_code == 404
        assert other.get(f"/threads/{thread}/stream").status_code == 404
        assert other.get(f"/threads/{thread}/runs/{run}/partial").status_code == 404


def test_a_crash_ends_what_was_open_and_numbers_keep_rising(serve, stream_project, gate):
    server, thread = serve(stream_project(), None), new_id()
    run = start(server.http, thread, "stalls", {"log": [], "gate": str(gate)})
    with subscription(server.http, thread, "messages") as live:
        before = until(live, lambda e: e["params"]["data"].get("delta", {}).get("text") == "w39 ")
    eventually(lambda: "w0" in server.http.get(f"/threads/{thread}/runs/{run}/partial").text)
    server.kill()
    gate.touch()
    server.start()
    after = collect(server.http, thread, "messages", since=before[-1]["seq"])
    assert [e["params"]["data"]["event"] for e in after[:3]] == ["error", "running", "message-start"]
    assert lifecycles(after)[-1] == ("", "completed")


def test_another_replica_gives_the_same_events_live(serve, stream_project, postgres_url):
    here, there = (serve(stream_project(), postgres_url).http for _ in range(2))
    thread = new_id()
    with subscription(here, thread, *CHANNELS) as near, subscription(there, thread, *CHANNELS) as far:
        start(here, thread, "everything", EMPTY)
        assert until_run_ends(near) == until_run_ends(far)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_python_sdk_puts_it_all_together(server):
    with server.client.threads.stream(assistant_id="everything") as session:
        session.run.start(input=EMPTY)
        texts = sorted(str(message.text) for message in session.messages)
    assert texts == ["On it", "l0 l1 l2 l3 l4 l5 ", "r0 r1 r2 r3 r4 r5 "]
    with server.client.threads.stream(assistant_id="everything") as session:
        session.run.start(input=EMPTY)
        assert sorted((call.name, call.input["n"]) for call in session.tool_calls) == [("double", 1), ("double", 2)]
    with server.client.threads.stream(assistant_id="asks") as session:
        session.run.start(input=EMPTY)
        assert [asked["value"] for asked in eventually(lambda: session.interrupts)] == ["sure?"]
        session.run.respond("yes")
        eventually(lambda: server.client.threads.get(session.thread_id)["values"]["log"] == ["yes"])
