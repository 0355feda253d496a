"""The channel of a plain key."""

from collections.abc import Sequence
from typing import Any, Self

from stepwell.channels.base import ValueChannel, conflict
from stepwell.constants import MISSING
from stepwell.errors import EmptyChannelError


class LastValue[Value = Any](ValueChannel[Value]):
    """Holds the last write, and takes at most one a step."""

    def update(self, values: Sequence[Any]) -> bool:
        if len(values) > 1:
            raise conflict(self.key)
        if values:
            self.value = values[0]
        return bool(values)


class LastValueAfterFinish[Value = Any](ValueChannel[Value]):
    """Holds the last write, and shows it once the run has nothing left to do."""

    finished = False

    def update(self, values: Sequence[Any]) -> bool:
        if values:
            self.value, self.finished = values[-1], False
        return bool(values)

    def finish(self) -> bool:
        changed = not self.finished and self.value is not MISSING
        self.finished |= changed
        return changed

    def is_available(self) -> bool:
        return self.finished

    def get(self) -> Value:
        if not self.finished:
            raise EmptyChannelError(self.key)
        return super().get()

    def checkpoint(self) -> Any:
        return MISSING if self.value is MISSING else [self.value, self.finished]

    def from_checkpoint(self, checkpoint: Any) -> Self:
        value, finished = (MISSING, False) if checkpoint is MISSING else checkpoint
        channel = super().from_checkpoint(value)
        channel.finished = finished
        return channel
