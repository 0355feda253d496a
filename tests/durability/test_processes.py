"""Stopping, restarting and multiplying processes."""

import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from tests.durability.support import BOTH, ENGINES, WORKER, Fleet, frames
from tests.support.postgres import query
from tests.support.system import eventually


def test_sigterm_hands_runs_on_and_their_clients_get_their_answers(postgres_url):
    with Fleet(postgres_url, BOTH) as fleet, ThreadPoolExecutor() as pool:
        leaving, staying = fleet.start(2)
        waited = [fleet.probe(f"{engine}steps", steps=4, hold=1) for engine in ENGINES]
        answers = [pool.submit(leaving.http.post, f"{probe.runs}/wait", json=probe.body) for probe in waited]
        streamed = fleet.probe(steps=4, hold=1)
        with streamed.stream(leaving, stream_mode="custom", on_disconnect="cancel") as reply:
            probes = [probe.reached(1) for probe in (*waited, streamed)]
            leaving.process.terminate()
            eventually(lambda: leaving.http.get("/ok?check_db=1").status_code == 503)
            for probe in probes:
                probe.open()
            events = [json.loads(event["data"]) for event in frames(reply.iter_lines())]
        assert [event["at"] for event in events if "at" in event] == [0, 1, 2, 3]
        assert [answer.result().json()["log"] for answer in answers] == [probe.log(4) for probe in waited]
        old, new = str(leaving.process.pid), str(staying.process.pid)
        for probe in probes:
            assert probe.notes() == [("0", old), ("1", old), ("2", new), ("3", new)]
        assert leaving.process.wait(20) == 0
        assert len(query(postgres_url, "SELECT FROM stepwell.stepwell_workers")) == 1
        assert "ERROR" not in leaving.log


def test_a_connection_that_was_accepted_as_the_port_closed_is_answered(fleet):
    leaving, _ = fleet.start(2)
    address, opened = httpx.URL(leaving.url), []

    def refused():
        try:
            opened.append(stack.enter_context(socket.create_connection((address.host, address.port))))
        except ConnectionError:
            return True

    with ExitStack() as stack:
        refused()
        leaving.process.terminate()
        eventually(refused)
        opened[-2].sendall(b"GET /ok HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert opened[-2].recv(12) == b"HTTP/1.1 200"
    assert leaving.process.wait(20) == 0


def test_a_rolling_restart_under_load_fails_no_run(fleet):
    servers, stop = fleet.start(2), threading.Event()

    def send(probe, turn):
        """As a balancer would, it passes over a replica that refuses the connection."""
        try:
            return httpx.post(f"{servers[turn % 2].url}{probe.runs}/wait", json=probe.body, timeout=60, verify=False)
        except httpx.ConnectError, httpx.ReadError:
            return send(probe, turn + 1)

    def client(turn):
        done = 0
        while not stop.is_set():
            probe = fleet.probe(steps=5, pause=0.05)
            assert send(probe, turn + done).raise_for_status().json()["log"] == probe.log(5)
            assert probe.done() == list("01234")
            done += 1
        return done

    with ThreadPoolExecutor(6) as pool:
        clients = [pool.submit(client, turn) for turn in range(6)]
        try:
            for server in servers:
                eventually(lambda: len(list(fleet.outside.iterdir())) > 6)
                assert server.stop() == 0
                server.start()
        finally:
            stop.set()
    assert all(client.result() > 1 for client in clients)


def test_sqlite_has_one_server_which_takes_up_its_runs_as_it_starts(new_database):
    with new_database("sqlite") as url, Fleet(url) as fleet:
        (server,) = fleet.start(lease_seconds=600, drain_seconds=0.3)
        refused = {
            "Another stepwell server is using": fleet.add(),
            "--workers needs Postgres": fleet.add("--workers", "2"),
            "A worker needs Postgres": fleet.add(command=WORKER),
        }
        for message, other in refused.items():
            assert other.process.wait(60) == 1
            assert message in other.log
            assert "Traceback" not in other.log

        held = fleet.probe(steps=4, hold=2).start_on(server).reached(2).saved(server, 2)
        delayed = fleet.probe().queue(server, after_seconds=1)
        server.kill()
        server.start()
        held.reached(2, times=2)
        assert delayed.join(server)["log"] == delayed.log(1)

        # Neither step ends in time, and no other process is there to finish them.
        stuck = fleet.probe("slow", pause=600).start_on(server).reached("slow")
        with server.http.stream("GET", f"{held.run}/join?cancel_on_disconnect=1") as reply:
            assert server.stop(20) == 0
            with pytest.raises(httpx.RemoteProtocolError):
                reply.read()
        assert "Traceback" not in server.log
        server.start()
        held.open()
        assert server.http.get(reply.headers["location"]).json()["log"] == held.log(4)
        stuck.reached("slow", times=2)


def test_a_run_that_kills_its_process_fails_alone(fleet):
    api, workers = fleet.add(max_running=0, max_crashes=2), fleet.add("--workers", "2", command=WORKER, max_crashes=2)
    fleet.ready()
    assert workers.http.post("/threads", json={}).status_code == 404
    neighbours = [fleet.probe(hold=0, pause=0.3).queue(api).reached(0) for _ in range(8)]
    killer = fleet.probe(hold=0, then="die").queue(api).reached(0).open()
    eventually(lambda: "exited with code 9" in workers.log)
    eventually(lambda: "lost their process" in api.log + workers.log)
    for probe in neighbours:
        probe.open()
    assert killer.join(api)["__error__"]["error"] == "WorkerCrashed"
    assert killer.about(api)["status"] == "error"
    assert [probe.join(api)["log"] for probe in neighbours] == [probe.log(1) for probe in neighbours]
    assert str(api.process.pid) not in {pid for probe in neighbours for _, pid in probe.notes()}
    assert workers.stop() == 0


@pytest.mark.filterwarnings("ignore:Request failed, attempting reconnect")
def test_workers_share_a_port_where_the_sdk_rejoins_and_do_not_outlive_their_supervisor(fleet):
    (server,) = fleet.start(1, "--workers", "2", drain_seconds=0.2)
    eventually(lambda: "Serving" in server.log)
    listed = "SELECT FROM stepwell.stepwell_workers"
    assert len(query(fleet.database_url, listed)) == 2

    waited, streamed = fleet.probe(steps=3, hold=1), fleet.probe(steps=3, hold=1)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(server.client.runs.wait, waited.thread, **waited.body)
        parts = pool.submit(list, server.client.runs.stream(streamed.thread, **streamed.body))
        holders = {int(probe.reached(1).notes()[0][1]) for probe in (waited, streamed)}
        for pid in holders:
            os.kill(pid, signal.SIGTERM)
        eventually(lambda: server.log.count("exited with code 0") == len(holders), 30)
        for probe in (waited, streamed):
            probe.open()
    assert answer.result()["log"] == waited.log(3)
    assert parts.result()[-1].data["log"] == streamed.log(3)

    os.kill(server.process.pid, signal.SIGKILL)
    eventually(lambda: not query(fleet.database_url, listed))
