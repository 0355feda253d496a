"""The step budget, as state keys."""

from typing import Annotated

from stepwell.managed.base import ManagedValue, Scratchpad


class RemainingStepsManager(ManagedValue[int]):
    @staticmethod
    def get(scratchpad: Scratchpad) -> int:
        return scratchpad.stop - scratchpad.step


class IsLastStepManager(ManagedValue[bool]):
    @staticmethod
    def get(scratchpad: Scratchpad) -> bool:
        return scratchpad.stop - scratchpad.step <= 1


RemainingSteps = Annotated[int, RemainingStepsManager]
"""How many steps may follow this one."""

IsLastStep = Annotated[bool, IsLastStepManager]
"""True once there is no room for a step elsewhere and another one here, so a two-node loop can stop at any limit."""
