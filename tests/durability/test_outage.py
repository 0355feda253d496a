"""Postgres goes away, or stops answering at the worst moment."""

import json
import time
import uuid

from tests.durability.proxy import ForgetfulProxy
from tests.durability.support import LEASE, Fleet, frames
from tests.support.postgres import query
from tests.support.system import eventually


def test_everything_carries_on_by_itself(own_postgres):
    with Fleet(own_postgres.url) as fleet:
        a, b = fleet.start(2)
        busy = fleet.probe(steps=40, pause=0.01, hold=5).start_on(a, stream_mode="custom", recursion_limit=40)
        careful = fleet.probe(steps=4, hold=1).start_on(b, durability="sync").reached(1)
        storing = fleet.probe(steps=3, hold=1, then="store").start_on(a).reached(1)
        delayed = fleet.probe().queue(a, after_seconds=1)
        with b.http.stream("GET", f"{busy.run}/stream?last_event_id=-1") as reply:
            own_postgres.crash()
            for probe in (busy, careful, storing):
                probe.open()
            for refused in (a.http.post(busy.runs, json=busy.body), b.http.get(busy.run), a.http.get("/ok?check_db=1")):
                assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
            assert a.http.get("/ok").is_success
            time.sleep(1.5 * LEASE)
            assert careful.done() == ["0", "1"]
            own_postgres.start()
            _, *events = frames(reply.iter_lines())

        assert [json.loads(event["data"]).get("at") for event in events] == list(range(40))
        for probe, steps in ((busy, 40), (careful, 4), (storing, 3), (delayed, 1)):
            assert probe.join(b)["log"] == probe.log(steps)
            assert [state["metadata"]["step"] for state in probe.history(a)] == list(range(-1, steps + 1))
        assert (len(busy.done()), len(careful.done())) == (40, 4)
        assert a.client.store.get_item(["notes"], "key")["value"] == {"written": True}

        cut = fleet.probe(steps=100, pause=0.005).start_on(a, recursion_limit=100, durability="sync")
        ours = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        for at in (10, 30, 50):
            cut.reached(at)
            query(own_postgres.url, f"SELECT pg_terminate_backend(pid) {ours}")
        eventually(lambda: b.http.get(cut.run).json().get("status") == "success")
        assert cut.values(b)["log"] == cut.log(100)
        assert len(cut.done()) == len(cut.history(b)) - 2 == 100
        assert "Traceback" not in a.log + b.log


def test_commits_that_go_unanswered_take_effect_once(postgres_url):
    with ForgetfulProxy(postgres_url) as proxy, Fleet(proxy.url) as fleet:
        (server,) = fleet.start(max_crashes=10)
        proxy.share_lost = 0.25
        probes = [fleet.probe(steps=6, pause=0.01) for _ in range(8)]
        for probe, path in zip(probes * 2, ["", "/wait", "/stream", ""] * 4, strict=True):
            body, key = {**probe.body, "durability": "sync"}, {"idempotency-key": str(uuid.uuid4())}
            reply = eventually(
                lambda: (r := server.http.post(probe.runs + path, json=body, headers=key)).is_success and r
            )
            probe.run = reply.headers["content-location"]
        for probe in probes:
            assert probe.join(server)["log"] == probe.log(6) * 2
            assert len(probe.done()) == 12
            assert [state["metadata"]["step"] for state in probe.history(server)] == list(range(-1, 15))
        assert proxy.lost > 10
