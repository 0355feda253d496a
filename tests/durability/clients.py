"""Clients that retry as real ones would, and hold the servers to what they were told."""

import asyncio
import json
import uuid
from functools import partial
from itertools import pairwise

import httpx

from tests.durability.support import frames

MODES = ["custom", "values"]


class Violation(Exception):
    pass


def require(holds, what, *details):
    if not holds:
        raise Violation(f"{what}: {details!s:.1500}")


class Client(httpx.AsyncClient):
    def __init__(self, fleet, rng, tally):
        super().__init__(timeout=10, verify=False)
        self.fleet, self.rng, self.tally = fleet, rng, tally

    def replica(self):
        return self.rng.choice(self.fleet.servers).url

    async def insist(self, method, path, body=None, key=None, *, allow=()):
        while True:
            try:
                reply = await self.request(
                    method, self.replica() + path, json=body, headers={"idempotency-key": key} if key else None
                )
            except httpx.TransportError:
                self.tally["requests that broke"] += 1
            else:
                if reply.status_code != 503:
                    require(reply.is_success or reply.status_code in allow, "an unexpected reply", path, reply.text)
                    return reply
                require("retry-after" in reply.headers, "a 503 without Retry-After", path)
                self.tally["503s"] += 1
            await asyncio.sleep(0.1)

    async def follow(self, path, body=None, url=None):
        """A run's path and its stream, taken up on any replica whenever it breaks."""
        run, events, key = None if body else path, [], str(uuid.uuid4())
        while True:
            url = url or self.replica()
            if run:
                last = {"last-event-id": events[-1]["id"] if events else "-1"}
                request = self.stream("GET", f"{url}{run}/stream", headers=last)
            else:
                request = self.stream("POST", f"{url}{path}/stream", json=body, headers={"idempotency-key": key})
            lines = []
            try:
                async with request as reply:
                    if reply.status_code != 503:
                        require(reply.is_success, "a stream was refused", path, reply.status_code)
                        run = reply.headers["content-location"]
                        async for line in reply.aiter_lines():
                            lines.append(line)
                        return run, [*events, *frames(lines)]
            except httpx.TransportError:
                self.tally["streams taken up again"] += bool(lines)
            events += frames(lines)
            url = None
            await asyncio.sleep(0.1)

    def order(self, engine, steps, pause):
        state = {"tag": f"{uuid.uuid4().hex:.10}", "at": 0, "steps": steps, "pause": pause}
        durability = self.rng.choice(["async", "async", "sync", "exit"] if steps < 20 else ["async", "sync"])
        body = {"assistant_id": f"{engine}steps", "if_not_exists": "create", "recursion_limit": steps + 5}
        return {**body, "input": state, "stream_mode": MODES, "durability": durability}

    async def stream_at_length(self, engine, home):
        """Long enough for a frozen process to wake while its successor is still at work."""
        thread, body = f"/threads/{uuid.uuid4()}", self.order(engine, 80, 0.05)
        run, events = await self.follow(f"{thread}/runs", body, self.fleet.servers[home].url)
        await self.check_stream(run, body, events)
        await self.check_thread(thread, [(run, body, False)])

    async def append(self, engine, home):
        """Several runs on one thread: queued, waited for, streamed and cancelled."""
        thread, accepted = f"/threads/{uuid.uuid4()}", []
        for _ in range(self.rng.randint(2, 6)):
            body = self.order(engine, self.rng.randint(1, 8), self.rng.choice([0, 0.02, 0.2]))
            how, key = self.rng.choice(["queue", "queue", "wait", "stream", "cancel"]), str(uuid.uuid4())
            cancelled = False
            if how == "stream":
                run, events = await self.follow(f"{thread}/runs", body)
                await self.check_stream(run, body, events)
            else:
                reply = await self.insist("POST", f"{thread}/runs{'/wait' * (how == 'wait')}", body, key)
                run = reply.headers["content-location"]
                require(how != "wait" or ends_with_all(reply.json(), body), "a wrong result", run, reply.text)
            if how == "cancel":
                await asyncio.sleep(self.rng.uniform(0, 0.3))
                # After a 404 it may have ended by itself, or by a cancel whose reply was lost.
                cancelled = (await self.insist("POST", f"{run}/cancel", allow=[404])).is_success or None
            accepted.append((run, body, cancelled))
        await self.check_thread(thread, accepted)

    async def approve(self, engine, home):
        """Every answer is sent three times, two of them at once."""
        thread, graph = f"/threads/{uuid.uuid4()}", engine + self.rng.choice(["approval", "nested", "one_node"])
        body = {"assistant_id": graph, "if_not_exists": "create", "input": {"tag": "approval", "pause": 0.4}}
        state = (await self.insist("POST", f"{thread}/runs/wait", body, str(uuid.uuid4()))).json()
        for question, answer in (("send quote?", "yes"), ("charge card?", "no")):
            asked = state.get("__interrupt__", [])
            require([each["value"] for each in asked] == [question], "an answer reached another question", state)
            resume = {"assistant_id": graph, "command": {"resume": {asked[0]["id"]: answer}}}
            # LangGraph gives a node's questions one id, so there only a key can tell a repeat from the next answer.
            key = str(uuid.uuid4()) if graph == "langgraph_one_node" else None
            send = partial(self.insist, "POST", f"{thread}/runs", resume, key, allow=[409])
            await asyncio.gather(send(), send())
            (latest,) = (await self.insist("GET", f"{thread}/runs?limit=1")).json()
            state = (await self.insist("GET", f"{thread}/runs/{latest['run_id']}/join")).json()
            await send()
        require(state.get("log") == ["quote:yes", "charge:no"], "the answers were misapplied", thread, state)
        runs = [run["status"] for run in (await self.insist("GET", f"{thread}/runs")).json()]
        require(runs == ["success"] * 3, "an answer counted twice", thread, runs)
        self.tally["approvals"] += 1
        self.tally["runs"] += 3

    async def check_stream(self, run, body, events):
        require(all(event["event"] != "error" for event in events), "a stream failed", run, events[-1:])
        ids = [int(event["id"]) for event in events]
        require(ids == sorted(set(ids)), "an event id was repeated or out of order", run, ids)
        stored = {int(event["id"]) for event in (await self.follow(run))[1]}
        require(stored <= set(ids), "a stream skipped events", run, sorted(stored - set(ids)))
        require(events and ends_with_all(json.loads(events[-1]["data"]), body), "a stream ended early", run)
        self.tally["events"] += len(ids)
        self.tally["streamed runs that changed process"] += sum(event["event"] == "metadata" for event in events) > 1

    async def check_thread(self, thread, accepted):
        for run, *_ in accepted:
            await self.insist("GET", f"{run}/join")
        runs = (await self.insist("GET", f"{thread}/runs?limit=100")).json()[::-1]
        listed = [f"{thread}/runs/{run['run_id']}" for run in runs]
        require(listed == [run for run, *_ in accepted], "a run was lost or doubled", listed)
        about = (await self.insist("GET", thread)).json()
        require(about["status"] != "busy", "a thread stayed busy", thread)
        log, expected = (about["values"] or {}).get("log", []), []
        for (run, body, cancelled), stored in zip(accepted, runs, strict=True):
            allowed = {True: ["interrupted"], False: ["success"], None: ["interrupted", "success"]}[cancelled]
            require(stored["status"] in allowed, "a run ended wrongly", run, stored["status"], allowed)
            writes = writes_of(body)
            expected += writes if stored["status"] == "success" else writes[: len(set(writes) & set(log))]
        require(log == expected, "writes were lost, repeated or reordered", thread, log, expected)
        history = (await self.insist("POST", f"{thread}/history", {"limit": 1000})).json()
        linked = all(
            newer["parent_checkpoint_id"] == older["checkpoint_id"]
            and newer["metadata"]["step"] > older["metadata"]["step"]
            for newer, older in pairwise(history)
        )
        require(linked, "a checkpoint was repeated", thread, [state["metadata"]["step"] for state in history])
        self.tally["runs"] += len(runs)
        self.tally["checkpoints"] += len(history)


def writes_of(body):
    return [f"{body['input']['tag']}:{at}" for at in range(body["input"]["steps"])]


def ends_with_all(values, body):
    return values.get("log", [])[-body["input"]["steps"] :] == writes_of(body)
