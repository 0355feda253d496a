"""Copies of state for code that might change it in place and then be undone."""

import copy
import dataclasses
from collections import deque
from typing import Any

from pydantic import BaseModel

_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})
_set = object.__setattr__

Seen = dict[int, Any]


def detach(value: Any) -> Any:
    """A copy of the containers, models and dataclasses in a value. Anything else, such as a client, is shared.

    That, and being several times as fast, is why this is not `copy.deepcopy`.
    """
    return value if type(value) in _ATOMS else _copy(value, {})


def _copy(value: Any, seen: Seen) -> Any:
    twin = seen.get(id(value))
    if twin is not None:
        return twin
    kind = type(value)
    if BaseModel in kind.__mro__:
        return _copy_model(value, seen)
    if isinstance(value, dict):
        twin = seen[id(value)] = value.copy() if kind is dict else copy.copy(value)
        _copy_values(twin, seen)
    elif isinstance(value, (list, deque)):
        twin = seen[id(value)] = value.copy() if kind is list else copy.copy(value)
        if not _ATOMS.issuperset(map(type, value)):
            twin.clear()
            twin.extend([item if type(item) in _ATOMS else _copy(item, seen) for item in value])
    elif kind is tuple:
        twin = tuple([item if type(item) in _ATOMS else _copy(item, seen) for item in value])
    elif kind is frozendict:
        twin = frozendict({key: _copy(item, seen) for key, item in value.items()})
    elif isinstance(value, (set, bytearray)):
        twin = seen[id(value)] = value.copy()
    elif dataclasses.is_dataclass(kind):
        twin = seen[id(value)] = copy.copy(value)
        for member in dataclasses.fields(value):
            if hasattr(value, member.name):
                _set(twin, member.name, _copy(getattr(value, member.name), seen))
    else:
        return value
    return twin


def _copy_values(mapping: dict[Any, Any], seen: Seen) -> None:
    for key, item in mapping.items():
        kind = type(item)
        if kind not in _ATOMS:
            mapping[key] = item.copy() if (kind is dict or kind is list) and not item else _copy(item, seen)


def _copy_model(model: BaseModel, seen: Seen) -> BaseModel:
    twin = seen[id(model)] = object.__new__(type(model))
    fields, extra, private = model.__dict__.copy(), model.__pydantic_extra__, model.__pydantic_private__
    _copy_values(fields, seen)
    _set(twin, "__dict__", fields)
    _set(twin, "__pydantic_fields_set__", model.__pydantic_fields_set__.copy())
    if not model.__pydantic_root_model__:
        _set(twin, "__pydantic_extra__", None if extra is None else _copy(extra, seen) if extra else {})
        _set(twin, "__pydantic_private__", None if private is None else private.copy())
    return twin
