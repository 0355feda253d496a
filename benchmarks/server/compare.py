"""stepwell beside Aegra and a do-it-yourself server, taking turns on one scratch Postgres.

    python -m benchmarks.server.compare [--seconds S] [--only NAME,NAME] [--chart FILE.svg]

Every server runs on this Python. The first run installs them in .venv-bench/.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx

from benchmarks.server.chart import draw
from benchmarks.server.load import WORKLOADS
from tests.support.postgres import Postgres
from tests.support.system import free_port

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PACKAGES = {
    # One of Aegra's tracing packages, which is not used here, declares that it stops at Python 3.14.
    "peers": ["--ignore-requires-python", "aegra-api==0.11.0", "uvloop", "httptools"],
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
ROUNDS = 3
BASIC = ["wait_c1", "wait_c32", "loop50"]


def install(name):
    folder = ROOT / ".venv-bench" / name
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", *PACKAGES[name]], check=True)
        (folder / "installed").touch()
    return folder / "bin" / "python"


@contextmanager
def running(command, environment):
    """Gives the server's URL, its process id, and how long it took to answer."""
    port, began = free_port(), time.perf_counter()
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
            yield url, process.pid, time.perf_counter() - began
        finally:
            process.kill()
            process.wait()


class Contender(NamedTuple):
    url: str
    workloads: list[str]
    options: tuple[str, ...]
    start_s: float
    idle_mb: int

    def load(self, workload, seconds):
        command = [sys.executable, "-m", "benchmarks.server.load", self.url, "--json", "--only", workload]
        done = subprocess.run([*command, "--seconds", str(seconds), *self.options], cwd=ROOT, stdout=subprocess.PIPE)
        return json.loads(done.stdout)[workload]


def start(stack, command, environment, workloads, *options):
    starts = []
    for _ in range(ROUNDS + 1):
        with running(command, environment) as (_, _, seconds):
            starts.append(seconds)
    url, pid, _ = stack.enter_context(running(command, environment))
    time.sleep(1)
    idle_mb = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
    # The first start creates tables and writes bytecode.
    return Contender(url, workloads, options, round(statistics.median(starts[1:]), 2), idle_mb)


def start_all(stack):
    ours, peers = (install(name) for name in ("stepwell", "peers"))
    cluster = stack.enter_context(Postgres(durable=True))
    slow = stack.enter_context(Postgres(durable=True, commit_delay=2000, commit_siblings=0))

    def database(on=cluster):
        return stack.enter_context(on.database())

    def stepwell(url, workloads, *options, package="stepwell"):
        command = [ours, "-m", "stepwell", "serve", "--config", "langgraph.json", "--database-url", url]
        return start(stack, command, {"GRAPH_PACKAGE": package}, workloads, *options)

    def peer(app, url, workloads):
        return start(stack, [peers, "-m", "uvicorn", app, "--no-access-log"], {**AEGRA, "DATABASE_URL": url}, workloads)

    return {
        "stepwell": stepwell(database(), WORKLOADS),
        "Aegra": peer("aegra_api.main:app", database(), WORKLOADS),
        "do-it-yourself": peer("diy_server:app", database(), [*BASIC, "sleep500"]),
        "LangGraph graphs": stepwell(database(), BASIC, package="langgraph"),
        "durability=sync": stepwell(database(), BASIC, "--durability", "sync"),
        "SQLite": stepwell(f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/bench.db", BASIC),
        "2 ms commits": stepwell(database(slow), BASIC),
        "Aegra, 2 ms commits": peer("aegra_api.main:app", database(slow), BASIC),
    }


def measure(contenders, workload, seconds):
    """Each server's median round. They take turns, so that the machine's drift falls on all alike."""
    rounds = {name: [] for name, contender in contenders.items() if workload in contender.workloads}
    for _ in range(ROUNDS):
        for name, rows in rounds.items():
            rows.append(contenders[name].load(workload, seconds))
    print(workload, json.dumps(rounds), file=sys.stderr)
    return {name: middle(workload, rows) for name, rows in rounds.items()}


def middle(workload, rows):
    """One failure counts for all."""
    failed = next((row for row in rows if "error" in row), None)
    return failed or sorted(rows, key=lambda row: figure(workload, row)[1])[ROUNDS // 2]


def figure(name, row):
    """A workload's headline as text, and as a speed of which more is better."""
    if "error" in row:
        return "failed", None
    if name in BY_THROUGHPUT:
        return f"{row['per_s']:,.0f}/s", row["per_s"]
    milliseconds = row["p50_ms"] if "p50_ms" in row else row["total_s"] * 1000
    return f"{milliseconds:,.{0 if milliseconds >= 100 else 1}f} ms", 1 / milliseconds


def report(contenders, results):
    ratios = {}
    print("| Workload | stepwell | Aegra | Ratio | Target |\n|---|--:|--:|--:|--:|")
    for name, rows in results.items():
        (ours, speed), (theirs, their_speed) = figure(name, rows["stepwell"]), figure(name, rows["Aegra"])
        if speed and their_speed:
            ratios[name] = speed / their_speed
        ratio = f"{ratios[name]:.1f}x" if name in ratios else ""
        print(f"| `{name}` | {ours} | {theirs} | {ratio} | {f'{TARGETS[name]}x' if name in TARGETS else ''} |")
    names = [*BASIC, "sleep500"]
    print(f"\n| Server | {' | '.join(f'`{name}`' for name in names)} | Start | Idle memory |\n|---|{'--:|' * 6}")
    for server, contender in contenders.items():
        cells = [figure(name, results[name][server])[0] if server in results.get(name, ()) else "" for name in names]
        print(f"| {server} | {' | '.join(cells)} | {contender.start_s:.2f} s | {contender.idle_mb} MB |")
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--only", type=lambda text: text.split(","), default=WORKLOADS)
    parser.add_argument("--chart", type=Path, help="also draw the ratios as an SVG file")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        contenders = start_all(stack)
        results = {name: measure(contenders, name, arguments.seconds) for name in arguments.only}
    ratios = report(contenders, results)
    if arguments.chart:
        arguments.chart.write_text(draw(ratios, TARGETS))


if __name__ == "__main__":
    main()
