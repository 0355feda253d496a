"""Which values pass a filter, and which namespaces a listing shows."""

import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from stepwell.store.items import ListNamespacesOp, Namespace

Test = Callable[[Any], bool]

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def compile_filter(filter: Mapping[str, Any] | None) -> Test:
    """A test for a dict. Each key of the filter names a field, dots and all; a missing field counts as `None`."""
    tests = [(field, _compile(wanted)) for field, wanted in (filter or {}).items()]
    return lambda value: isinstance(value, Mapping) and all(test(value.get(field)) for field, test in tests)


def has_operators(wanted: Mapping[Any, Any]) -> bool:
    return any(isinstance(name, str) and name.startswith("$") for name in wanted)


def _compile(wanted: Any) -> Test:
    if isinstance(wanted, Mapping):
        if not has_operators(wanted):
            return compile_filter(wanted)
        tests = [_compile_operator(name, operand) for name, operand in wanted.items()]
        return lambda value: all(test(value) for test in tests)
    if isinstance(wanted, list | tuple):
        tests = [_compile(element) for element in wanted]
        return lambda value: (
            isinstance(value, list | tuple)
            and len(value) == len(tests)
            and all(map(operator.call, tests, value, strict=True))
        )
    return _compile_operator("$eq", wanted)


def _compile_operator(name: str, operand: Any) -> Test:
    if name == "$eq":
        return lambda value: bool(value == operand)
    if name == "$ne":
        return lambda value: bool(value != operand)
    if name not in _ORDERINGS:
        raise ValueError(f"{name!r} is not a filter operator. Use $eq, $ne, $gt, $gte, $lt or $lte.")
    compare, bound = _ORDERINGS[name], _numeric(operand)

    def test(value: Any) -> bool:
        number = _numeric(value)
        try:
            return bool(compare(value, operand) if number is None or bound is None else compare(number, bound))
        except TypeError, ArithmeticError:
            # One item of another shape must not fail everyone's search.
            return False

    return test


def _numeric(value: Any) -> float | Decimal | None:
    """Numerals are ordered as numbers, so "10" comes after "9"."""
    if isinstance(value, str):
        with suppress(ValueError):
            return float(value)
    return value if isinstance(value, int | float | Decimal) else None


def is_listed(namespace: Namespace, op: ListNamespacesOp) -> bool:
    for end, path in op.match_conditions or ():
        if len(path) > len(namespace):
            return False
        labels = namespace[: len(path)] if end == "prefix" else namespace[len(namespace) - len(path) :]
        if any(wanted not in ("*", label) for wanted, label in zip(path, labels, strict=True)):
            return False
    return True
