"""Retrying with backoff, for model calls and tool calls alike."""

import asyncio
import random
import time
from collections.abc import Callable
from typing import Any, Literal

from langchain_core.exceptions import ModelError

from stepwell.agents.middleware._options import ErrorFilter, check_choice, check_not_negative, selects
from stepwell.agents.middleware.base import AgentMiddleware
from stepwell.prebuilt.calling import Caller

OnFailure = Literal["continue", "error"] | Callable[[Exception], str]


def default_retry_on(error: Exception) -> bool:
    """Anything but a model error that is known to be permanent, such as a bad key."""
    return error.is_retryable if isinstance(error, ModelError) else True


class RetryMiddleware(AgentMiddleware[Any]):
    def __init__(
        self,
        *,
        max_retries: int = 2,
        retry_on: ErrorFilter = default_retry_on,
        on_failure: OnFailure = "continue",
        backoff_factor: float = 2.0,
        initial_delay: float = 1.0,
        max_delay: float = 60.0,
        jitter: bool = True,
    ) -> None:
        check_not_negative(
            max_retries=max_retries, backoff_factor=backoff_factor, initial_delay=initial_delay, max_delay=max_delay
        )
        if not callable(on_failure):
            check_choice("on_failure", on_failure, Literal["continue", "error"])
        self.max_retries = max_retries
        self.retry_on = retry_on
        self.on_failure = on_failure
        self.backoff_factor = backoff_factor
        self.initial_delay = initial_delay
        self.max_delay = max_delay
        self.jitter = jitter

    async def _retry(
        self, caller: Caller, request: Any, handler: Callable[..., Any], what: str, report: Callable[[str], Any]
    ) -> Any:
        """Once the retries are spent, `report` turns a description of the failure into the result."""
        delay, attempts = min(self.initial_delay, self.max_delay), 0
        while True:
            attempts += 1
            try:
                return await caller.handle(handler, request)
            except Exception as error:
                if not selects(self.retry_on, error):
                    raise
                if attempts > self.max_retries:
                    if self.on_failure == "error":
                        raise
                    if callable(self.on_failure):
                        return report(self.on_failure(error))
                    tries = f"{attempts} attempt{'s' * (attempts > 1)}"
                    return report(f"{what} failed after {tries}. {type(error).__name__}: {error}")
            await caller.call(time.sleep, asyncio.sleep, delay * random.uniform(0.75, 1.25) if self.jitter else delay)
            delay = min(delay * (self.backoff_factor or 1), self.max_delay)
