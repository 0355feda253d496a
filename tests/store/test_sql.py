"""What is particular to stores in a database."""

import asyncio
import sqlite3
import subprocess
import sys

import pytest
from sqlalchemy import func, select

from stepwell.db.schema.store import items, vectors
from stepwell.store import reads
from stepwell.store.base import InvalidNamespaceError, PutOp
from stepwell.store.postgres.aio import AsyncPostgresStore
from stepwell.store.sqlite import SqliteStore
from stepwell.store.sqlite.aio import AsyncSqliteStore
from tests.support.system import eventually

in_sql = pytest.mark.parametrize("open_store", ["sqlite", "postgres"], indirect=True)


def flat(dims):
    return {"dims": dims, "embed": lambda texts: [[1] * dims for _ in texts]}


def rows(store):
    def count(connection):
        return [connection.scalar(select(func.count()).select_from(table)) for table in (items, vectors)]

    return store.database.portal.call(store.database.read(count))


@in_sql
def test_another_store_sees_the_items_newest_first(open_store):
    writer = open_store()
    for key in "abca":
        writer.put(("n", key), key, {})
    assert [item.key for item in open_store().search(("n",))] == ["a", "c", "b"]


@in_sql
def test_deleting_and_sweeping_leave_no_rows(open_store, pass_minutes):
    store = open_store(index=flat(2))
    store.batch([PutOp(("a",), str(n), {}, ttl=1) for n in range(1200)])
    store.delete(("a",), "0")
    assert rows(store) == [1199, 1199]
    pass_minutes(2)
    assert (store.sweep_ttl(), rows(store)) == (1199, [0, 0])


@in_sql
def test_the_sweeper_runs_until_it_is_stopped(open_store):
    store = open_store(ttl={"sweep_interval_minutes": 0.0002})
    sweeper = store.start_ttl_sweeper()
    store.put(("a",), "k", {}, ttl=0)
    eventually(lambda: rows(store) == [0, 0])
    assert store.stop_ttl_sweeper() and sweeper.done()


@in_sql
def test_searches_decode_only_what_they_return(store, monkeypatch):
    store.batch([PutOp(("a",), str(n), {"user": {"id": n}}) for n in range(2000)])
    decoded, decode = [], reads.decode
    monkeypatch.setattr(reads, "decode", lambda data, strict: decoded.append(data) or decode(data, strict=strict))
    found = store.search(("a",), offset=1500, limit=3) + store.search(("a",), filter={"user": {"id": 7}})
    assert len(found) == len(decoded) == 4


def test_reads_by_prefix_use_only_the_index():
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    store, statements = SqliteStore(connection), []
    store.setup()
    connection.set_trace_callback(statements.append)
    assert (store.search(("a",)), store.list_namespaces(prefix=("a",))) == ([], [])
    store.close()
    connection.set_trace_callback(None)
    plans = [connection.execute(f"EXPLAIN QUERY PLAN {sql}").fetchone()[-1] for sql in statements if "SELECT" in sql]
    assert len(plans) == 2
    assert all("COVERING INDEX stepwell_store_items_by_namespace (namespace>? AND" in plan for plan in plans), plans


@pytest.mark.parametrize("open_store", ["sqlite", "postgres", "pgvector"], indirect=True)
def test_vectors_of_an_earlier_model_are_not_compared(open_store):
    open_store(index=flat(2)).put(("a",), "old", {})
    store = open_store(index=flat(3))
    store.put(("a",), "new", {})
    assert [(item.key, item.score) for item in store.search((), query="q")] == [("new", 1), ("old", None)]


@pytest.mark.parametrize("open_store", ["pgvector"], indirect=True)
def test_with_pgvector_the_database_does_the_scoring(open_store, monkeypatch):
    monkeypatch.delattr(reads, "similarity")
    store = open_store(index=flat(2))
    store.put(("a",), "k", {})
    assert store.search((), query="q")[0].score == 1


@in_sql
def test_what_cannot_be_stored_fails_its_whole_batch(store):
    with pytest.raises(InvalidNamespaceError, match="2000 bytes"):
        store.batch([PutOp(("a",), "k", {}), PutOp(("a" * 2000,), "k", {})])
    with pytest.raises(TypeError, match="'report'"):
        store.batch([PutOp(("a",), "k", {}), PutOp(("a",), "report", {"v": object()})])
    assert store.search(()) == []


def test_async_stores(database_url):
    kind = AsyncSqliteStore if database_url.startswith("sqlite") else AsyncPostgresStore

    async def use():
        async with kind.from_conn_string(database_url, ttl={"default_ttl": 0}) as store:
            await store.setup()
            sweeper = await store.start_ttl_sweeper()
            await asyncio.gather(*(store.aput(("a",), str(n), {}) for n in range(20)))
            assert await store.sweep_ttl() == 20
        await asyncio.wait([sweeper], timeout=5)
        assert sweeper.cancelled()

    asyncio.run(use())


def test_the_memory_versions_import_no_database_code():
    code = "import sys, stepwell.store.memory, stepwell.cache.memory; sys.exit('sqlalchemy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
