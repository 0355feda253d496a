"""The well-known types that are stored as a name and a few arguments. The names are part of the stored format."""

import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface, IPv6Network
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import AnyHttpUrl, AnyUrl, AnyWebsocketUrl, FileUrl, FtpUrl, HttpUrl, SecretBytes, SecretStr, WebsocketUrl

from stepwell.checkpoint.errors import UnstorableValueError


class Standard(NamedTuple):
    name: str
    take_apart: Callable[[Any], Iterable[Any]]
    rebuild: Callable[..., Any]


_FACTORIES: dict[str | None, Any] = {
    None: None,
    **{cls.__name__: cls for cls in (list, dict, set, tuple, int, float, str, bool, deque, Counter, Decimal)},
}


def _defaultdict_parts(value: defaultdict[Any, Any]) -> Iterable[Any]:
    for name, factory in _FACTORIES.items():
        if value.default_factory is factory:
            return name, dict(value)
    raise UnstorableValueError("a defaultdict whose factory is not a built-in type cannot be stored")


def _clock_parts(value: datetime | time) -> Iterable[Any]:
    zone = value.tzinfo
    if zone is not None and type(zone) not in (timezone, ZoneInfo):
        offset = value.utcoffset()
        zone = None if offset is None else timezone(offset)
    return value.replace(tzinfo=None).isoformat(), zone, value.fold


def _clock(cls: type[datetime] | type[time]) -> Standard:
    def rebuild(text: str, zone: Any, fold: int) -> datetime | time:
        return cls.fromisoformat(text).replace(tzinfo=zone, fold=fold)

    return Standard(cls.__name__, _clock_parts, rebuild)


def _zone_parts(zone: ZoneInfo) -> Iterable[Any]:
    if zone.key is None:
        raise UnstorableValueError("a ZoneInfo without a key cannot be stored")
    return [zone.key]


def _text(value: Any) -> Iterable[Any]:
    return [str(value)]


def _array_parts(array: Any) -> Iterable[Any]:
    if array.dtype.kind in "OVT":
        raise UnstorableValueError(f"a NumPy array of {array.dtype} cannot be stored")
    return array.dtype.str, list(array.shape), array.tobytes()


def _array(dtype: str, shape: list[int], data: bytes) -> Any:
    return import_module("numpy").frombuffer(data, dtype).reshape(shape).copy()


_ADDRESSES = (IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface, IPv6Network)
_URLS = (AnyUrl, AnyHttpUrl, HttpUrl, AnyWebsocketUrl, WebsocketUrl, FileUrl, FtpUrl)
_SPELT_OUT = (Decimal, UUID, PurePosixPath, PureWindowsPath, *_ADDRESSES, *_URLS)

_BY_TYPE: dict[type, Standard] = {
    **{cls: Standard(cls.__name__, _text, cls) for cls in _SPELT_OUT},
    **{cls: Standard(cls.__name__, lambda v: [v.get_secret_value()], cls) for cls in (SecretStr, SecretBytes)},
    type(Path()): Standard("Path", _text, Path),
    int: Standard("int", lambda v: [hex(v)], lambda digits: int(digits, 16)),
    bytearray: Standard("bytearray", lambda v: [bytes(v)], bytearray),
    complex: Standard("complex", lambda v: (v.real, v.imag), complex),
    Fraction: Standard("Fraction", Fraction.as_integer_ratio, Fraction),
    range: Standard("range", lambda v: (v.start, v.stop, v.step), range),
    re.Pattern: Standard("Pattern", lambda v: (v.pattern, v.flags), re.compile),
    date: Standard("date", _text, date.fromisoformat),
    datetime: _clock(datetime),
    time: _clock(time),
    timedelta: Standard("timedelta", lambda v: (v.days, v.seconds, v.microseconds), timedelta),
    timezone: Standard("timezone", lambda v: v.__getinitargs__(), timezone),
    ZoneInfo: Standard("ZoneInfo", _zone_parts, ZoneInfo),
    deque: Standard("deque", lambda v: (list(v), v.maxlen), deque),
    frozendict: Standard("frozendict", lambda v: [dict(v)], frozendict),
    OrderedDict: Standard("OrderedDict", lambda v: [dict(v.items())], OrderedDict),
    Counter: Standard("Counter", lambda v: [dict(v)], Counter),
    defaultdict: Standard("defaultdict", _defaultdict_parts, lambda name, items: defaultdict(_FACTORIES[name], items)),
}
_NUMPY = {
    "ndarray": Standard("ndarray", _array_parts, _array),
    "generic": Standard("numpy scalar", _array_parts, lambda *parts: _array(*parts)[()]),
}

REBUILD = {standard.name: standard.rebuild for standard in (*_BY_TYPE.values(), *_NUMPY.values())}


def add_standard(cls: type, standard: Standard) -> None:
    _BY_TYPE[cls] = standard
    REBUILD[standard.name] = standard.rebuild


def standard_for(cls: type) -> Standard | None:
    if cls.__module__ == "numpy":
        return _NUMPY.get("generic" if any(base.__name__ == "generic" for base in cls.__mro__) else cls.__name__)
    return _BY_TYPE.get(cls)
