"""Reads the annotations of users' code."""

import inspect
from annotationlib import Format, call_evaluate_function
from collections.abc import Callable
from typing import Any, TypeAliasType, Union, get_args, get_origin


def parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """An annotation may name what is imported only for type checking. It is then a `ForwardRef`."""
    return [*inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values()]


def known_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return parameters(function)
    except ValueError:  # Some builtins have no signature.
        return []


def unaliased(hint: Any) -> Any:
    """What a `type` statement stands for, with its arguments filled in. Any other hint is returned as it is."""
    alias = get_origin(hint) or hint
    if not isinstance(alias, TypeAliasType):
        return hint
    given = dict(zip(alias.__type_params__, get_args(hint), strict=False))
    value: Any = call_evaluate_function(alias.evaluate_value, Format.FORWARDREF)
    if given and (needed := getattr(value, "__parameters__", ())):
        value = value[tuple(given.get(name, Any) for name in needed)]
    return unaliased(value)


def alternatives(hint: Any) -> list[Any]:
    """The members of a union, through any aliases."""
    hint = unaliased(hint)
    if get_origin(hint) is not Union:
        return [hint]
    return [part for member in get_args(hint) for part in alternatives(member)]
