"""stepwell beside Aegra and a do-it-yourself server, each in turn on one scratch Postgres.

    python -m benchmarks.server.compare [--python python3.12] [--seconds S] [--only NAME,NAME] [--chart FILE.svg]

Aegra needs Python 3.12, so that is what every server runs on. The first run installs them in .venv-bench/.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

from benchmarks.server.chart import draw
from tests.support.postgres import Postgres
from tests.support.system import free_port

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PACKAGES = {
    "peers": ["aegra-api==0.11.0", "uvloop", "httptools"],
    "stepwell": ["--editable", f"{ROOT}[langgraph]", "--constraint", str(ROOT / "constraints.txt")],
}
AEGRA = {
    "AEGRA_CONFIG": "langgraph.json",
    "HOST": "127.0.0.1",
    "AUTH_TYPE": "noop",
    "ENV_MODE": "PRODUCTION",
    "OTEL_TARGETS": "",
    "CRON_ENABLED": "false",
    "REDIS_BROKER_ENABLED": "false",
    "LOG_LEVEL": "ERROR",
    "SQLALCHEMY_POOL_SIZE": "40",
    "SQLALCHEMY_MAX_OVERFLOW": "0",
    "LANGGRAPH_MIN_POOL_SIZE": "10",
    "LANGGRAPH_MAX_POOL_SIZE": "20",
}
TARGETS = {
    "wait_c32": 12, "loop50": 12, "wait_c1": 6, "interrupt_resume": 6, "turn200": 5, "sleep500": 4.5, "first_event": 4,
    "custom2000": 4, "tokens1000": 3, "state200": 3, "history200": 2, "background": 3,
}  # fmt: skip
BY_THROUGHPUT = ("wait_c32", "background", "sync_c32")
BASIC = ["wait_c1", "wait_c32", "loop50"]


def install(name, python):
    folder = ROOT / ".venv-bench" / name
    if not (folder / "installed").exists():
        subprocess.run([python, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", *PACKAGES[name]], check=True)
        (folder / "installed").touch()
    return folder / "bin" / "python"


@contextmanager
def running(command, environment):
    """Gives the server's URL, its process id, and how long it took to answer."""
    port, start = free_port(), time.perf_counter()
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "LANGSMITH_TRACING": "false", **environment}
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryFile("w+") as log, httpx.Client() as http:
        process = subprocess.Popen([*command, "--port", str(port)], cwd=HERE, env=environment, stdout=log, stderr=log)
        try:
            while True:
                if process.poll() is not None:
                    log.seek(0)
                    raise SystemExit(f"{command} did not start:\n{log.read()}")
                try:
                    http.get(f"{url}/ok", timeout=60)
                    break
                except httpx.TransportError:
                    time.sleep(0.02)
            yield url, process.pid, time.perf_counter() - start
        finally:
            process.kill()
            process.wait()


def measure(command, environment, only, seconds, *options):
    with running(command, environment):
        pass  # The first start creates tables and writes bytecode.
    with running(command, environment) as (url, pid, start_seconds):
        time.sleep(1)
        idle_mb = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
        load = [sys.executable, "load.py", url, "--json", "--seconds", str(seconds), "--timeout", "40", *options]
        done = subprocess.run([*load, *(["--only", ",".join(only)] if only else [])], cwd=HERE, stdout=subprocess.PIPE)
    return {"start_s": round(start_seconds, 2), "idle_mb": idle_mb, **json.loads(done.stdout)}


def measure_all(arguments):
    ours, peers = (install(name, arguments.python) for name in ("stepwell", "peers"))

    def some(names):
        return [name for name in names if not arguments.only or name in arguments.only]

    def stepwell(url, only, *options, package="stepwell"):
        command = [ours, "-m", "stepwell", "serve", "--config", "langgraph.json", "--database-url", url]
        return measure(command, {"GRAPH_PACKAGE": package}, only, arguments.seconds, *options)

    def peer(app, url, only):
        command = [peers, "-m", "uvicorn", app, "--no-access-log"]
        return measure(command, {**AEGRA, "DATABASE_URL": url}, only, arguments.seconds)

    with ExitStack() as stack:
        cluster = stack.enter_context(Postgres(durable=True))

        def database(on=cluster):
            return stack.enter_context(on.database())

        yield "stepwell", stepwell(database(), arguments.only)
        yield "Aegra", peer("aegra_api.main:app", database(), arguments.only)
        if basic := some(BASIC):
            yield "do-it-yourself", peer("diy_server:app", database(), some([*BASIC, "sleep500"]))
            yield "LangGraph graphs", stepwell(database(), basic, package="langgraph")
            yield "durability=sync", stepwell(database(), basic, "--durability", "sync")
            yield "SQLite", stepwell(f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/bench.db", basic)
            slow = stack.enter_context(Postgres(durable=True, commit_delay=2000, commit_siblings=0))
            yield "2 ms commits", stepwell(database(slow), basic)
            yield "Aegra, 2 ms commits", peer("aegra_api.main:app", database(slow), basic)


def figure(name, row):
    """A workload's headline as text, and as a speed of which more is better."""
    if "error" in row:
        return "failed", None
    if name in BY_THROUGHPUT:
        return f"{row['per_s']:,.0f}/s", row["per_s"]
    milliseconds = row["p50_ms"] if "p50_ms" in row else row["total_s"] * 1000
    return f"{milliseconds:,.{0 if milliseconds >= 100 else 1}f} ms", 1 / milliseconds


def report(results):
    ratios = {}
    print("| Workload | stepwell | Aegra | Ratio | Target |\n|---|--:|--:|--:|--:|")
    for name, row in list(results["stepwell"].items())[2:]:
        (ours, speed), (theirs, their_speed) = figure(name, row), figure(name, results["Aegra"][name])
        if speed and their_speed:
            ratios[name] = speed / their_speed
        ratio = f"{ratios[name]:.1f}x" if name in ratios else ""
        print(f"| `{name}` | {ours} | {theirs} | {ratio} | {f'{TARGETS[name]}x' if name in TARGETS else ''} |")
    names = [*BASIC, "sleep500"]
    print(f"\n| Server | {' | '.join(f'`{name}`' for name in names)} | Start | Idle memory |\n|---|{'--:|' * 6}")
    for server, rows in results.items():
        cells = [figure(name, rows[name])[0] if name in rows else "" for name in names]
        print(f"| {server} | {' | '.join(cells)} | {rows['start_s']} s | {rows['idle_mb']} MB |")
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--python", default="python3.12")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--only", type=lambda text: text.split(","), default=[])
    parser.add_argument("--chart", type=Path, help="also draw the ratios as an SVG file")
    arguments = parser.parse_args()
    results = {}
    for server, rows in measure_all(arguments):
        results[server] = rows
        print(server, json.dumps(rows), file=sys.stderr)
    ratios = report(results)
    if arguments.chart:
        arguments.chart.write_text(draw(ratios, TARGETS))


if __name__ == "__main__":
    main()
