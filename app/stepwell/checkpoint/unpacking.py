"""MessagePack back to values. Objects are filled in field by field: no constructor or validator is called."""

import dataclasses
from collections.abc import Callable, Mapping
from enum import Enum
from functools import partial
from typing import Any, NoReturn

from msgspec import Raw
from ormsgpack import unpackb
from pydantic import BaseModel

from stepwell.checkpoint import packing
from stepwell.checkpoint.classes import UNREACHABLE, find_class
from stepwell.checkpoint.errors import DamagedDataError
from stepwell.checkpoint.packing import DICT, FROZENSET, MODEL, SET, STANDARD, SUBCLASSABLE, TEXT, TUPLE, plain_base
from stepwell.checkpoint.standard_types import REBUILD

_Builder = Callable[..., Any]

_new, _set = object.__new__, object.__setattr__
_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


class Unpacker:
    """Reads an instance of a class that it cannot rebuild as plain data, and notes the class in `unloadable`."""

    __slots__ = ("_builders", "unloadable")

    def __init__(self) -> None:
        self.unloadable: tuple[str, ...] = ()
        self._builders: dict[tuple[int, str], _Builder] = {}

    def unpack(self, data: bytes | Raw) -> Any:
        try:
            return unpackb(bytes(data), ext_hook=self._extension)
        except ValueError as error:
            raise DamagedDataError(f"A stored value cannot be read: {error}") from error

    def _extension(self, code: int, data: bytes) -> Any:
        if code == TEXT:
            return data.decode(errors="surrogatepass")
        parts = unpackb(data, ext_hook=self._extension)
        if code >= MODEL:
            name = parts.pop(0)
            try:
                return (self._builders.get((code, name)) or self._builder(code, name))(*parts)
            except TypeError, ValueError, AttributeError:
                self._note(name.removesuffix(UNREACHABLE).replace(":", "."))
                return _PLAIN_DATA[code](*parts)
        if code == TUPLE:
            return tuple(parts)
        if code == STANDARD:
            return self._standard(*parts)
        try:
            return _HASHED[code](parts)
        except TypeError:
            if not self.unloadable:
                raise
            return parts  # Plain data that stands in for a member or a key has no hash.

    def _standard(self, name: str, *parts: Any) -> Any:
        try:
            return REBUILD[name](*parts)
        except ImportError, LookupError:  # A library or a time zone is not installed here.
            self._note(name)
            return list(parts)

    def _builder(self, code: int, name: str) -> _Builder:
        self._builders[code, name] = _unfit
        if (cls := find_class(name)) is not None:
            self._builders[code, name] = _model_builder(cls) if code == MODEL else partial(_REBUILD[code], cls)
        return self._builders[code, name]

    def _note(self, name: str) -> None:
        if name not in self.unloadable:
            self.unloadable += (name,)


def _unfit(*parts: Any) -> NoReturn:
    raise TypeError("the class is gone, or no longer fits what was stored")


def _require(fits: bool) -> None:
    if not fits:
        _unfit()


def _model_builder(cls: Any) -> _Builder:
    _require(BaseModel in cls.__mro__)
    declared, private_names = cls.__pydantic_fields__.keys(), cls.__private_attributes__.keys()
    allows_extra = cls.model_config.get("extra") == "allow"

    def build(given: list[str], extra: Any, private: Any, fields: dict[str, Any]) -> BaseModel:
        model: BaseModel = _new(cls)
        if fields.keys() != declared:
            fields = _current_fields(cls, {**(extra or {}), **fields})
            extra = extra and {key: value for key, value in extra.items() if key not in fields}
            given = [key for key in given if key in fields or key in (extra or ())]
        _set_fields(model, fields)
        _set_given(model, {*given})
        _set_extra(model, {} if extra is None and allows_extra else extra)
        _set_private(model, private)
        if private_names and private_names - (private or ()):
            _restore_private(model, private or {})
        return model

    return build


def _current_fields(cls: type[BaseModel], stored: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, field in cls.__pydantic_fields__.items():
        _require(key in stored or not field.is_required())
        fields[key] = (
            stored[key] if key in stored else field.get_default(call_default_factory=True, validated_data=fields)
        )
    return fields


def _restore_private(model: BaseModel, stored: dict[str, Any]) -> None:
    """Private attributes that were not stored are set up as for a new model, on a twin whose fields may be spoilt."""
    _set_private(model, None)
    twin = model.model_copy(deep=True)
    twin.model_post_init(None)
    _set_private(model, {**(twin.__pydantic_private__ or {}), **stored})


def _dataclass(cls: Any, fields: dict[str, Any], others: dict[str, Any]) -> Any:
    instance = _new(cls)
    for field in dataclasses.fields(cls):
        if field.name in fields:
            _set(instance, field.name, fields[field.name])
        elif field.default is not dataclasses.MISSING:
            _set(instance, field.name, field.default)
        elif field.default_factory is not dataclasses.MISSING:
            _set(instance, field.name, field.default_factory())
        else:
            _require(not field.init)
    if others:
        vars(instance).update(others)
    return instance


def _enum(cls: type, value: Any) -> Any:
    _require(issubclass(cls, Enum))
    return cls(value)


def _named_tuple(cls: Any, fields: dict[str, Any]) -> Any:
    known = {**cls._field_defaults, **fields}
    _require(all(key in known for key in cls._fields))
    return tuple.__new__(cls, [known[key] for key in cls._fields])


def _subclass(cls: type, value: Any, attributes: dict[str, Any]) -> Any:
    base: Any = plain_base(cls)
    _require(base is type(value) and base in SUBCLASSABLE)
    instance = base.__new__(cls, value)
    if base in (list, dict):
        base.__init__(instance, value)
    if attributes:
        vars(instance).update(attributes)
    return instance


_HASHED: Mapping[int, Callable[[list[Any]], Any]] = {
    SET: set,
    FROZENSET: frozenset,
    DICT: lambda parts: dict(zip(parts[::2], parts[1::2], strict=True)),
}
_REBUILD: Mapping[int, Callable[..., Any]] = {
    packing.DATACLASS: _dataclass,
    packing.ENUM: _enum,
    packing.NAMED_TUPLE: _named_tuple,
    packing.SUBCLASS: _subclass,
}
_PLAIN_DATA: Mapping[int, _Builder] = {
    MODEL: lambda given, extra, private, fields: {**fields, **(extra or {})},
    packing.DATACLASS: lambda fields, others: fields,
    packing.ENUM: lambda value: value,
    packing.NAMED_TUPLE: lambda fields: fields,
    packing.SUBCLASS: lambda value, attributes: value,
}
