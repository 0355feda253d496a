"""Keys that appear once every one of a set of names has been written."""

from collections.abc import Sequence, Set
from typing import Any, Self

from stepwell.channels.base import ValueChannel
from stepwell.constants import MISSING
from stepwell.errors import EmptyChannelError, InvalidUpdateError


class NamedBarrierValue(ValueChannel[None]):
    """Absent until each of `names` has been written to it, then `None`."""

    def __init__(self, typ: Any, names: Set[Any]) -> None:
        super().__init__(typ)
        self.names = names

    def update(self, values: Sequence[Any]) -> bool:
        if strangers := [value for value in values if value not in self.names]:
            raise InvalidUpdateError(f"At key {self.key!r}: {strangers[0]!r} is not one of {self.names}.")
        seen = self.value or set()
        self.value = {*seen, *values}
        return len(self.value) > len(seen)

    def is_available(self) -> bool:
        return bool(self.value == self.names)

    def get(self) -> None:
        if not self.is_available():
            raise EmptyChannelError(self.key)

    def checkpoint(self) -> Any:
        return self.value


class NamedBarrierValueAfterFinish(NamedBarrierValue):
    """A barrier that also waits until the run has nothing left to do."""

    finished = False

    def finish(self) -> bool:
        changed = not self.finished and super().is_available()
        self.finished |= changed
        return changed

    def is_available(self) -> bool:
        return self.finished

    def checkpoint(self) -> Any:
        return MISSING if self.value is MISSING else [self.value, self.finished]

    def from_checkpoint(self, checkpoint: Any) -> Self:
        seen, finished = (MISSING, False) if checkpoint is MISSING else checkpoint
        channel = super().from_checkpoint(seen)
        channel.finished = finished
        return channel
