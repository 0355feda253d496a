"""The interface of a managed value."""

from abc import ABC, abstractmethod
from typing import Protocol


class Scratchpad(Protocol):
    step: int
    """The number of the running step."""
    stop: int
    """The number of the last step that the limit allows."""


class ManagedValue[V](ABC):
    """Subclass it, and annotate a state key with the subclass."""

    @staticmethod
    @abstractmethod
    def get(scratchpad: Scratchpad) -> V: ...
