"""Every route in the OpenAPI document is tried without credentials, and by a user who names another's records.

A new route is walked as soon as it exists. If its body needs a field that `fields` lacks, the walk fails and says so.
"""

import contextlib
import re
import uuid

import httpx

PUBLIC = {"/ok", "/info"}
MARK = "only-the-owner-may-see-this"


def operations(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    found = [(method.upper(), path, spec) for path, methods in paths.items() for method, spec in methods.items()]
    assert len(found) > 55
    return found


def records_of(owner):
    """A paused thread, a delayed run on it, a stateless run, an assistant, a cron and a store item."""

    def made(path, **body):
        return owner.post(path, json={"metadata": {"mark": MARK}, **body}).raise_for_status().json()

    thread = made("/threads")["thread_id"]
    assistant = made("/assistants", graph_id="two_questions", name=MARK)["assistant_id"]
    run = {"assistant_id": assistant, "input": {"log": [MARK]}}
    owner.post(f"/threads/{thread}/runs/wait", json=run, headers={"idempotency-key": "shared"}).raise_for_status()
    state = owner.get(f"/threads/{thread}/state").json()
    owner.put("/store/items", json={"namespace": ["notes"], "key": "k", "value": {"mark": MARK}}).raise_for_status()
    return {
        "thread_id": thread,
        "assistant_id": assistant,
        "checkpoint_id": state["checkpoint_id"],
        "interrupt_id": state["interrupts"][0]["id"],
        "run_id": owner.get(f"/threads/{thread}/runs").json()[0]["run_id"],
        "waiting_run_id": made("/runs", **run, after_seconds=3600)["run_id"],
        "cron_id": made(f"/threads/{thread}/runs/crons", **run, schedule="0 0 1 1 *")["cron_id"],
        "namespace": "inner",
    }


def everything(owner, ids):
    thread = f"/threads/{ids['thread_id']}"
    reads = [thread, f"{thread}/history", f"{thread}/runs", f"/runs/{ids['waiting_run_id']}"]
    reads += [
        f"/assistants/{ids['assistant_id']}",
        f"/runs/crons/{ids['cron_id']}",
        "/store/items?namespace=notes&key=k",
    ]
    counts = [owner.post(f"/{kind}/count", json={}).json() for kind in ("threads", "assistants", "runs/crons")]
    return [owner.get(path).raise_for_status().json() for path in reads], counts


def bodies(path, ids):
    """One body that fits every route, since unknown fields are ignored; then the same, naming the owner's records."""
    fields = {
        "assistant_id": "echo",
        "graph_id": "echo",
        "schedule": "0 0 1 1 *",
        "version": 1,
        "namespace": ["notes"],
        "key": "k",
        "value": {"by": "intruder"},
        "thread_ids": [ids["thread_id"]],
        "channels": ["values", "lifecycle", "input"],
        "id": 1,
        "method": "run.start",
        "params": {"assistant_id": "echo", "input": {"value": 1}},
        "if_exists": "do_nothing",
        "if_not_exists": "create",
        "metadata": {"owner": "owner"},
        "values": {"log": [MARK]} if "search" in path or "count" in path else {"log": ["intruder"]},
    }
    if path.startswith("/assistants") or path.startswith("/runs/crons/"):
        fields["assistant_id"] = ids["assistant_id"]
    if path == "/runs/cancel":
        return [{"status": "all"}, {"thread_id": ids["thread_id"], "run_ids": [ids["run_id"]]}]
    if "resume" not in path:
        fields["input"] = {"value": 1}
    where = {"thread_id": ids["thread_id"], "checkpoint_id": ids["checkpoint_id"], "checkpoint_ns": ""}
    respond = {"interrupt_id": ids["interrupt_id"], "response": "yes", "namespace": []}
    variants = [
        fields,
        {
            **fields,
            "thread_id": ids["thread_id"],
            "ids": [ids["thread_id"]],
            "method": "input.respond",
            "params": respond,
        },
        {**fields, "config": {"configurable": {"thread_id": ids["thread_id"]}}},
        {**fields, "config": {"configurable": where}, "checkpoint": where},
        {**fields, "assistant_id": ids["assistant_id"], "namespace": [b"owner".hex(), "notes"], "namespace_prefix": []},
    ]
    return [[body] for body in variants] if path == "/runs/batch" else variants


def attempt(client, method, url, body):
    """The status, and as much of the reply as comes at once: some streams never end."""
    headers = {"last-event-id": "-1", "idempotency-key": "shared" if url.endswith("wait") else str(uuid.uuid4())}
    query = {"namespace": "notes", "key": "k"} if url == "/store/items" else None
    with client.stream(method, url, json=body, params=query, headers=headers) as reply:
        text = ""
        if "text/event-stream" in reply.headers.get("content-type", ""):
            reply.request.extensions["timeout"]["read"] = 0.3
        with contextlib.suppress(httpx.ReadTimeout):
            for chunk in reply.iter_text():
                text += chunk
                if "heartbeat" in text:
                    break
        return reply.status_code, text


def test_without_credentials_every_route_is_refused(server, as_user):
    strangers = [
        server.http,
        as_user("owner", secret="another-signing-secret-of-this-length"),
        as_user("owner", seconds=-5),
    ]
    for method, path, _ in operations(server):
        url = re.sub(r"\{\w+\}", str(uuid.uuid4()), path)
        statuses = {stranger.request(method, url).status_code for stranger in strangers}
        assert statuses == {200 if path in PUBLIC else 401}, (method, path)


def test_another_user_sees_nothing_and_changes_nothing(server, as_user):
    owner, intruder = as_user("owner"), as_user("intruder")
    ids = records_of(owner)
    before = everything(owner, ids)
    for method, path, spec in operations(server):
        url = path.format_map(ids)
        replies = [attempt(intruder, method, url, b) for b in (bodies(path, ids) if "requestBody" in spec else [None])]
        assert replies[0][0] != 422, (method, path, replies[0])
        for status, text in replies:
            assert status < 500 and MARK not in text, (method, path, status, text)
            if "{" in path and not path.endswith(("/commands", "/stream/events")):
                assert status in (403, 404, 422), (method, path, status, text)
        assert everything(owner, ids) == before, (method, path)
    resumed = owner.post(f"/threads/{ids['thread_id']}/resume", json={"value": "mine"})
    assert resumed.json()["log"] == [MARK, ["quote", "mine"]]


def test_identity_and_thread_come_from_the_server(as_user):
    user = as_user("second")
    thread = user.post("/threads", json={"metadata": {"owner": "first"}}).json()
    forged = {"user_id": "first", "thread_id": str(uuid.uuid4()), "langgraph_auth_user": {"identity": "first"}}
    body = {"assistant_id": "identity", "input": {}, "config": {"configurable": forged, **forged}, "context": forged}
    seen = user.post(f"/threads/{thread['thread_id']}/runs/wait", json=body).json()["value"]
    assert seen == {"user": "second", "user_id": "second", "thread_id": thread["thread_id"]}
    assert thread["metadata"] == {"owner": "second"}
