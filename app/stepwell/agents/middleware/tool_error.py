"""Tell the model about a tool's exception instead of failing the run."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain_core.tools import BaseTool

from stepwell.agents.middleware._options import tool_names
from stepwell.agents.middleware.base import AgentMiddleware
from stepwell.prebuilt.calling import Caller, both_forms
from stepwell.prebuilt.tool_errors import error_reply, is_failure
from stepwell.prebuilt.tool_node import ToolCallRequest

_Content = str | list[Any] | None
OnError = Callable[[Exception, ToolCallRequest], _Content]
AOnError = Callable[[Exception, ToolCallRequest], Awaitable[_Content]]


class ToolErrorMiddleware(AgentMiddleware[Any]):
    """`on_error(error, request)` returns what the model is told, or None to let the exception through."""

    def __init__(
        self,
        on_error: OnError | None = None,
        *,
        aon_error: AOnError | None = None,
        tools: Sequence[BaseTool | str] | None = None,
    ) -> None:
        if on_error is None and aon_error is None:
            raise ValueError("ToolErrorMiddleware needs on_error, aon_error or both.")
        self.on_error = on_error
        self.aon_error = aon_error
        self._only = tool_names(tools)

    async def _wrap(self, caller: Caller, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        try:
            return await caller.handle(handler, request)
        except Exception as error:
            if not is_failure(error) or (self._only is not None and request.tool_call["name"] not in self._only):
                raise
            content = await self._describe(caller, error, request)
            if content is None:
                raise
            return error_reply(request.tool_call, content)

    wrap_tool_call, awrap_tool_call = both_forms(_wrap)

    async def _describe(self, caller: Caller, error: Exception, request: ToolCallRequest) -> _Content:
        if self.aon_error and not caller.blocking:
            return await self.aon_error(error, request)
        if self.on_error is None:
            raise TypeError("ToolErrorMiddleware has only aon_error: use the async API, or give on_error too.")
        return await caller.offload(self.on_error, error, request)
