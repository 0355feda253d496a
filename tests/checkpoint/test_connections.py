"""Savers and stores that are given a connection, or a serializer, of the program's own."""

import asyncio
import sys

import aiosqlite
import psycopg
import pytest
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from stepwell.checkpoint.codec import DamagedDataError
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.checkpoint.postgres import PostgresSaver
from stepwell.checkpoint.postgres.aio import AsyncPostgresSaver
from stepwell.checkpoint.serde.jsonplus import JsonPlusSerializer
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.checkpoint.sqlite.aio import AsyncSqliteSaver
from stepwell.store.postgres import PostgresStore
from tests.engine.graphs import T, saved, wire


@pytest.mark.parametrize("awaited", [True, False])
def test_an_aiosqlite_connection_names_the_file(tmp_path, awaited):
    path = tmp_path / "threads.db"

    async def converse():
        conn = await aiosqlite.connect(path) if awaited else aiosqlite.connect(path)
        graph = saved(wire("^>a"), AsyncSqliteSaver(conn))
        await asyncio.gather(graph.ainvoke({}, T), graph.ainvoke({}, {"thread_id": "other"}))
        await graph.checkpointer.conn.close()

    asyncio.run(converse())
    with SqliteSaver.from_conn_string(path) as saver:
        assert saved(wire("^>a"), saver).invoke({}, T) == {"log": ["a", "a"]}


def test_psycopg_connections_and_pools_name_the_server(postgres_url):
    options = {"autocommit": True, "prepare_threshold": 0}

    def converse(saver):
        try:
            return saved(wire("^>a"), saver).invoke({}, T)["log"]
        finally:
            saver.database.portal.run_last(saver.database.close())

    with psycopg.connect(postgres_url, **options) as conn:
        assert converse(PostgresSaver(conn)) == ["a"]
        store = PostgresStore(conn)
        store.put(("users",), "ada", {"age": 36})
        assert store.get(("users",), "ada").value == {"age": 36}
        store.close()
    assert converse(PostgresSaver(ConnectionPool(postgres_url, kwargs=options, open=False))) == ["a"] * 2
    assert converse(AsyncPostgresSaver(AsyncConnectionPool(postgres_url, open=False))) == ["a"] * 3


def test_a_serializer_allows_the_modules_that_it_names(tmp_path, monkeypatch):
    (tmp_path / "till.py").write_text("import dataclasses\n\n@dataclasses.dataclass\nclass Coin:\n    cents: int\n")
    monkeypatch.syspath_prepend(tmp_path)
    stored = InMemorySaver().serde.dumps_typed(__import__("till").Coin(5))
    del sys.modules["till"]
    saver = InMemorySaver(serde=JsonPlusSerializer(allowed_msgpack_modules=[("till", "Coin")]))
    assert saver.serde.loads_typed(stored).cents == 5


def test_what_a_serializer_cannot_do_is_said():
    with pytest.warns(UserWarning, match="pickle_fallback has no effect"):
        serde = JsonPlusSerializer(pickle_fallback=True)
    with pytest.raises(DamagedDataError, match="'pickle'"):
        serde.loads_typed(("pickle", b"."))
    with pytest.raises(TypeError, match="only a JsonPlusSerializer"):
        InMemorySaver(serde=object())


def test_the_memory_saver_lists_and_drops_its_threads():
    graph = saved(wire("^>a"))
    graph.invoke({"x": "large " * 99}, T)
    assert list(graph.checkpointer.storage) == ["t"]
    graph.checkpointer.storage.clear()
    assert graph.invoke({}, T) == {"log": ["a"]}
