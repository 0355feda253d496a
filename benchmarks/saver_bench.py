"""The SQL savers as a library, beside LangGraph's: each engine runs the same graphs on its own saver.

    pip install langgraph langgraph-checkpoint-postgres langgraph-checkpoint-sqlite "psycopg[binary]"
    python -m benchmarks.saver_bench [--turns 100] [--only stepwell]

It starts a scratch Postgres. Sizes count every table and index, with no vacuum. A first read is by a new saver:
of a thread that one saver wrote, and then of that thread "reopened" by another for one more turn.
"""

import argparse
import gc
import random
import string
import tempfile
import time
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage

from tests.support.postgres import Postgres, fresh_database, query

WORDS = ["".join(random.Random(n).choices(string.ascii_lowercase, k=2 + n % 8)) for n in range(5000)]
TABLE_BYTES = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables"
CHAT = {"configurable": {"thread_id": "7f1c2a54-3b1e-4c55-9d0a-6a1f0e5b8c21"}}


def text(seed):
    return " ".join(random.Random(seed).choices(WORDS, k=200))[:1000]


def graphs(engine, saver):
    api = import_module(f"{engine}.graph")

    class Chat(TypedDict):
        messages: Annotated[list, api.add_messages]

    class Count(TypedDict):
        left: int

    def build(schema, node, router):
        builder = api.StateGraph(schema).add_node("node", node).add_edge(api.START, "node")
        return builder.add_conditional_edges("node", router).compile(checkpointer=saver)

    chat = build(Chat, lambda state: {"messages": [AIMessage(text(len(state["messages"])))]}, lambda state: api.END)
    count = build(Count, lambda state: {"left": state["left"] - 1}, lambda state: "node" if state["left"] else api.END)
    return chat, count


def milliseconds(times, work):
    gc.collect()  # Or a full collection lands on whichever figure comes next.
    start = time.perf_counter()
    for number in range(times):
        work(number)
    return (time.perf_counter() - start) / times * 1000


def read(chat, messages):
    assert len(chat.get_state(CHAT).values["messages"]) == messages


def measure(engine, connect, size, turns):
    with connect() as saver:
        saver.setup()
        chat, _ = graphs(engine, saver)
        empty = size()
        turn = milliseconds(turns, lambda n: chat.invoke({"messages": [HumanMessage(text(f"ask {n}"))]}, CHAT))
    figures = {"chat turn, ms": turn, "chat stored, MB": (size() - empty) / 1e6}

    def first_read(messages, and_then=None):
        with connect() as saver:
            chat, _ = graphs(engine, saver)
            assert chat.get_state({"configurable": {"thread_id": "unused"}}).values == {}
            elapsed = milliseconds(1, lambda _: read(chat, messages))
            if and_then:
                chat.invoke(and_then, CHAT)
        return elapsed

    figures["first read, ms"] = median(first_read(2 * turns) for _ in range(5))
    first_read(2 * turns, {"messages": [HumanMessage(text("again"))]})
    figures["first read, reopened, ms"] = median(first_read(2 * turns + 2) for _ in range(5))
    with connect() as saver:
        chat, count = graphs(engine, saver)

        def run(name, steps):
            config = {"configurable": {"thread_id": name}, "recursion_limit": steps + 1}
            assert count.invoke({"left": steps}, config) == {"left": 0}

        return figures | {
            "state read, ms": milliseconds(20, lambda _: read(chat, 2 * turns + 2)),
            "history of 10, ms": milliseconds(3, lambda _: list(chat.get_state_history(CHAT, limit=10))),
            "run of 1 step, ms": milliseconds(200, lambda n: run(f"short {n}", 1)),
            "run of 500 steps, ms": milliseconds(2, lambda n: run(f"long {n}", 500)),
        }


@contextmanager
def on_postgres(engine):
    saver = import_module(f"{engine}.checkpoint.postgres").PostgresSaver
    with Postgres(durable=True) as cluster, fresh_database(cluster.url) as url:
        yield lambda: saver.from_conn_string(url), lambda: query(url, TABLE_BYTES)[0][0]


@contextmanager
def on_sqlite(engine):
    saver = import_module(f"{engine}.checkpoint.sqlite").SqliteSaver
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "threads.db")
        with saver.from_conn_string(str(path)) as created:
            created.setup()
        yield lambda: saver.from_conn_string(str(path)), lambda: path.stat().st_size


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--turns", type=int, default=100, help="chat turns, each with 2 kB of text")
    parser.add_argument("--only", choices=["stepwell", "langgraph"])
    options = parser.parse_args()
    engines = [options.only] if options.only else ["stepwell", "langgraph"]
    for title, database in (("Postgres", on_postgres), ("SQLite", on_sqlite)):
        results = []
        for engine in engines:
            with database(engine) as (connect, size):
                results.append(measure(engine, connect, size, options.turns))
        print(f"\n{title:26}" + "".join(f"{engine:>12}" for engine in engines))
        for name in results[0]:
            figures = [result[name] for result in results]
            ratio = "" if options.only else f"{figures[1] / figures[0]:9.1f}x"
            print(f"{name:26}" + "".join(f"{figure:12.2f}" for figure in figures) + ratio)


if __name__ == "__main__":
    main()
