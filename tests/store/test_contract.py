"""What every store does."""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from stepwell.store.base import GetOp, InvalidNamespaceError, ListNamespacesOp, PutOp, SearchOp

AWKWARD = ["page\0two", "\0", "cut \ud83e", "50%_\\", "o'brien\"; --", "é😀", "*", "\xff"]


def keys(items):
    return sorted(item.key for item in items)


def test_put_replaces_and_keeps_the_time_of_creation(store):
    store.put(("a", "b"), "k", {"old": 1})
    first = store.get(("a", "b"), "k")
    store.put(("a", "b"), "k", {"new": 2})
    second = store.get(("a", "b"), "k")
    assert (second.namespace, second.key, second.value) == (("a", "b"), "k", {"new": 2})
    assert first.created_at == second.created_at < second.updated_at <= datetime.now(UTC)


def test_delete_removes_the_item_and_its_empty_namespace(store):
    store.put(("a",), "k", {})
    assert store.get(("a",), "k").value == {}
    for _ in range(2):
        store.delete(("a",), "k")
    assert (store.get(("a",), "k"), store.search(()), store.list_namespaces()) == (None, [], [])


def test_async_methods_see_the_same_items(store):
    async def use():
        await store.aput(("a",), "k", {"n": 1})
        assert await store.aget(("a",), "k") == store.get(("a",), "k")
        assert keys(await store.asearch(("a",), filter={"n": 1})) == ["k"]
        assert await store.alist_namespaces() == [("a",)]
        await store.adelete(("a",), "k")

    asyncio.run(use())
    assert store.search(()) == []


def test_values_come_back_exactly(store):
    value = {
        "text": AWKWARD,
        "keys": dict.fromkeys(AWKWARD, 1) | {7: "seven"},
        "numbers": [10**30, 10**400, 3e25, -0.0, math.inf, math.nan, True],
        "huge": 10**400,
        "typed": [Decimal("2.50"), (3, 4), b"\xff", datetime(2020, 1, 1, tzinfo=UTC)],
    }
    store.put(("a",), "k", value)
    assert repr(store.get(("a",), "k").value) == repr(store.search(())[0].value) == repr(value)


def test_only_put_changes_an_item(store):
    value = {"list": [1]}
    store.put(("a",), "k", value)
    value["list"].append(2)
    store.get(("a",), "k").value["list"].append(3)
    store.search(())[0].value["list"].append(4)
    assert store.get(("a",), "k").value == {"list": [1]}


def test_labels_keys_and_filters_are_data(store):
    for text in AWKWARD:
        store.put((text, text), text, {text: text})
    for text in AWKWARD:
        assert store.get((text, text), text).value == {text: text}
        assert [(item.namespace, item.key) for item in store.search((text,))] == [((text, text), text)]
        assert keys(store.search((), filter={text: text})) == [text]
    assert store.list_namespaces() == sorted((text, text) for text in AWKWARD)


def test_a_key_may_be_long_or_empty(store):
    for key in ("", "".join(map(str, range(5000)))):
        store.put(("a",), key, {})
        assert store.get(("a",), key).key == key


def test_prefixes_match_whole_labels(store):
    for number, namespace in enumerate([("a",), ("a", "b"), ("ab",), ("a\0b",), ("A",), ("b", "a")]):
        store.put(namespace, str(number), {})
    assert keys(store.search(("a",))) == ["0", "1"]


SHAPES = {
    "one": 1,
    "float": 2.5,
    "big": 10**30 + 1,
    "numeral": "10",
    "date": "2024-05-01",
    "none": None,
    "list": [1, 2],
    "dict": {"a": 1, "b": {"c": 2}},
}


def test_filters(store):
    store.batch([PutOp(("a",), name, {"v": value}) for name, value in SHAPES.items()] + [PutOp(("a",), "bare", {})])
    for wanted, expected in [
        (1.0, ["one"]),
        (Decimal("2.5"), ["float"]),
        (10**30, []),
        (None, ["bare", "none"]),
        ([{"$gt": 0}, 2], ["list"]),
        ([1], []),
        ({"b": {"c": {"$lte": 2}}}, ["dict"]),
        ({"a": 1, "b": {"c": 3}}, []),
        ({"$eq": {"a": 1}}, []),
        ({"$eq": SHAPES["dict"]}, ["dict"]),
        ({"$ne": None}, sorted(SHAPES.keys() - {"none"})),
        ({"$gt": 1, "$lt": 11}, ["float", "numeral"]),
        ({"$gt": 10**30}, ["big"]),
        ({"$gte": "2024-01-01", "$lt": "2025-01-01"}, ["date"]),
    ]:
        assert keys(store.search((), filter={"v": wanted})) == expected, wanted
    assert store.search((), filter={"v.a": 1}) == []


def test_pages_cover_a_large_search_once(store):
    store.batch([PutOp(("a", str(n % 7)), str(n), {"n": n, "kind": n % 3}) for n in range(1500)])
    for filter, count in [(None, 1500), ({"kind": 1}, 500), ({"n": {"$lt": 700}}, 700)]:
        pages = [store.search(("a",), filter=filter, limit=400, offset=at) for at in range(0, 2000, 400)]
        found = [item.key for page in pages for item in page]
        assert len(found) == len(set(found)) == count
    assert (len(store.search(())), store.search((), limit=0)) == (10, [])


def test_list_namespaces_at_size(store):
    namespaces = sorted(("u", f"{user}", f"{topic}") for user in range(4) for topic in range(320))
    store.batch([PutOp(namespace, "k", {}) for namespace in namespaces])
    assert store.list_namespaces(limit=5000) == namespaces
    assert store.list_namespaces(offset=990) == namespaces[990:1090]
    assert store.list_namespaces(max_depth=2) == [("u", user) for user in "0123"]
    assert store.list_namespaces(suffix=("99",), max_depth=2) == [("u", user) for user in "0123"]
    assert store.list_namespaces(prefix=("u", "*", "7")) == [("u", user, "7") for user in "0123"]


def test_a_batch_reads_the_past_and_its_last_write_wins(store):
    ops = [PutOp(("a",), "k", {"n": 1}), GetOp(("a",), "k"), SearchOp(()), ListNamespacesOp()]
    assert store.batch([*ops, PutOp(("a",), "k", {"n": 2})]) == [None, None, [], [], None]
    assert store.get(("a",), "k").value == {"n": 2}
    assert store.batch([]) == []


def test_concurrent_batches_over_the_same_items_all_succeed(store):
    def write(worker):
        order = range(20) if worker % 2 else range(19, -1, -1)
        for _ in range(5):
            store.batch([PutOp(("a",), str(n), {"by": worker} if (n + worker) % 4 else None, ttl=9) for n in order])
            store.search(("a",), limit=20)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(6)))
    assert len(store.search((), limit=20)) == 15


def test_bad_input_is_named_and_writes_nothing(store):
    for namespace in [(), ("",), ("a.b",), (1,), "users"]:
        with pytest.raises(InvalidNamespaceError):
            store.put(namespace, "k", {})
    for op, message in [
        (PutOp(("a.b",), "k", {}), "'a.b'"),
        (PutOp(("a",), "k", [1]), "must be a dict"),
        (PutOp(("a",), "k", {}, index="text"), "list of paths"),
        (PutOp(("a",), "k", {}, ttl=math.nan), "ttl"),
        (SearchOp((), {"n": {"$near": 1}}), r"'\$near' is not a filter operator"),
        (SearchOp((), limit=-1), "limit"),
        (ListNamespacesOp(offset=10**30), "offset"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            store.batch([PutOp(("fine",), "k", {}), op])
    assert store.search(()) == []
