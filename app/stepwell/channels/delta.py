"""A key whose reducer takes a whole step's writes at once."""

from collections.abc import Callable, Sequence
from typing import Any

from stepwell.channels.binop import BinaryOperatorAggregate
from stepwell.constants import MISSING


class DeltaChannel[Value = Any](BinaryOperatorAggregate[Value]):
    """Calls `reducer(value, writes)`.

    Savers store only what changed for every key, so `snapshot_frequency` has nothing to tune.
    """

    def __init__(
        self, reducer: Callable[[Any, Sequence[Any]], Any], typ: Any = None, *, snapshot_frequency: int = 100
    ) -> None:
        if snapshot_frequency < 1:
            raise ValueError(f"snapshot_frequency must be at least 1, not {snapshot_frequency}.")
        super().__init__(typ, reducer)

    def empty(self) -> Any:
        value = super().empty()
        return [] if value is MISSING else value

    def combine(self, value: Any, writes: Sequence[Any]) -> Any:
        return self.operator(value, list(writes))
