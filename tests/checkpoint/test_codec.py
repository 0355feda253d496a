import enum
import importlib
import re
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from ipaddress import ip_address, ip_network
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zlib import crc32
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, RemoveMessage, ToolMessage
from ormsgpack import Ext, packb
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, PrivateAttr, RootModel, SecretStr, field_validator

from stepwell.checkpoint import packing
from stepwell.checkpoint.codec import (
    DamagedDataError,
    UnloadableClassError,
    UnstorableValueError,
    allow_modules,
    allow_project,
    decode,
    encode,
)
from stepwell.checkpoint.envelope import seal
from stepwell.types import Command, Interrupt, Send


class Paint:
    class Colour(enum.StrEnum):
        RED = "red"


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: Any = 0


@dataclass(frozen=True, slots=True)
class Frozen:
    value: Any


class Box[T](BaseModel):
    item: T


class Account(BaseModel):
    model_config = ConfigDict(extra="allow")
    user_name: str = Field(alias="userName")
    site: HttpUrl | None = None
    since: datetime | None = None
    _visits: int = PrivateAttr(0)

    @field_validator("user_name")
    @classmethod
    def mark(cls, name):
        return name + "!"

    @cached_property
    def lock(self):
        return threading.Lock()


class Label(str):
    __slots__ = ()


def exact(value):
    """A form that is equal only for values of the same types, all the way down."""
    if isinstance(value, BaseModel):
        return type(value), exact(dict(value)), value.model_fields_set, value.__pydantic_private__
    if isinstance(value, dict):
        return type(value), [(exact(key), exact(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(exact(member)) for member in value)
    if isinstance(value, list | tuple):
        return type(value), [exact(item) for item in value]
    if isinstance(value, Frozen):
        return Frozen, exact(value.value)
    return type(value), repr(value)


EXAMPLES = [
    *("page\x00two", "cut \ud83e", {"cut \ud83e": 1}, {1: "a", (2, 3): "b", None: "c"}, {Paint.Colour.RED: 1}),
    *(float("nan"), float("inf"), -0.0, 3e25, 10**30, -(2**63) - 1, 2**64, 1 + 2j, True),
    *(Decimal("2.50"), Fraction(2, 7), (3, 4), frozenset({(0, 1)}), {1, "a"}, deque([1], 3), range(1, 9, 2)),
    *(
        b"\xff",
        frozendict(a=frozendict({1: [2]})),
        {"a": [frozendict()], "b": ({frozendict(c=1)},)},
        bytearray(b"x"),
        {"a": [bytearray(b"x")]},
        {"text": "x" * 9000, "a": [1, bytearray(b"x")]},
        [(1,), [bytearray(70_000)]],
        OrderedDict(b=1, a=2),
        Counter("aab"),
        defaultdict(list, a=[]),
    ),
    *(date(2026, 1, 2), time(1, 2, tzinfo=UTC), timedelta(-1, 2, 3), datetime(2026, 1, 2, 3, 4, 5, 6)),
    datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1),
    datetime(2026, 1, 1, tzinfo=timezone(timedelta(hours=2), "EET")),
    *(UUID(int=7), Path("/a/b"), PureWindowsPath("C:/a"), ip_address("::1"), ip_network("10.0.0.0/8")),
    *(re.compile("a+", re.I), Paint.Colour.RED, Access.READ | Access.WRITE, Point(1, (2,)), Frozen({3}), Label("x")),
    *(Box[int](item=1), RootModel[list[int]]([1]), Account(userName="a", site="https://example.com", plan=(1,))),
    *(HumanMessage("hi", id="1"), AIMessageChunk("h"), ToolMessage("ok", tool_call_id="c"), RemoveMessage("1")),
    AIMessage("", tool_calls=[{"name": "f", "args": {"x": 1.0}, "id": "c"}]),
    *(AIMessage("text").text, Document("page"), Send("a", (1,)), Interrupt("?", "id"), Command(goto="a", update={})),
]


@pytest.mark.parametrize("value", EXAMPLES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_with_its_type(value):
    assert exact(decode(encode(value))) == exact(value)
    assert exact(decode(encode({0: [value]}))) == exact({0: [value]})


hashables = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.binary() | st.dates() | st.uuids()
    | st.text(st.characters(exclude_categories=())) | st.fractions() | st.sampled_from(Access),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=3) | st.builds(Frozen, inner),
    max_leaves=4,
)  # fmt: skip
values = st.recursive(
    hashables | st.floats() | st.decimals() | st.datetimes(timezones=st.none() | st.timezones()),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(hashables | st.text(), inner, max_size=4)
    | st.builds(Box, item=inner) | st.builds(Point, st.just(1), inner) | st.sets(hashables, max_size=3),
    max_leaves=8,
)  # fmt: skip


@given(values)
def test_any_value_comes_back_and_packs_to_the_same_bytes(value):
    again = decode(encode(value))
    assert exact(again) == exact(value)
    assert encode(again) == encode(value)


def test_a_model_keeps_private_and_secret_values_but_not_caches():
    account = Account(userName="a", since="2026-01-02T03:04:05+02:00", pin=SecretStr("1234"))
    account._visits = 3
    assert account.lock
    again = decode(encode(account))
    assert (again.user_name, again.since, again._visits) == ("a!", account.since, 3)
    assert again.pin.get_secret_value() == "1234"
    assert "lock" not in vars(again)


def test_a_private_attribute_that_cannot_be_stored_is_set_up_afresh():
    class Guarded(BaseModel):
        _lock = PrivateAttr(default_factory=threading.Lock)

    assert decode(encode(Guarded()))._lock.acquire()


