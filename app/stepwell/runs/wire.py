"""A graph's values as the JSON that clients get."""

import base64
import dataclasses
import json
import math
from collections import deque
from collections.abc import Mapping
from datetime import date, time, timedelta
from typing import Any

import orjson
from pydantic import BaseModel, RootModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from stepwell.types import Interrupt

OPTIONS = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_SERIALIZE_NUMPY
frozen: dict[int, tuple[orjson.Fragment, object]] = {}
"""By id, objects that will never change, with their JSON."""


def freeze(value: object) -> None:
    frozen[id(value)] = orjson.Fragment(dumps(value)), value


def dumps(value: Any) -> bytes:
    return memoryview(dumps_briefly(value)).tobytes()


def dumps_briefly(value: Any) -> bytes:
    """Not to be kept, because orjson's result holds on to its whole buffer: 4 KB, or ten times a long text."""
    try:
        return orjson.dumps(value, _shortcut, OPTIONS)
    except orjson.JSONEncodeError:
        # orjson refuses huge integers, lone surrogates and keys that are not text.
        return json.dumps(plain(value), separators=(",", ":")).encode()


def plain(value: Any) -> Any:
    """The same value in JSON's own types."""
    if value is None or type(value) in (str, int, bool):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {_key(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return plain(simplify(value))


def _key(key: Any) -> str:
    simple = plain(key)
    return simple if isinstance(simple, str) else json.dumps(simple)


def _shortcut(value: Any) -> Any:
    return known[0] if (known := frozen.get(id(value))) else simplify(value)


def is_message(value: Any) -> bool:
    return getattr(type(value), "__module__", "").startswith("langchain_core.messages")


def simplify(value: Any) -> Any:
    """One level only: the encoder comes back for what is inside."""
    if is_message(value):
        extra = getattr(value, "__pydantic_extra__", None)
        return {**vars(value), **extra} if extra else vars(value)
    if isinstance(value, BaseModel):
        return value.root if isinstance(value, RootModel) else _dump(value)
    if isinstance(value, Interrupt) or type(value).__qualname__ == "Interrupt":
        schema = getattr(value, "response_schema", None)
        return {"id": value.id, "value": value.value, **({} if schema is None else {"response_schema": schema})}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple | deque):
        return list(value)
    if isinstance(value, set | frozenset):  # Sorted, so that a replay shows what was sent.
        return sorted(value, key=None if {*map(type, value)} in ({int}, {str}) else dumps)
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, BaseException):
        return describe(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "__next__"):
        return None  # Showing an iterator would use it up.
    try:
        return to_jsonable_python(value)
    except PydanticSerializationError:
        return None


def _dump(model: BaseModel) -> Any:
    try:
        return model.model_dump(warnings=False)
    except Exception:  # A faulty serializer must not hide the whole thread. It may have been meant to mask a field.
        return None


def describe(error: BaseException) -> dict[str, str]:
    try:
        message = str(error)
    except Exception:
        message = ""
    return {"error": type(error).__name__, "message": message}
