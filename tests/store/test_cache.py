"""What every cache does."""

import asyncio
import json
import weakref
from contextlib import ExitStack, closing
from decimal import Decimal
from types import SimpleNamespace

import pytest

from stepwell.cache.memory import InMemoryCache
from stepwell.cache.sqlite import SqliteCache

A, B, C = (("graph", "a"), "k"), (("graph", "b"), "k"), (("graph",), "cut\0\ud83e")
JSON = SimpleNamespace(dumps_typed=lambda v: ("json", json.dumps(v).encode()), loads_typed=lambda d: json.loads(d[1]))


@pytest.fixture(params=["memory", "sqlite"])
def open_cache(request, tmp_path):
    with ExitStack() as caches:

        def in_file(**options):
            return caches.enter_context(closing(SqliteCache(path=tmp_path / "cache.db", **options)))

        yield InMemoryCache if request.param == "memory" else in_file


def test_hits_are_exact_copies(open_cache):
    cache, value = open_cache(), [("key", Decimal("2.50"), [10**30])]
    cache.set({A: (value, None), C: (None, 60)})
    value[0][2].append("mutated")
    cache.get([A])[A][0][2].append("mutated")
    assert cache.get([A, B, C]) == {A: [("key", Decimal("2.50"), [10**30])], C: None}


def test_entries_expire(open_cache):
    cache = open_cache()
    cache.set({A: (1, 60), B: (2, 60)})
    cache.set({A: (3, 0)})
    assert cache.get([A, B]) == {B: 2}


def test_clear_takes_whole_namespaces_or_everything(open_cache):
    async def use(cache):
        await cache.aset({A: (1, None), B: (2, None), C: (3, None)})
        await cache.aclear([])
        await cache.aclear([("graph",), ("graph", "a")])
        assert await cache.aget([A, B, C]) == {B: 2}

    asyncio.run(use(cache := open_cache()))
    cache.clear()
    assert cache.get([B]) == {}


def test_a_serializer_replaces_the_default(open_cache):
    cache = open_cache(serde=JSON)
    cache.set({A: ((1, 2), None)})
    assert cache.get([A]) == {A: [1, 2]}


@pytest.mark.parametrize("open_cache", ["sqlite"], indirect=True)
def test_a_file_outlives_its_cache(open_cache):
    open_cache().set({A: (1, None)})
    assert (open_cache().get([A]), open_cache(serde=JSON).get([A])) == ({A: 1}, {})


def test_memory_is_freed_for_keys_that_are_never_read_again():
    class Result:
        def __deepcopy__(self, memo):
            return self

    cache, alive = InMemoryCache(), weakref.WeakSet()
    for n in range(5000):
        alive.add(result := Result())
        cache.set({(("a",), str(n)): (result, 0)})
    assert len(alive) < 1100
