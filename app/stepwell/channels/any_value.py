"""A key that several nodes may write at once."""

from typing import Any

from stepwell.channels.ephemeral_value import EphemeralValue


class AnyValue[Value = Any](EphemeralValue[Value]):
    """Shows the last of a step's writes, which should all be equal, to the next step."""

    def __init__(self, typ: Any, key: str = "") -> None:
        super().__init__(typ, guard=False)
        self.key = key
