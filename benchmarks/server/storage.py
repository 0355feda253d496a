"""What long threads take in Postgres, counting every table and index, with no vacuum.

    python -m benchmarks.server.storage [--turns 400] [--only CASE,CASE] [--engines ...] [--routes ...] [--tables]

Each turn adds 2 KB of text.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.server.growth import HERE, median_ms, serve
from benchmarks.server.prose import paragraph
from tests.support.postgres import Postgres, query

SIZES = "SELECT relname, pg_table_size(relid), pg_indexes_size(relid) FROM pg_stat_user_tables ORDER BY 2 DESC"


def text(kilobytes):
    return " ".join(paragraph(-seed) for seed in range(1, kilobytes + 1))


class Case(NamedTuple):
    graph: str
    first: dict | None = None
    """Added to the first input."""
    every: dict | None = None
    """Added to each input."""
    configurable: dict | None = None
    """The assistant's."""
    resends: bool = False
    """Each input has all of the user's messages so far."""


CASES = {
    "chat": Case("chat"),
    "window": Case("window"),
    "edited": Case("edited"),
    "files": Case("files"),
    "document": Case("document", first={"document": text(200)}),
    "resent": Case("document", every={"document": text(20)}),
    "history": Case("chat", resends=True),
    "prompt": Case("chat", configurable={"system_prompt": text(10)}),
    "delta": Case("delta"),
    "subgraph": Case("subgraph"),
    "agent": Case("agent"),
}


def take_turn(http, thread, route, body):
    if route == "commands":
        started = http.post(f"{thread}/commands", json={"id": 1, "method": "run.start", "params": body}).json()
        reply = http.get(f"{thread}/runs/{started['result']['run_id']}/join")
    else:
        reply = http.post(f"{thread}/runs/{route}", json={**body, "stream_resumable": route == "stream"})
    assert b'"error"' not in reply.raise_for_status().content[-2000:].replace(b'"error":null', b""), reply.text[-500:]


def measure(cluster, config, case, engine, route, turns):
    """Each table's bytes, and the microseconds a message that a state read takes."""
    with cluster.database() as url, serve(url, config, GRAPH_PACKAGE=engine) as server:
        assistant = server.client.assistants.create(case.graph, config={"configurable": case.configurable or {}})
        thread = f"/threads/{server.client.threads.create()['thread_id']}"
        said = []
        for turn in range(turns):
            said.append({"role": "user", "content": paragraph(turn), **({"id": str(turn)} if case.resends else {})})
            given = {"messages": said if case.resends else said[-1:], **(case.every or {})}
            given |= case.first if case.first and not turn else {}
            take_turn(server.http, thread, route, {"assistant_id": assistant["assistant_id"], "input": given})
        messages = len(server.http.get(f"{thread}/state").json()["values"]["messages"])
        return query(url, SIZES), median_ms(lambda: server.http.get(f"{thread}/state"), 15) * 1000 / messages


def main():
    def names(text):
        return text.split(",")

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=400)
    parser.add_argument("--only", type=names, default=list(CASES), help=",".join(CASES))
    parser.add_argument("--engines", type=names, default=["stepwell", "langgraph"])
    parser.add_argument("--routes", type=names, default=["wait", "stream"], help="wait,stream,commands")
    parser.add_argument("--tables", action="store_true", help="also show the largest tables, and a state read's time")
    options = parser.parse_args()
    columns = [(engine, route) for engine in options.engines for route in options.routes]
    print(f"| Case | {' | '.join(f'{engine}, `{route}`' for engine, route in columns)} |\n|---|{'--:|' * len(columns)}")
    with Postgres(autovacuum="off") as cluster, tempfile.TemporaryDirectory() as folder:
        for name in options.only:
            case, config, cells = CASES[name], Path(folder, "stepwell.json"), []
            config.write_text(json.dumps({"graphs": {case.graph: f"{HERE}/storage_graphs.py:{case.graph}"}}))
            for engine, route in columns:
                tables, read = measure(cluster, config, case, engine, route, options.turns)
                cells.append(f"{sum(rows + indexes for _, rows, indexes in tables) / 1e6:.2f} MB")
                if options.tables:
                    largest = (f"{t[9:]} {rows / 1e6:.2f}+{indexes / 1e6:.2f}" for t, rows, indexes in tables[:6])
                    print(name, engine, route, *largest, f"state read {read:.1f} µs a message", file=sys.stderr)
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