def test_a_private_link_to_a_parent_is_left_out():
    class Node(BaseModel):
        children: list = []
        _parent: Any = None

    root = Node(children=[Node() for _ in range(30)])
    for child in root.children:
        child._parent = root
    assert [child._parent for child in decode(encode(root)).children] == [None] * 30


def nested(wrap, depth):
    value = 0
    for _ in range(depth):
        value = wrap(value)
    return value


def containing_itself(wrap):
    loop = []
    loop.append(wrap(loop))
    return loop


@pytest.mark.parametrize(
    "value",
    [object(), len, int, lambda: 0, iter([]), ValueError("x"), defaultdict(lambda: 0), {0: Box(item=[object()])}],
    ids=lambda value: type(value).__name__,
)
def test_what_cannot_come_back_is_refused(value):
    with pytest.raises(UnstorableValueError, match="cannot be stored"):
        encode(value)


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: (v,), lambda v: {0: v}, Frozen, lambda v: Box(item=[[v]])])
def test_depth_is_refused_or_read_back(wrap):
    with pytest.raises(UnstorableValueError, match="contains itself"):
        encode(containing_itself(wrap))
    assert decode(encode(nested(wrap, 40))) == nested(wrap, 40)
    for depth in (100, 150, 200, 254, 300, 500, 5000):
        try:
            data = encode(nested(wrap, depth))
        except UnstorableValueError:
            continue
        assert encode(decode(data)) == data


def test_a_cycle_through_deep_lists_is_refused():
    with pytest.raises(UnstorableValueError, match="contains itself"):
        encode(containing_itself(lambda loop: (nested(lambda inner: [inner or loop], 240),)))


@pytest.fixture
def module(tmp_path, monkeypatch, request):
    """Writes and imports a module, afresh on each call."""
    name = re.sub(r"\W", "_", request.node.name)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(source):
        imports = "from dataclasses import *\nfrom typing import *\nfrom pydantic import BaseModel\n"
        (tmp_path / f"{name}.py").write_text(imports + source)
        sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield load
    sys.modules.pop(name, None)


KINDS = ["class Order(BaseModel):", "@dataclass\nclass Order:", "class Order(NamedTuple):"]


@pytest.mark.parametrize("kind", KINDS, ids=["model", "dataclass", "tuple"])
def test_a_class_may_change_under_stored_data(module, kind):
    data = encode(module(f"{kind}\n  total: int\n  old: int").Order(total=1, old=2))
    changed = module(f"{kind}\n  total: int\n  note: str = 'none'")
    assert decode(data) == changed.Order(total=1)
    for source in (f"{kind}\n  total: int\n  required: str", "Order = print", "class Order: pass", ""):
        module(source)
        with pytest.raises(UnloadableClassError, match="Order"):
            decode(data)
        assert decode(data, strict=False) == {"total": 1, "old": 2}


@pytest.mark.parametrize("allow", [lambda name, root: allow_modules([name]), lambda name, root: allow_project(root)])
def test_a_module_is_imported_only_if_allowed(module, tmp_path, allow):
    loaded = module("@dataclass(frozen=True)\nclass Order:\n  total: int")
    data = encode({loaded.Order(1)})
    del sys.modules[loaded.__name__]
    assert decode(data, strict=False) == [{"total": 1}]
    assert loaded.__name__ not in sys.modules
    allow(loaded.__name__, tmp_path)
    assert type(decode(data).pop()).__name__ == "Order"


class Trap:
    sprung = False

    def __new__(cls, *_):
        Trap.sprung = True


def spring(*_):
    Trap.sprung = True


@pytest.mark.parametrize("target", ["Trap", "spring"])
@pytest.mark.parametrize(
    ("code", "parts"),
    [
        (packing.MODEL, [[], None, None, {}]),
        (packing.DATACLASS, [{}, {}]),
        (packing.ENUM, [1]),
        (packing.NAMED_TUPLE, [{}]),
        (packing.SUBCLASS, ["x", {}]),
        (packing.STANDARD, [1]),
    ],
)
def test_nothing_is_called_because_stored_bytes_name_it(target, code, parts):
    with pytest.raises(UnloadableClassError, match=target):
        decode(seal(packb(Ext(code, packb([f"{__name__}:{target}", *parts])))))
    assert not Trap.sprung


def test_a_class_defined_in_a_function_is_found():
    @dataclass
    class Local:
        items: list = field(default_factory=list)

    assert decode(encode(Local([1]))) == Local([1])


SAMPLE = [AIMessage("word " * 100), {1: (Decimal(1), {2})}, Point(1)]


@pytest.mark.parametrize("value", [SAMPLE, "short"])
def test_every_flipped_or_cut_byte_is_noticed(value):
    data = encode(value)
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]):
            with pytest.raises(DamagedDataError):
                decode(damaged)


@settings(max_examples=300)
@given(st.data())
def test_nonsense_under_a_right_checksum_is_an_error_or_a_value(data):
    packed = bytearray(packing.pack(SAMPLE[1:]))
    packed[data.draw(st.integers(0, len(packed) - 1))] = data.draw(st.integers(0, 255))
    try:
        value = decode(seal(bytes(packed)), strict=False)
    except DamagedDataError:
        return
    encode(value)


def test_a_newer_format_says_so():
    with pytest.raises(DamagedDataError, match="newer stepwell"):
        decode(b"\x09x" + crc32(b"\x09x").to_bytes(4))
