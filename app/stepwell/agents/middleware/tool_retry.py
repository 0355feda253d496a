"""Try a failed tool call again."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from langchain_core.tools import BaseTool

from stepwell.agents.middleware._options import ErrorFilter, tool_names
from stepwell.agents.middleware._retry import OnFailure, RetryMiddleware, default_retry_on
from stepwell.prebuilt.calling import Caller, both_forms
from stepwell.prebuilt.tool_errors import error_reply
from stepwell.prebuilt.tool_node import ToolCallRequest


class ToolRetryMiddleware(RetryMiddleware):
    """Retries all tools, or those in `tools`. After the last attempt the model is told of the error, by default."""

    def __init__(
        self,
        *,
        max_retries: int = 2,
        tools: Sequence[BaseTool | str] | None = None,
        retry_on: ErrorFilter = default_retry_on,
        on_failure: OnFailure = "continue",
        backoff_factor: float = 2.0,
        initial_delay: float = 1.0,
        max_delay: float = 60.0,
        jitter: bool = True,
    ) -> None:
        super().__init__(
            max_retries=max_retries,
            retry_on=retry_on,
            on_failure=on_failure,
            backoff_factor=backoff_factor,
            initial_delay=initial_delay,
            max_delay=max_delay,
            jitter=jitter,
        )
        self._only = tool_names(tools)

    async def _wrap(self, caller: Caller, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        call = request.tool_call
        if self._only is not None and call["name"] not in self._only:
            return await caller.handle(handler, request)
        return await self._retry(caller, request, handler, f"Tool {call['name']}", partial(error_reply, call))

    wrap_tool_call, awrap_tool_call = both_forms(_wrap)
