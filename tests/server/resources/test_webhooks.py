"""Webhooks. Only the receiver that a test starts is ever called; other addresses meet the checks alone."""

import asyncio
import json
import socket
from pathlib import Path

import pytest

from stepwell.registry.project import Project
from stepwell.runs.errors import Invalid
from stepwell.runs.targets import Sender, check_webhook
from tests.support.postgres import query
from tests.support.system import eventually

EMPTY = {"log": []}


def project(**policy):
    return Project(root=Path(), webhooks={"url": policy})


@pytest.mark.parametrize(
    "host",
    [
        "localhost", "LOCALHOST.", "a.localhost", "127.0.0.1", "127.1", "2130706433", "0x7f.1", "0177.0.0.1",
        "0.0.0.0", "0", "10.0.0.1", "172.16.0.1", "192.168.1.1", "100.64.0.1", "169.254.1.1", "224.0.0.1", "[::1]",
        "[::]", "[fe80::1]", "[fd00::1]", "[fec0::1]", "[::ffff:10.0.0.1]", "[::127.0.0.1]", "[64:ff9b::a00:1]",
        "[2002:7f00:1::]", "user:pass@example.com", "example.com:99999", "example.com:0",
    ],
)  # fmt: skip
def test_refused_hosts(host):
    with pytest.raises(Invalid):
        check_webhook(project(), f"http://{host}/hook")


@pytest.mark.parametrize(
    "url", ["", "/hook", "ftp://example.com", "http://", "http://[", "http://a\nb", "http://\ud83e"]
)
def test_refused_urls(url):
    with pytest.raises(Invalid):
        check_webhook(project(), url)


@pytest.mark.parametrize(
    ("policy", "allowed", "refused"),
    [
        ({"require_https": True}, "https://example.com", "http://example.com"),
        ({"allowed_ports": [443]}, "https://example.com", "https://example.com:8443"),
        ({"allowed_domains": ["*.example.com"]}, "https://A.example.com", "https://badexample.com"),
        ({"max_url_length": 20}, "https://example.com", "https://example.com/long"),
        ({"disable_loopback": False}, "http://localhost", "http://10.0.0.1"),
        ({"disable_private_ips": False}, "http://10.0.0.1", "http://127.0.0.1"),
        ({"disable_private_ips": False}, "http://[fd00::1]", "http://169.254.1.1"),
    ],
)
def test_policies(policy, allowed, refused):
    assert check_webhook(project(**policy), allowed)
    with pytest.raises(Invalid):
        check_webhook(project(**policy), refused)


def test_webhooks_can_be_turned_off():
    with pytest.raises(Invalid, match="disable_webhooks"):
        check_webhook(Project(root=Path(), http={"disable_webhooks": True}), "https://example.com")


def test_a_name_is_resolved_once_and_judged_by_its_address(receiver, monkeypatch):
    resolve, asked = socket.getaddrinfo, []
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest: asked.append(host) or resolve("127.0.0.1", *rest))
    url = receiver.url.replace("127.0.0.1", "hooks.test")
    with pytest.raises(Invalid, match="loopback"):
        asyncio.run(Sender(project()).post(url, b"{}", {}))
    assert receiver.calls == []
    assert asyncio.run(Sender(project(disable_loopback=False)).post(url, b"{}", {})) == 200
    assert receiver.calls[0]["headers"]["host"] == f"hooks.test:{receiver.server_port}"
    assert asked == [b"hooks.test"] * 2


def test_the_body_is_the_run_with_values_and_without_secrets(client, receiver):
    run = client.runs.create(None, "echo", input=EMPTY, context={"api_key": "hush"}, webhook=receiver.url + "?t=1")
    [body], [call] = receiver.bodies(1), receiver.calls
    assert run.keys() <= body.keys()
    assert (body["run_id"], body["status"], body["values"]["log"][0]["reversed"]) == (run["run_id"], "success", "hsuh")
    assert "hush" not in json.dumps(body)
    assert (call["path"], call["headers"]["x-signature"]) == ("/hook?t=1", "ours")
    assert call["headers"]["idempotency-key"] == run["run_id"]


def test_every_ending_is_told(client, receiver):
    failed, paused = (client.runs.create(None, g, input=EMPTY, webhook=receiver.url) for g in ("fail", "ask"))
    thread = client.threads.create()["thread_id"]
    undone, queued = (client.runs.create(thread, "hang", input=EMPTY, webhook=receiver.url) for _ in range(2))
    eventually(lambda: client.threads.get_state(thread)["next"] == ["node"])
    client.runs.cancel(thread, queued["run_id"])
    client.runs.cancel(thread, undone["run_id"], action="rollback")
    told = {body["run_id"]: body for body in receiver.bodies(4)}
    statuses = [told[run["run_id"]]["status"] for run in (failed, paused, undone, queued)]
    assert statuses == ["error", "success", "interrupted", "interrupted"]
    assert told[failed["run_id"]]["error"] == {"error": "ValueError", "message": "no luck"}
    assert [asked["value"] for [asked] in told[paused["run_id"]]["interrupts"].values()] == ["sure?"]


def test_a_retry_has_the_same_body_after_the_thread_is_gone(client, receiver):
    receiver.statuses = [503]
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "echo", input=EMPTY, webhook=receiver.url)
    receiver.bodies(1)
    client.threads.delete(thread)
    first, second = receiver.bodies(2)
    assert first == second and first["values"]["log"]


def test_a_redirect_is_not_followed(server, receiver):
    receiver.statuses = [307]
    run = server.client.runs.create(None, "echo", input=EMPTY, webhook=receiver.url + "?token=hush")
    eventually(lambda: f"{run['run_id']} is given up on try 1: status 307" in server.log)
    assert len(receiver.calls) == 1 and "hush" not in server.log


@pytest.mark.parametrize("server", ["postgres"], indirect=True)
def test_the_tries_run_out(server, receiver):
    receiver.statuses = [500]
    run = server.client.runs.create(None, "hang", input=EMPTY, webhook=receiver.url)
    query(server.database_url, "UPDATE stepwell.stepwell_webhooks SET tries = 7 WHERE run_id = $1", run["run_id"])
    server.client.runs.cancel(run["thread_id"], run["run_id"])
    eventually(lambda: f"{run['run_id']} is given up on try 8: status 500" in server.log)
    assert not query(server.database_url, "SELECT 1 FROM stepwell.stepwell_webhooks WHERE run_id = $1", run["run_id"])


def test_delivery_survives_a_restart_and_obeys_the_new_policy(serve, configure, new_database, receiver):
    config = configure()
    with new_database("sqlite") as url:
        server = serve(config, url)
        receiver.statuses = [500] * 4
        run = server.client.runs.create(None, "echo", input=EMPTY, webhook=receiver.url)
        eventually(lambda: "is tried again" in server.log)
        server.kill()
        configure(config, webhooks={})
        tries = len(receiver.calls)
        server.start()
        eventually(lambda: f"{run['run_id']} is given up" in server.log, 45)
        refused = server.http.post("/runs", json={"assistant_id": "echo", "input": EMPTY, "webhook": receiver.url})
        assert (refused.status_code, len(receiver.calls)) == (422, tries)
