"""Reads the annotations of users' code."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any, TypeAliasType, get_args, get_origin


def parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """An annotation may name what is imported only for type checking. It is then a `ForwardRef`."""
    return [*inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values()]


def unaliased(hint: Any) -> Any:
    """What a `type` statement stands for, with its arguments filled in. Any other hint is returned as it is."""
    alias = get_origin(hint) or hint
    if not isinstance(alias, TypeAliasType):
        return hint
    given, value = dict(zip(alias.__type_params__, get_args(hint), strict=False)), alias.__value__
    if given and (needed := getattr(value, "__parameters__", ())):
        value = value[tuple(given.get(name, Any) for name in needed)]
    return unaliased(value)
