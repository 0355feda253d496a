"""Items that expire."""

import pytest


def keys(store):
    return sorted(item.key for item in store.search((), refresh_ttl=False))


def test_an_expired_item_is_hidden_then_swept(store, pass_minutes):
    store.put(("brief",), "a", {}, ttl=1)
    store.put(("lasting",), "b", {})
    assert (store.sweep_ttl(), keys(store)) == (0, ["a", "b"])
    pass_minutes(2)
    assert (store.get(("brief",), "a"), keys(store), store.list_namespaces()) == (None, ["b"], [("lasting",)])
    assert (store.sweep_ttl(), store.sweep_ttl()) == (1, 0)


def test_expired_items_can_stay_visible_until_the_sweep(open_store, pass_minutes):
    store = open_store(ttl={"omit_expired": False})
    store.put(("a",), "k", {}, ttl=1)
    pass_minutes(2)
    assert (keys(store), store.sweep_ttl(), keys(store)) == (["k"], 1, [])


def test_the_default_applies_unless_put_says_otherwise(open_store, pass_minutes):
    store = open_store(ttl={"default_ttl": 1})
    store.put(("a",), "default", {})
    store.put(("a",), "longer", {}, ttl=5)
    store.put(("a",), "rewritten", {})
    store.put(("a",), "rewritten", {}, ttl=None)
    pass_minutes(2)
    assert keys(store) == ["longer", "rewritten"]


@pytest.mark.parametrize(("on_read", "kept"), [(True, ["asked", "found", "got"]), (False, ["asked"])])
def test_reading_restarts_the_lifetime(open_store, pass_minutes, on_read, kept):
    store = open_store(ttl={"default_ttl": 3, "refresh_on_read": on_read})
    for key in ("got", "found", "asked", "declined", "unread"):
        store.put(("a",), key, {"name": key})
    pass_minutes(2)
    written = store.get(("a",), "got").updated_at
    store.search(("a",), filter={"name": "found"})
    store.get(("a",), "asked", refresh_ttl=True)
    store.get(("a",), "declined", refresh_ttl=False)
    assert store.get(("a",), "got").updated_at == written
    pass_minutes(2)
    assert keys(store) == kept


def test_writing_over_an_expired_item_creates_a_new_one(store, pass_minutes):
    store.put(("a",), "k", {}, ttl=1)
    pass_minutes(2)
    store.put(("a",), "k", {})
    item = store.get(("a",), "k")
    assert item.created_at == item.updated_at


def test_a_misspelt_option_is_refused(open_store):
    with pytest.raises(ValueError, match="'default'"):
        open_store(ttl={"default": 1})
