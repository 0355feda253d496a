"""Any sequence of operations gives what it gives on LangGraph's InMemoryStore.

Ours is driven through the adapter, so both sides take the same operations and return the same classes.
"""

import inspect

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.store import base as theirs
from langgraph.store.memory import InMemoryStore as Oracle

from stepwell.registry.langgraph_store import LangGraphStore
from stepwell.store import base as ours
from stepwell.store.memory import InMemoryStore
from stepwell.store.paths import texts_at

labels = st.sampled_from(["a", "ab", "a\0", "b", "%"])
namespaces = st.lists(labels, min_size=1, max_size=3).map(tuple)
prefixes = st.lists(labels, max_size=1).map(tuple)
patterns = st.lists(labels | st.just("*"), min_size=1, max_size=2).map(tuple)
keys = st.sampled_from("jk")
fields = st.sampled_from(["p", "q.r"])
scalars = st.sampled_from([None, True, 0, -0.0, 1, 1.0, 10**30, "", "1", "x\0"])
numbers = st.sampled_from([-1, 0, 2.5, 10, "9", "10"])
shapes = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(fields, inner), max_leaves=3)
# LangGraph raises when asked to order anything but numbers, so orderings keep to `n`.
values = st.fixed_dictionaries(
    {"n": numbers, "t": st.lists(st.text("xy", max_size=3), max_size=2)}, optional={"p": shapes, "q.r": shapes}
)
orderings = st.dictionaries(st.sampled_from(["$gt", "$gte", "$lt", "$lte"]), numbers, min_size=1, max_size=2)
wanted = shapes | st.dictionaries(st.sampled_from(["$eq", "$ne"]), shapes, min_size=1)
filters = st.dictionaries(fields, wanted, max_size=1) | st.fixed_dictionaries({"n": orderings | numbers})
conditions = st.lists(st.builds(theirs.MatchCondition, st.sampled_from(["prefix", "suffix"]), patterns), max_size=2)

puts = st.builds(theirs.PutOp, namespaces, keys, values, st.sampled_from([None, None, False, ["t[0]"]]), st.none())
reads = st.one_of(
    st.builds(theirs.GetOp, namespaces, keys),
    st.builds(theirs.SearchOp, prefixes, filters, st.just(99), st.just(0), st.sampled_from([None, "x", "xyy"])),
    st.builds(
        theirs.ListNamespacesOp,
        conditions.map(tuple),
        st.none() | st.integers(1, 3),
        st.integers(1, 9),
        st.integers(0, 1),
    ),
)
INDEX = {"dims": 2, "fields": ["t[*]"], "embed": lambda texts: [[t.count("x"), t.count("y")] for t in texts]}


def described(item):
    return type(item), item.namespace, item.key, repr(item.value)


def assert_same(op, got, expected):
    if isinstance(op, theirs.SearchOp):
        scores = {described(item): item.score for item in expected}
        assert {described(item): item.score for item in got} == pytest.approx(scores, abs=1e-5)
        assert [item.score for item in got] == pytest.approx([item.score for item in expected], abs=1e-5)
    elif isinstance(op, theirs.GetOp):
        assert (got and described(got)) == (expected and described(expected))
    else:
        assert got == expected


@settings(max_examples=60)
@given(writes=st.lists(puts, min_size=6, max_size=15), deleted=st.integers(0, 3), ops=st.lists(reads, min_size=6))
def test_reads_agree(open_store, opened, writes, deleted, ops):
    store = opened.get("store") or opened.setdefault("store", LangGraphStore(open_store(index=INDEX)))
    store.batch([theirs.PutOp(item.namespace, item.key, None) for item in store.search((), limit=99)])
    for op in [*writes, *(op._replace(value=None) for op in writes[:deleted])]:
        store.batch([op])
    # The oracle gets only the outcome: it keeps the vectors of an item's earlier values, and fails on repeated texts.
    outcome = {op[:2]: op for op in writes if op[:2] not in [gone[:2] for gone in writes[:deleted]]}
    oracle = Oracle(index=INDEX)
    for op in outcome.values():
        oracle.batch([op._replace(index=op.index if len(set(op.value["t"])) == len(op.value["t"]) else first(op))])
    listings_first = sorted(ops, key=lambda op: not isinstance(op, theirs.ListNamespacesOp))
    for op, got in zip(listings_first, store.batch(listings_first), strict=True):
        assert_same(op, got, oracle.batch([op])[0])


def first(op):
    return op.index is not False and ["t[0]"]


@pytest.fixture
def opened():
    """Holds one store for all of a test's examples."""
    return {}


def test_memory_lists_items_in_the_same_order():
    stores = InMemoryStore(), Oracle()
    for store in stores:
        for namespace, key in [(("b",), "2"), (("a", "x"), "1"), (("b",), "1"), (("a",), "1"), (("b",), "2")]:
            store.put(namespace, key, {})
    got, expected = ([(item.namespace, item.key) for item in store.search(())] for store in stores)
    assert got == expected


@pytest.mark.parametrize(
    "path", ["$", "a", "b", "b.d", "b.d[-1]", "b.d[9]", "l[*].t", "l.*.t", "l[*].{t,u}", "{a,b.c}", "*", "a.b", "l[x]"]
)
def test_paths_pick_the_same_texts(path):
    value = {"a": "x", "b": {"c": True, "d": [1, 2]}, "l": [{"t": "p", "u": "é"}, {"t": "q"}], "n": None}
    assert texts_at(value, path) == theirs.get_text_at_path(value, path)


@pytest.mark.parametrize("name", ["get", "put", "delete", "search", "list_namespaces", "batch"])
def test_methods_take_the_same_parameters(name):
    def parameters(module, method):
        return [(p.name, p.kind) for p in inspect.signature(getattr(module.BaseStore, method)).parameters.values()]

    for method in (name, f"a{name}"):
        assert parameters(ours, method) == parameters(theirs, method)
