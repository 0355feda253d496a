"""A key that is never saved."""

from collections.abc import Sequence
from typing import Any

from stepwell.channels.base import ValueChannel, conflict
from stepwell.constants import MISSING


class UntrackedValue[Value = Any](ValueChannel[Value]):
    """Holds the last write until the run ends or pauses, so it may be a connection or a lock."""

    def __init__(self, typ: Any, guard: bool = True) -> None:
        super().__init__(typ)
        self.guard = guard

    def update(self, values: Sequence[Any]) -> bool:
        if self.guard and len(values) > 1:
            raise conflict(self.key)
        if values:
            self.value = values[-1]
        return bool(values)

    def checkpoint(self) -> Any:
        return MISSING
