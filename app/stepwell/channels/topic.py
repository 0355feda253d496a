"""A key that collects writes."""

from collections.abc import Sequence
from typing import Any

from stepwell.channels.base import ValueChannel
from stepwell.constants import MISSING


class Topic[Value = Any](ValueChannel[Sequence[Value]]):
    """A list of the last step's writes, or with `accumulate` of all of them. A list that is written is flattened."""

    def __init__(self, typ: Any, accumulate: bool = False) -> None:
        super().__init__(typ)
        self.accumulate = accumulate

    def update(self, values: Sequence[Any]) -> bool:
        old = self.value or []
        new = [item for write in values for item in (write if isinstance(write, list) else [write])]
        self.value = (old + new if self.accumulate else new) or MISSING
        return bool(new or (old and not self.accumulate))
