"""The SQL spellings agree with the Python values that they stand for."""

from hypothesis import given
from hypothesis import strategies as st

from stepwell.store.columns import pack_namespace, past, terms_held, terms_wanted, unpack_namespace
from stepwell.store.matching import compile_filter

namespaces = st.lists(st.text("\0\x01a\xff\ud83e\udd14\U0001f914", min_size=1, max_size=3), max_size=3).map(tuple)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text("ab"), inner), max_leaves=8)


@given(namespaces, namespaces, namespaces)
def test_packed_namespaces_sort_and_nest_as_tuples_do(stem, one, other):
    one, other = stem + one, stem + other
    assert unpack_namespace(pack_namespace(one)) == one
    assert (pack_namespace(one) < pack_namespace(other)) == (one < other)
    assert (pack_namespace(one) <= pack_namespace(other) < past(one)) == (other[: len(one)] == one)


@given(st.dictionaries(st.text("ab"), values), st.randoms())
def test_narrowing_never_loses_a_value_that_passes(value, random):
    def describe(part):
        if isinstance(part, dict):
            return {name: wanted(entry) for name, entry in part.items() if random.random() < 0.8}
        return float(part) if isinstance(part, int) and float(part) == part else part

    def wanted(part):
        return random.choice([describe(part), {"$eq": part}, {"$ne": "\0other"}])

    filter = describe(value)
    assert compile_filter(filter)(value)
    assert set(terms_wanted(filter)) <= set(terms_held(value).split())
