"""The type variables of a graph, for code that is generic over them."""

from typing import Any, TypeVar

__all__ = ["ContextT", "InputT", "OutputT", "StateT"]

StateT = TypeVar("StateT", default=Any)
ContextT = TypeVar("ContextT", default=None)
InputT = TypeVar("InputT", default=StateT)
OutputT = TypeVar("OutputT", default=StateT)
