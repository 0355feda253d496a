"""Three replicas under mixed load, while they are killed, frozen and restarted and Postgres is crashed.

    python -m tests.durability.chaos --seconds 600 --seed 7

The seed fixes the faults and what each client asks for, though not how they interleave.
"""

import argparse
import asyncio
import random
import sys
import time
from collections import Counter
from contextlib import redirect_stdout, suppress

import httpx

from tests.durability.clients import Client, Violation
from tests.durability.support import BOTH, ENGINES, LEASE, NATIVE, Fleet
from tests.support.postgres import Postgres, query
from tests.support.system import eventually

FAULTS = ("kill", "freeze", "crash postgres", "cut connections", "restart")
SETTLE_SECONDS = 60
CUT = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"""


def inflict(fault, server, postgres):
    if fault == "freeze":
        server.freeze()
        time.sleep(2 * LEASE)
        server.thaw()
    elif fault == "crash postgres":
        postgres.crash()
        postgres.start()
    elif fault == "cut connections":
        query(postgres.url, CUT)
    else:
        server.kill() if fault == "kill" else server.stop()
        server.start(wait=False)


def is_serving(server):
    """One that started while Postgres was down has exited, and is started again, as an orchestrator would."""
    if server.process.poll() is not None:
        assert "stepwell: Cannot reach the database" in server.log[-1000:], server.log[-3000:]
        server.start(wait=False)
    with suppress(httpx.TransportError):
        return server.http.get("/ok", timeout=2).is_success


def serving(fleet, at_least):
    return eventually(lambda: len(up := list(filter(is_serving, fleet.servers))) >= at_least and up, 90)


def torment(fleet, postgres, rng, faults, seconds, tally):
    """Every kind of fault happens at least once, however short the time. A violation makes this round the last."""
    deadline = time.monotonic() + seconds
    while not tally[faults[0]] or (time.monotonic() < deadline and not tally["clients let down"]):
        for fault in rng.sample(faults, len(faults)):
            time.sleep(rng.uniform(0.3, 1.2))
            up = serving(fleet, 2)
            inflict(fault, up[int(rng.random() * len(up))], postgres)
            tally[fault] += 1
    serving(fleet, 3)


async def load(fleet, seed, engines, clients, trouble, tally):
    violations = []

    async def work(number):
        async with Client(fleet, random.Random(f"{seed} {number}"), tally) as client:
            habits = [client.stream_at_length] if number < 3 else [client.append, client.append, client.approve]
            while not faults.done():
                try:
                    await client.rng.choice(habits)(client.rng.choice(engines), home=number % 3)
                except Violation as violation:
                    violations.append(str(violation))
                    tally["clients let down"] += 1
                    return

    faults = asyncio.ensure_future(asyncio.to_thread(trouble))
    working = [asyncio.create_task(work(number)) for number in range(clients)]
    await faults
    done, stuck = await asyncio.wait(working, timeout=SETTLE_SECONDS)
    for task in done:
        task.result()
    return violations + [f"a client was still waiting {SETTLE_SECONDS} s after the last fault" for _ in stuck]


def chaos(postgres, *, seconds, seed, clients=9, faults=FAULTS, langgraph=False, command=None):
    """The violations that were found, and a count of what happened."""
    tally = Counter()
    with Fleet(postgres.url, BOTH if langgraph else NATIVE) as fleet:
        fleet.start(3, command=command, drain_seconds=3)

        def trouble():
            torment(fleet, postgres, random.Random(seed), faults, seconds, tally)

        violations = asyncio.run(load(fleet, seed, ENGINES if langgraph else [""], clients, trouble, tally))
        if busy := query(postgres.url, "SELECT id FROM stepwell.stepwell_threads WHERE status = 'busy'"):
            violations.append(f"{len(busy)} threads stayed busy")
        logs = [line for server in fleet.servers for line in server.log.splitlines()]
        violations += [f"a server logged {line}" for line in logs if '"level": "error"' in line]
    return violations, tally


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--clients", type=int, default=9)
    with Postgres(durable=True) as postgres, redirect_stdout(sys.stderr):
        violations, tally = chaos(postgres, langgraph=True, **vars(parser.parse_args()))
    print(*(f"{count:8} {what}" for what, count in sorted(tally.items())), *violations[:20], sep="\n")
    print(f"{len(violations)} violations")
    sys.exit(bool(violations))


if __name__ == "__main__":
    main()
