"""A key that lasts one step."""

from collections.abc import Sequence
from typing import Any

from stepwell.channels.base import ValueChannel, conflict
from stepwell.constants import MISSING


class EphemeralValue[Value = Any](ValueChannel[Value]):
    """Shows a write to the next step only. With `guard`, two writes in one step are an error."""

    def __init__(self, typ: Any, guard: bool = True) -> None:
        super().__init__(typ)
        self.guard = guard

    def update(self, values: Sequence[Any]) -> bool:
        if self.guard and len(values) > 1:
            raise conflict(self.key)
        changed = bool(values) or self.value is not MISSING
        self.value = values[-1] if values else MISSING
        return changed
