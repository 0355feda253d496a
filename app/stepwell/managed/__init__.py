"""State keys that the engine fills in for each step. They are never written, saved or streamed."""

from stepwell.managed.is_last_step import IsLastStep, RemainingSteps

__all__ = ["IsLastStep", "RemainingSteps"]
