"""Search by meaning, with a model that counts letters."""

import asyncio

import pytest
from langchain_core.embeddings import Embeddings

from stepwell.store.base import PutOp

pytestmark = pytest.mark.parametrize("open_store", ["memory", "sqlite", "postgres", "pgvector"], indirect=True)


def letters(texts):
    return [[text.count("x"), text.count("y")] for text in texts]


def ranking(items):
    return [(item.key, item.score if item.score is None else round(item.score, 3)) for item in items]


def test_items_rank_by_their_nearest_text(open_store):
    store = open_store(index={"dims": 2, "embed": letters, "fields": ["title", "parts[*]"]})
    store.put(("a",), "best", {"title": "y", "parts": ["xy", "xx"], "n": 1})
    store.put(("a",), "fair", {"title": "xyy", "n": 2})
    store.put(("a",), "blank", {"title": "z", "n": 2})
    store.put(("a",), "unindexed", {"title": "x", "n": 2}, index=False)
    store.put(("a",), "other", {"title": "x", "note": "xy", "n": 1}, index=["note"])
    store.put(("b",), "elsewhere", {"title": "x"})
    ranked = [("best", 1), ("other", 0.707), ("fair", 0.447), ("blank", 0), ("unindexed", None)]
    assert ranking(store.search(("a",), query="x")) == ranked
    assert ranking(store.search(("a",), query="x", offset=1, limit=2)) == ranked[1:3]
    assert ranking(store.search(("a",), query="x", filter={"n": {"$gt": 1}}, offset=1)) == ranked[3:]
    assert {item.score for item in store.search(("a",))} == {None}


def test_the_nearest_is_found_among_many(open_store):
    store = open_store(index={"dims": 2, "embed": letters})
    store.batch([PutOp(("a",), str(n), {"t": "x" * n + "yy"}) for n in range(1200)])
    assert [item.key for item in store.search((), query="y", limit=3)] == ["0", "1", "2"]


def test_a_rewrite_or_a_delete_drops_the_old_vectors(open_store):
    store = open_store(index={"dims": 2, "embed": letters, "fields": ["t[*]"]})
    store.put(("a",), "k", {"t": ["y", "x"]})
    store.put(("a",), "k", {"t": ["y"]})
    assert ranking(store.search((), query="x")) == [("k", 0)]
    store.delete(("a",), "k")
    store.put(("a",), "k", {"t": ["x"]}, index=False)
    assert ranking(store.search((), query="x")) == [("k", None)]


def test_a_model_embeds_each_text_once_and_queries_as_queries(open_store):
    calls = []

    class Model(Embeddings):
        def embed_documents(self, texts):
            calls.append(texts)
            return letters(texts)

        def embed_query(self, text):
            return [0, 1]

    store = open_store(index={"dims": 2, "embed": Model(), "fields": ["t"]})
    store.batch([PutOp(("a",), key, {"t": text}) for key, text in [("1", "x"), ("2", "x"), ("3", "y")]])
    asyncio.run(store.aput(("a",), "4", {"t": "xy"}))
    assert calls == [["x", "y"], ["xy"]]
    assert store.search((), query="x")[0].key == asyncio.run(store.asearch((), query="x"))[0].key == "3"


def test_an_async_function_needs_the_async_methods(open_store):
    async def embed(texts):
        return letters(texts)

    store = open_store(index={"dims": 2, "embed": embed})
    asyncio.run(store.aput(("a",), "k", {"t": "x"}))
    assert ranking(asyncio.run(store.asearch((), query="x"))) == [("k", 1)]
    with pytest.raises(ValueError, match="async methods"):
        store.search((), query="x")


def test_a_model_that_misbehaves_stores_nothing(open_store):
    for vectors, message in [([[1, 2, 3]], "`dims` is 2"), ([], "0 vectors"), ([[float("nan"), 1]], "not finite")]:
        store = open_store(index={"dims": 2, "embed": lambda texts: vectors})
        with pytest.raises(ValueError, match=message):
            store.put(("a",), "k", {})
        assert store.search(()) == []
