"""What only the SQL savers do."""

import asyncio
import sqlite3
import subprocess
import sys
import time

import pytest
from sqlalchemy import delete, func, select, update

from stepwell.checkpoint import queries
from stepwell.checkpoint.errors import DamagedDataError
from stepwell.checkpoint.frame_cache import FrameCache
from stepwell.checkpoint.frames import Frame
from stepwell.checkpoint.postgres import PostgresSaver
from stepwell.checkpoint.postgres.aio import AsyncPostgresSaver
from stepwell.checkpoint.sql import SqlSaver
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.checkpoint.sqlite.aio import AsyncSqliteSaver
from stepwell.db.schema.checkpoints import checkpoints, writes
from tests.checkpoint.support import (
    checkpoint,
    noise,
    on_sql,
    on_sqlite,
    record,
    run_sql,
    statements,
    thread,
    values_of,
)

LARGE = [noise(number, 300) for number in range(20)]
GROWING = [{"items": LARGE[:count]} for count in range(10, 20)]


class Held(list):
    add, due = list.append, False

    def flush(self): ...


@on_sql
def test_a_sink_gets_every_row_and_the_database_none(saver):
    held = Held()
    sunk = SqlSaver(saver.database, held, run_id="run")
    config = sunk.put(record(sunk, GROWING)[-1], checkpoint(items=LARGE), {}, {})
    sunk.put_writes(config, [("items", LARGE)], "task")
    assert saver.get_tuple(thread()) is None
    assert [row.run_id for row in held] == ["run"] * 12
    for _ in range(2):
        run_sql(saver, queries.insert_rows, held)
    assert saver.get_tuple(thread()).pending_writes == [("task", "items", LARGE)]
    run_sql(saver, queries.delete_for_runs, "t", ["run"])
    assert run_sql(saver, queries.stored_bytes, "t") == 0


@on_sql
def test_pruning_elsewhere_does_not_break_a_run_in_progress(saver):
    journal = saver.journal(thread())
    for state in GROWING:
        journal.put(checkpoint(**state), {}, ["items"])
    journal.put(checkpoint(**GROWING[-1]), {}, [])
    journal.flush()
    run_sql(saver, queries.keep_latest, ["t"])
    journal.put(checkpoint(items=LARGE), {}, ["items"])
    journal.flush()
    assert [values_of(each) for each in saver.list(thread())] == [{"items": LARGE}, GROWING[-1]]


@on_sqlite
def test_a_subgraph_never_builds_on_rows_that_another_saver_did_not_store(saver):
    SqlSaver(saver.database, Held()).put(thread(), checkpoint(items=LARGE), {}, {})
    saver.put(thread(checkpoint_ns="sub:1"), checkpoint(items=LARGE), {"parents": {"": "on the way"}}, {})
    assert [values_of(each) for each in saver.list(None)] == [{"items": LARGE}]


@on_sql
def test_deleting_a_thread_leaves_no_rows(saver):
    saver.put_writes(record(saver, [*GROWING, GROWING[-1]])[-1], [("x", 1)], "task")
    saver.prune(["t"])
    saver.delete_thread("t")
    for table in (checkpoints, writes):
        assert run_sql(saver, lambda connection: connection.scalar(select(func.count()).select_from(table))) == 0


@on_sql
def test_the_latest_states_of_many_threads_take_one_query(saver):
    for number in range(5):
        saver.put_writes(record(saver, GROWING[: number + 1], thread(str(number)))[-1], [("x", number)], "task")
    with statements() as seen:
        latest = saver.database.portal.call(saver.aget_latest(["0", "4", "2", "2", "none"]))
    assert len(seen) == 1
    assert latest == {name: saver.get_tuple(thread(name)) for name in ("0", "2", "4")}


@on_sqlite
@pytest.mark.parametrize("value", ["x" * 200, LARGE])
def test_a_state_over_the_limit_is_refused(saver, value):
    with pytest.raises(ValueError, match="limit of 150 bytes"):
        record(SqlSaver(saver.database, max_state_bytes=150), [{"value": value}])
    assert saver.get_tuple(thread()) is None


@on_sql
@pytest.mark.parametrize("damage", ["bytes", "missing base", "loop", "wrong base"])
def test_damage_is_an_error_and_not_a_wrong_value(saver, damage):
    ids = [config["configurable"]["checkpoint_id"] for config in record(saver, GROWING)]
    statement = {
        "bytes": update(checkpoints).values(data=b"\x01junk and more"),
        "missing base": delete(checkpoints),
        "loop": update(checkpoints).values(base_id=ids[7]),
        "wrong base": update(checkpoints).values(base_id=ids[1]),
    }[damage].where(checkpoints.c.id == ids[5])
    run_sql(saver, lambda connection: connection.execute(statement).close())
    with pytest.raises(DamagedDataError, match="damaged"):
        list(saver.list(thread(), limit=1))
    assert saver.get(thread(checkpoint_id=ids[3]))["channel_values"] == GROWING[3]


