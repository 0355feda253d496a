"""How fast queued runs start and finish, what waiting runs cost, and how soon a dead process's runs continue.

    python -m benchmarks.scale_bench [start] [throughput] [waiting] [recovery]

It starts its own Postgres, with fsync on, and its own servers. Memory and CPU time are read from /proc.
"""

import asyncio
import os
import statistics
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import aiohttp

from tests.durability.support import WORKER, memory
from tests.support.postgres import Postgres, query
from tests.support.server import Server
from tests.support.system import eventually

GRAPHS = [f"{Path(__file__).with_name('scale_graphs.py')}:{name}" for name in ("quick", "waiting")]
RUNS = "FROM stepwell.stepwell_runs"
SLOW_DISK = {"commit_delay": 2000, "commit_siblings": 0}
ALL_ROUND, API_ONLY, WORKER_ONLY = {}, {"env": {"STEPWELL_MAX_RUNNING": "0"}}, {"command": WORKER}


@contextmanager
def servers(postgres, *kinds):
    with postgres.database() as url, ExitStack() as stack:
        yield [stack.enter_context(Server(None, url, *GRAPHS, **kind)) for kind in kinds]


def count(server, condition):
    return query(server.database_url, f"SELECT count(*) {RUNS} WHERE {condition}")[0][0]


def wait_for(server, runs, condition):
    eventually(lambda: time.sleep(0.2) or count(server, condition) == runs, 300)


def cpu_seconds(*group):
    fields = (Path(f"/proc/{server.process.pid}/stat").read_text().split()[13:15] for server in group)
    return sum(int(ticks) for pair in fields for ticks in pair) / os.sysconf("SC_CLK_TCK")


def submit(group, runs, body):
    """One request for each run, from 64 connections."""

    async def client(session, url, numbers):
        for _ in numbers:
            async with session.post(f"{url}/runs", json=body) as reply:
                reply.raise_for_status()
                await reply.read()

    async def clients():
        numbers = iter(range(runs))
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(client(session, group[n % len(group)].url, numbers) for n in range(64)))

    asyncio.run(clients())


def start(postgres):
    """From just before the request is sent to the first line of the node."""
    for name, kinds in (("the same process", [ALL_ROUND]), ("another process", [API_ONLY, WORKER_ONLY])):
        with servers(postgres, *kinds) as (api, *_):
            delays = []
            for _ in range(220):
                path, sent = f"/threads/{uuid.uuid4()}/runs", time.time()
                reply = api.http.post(path, json={"assistant_id": "quick", "input": {}, "if_not_exists": "create"})
                time.sleep(0.02)
                delays.append(
                    1000 * (api.http.get(f"{reply.headers['content-location']}/join").json()["started"] - sent)
                )
            cuts = statistics.quantiles(delays[20:], n=20)
            print(f"A queued run starts in {name}: median {cuts[9]:.1f} ms, 95th percentile {cuts[18]:.1f} ms")


def throughput(postgres, runs=8000):
    """From the first run's acceptance to the last one's end."""
    body = {"assistant_id": "quick", "input": {}}
    with Postgres(durable=True, **SLOW_DISK) as slow:
        for disk, cluster in (("this disk", postgres), ("2 ms commits", slow)):
            for processes in (1, 2):
                with servers(cluster, *[ALL_ROUND] * processes) as group:
                    cpu = cpu_seconds(*group)
                    submit(group, runs, body)
                    wait_for(group[0], runs, "status = 'success'")
                    cost = 1e6 * (cpu_seconds(*group) - cpu) / runs
                    ((span,),) = query(group[0].database_url, f"SELECT max(updated_at) - min(created_at) {RUNS}")
                    rate = runs / span.total_seconds()
                    print(f"Background runs, {processes} process(es), {disk}: {rate:.0f}/s, {cost:.0f} us of CPU each")


def waiting(postgres, runs=10_000):
    with servers(postgres, ALL_ROUND) as (server,):
        idle = memory(server)
        submit([server], runs, {"assistant_id": "waiting", "input": {"seconds": 600}})
        wait_for(server, runs, "status = 'running' AND consumed")
        cpu = cpu_seconds(server)
        time.sleep(10)
        share = (cpu_seconds(server) - cpu) / 10
        print(f"{runs} waiting runs: {memory(server, 'VmHWM'):.0f} MB at most ({idle:.0f} idle), {share:.1%} of a core")


def recovery(postgres):
    """With the default lease."""
    for runs in (1, 10_000):
        with servers(postgres, ALL_ROUND) as (victim,):
            submit([victim], runs, {"assistant_id": "waiting", "input": {"seconds": 600}})
            wait_for(victim, runs, "status = 'running' AND consumed")
            with Server(None, victim.database_url, *GRAPHS):
                victim.kill()
                killed = time.time()
                wait_for(victim, runs, "status = 'running' AND attempt = 2")
                ((last,),) = query(victim.database_url, f"SELECT max(updated_at) {RUNS}")
                print(f"After kill -9, the last of {runs} run(s) continues in {last.timestamp() - killed:.1f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, throughput, waiting, recovery)}
    with Postgres(durable=True) as cluster:
        for name in sys.argv[1:] or parts:
            parts[name](cluster)
