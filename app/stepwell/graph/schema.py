"""Reads keys, reducers and defaults out of a TypedDict, a dataclass or a Pydantic model."""

import copy
import dataclasses
import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar, NotRequired, ReadOnly, Required, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from typing_extensions import is_typeddict  # Unlike typing's, it knows both kinds of TypedDict.

from stepwell.channels import BaseChannel, BinaryOperatorAggregate, LastValue
from stepwell.engine.state import Layout, View
from stepwell.hints import parameters, unaliased
from stepwell.managed.base import ManagedValue

ROOT = "__root__"
"""The one key of a state that is a single value."""


def is_model(schema: Any) -> bool:
    return isinstance(schema, type) and issubclass(schema, BaseModel)


def has_fields(schema: Any) -> bool:
    schema = _unsubscripted(schema)
    if not isinstance(schema, type):
        return False
    return (
        is_typeddict(schema)
        or is_model(schema)
        or dataclasses.is_dataclass(schema)
        or bool(inspect.get_annotations(schema))
    )


def _unsubscripted(schema: Any) -> Any:
    origin = get_origin(schema)
    return schema if origin in (None, Annotated) else origin


def field_types(schema: Any) -> dict[str, Any]:
    schema = _unsubscripted(schema)
    if is_model(schema):
        return {name: info.rebuild_annotation() for name, info in schema.model_fields.items()}
    hints = get_type_hints(schema, include_extras=True)
    return {name: hint for name, hint in hints.items() if get_origin(hint) is not ClassVar}


def _unwrap(annotation: Any) -> tuple[Any, list[Any]]:
    """A field's type, and everything that `Annotated` attaches to it."""
    extras: list[Any] = []
    while get_origin(annotation := unaliased(annotation)) in (Annotated, Required, NotRequired, ReadOnly):
        annotation, *more = get_args(annotation)
        extras = more + extras
    return annotation, extras


def _channel(key: str, annotation: Any) -> BaseChannel | type[ManagedValue[Any]]:
    typ, extras = _unwrap(annotation)
    channel: BaseChannel = LastValue(typ)
    for extra in extras:
        if isinstance(extra, type) and issubclass(extra, ManagedValue):
            return extra
        if isinstance(extra, BaseChannel):
            channel = copy.copy(extra)
            channel.typ = typ if channel.typ is None else channel.typ
        elif isinstance(extra, type) and issubclass(extra, BaseChannel):
            channel = extra(typ)
        elif _is_foreign(extra):
            raise TypeError(f"Key {key!r} is annotated with LangGraph's {extra!r}. Import it from stepwell instead.")
        elif callable(extra) and not isinstance(extra, type):
            channel = BinaryOperatorAggregate(typ, _reducer(key, extra))
    channel.key = key
    return channel


def _is_foreign(extra: Any) -> bool:
    """Another engine's channel or managed value would otherwise be taken for a comment."""
    kind = extra if isinstance(extra, type) else type(extra)
    return kind.__module__.startswith(("langgraph.channels", "langgraph.managed"))


def _reducer(key: str, function: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    try:
        inspect.Signature(parameters(function)).bind(None, None)
    except TypeError:
        raise ValueError(
            f"The reducer of key {key!r} must take two arguments: the value so far, and a write."
        ) from None
    except ValueError:  # Some builtins, such as max, have no signature.
        pass
    return function


def _default_factory(schema: Any, key: str) -> Callable[[], Any] | None:
    if is_model(schema):
        info = schema.model_fields[key]
        if info.is_required() or info.default_factory_takes_validated_data:
            return None
        return partial(info.get_default, call_default_factory=True)
    for member in dataclasses.fields(schema) if dataclasses.is_dataclass(schema) else ():
        if member.name == key and member.default_factory is not dataclasses.MISSING:
            return member.default_factory
        if member.name == key and member.default is not dataclasses.MISSING:
            return partial(copy.deepcopy, member.default)
    return None


def same_reducer(first: BaseChannel, second: BaseChannel) -> bool:
    return type(first) is type(second) and getattr(first, "operator", None) == getattr(second, "operator", None)


class Schemas:
    """The keys of a graph: the union of all its schemas."""

    def __init__(self) -> None:
        self.channels: dict[str, BaseChannel] = {}
        self.managed: dict[str, type[ManagedValue[Any]]] = {}
        self._defaults: dict[str, Callable[[], Any]] = {}
        self._keys: dict[Any, list[str]] = {}

    def add(self, schema: Any) -> None:
        if schema in self._keys:
            return
        fields = field_types(schema) if has_fields(schema) else {ROOT: schema}
        for key, annotation in fields.items():
            channel = _channel(key, annotation)
            if isinstance(channel, type):
                self.managed[key] = channel
                continue
            self._add_channel(key, channel)
            if key != ROOT and (factory := _default_factory(_unsubscripted(schema), key)):
                self._defaults.setdefault(key, factory)
        self._keys[schema] = list(fields)

    def _add_channel(self, key: str, channel: BaseChannel) -> None:
        known = self.channels.setdefault(key, channel)
        if type(channel) is LastValue or same_reducer(known, channel):
            return
        both_lambdas = all(
            getattr(getattr(c, "operator", None), "__name__", "") == "<lambda>" for c in (known, channel)
        )
        if not both_lambdas:
            raise ValueError(f"Key {key!r} is declared twice, with different reducers. Use the same in each schema.")

    def managed_in(self, schema: Any) -> list[str]:
        return [key for key in self._keys[schema] if key in self.managed]

    def layout(self) -> Layout:
        channels = {key: channel for key, channel in self.channels.items() if key not in self.managed}
        return Layout(channels, self.managed, self._defaults)

    def view(self, schema: Any) -> View:
        keys = [key for key in self._keys[schema] if key not in self.managed]
        if keys == [ROOT]:
            return View(keys, root=ROOT)
        managed = {key: self.managed[key] for key in self.managed_in(schema)}
        whole = keys == [key for key in self.channels if key not in self.managed]
        return View(keys, whole=whole, managed=managed, build=_builder(_unsubscripted(schema)))


def _builder(schema: Any) -> Callable[[dict[str, Any]], Any] | None:
    if is_model(schema):
        return partial(schema.model_validate, by_name=True)
    if issubclass(schema, dict):
        return None
    if dataclasses.is_dataclass(schema) and (late := [f.name for f in dataclasses.fields(schema) if not f.init]):
        return partial(_build_in_two_parts, schema, late)
    return lambda values: schema(**values)


def _build_in_two_parts(schema: Any, late: list[str], values: dict[str, Any]) -> Any:
    state = schema(**{key: value for key, value in values.items() if key not in late})
    for key in values.keys() & late:
        object.__setattr__(state, key, values[key])
    return state
