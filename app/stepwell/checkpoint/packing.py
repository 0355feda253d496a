"""Values to MessagePack. What MessagePack lacks becomes an extension, so that nothing changes type on the way."""

import dataclasses
import gc
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from itertools import chain
from typing import Any, Final

import ormsgpack
from ormsgpack import Ext, Fragment, packb
from pydantic import BaseModel

from stepwell.checkpoint.classes import UNREACHABLE, name_of, remember
from stepwell.checkpoint.errors import UnstorableValueError
from stepwell.checkpoint.standard_types import standard_for

# Extension codes. But for TEXT, each holds an array, which from MODEL on starts with the name of a class.
TEXT: Final = 0
TUPLE: Final = 1
SET: Final = 2
FROZENSET: Final = 3
DICT: Final = 4
STANDARD: Final = 5
MODEL: Final = 6
DATACLASS: Final = 7
ENUM: Final = 8
NAMED_TUPLE: Final = 9
SUBCLASS: Final = 10

SUBCLASSABLE: Mapping[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    list: list.copy,
    dict: lambda value: dict(dict.items(value)),
}
"""The built-in types whose subclasses are stored, and how to get at the plain value."""

_OPTIONS = (
    ormsgpack.OPT_PASSTHROUGH_BIG_INT
    | ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
_PLAIN = frozenset({list, dict, str, int, float, bool, bytes, type(None)})
_DISGUISED = frozenset({bytearray, frozendict})
"""ormsgpack writes these as bytes and as a dict, and has no option not to."""
_MAX_DEPTH = 200
_FAST_LEVELS = 8
_UNORDERED = (SET, FROZENSET)
_MAX_KNOWN_CLASSES = 2048

_Hook = Callable[[Any], Any]
_Reducer = Callable[[Any], tuple[int, list[Any]]]
"""Gives an object's extension code and the array to store for it."""


def pack(value: Any) -> bytes:
    try:
        return _pack(value, _outermost_hook)
    except RecursionError:
        raise UnstorableValueError("it contains itself, or is nested too deeply") from None


def fingerprint(value: Any) -> bytes:
    """Bytes to compare and not to store: quicker than `pack`, because it lets the `_DISGUISED` pass."""
    try:
        return packb(value, _outermost_hook, _OPTIONS)
    except TypeError:
        return pack(value)


def _pack(value: Any, hook: _Hook) -> bytes:
    try:
        data = packb(value, hook, _OPTIONS)
    except TypeError:
        pass
    else:
        if type(value) is str or not _holds_disguised(value):
            return data
    return packb(_spell_out(value))


def _hook(levels: int) -> _Hook:
    """ormsgpack's depth limit starts anew in each call, so calls within calls are counted, lest the stack overflow."""
    if levels == 0:
        return _spell_out
    inner = _hook(levels - 1)

    def extension(value: Any) -> Any:
        code, parts = (_reducers.get(type(value)) or _learn(type(value)))(value)
        return _spell_out(value) if code in _UNORDERED else Ext(code, _pack(parts, inner))

    return extension


def _spell_out(value: Any, depth: int = _MAX_DEPTH) -> Any:
    """The slow path, for what ormsgpack refuses: lone surrogates, and keys that are not strings."""
    cls = type(value)
    if depth == 0:
        raise RecursionError
    if value is None or cls in (bool, float, bytes) or (cls is int and -(2**63) <= value < 2**64):
        return value
    if cls is str:
        return value if _is_utf8(value) else Ext(TEXT, value.encode(errors="surrogatepass"))
    if cls is list:
        return [_spell_out(item, depth - 1) for item in value]
    if cls is dict and all(type(key) is str and _is_utf8(key) for key in value):
        return {key: _spell_out(item, depth - 1) for key, item in value.items()}
    if cls is Fragment:
        return value
    code, parts = (_reducers.get(cls) or _learn(cls))(value)
    parts = _spell_out(parts, depth - 1)
    if code in _UNORDERED:
        parts.sort(key=packb)  # A set's own order differs between processes, which would look like a change.
    return Ext(code, packb(parts))


_outermost_hook = _hook(_FAST_LEVELS)


def _is_utf8(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def _holds_disguised(value: Any) -> bool:
    level = [value]
    while level:
        if not _PLAIN.issuperset(map(type, level)):
            if not _DISGUISED.isdisjoint(map(type, level)):
                return True
            level = [item for item in level if type(item) in (list, dict)]
        level = gc.get_referents(*level)
    return False


_BUILT_IN: Mapping[type, _Reducer] = {
    tuple: lambda value: (TUPLE, [*value]),
    set: lambda value: (SET, [*value]),
    frozenset: lambda value: (FROZENSET, [*value]),
    dict: lambda value: (DICT, [*chain.from_iterable(value.items())]),
}
_reducers: dict[type, _Reducer] = {}


def _learn(cls: type) -> _Reducer:
    if len(_reducers) >= _MAX_KNOWN_CLASSES:
        _reducers.clear()  # Classes that are made on the fly must not be kept alive for ever.
    reducer = _reducers[cls] = _BUILT_IN.get(cls) or _standard_reducer(cls) or _class_reducer(cls)
    return reducer


def _standard_reducer(cls: type) -> _Reducer | None:
    standard = standard_for(cls)
    return standard and (lambda value: (STANDARD, [standard.name, *standard.take_apart(value)]))


def _class_reducer(cls: type) -> _Reducer:
    name = name_of(cls)
    reducer = _instance_reducer(cls, name)
    if not name.endswith(UNREACHABLE):
        return reducer

    def remembering(value: Any) -> tuple[int, list[Any]]:
        remember(name, cls)
        return reducer(value)

    return remembering


def _instance_reducer(cls: type, name: str) -> _Reducer:
    if issubclass(cls, BaseModel):
        return _model_reducer(cls, name)
    if issubclass(cls, Enum):
        return lambda member: (ENUM, [name, member.value])
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return lambda value: (NAMED_TUPLE, [name, dict(zip(value._fields, value, strict=True))])
    base = plain_base(cls)
    if base is object and dataclasses.is_dataclass(cls):
        return _dataclass_reducer(cls, name)
    if base in SUBCLASSABLE:
        return lambda value: (SUBCLASS, [name, SUBCLASSABLE[base](value), getattr(value, "__dict__", {})])
    raise UnstorableValueError(
        f"{cls.__module__}.{cls.__qualname__} cannot be stored; use plain data, a dataclass or a Pydantic model"
    )


def plain_base(cls: type) -> type:
    """The first built-in type that the class derives from."""
    return next(base for base in cls.__mro__ if base.__module__ in ("builtins", "collections"))


def _model_reducer(cls: type[BaseModel], name: str) -> _Reducer:
    declared = cls.__pydantic_fields__

    def reduce(model: BaseModel) -> tuple[int, list[Any]]:
        fields = model.__dict__
        if len(fields) > len(declared):  # A cached property has left its value there.
            fields = {key: value for key, value in fields.items() if key in declared}
        private = model.__pydantic_private__
        given = sorted(model.__pydantic_fields_set__)
        return MODEL, [name, given, model.__pydantic_extra__, private and _storable(model, private), fields]

    return reduce


def _dataclass_reducer(cls: Any, name: str) -> _Reducer:
    declared = [field.name for field in dataclasses.fields(cls)]

    def reduce(value: Any) -> tuple[int, list[Any]]:
        fields = {key: getattr(value, key) for key in declared if hasattr(value, key)}
        others = {key: item for key, item in getattr(value, "__dict__", {}).items() if key not in fields}
        return DATACLASS, [name, fields, others and _storable(value, others)]

    return reduce


_owner: ContextVar[object] = ContextVar("owner of the attributes being packed", default=None)


def _storable(owner: object, attributes: Mapping[str, Any]) -> dict[str, Fragment]:
    """Attributes that are not fields may be locks, clients or links to a parent, which are no part of the value."""
    if _owner.get() is owner:
        raise RecursionError
    if _owner.get() is not None:
        return {}
    kept = {}
    token = _owner.set(owner)
    try:
        for key, value in attributes.items():
            with suppress(UnstorableValueError):
                kept[key] = Fragment(pack(value))
    finally:
        _owner.reset(token)
    return kept
