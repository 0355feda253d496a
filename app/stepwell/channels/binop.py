"""The channel of a key with a reducer."""

import operator
from collections import abc
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import chain
from typing import Any, Self, get_origin

from stepwell.channels.base import ValueChannel
from stepwell.channels.messages import add_messages, merge_messages
from stepwell.constants import MISSING
from stepwell.errors import InvalidUpdateError
from stepwell.types import Overwrite

OVERWRITE = "__overwrite__"

_CONCRETE: dict[Any, type] = {
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Set: set,
    abc.MutableSet: set,
    abc.Mapping: dict,
    abc.MutableMapping: dict,
}


def replacement(write: Any) -> Any:
    """The value that a write puts in place of the old one, if it is an `Overwrite` or its JSON form, or `MISSING`."""
    if isinstance(write, Overwrite):
        return write.value
    if isinstance(write, dict):
        if len(write) == 1:
            return write.get(OVERWRITE, MISSING)
        if len(write) == 2 and isinstance(kind := write.get("type"), str) and kind == OVERWRITE:
            return write.get("value", MISSING)
    return MISSING


def add_all(value: Any, writes: Sequence[Any]) -> Any:
    """`value + writes[0] + ...`, in linear time for lists."""
    if len(writes) > 1 and type(value) is list and all(type(write) is list for write in writes):
        return [*value, *chain.from_iterable(writes)]
    return reduce(operator.add, writes, value)


class BinaryOperatorAggregate[Value = Any](ValueChannel[Value]):
    """Folds each write into the value with `operator(value, write)`. `Annotated[T, operator]` makes one."""

    def __init__(self, typ: Any, operator: Callable[[Any, Any], Any]) -> None:
        super().__init__(typ)
        self.operator = operator
        self.value = self.empty()

    def empty(self) -> Any:
        """The value before any write: `T()` if that call works."""
        origin = get_origin(self.typ) or self.typ
        try:
            return _CONCRETE.get(origin, origin)()
        except Exception:
            return MISSING

    @property
    def pure(self) -> bool:
        """Whether the reducer is known to leave its arguments alone."""
        return self.operator is operator.add or self.operator is add_messages

    def fold(self, value: Any, writes: Sequence[Any]) -> Any:
        """The value after one step's writes."""
        winner: Any = MISSING
        for write in writes:
            if type(write) is not list and (new := replacement(write)) is not MISSING:
                if winner is not MISSING:
                    raise InvalidUpdateError(f"At key {self.key!r}: Can receive only one Overwrite per step.")
                winner = new
        return self.combine(value, writes) if winner is MISSING else winner

    def combine(self, value: Any, writes: Sequence[Any]) -> Any:
        if value is MISSING:
            value, writes = writes[0], writes[1:]
        if self.operator is operator.add:
            return add_all(value, writes)
        if self.operator is add_messages:
            return merge_messages(value, writes)
        return reduce(self.operator, writes, value)

    def update(self, values: Sequence[Any]) -> bool:
        if values:
            self.value = self.fold(self.value, values)
        return bool(values)

    def from_checkpoint(self, checkpoint: Any) -> Self:
        return super().from_checkpoint(self.empty() if checkpoint is MISSING else checkpoint)