@on_sqlite
def test_rows_are_stored_while_the_run_goes_on(saver):
    saver.journal(thread()).put(checkpoint(a=1), {}, ["a"])
    deadline = time.monotonic() + 20
    while not (found := saver.get_tuple(thread())) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert values_of(found) == {"a": 1}


def test_after_a_failed_write_the_run_is_told_and_nothing_later_is_stored():
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    saver = SqliteSaver(connection)
    journal = saver.journal(thread())
    for query_only, state in zip(("ON", "OFF"), GROWING, strict=False):
        connection.execute(f"PRAGMA query_only = {query_only}")
        journal.put(checkpoint(**state), {}, ["items"])
        with pytest.raises(ConnectionError, match="readonly"):
            journal.flush()
        assert journal.due
    assert saver.get_tuple(thread()) is None


def test_two_savers_take_turns_on_a_thread(database_url):
    connect = (PostgresSaver if database_url.startswith("postgres") else SqliteSaver).from_conn_string
    with connect(database_url) as one, connect(database_url) as other:
        for turn, state in enumerate(GROWING):
            writer, reader = (one, other) if turn % 3 else (other, one)
            record(writer, [state], start=writer.get_tuple(thread()))
            assert values_of(reader.get_tuple(thread())) == state
            assert [values_of(each) for each in reader.list(thread(), limit=3)] == GROWING[turn::-1][:3]


def test_the_frame_cache_drops_the_oldest_past_its_capacity():
    cache = FrameCache(capacity=25_000)
    for name in "abca":
        cache.put(name, "", f"{name}1", Frame({b"key": bytes(10_000)}))
    assert [cache.get(name, "")[0] for name in "abc"] == ["a1", None, "c1"]


def test_a_thread_that_nobody_comes_back_to_leaves_the_frame_cache():
    cache, frame = FrameCache(patience=0), Frame({b"key": b"value"})
    cache.put("left", "", "1", frame)
    cache.put("kept", "", "1", frame, read=True)
    cache.put("kept", "", "2", frame)
    time.sleep(0.02)
    cache.put("new", "", "1", frame)
    assert [cache.get(name, "")[0] for name in ("left", "kept", "new")] == [None, "2", "1"]


def test_async_savers_open_from_a_string(postgres_url):
    async def round_trip(cls, address):
        async with cls.from_conn_string(address) as saver:
            await saver.setup()
            await saver.aput(thread(), checkpoint(a=1), {}, {})
            return values_of(await saver.aget_tuple(thread())), values_of(saver.get_tuple(thread()))

    for cls, address in ((AsyncSqliteSaver, ":memory:"), (AsyncPostgresSaver, postgres_url)):
        assert asyncio.run(round_trip(cls, address)) == ({"a": 1}, {"a": 1})
    with pytest.raises(TypeError, match="psycopg connection, not dict"):
        PostgresSaver({"url": postgres_url})


PROGRAM = """
import operator, sys
from dataclasses import dataclass
from typing import Annotated, TypedDict
from stepwell.checkpoint.frame_cache import FrameCache
from stepwell.checkpoint.frames import Frame
from stepwell.checkpoint.postgres import PostgresSaver
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.graph import START, StateGraph
from stepwell.types import Command, interrupt

def build(saver):
    @dataclass
    class Quote:
        text: str

    class State(TypedDict):
        log: Annotated[list, operator.add]

    def ask(state):
        return {"log": [interrupt("send?"), state["log"][0] == Quote("x" * 900)]}

    steps = [("quote", lambda state: {"log": [Quote("x" * 900)]}), ask]
    return StateGraph(State).add_sequence(steps).add_edge(START, "quote").compile(checkpointer=saver)

url, *answer = sys.argv[1:]
with (PostgresSaver if url.startswith("postgres") else SqliteSaver).from_conn_string(url) as saver:
    given = Command(resume=answer[0]) if answer else {}
    print(build(saver).invoke(given, {"configurable": {"thread_id": "t"}})["log"][1:])
"""


def test_a_thread_paused_in_one_process_resumes_in_another(database_url):
    def process(*answer):
        return subprocess.check_output([sys.executable, "-c", PROGRAM, database_url, *answer], text=True).strip()

    assert process() == "[]"
    assert process("yes") == "['yes', True]"
