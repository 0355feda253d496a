"""How the server holds up as things grow.

python -m benchmarks.server.growth routes      each route on an empty database and on a full one
python -m benchmarks.server.growth auth        what an auth handler with an owner filter costs
python -m benchmarks.server.growth soak        memory and tables over ten minutes of load
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from tests.support.postgres import Postgres, query
from tests.support.server import Server

HERE = Path(__file__).parent
NATIVE = {"GRAPH_PACKAGE": "stepwell"}
OWNERS = """
from langgraph_sdk import Auth

auth = Auth()

@auth.authenticate
async def everyone(authorization):
    return authorization or "anonymous"

@auth.on
async def own(ctx, value):
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}
"""


def serve(url, config=HERE / "langgraph.json", **env):
    return Server(config, url, env=NATIVE | env)


def guarded_config(folder):
    Path(folder, "auth.py").write_text(OWNERS)
    graphs = json.loads((HERE / "langgraph.json").read_text())["graphs"]
    config = {"graphs": {name: str(HERE / path) for name, path in graphs.items()}, "auth": {"path": "./auth.py:auth"}}
    Path(folder, "stepwell.json").write_text(json.dumps(config))
    return Path(folder, "stepwell.json")


def load(server, workloads, seconds):
    command = [sys.executable, "-m", "benchmarks.server.load", server.url, "--json", "--only", workloads]
    return json.loads(subprocess.check_output([*command, "--seconds", str(seconds)], cwd=HERE.parents[1]))


def median_ms(call, times=31):
    samples = []
    for _ in range(times):
        start = time.perf_counter()
        call().raise_for_status()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples) * 1000


def fill(url, template):
    """100,000 copies of another user's thread, each with its labels, its checkpoints and ten runs."""
    new_id = "md5({})::uuid::text".format

    def copy(table, where, count, **changed):
        names = "SELECT column_name FROM information_schema.columns WHERE table_name = $1 AND is_identity = 'NO'"
        columns = [row[0] for row in query(url, names + " AND column_default IS NULL", f"stepwell_{table}")]
        values = ", ".join(changed.get(column, f'"{column}"') for column in columns)
        source = f"stepwell.stepwell_{table}, generate_series(0, {count - 1}) n WHERE {where} = '{template}'"
        quoted = ", ".join(f'"{column}"' for column in columns)
        query(url, f"INSERT INTO stepwell.stepwell_{table} ({quoted}) SELECT {values} FROM {source}")

    thread, later = new_id("(n % 100000)::text"), "now() + n * interval '1 ms'"
    copy("threads", "id", 100_000, id=thread, created_at=later, updated_at=later, state_updated_at=later)
    copy("labels", "owner_id", 100_000, owner_id=thread)
    copy("checkpoints", "thread_id", 100_000, thread_id=thread)
    copy("runs", "thread_id", 1_000_000, id=new_id("'r' || n"), thread_id=thread, number="n / 100000 + 1")
    copy("run_requests", "thread_id", 1_000_000, thread_id=thread, number="n / 100000 + 1")
    query(url, "ANALYZE")


def routes(cluster):
    with (
        cluster.database() as url,
        tempfile.TemporaryDirectory() as folder,
        serve(url, guarded_config(folder)) as server,
    ):
        http, run = server.http, {"assistant_id": "three", "input": {"n": 0}}

        def thread_of(user):
            made = http.post("/threads", headers={"authorization": user}).json()["thread_id"]
            http.post(f"/threads/{made}/runs/wait", json=run, headers={"authorization": user})
            return made

        def timings():
            thread, other = f"/threads/{mine[0]}", {"authorization": "other"}
            run_id = http.get(f"{thread}/runs").json()[0]["run_id"]
            calls = {
                "get thread": lambda: http.get(thread),
                "get state": lambda: http.get(f"{thread}/state"),
                "history": lambda: http.post(f"{thread}/history"),
                "list runs": lambda: http.get(f"{thread}/runs"),
                "get run": lambda: http.get(f"{thread}/runs/{run_id}"),
                "join run": lambda: http.get(f"{thread}/runs/{run_id}/join"),
                "patch thread": lambda: http.patch(thread, json={"metadata": {"n": str(uuid.uuid4())}}),
                "create thread": lambda: http.post("/threads", headers={"authorization": "third"}),
                "stateless run": lambda: http.post("/runs/wait", json=run),
                "own threads": lambda: http.post("/threads/search"),
                "own threads of a graph": lambda: http.post(
                    "/threads/search", json={"metadata": {"graph_id": "three"}}
                ),
                "own busy threads": lambda: http.post("/threads/search", json={"status": "busy"}),
                "count own threads": lambda: http.post("/threads/count"),
                "first of many threads": lambda: http.post("/threads/search", headers=other),
                "latest of many threads": lambda: http.post(
                    "/threads/search", json={"sort_by": "updated_at"}, headers=other
                ),
                "busy among many threads": lambda: http.post("/threads/search", json={"status": "busy"}, headers=other),
            }
            return {name: median_ms(call) for name, call in calls.items()}

        mine, theirs = ([thread_of(user) for _ in range(20)] for user in ("anonymous", "other"))
        timings()
        empty = timings()
        fill(url, theirs[0])
        full = timings()
        print("| Request | Nearly empty | 100,000 threads | Ratio |\n|---|--:|--:|--:|")
        for name, before in empty.items():
            print(f"| {name} | {before:.1f} ms | {full[name]:.1f} ms | {full[name] / before:.1f} |")


def auth(cluster):
    """Short rounds in turn, so that the machine's drift falls on both alike."""
    with (
        cluster.database() as first,
        cluster.database() as second,
        tempfile.TemporaryDirectory() as folder,
        serve(first) as plain,
        serve(second, guarded_config(folder)) as guarded,
    ):
        rounds = [[load(server, "wait_c32", 2)["wait_c32"]["per_s"] for server in (plain, guarded)] for _ in range(5)]
    without, with_auth = map(statistics.median, zip(*rounds, strict=True))
    print(f"wait_c32: {without:.0f}/s without auth, {with_auth:.0f}/s with it: {without / with_auth - 1:+.0%} a run")


def soak(cluster):
    tables = ("stepwell_events", "pgqueuer", "pgqueuer_log")
    print(f"| Minute | Server memory | {' | '.join(tables)} |\n|--:|--:|--:|--:|--:|")
    with cluster.database() as url, serve(url, STEPWELL_EVENT_TTL_SECONDS="30") as server:
        for minute in range(1, 11):
            load(server, "wait_c32,background,interrupt_resume,first_event,tokens1000,delete", 9.5)
            memory = int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1]) >> 8
            rows = [query(url, f"SELECT count(*) FROM stepwell.{table}")[0][0] for table in tables]
            print(f"| {minute} | {memory} MB | {' | '.join(map(str, rows))} |", flush=True)


if __name__ == "__main__":
    measurements = {function.__name__: function for function in (routes, auth, soak)}
    if len(sys.argv) != 2 or sys.argv[1] not in measurements:
        raise SystemExit(__doc__)
    with Postgres(durable=True) as scratch:
        measurements[sys.argv[1]](scratch)
