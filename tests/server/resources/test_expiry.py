"""Threads and events go when their time is up, and not before."""

from tests.support.postgres import query
from tests.support.system import eventually

EMPTY, SOON = {"log": []}, 0.005


def event_bytes(http, thread):
    return http.get(f"/threads/{thread}/storage").json()["event_bytes"]


def test_expired_threads_are_deleted_unless_busy(client, http):
    busy, lasting = client.threads.create()["thread_id"], client.threads.create(ttl=60)["thread_id"]
    run = client.runs.create(busy, "hang", input=EMPTY)
    client.threads.update(busy, metadata={}, ttl={"ttl": SOON})
    brief = [client.threads.create(ttl={"ttl": SOON})["thread_id"] for _ in range(5)]
    eventually(lambda: not client.threads.search(ids=brief))
    assert len(client.threads.search(ids=[busy, lasting])) == 2
    client.runs.cancel(busy, run["run_id"])
    eventually(lambda: http.get(f"/threads/{busy}").status_code == 404)


def test_keep_latest_leaves_a_thread_that_can_go_on(client):
    thread = client.threads.create(ttl={"ttl": SOON, "strategy": "keep_latest"})["thread_id"]
    client.runs.wait(thread, "ask", input={"log": ["a"]})
    eventually(lambda: len(client.threads.get_history(thread)) == 1)
    assert client.runs.wait(thread, "ask", command={"resume": "b"}) == {"log": ["a", "b"]}


def test_events_expire_except_those_still_needed(client, http):
    running, paused, done = (client.threads.create()["thread_id"] for _ in range(3))
    run = client.runs.create(running, "hang", input=EMPTY)
    client.runs.wait(paused, "ask", input=EMPTY)
    eventually(lambda: event_bytes(http, running))
    client.runs.wait(done, "echo", input=EMPTY)
    eventually(lambda: event_bytes(http, done) == 0)
    assert event_bytes(http, running) and event_bytes(http, paused)

    client.runs.cancel(running, run["run_id"], action="rollback")
    client.runs.wait(paused, "ask", command={"resume": "yes"})
    eventually(lambda: event_bytes(http, running) == event_bytes(http, paused) == 0)


def test_a_stateless_runs_thread_goes_whatever_the_interval(serve, configure, postgres_url):
    ttl = {"default_ttl": 600, "sweep_interval_minutes": 600}
    server = serve(configure(checkpointer={"ttl": ttl}), postgres_url)
    kept = server.client.threads.create()["thread_id"]
    assert server.client.threads.get(kept, include=["ttl"])["ttl"]["ttl_minutes"] == 600
    path = "/runs/" + server.client.runs.create(None, "echo", input=EMPTY)["run_id"]
    assert server.http.get(f"{path}/join").json()["log"]
    query(postgres_url, "UPDATE stepwell.stepwell_threads SET expires_at = now() WHERE temporary")
    server.kill()
    server.start()  # A process sweeps as it starts, which saves waiting for the next round.
    eventually(lambda: server.http.get(path).status_code == 404)
    assert server.client.threads.get(kept)
