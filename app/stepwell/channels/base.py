"""The interface of a channel."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

from stepwell.constants import MISSING
from stepwell.errors import EmptyChannelError, InvalidUpdateError


class BaseChannel[Value = Any, Update = Any, Saved = Any](ABC):
    """The instance in a schema is a template: a run works on copies made by `from_checkpoint`."""

    def __init__(self, typ: Any, key: str = "") -> None:
        self.typ = typ
        self.key = key

    @abstractmethod
    def from_checkpoint(self, checkpoint: Any) -> Self:
        """A channel like this one that holds what `checkpoint` returned, or nothing if that is `MISSING`."""

    @abstractmethod
    def get(self) -> Value:
        """The value that nodes see. Raises `EmptyChannelError` if there is none."""

    @abstractmethod
    def update(self, values: Sequence[Update]) -> bool:
        """Take the writes of one step, which may be none, and say whether anything changed."""

    def checkpoint(self) -> Any:
        """What to save, or `MISSING`."""
        return self.get() if self.is_available() else MISSING

    def is_available(self) -> bool:
        try:
            self.get()
        except EmptyChannelError:
            return False
        return True

    def finish(self) -> bool:
        """Hear that the run has nothing left to do, and say whether anything changed."""
        return False

    def copy(self) -> Self:
        return self.from_checkpoint(self.checkpoint())


class ValueChannel[Value = Any](BaseChannel[Value, Any, Any]):
    """A channel whose whole state is one value."""

    value: Any = MISSING

    def from_checkpoint(self, checkpoint: Any) -> Self:
        channel = copy.copy(self)
        channel.value = checkpoint
        return channel

    def get(self) -> Value:
        if self.value is MISSING:
            raise EmptyChannelError(self.key)
        value: Value = self.value
        return value

    def is_available(self) -> bool:
        return self.value is not MISSING


def conflict(key: str) -> InvalidUpdateError:
    return InvalidUpdateError(
        f"At key {key!r}: Can receive only one value per step. "
        f"To combine several, give it a reducer, as in `{key}: Annotated[list, operator.add]`."
    )
