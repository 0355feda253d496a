"""Try a failed model call again."""

from collections.abc import Callable
from typing import Any

from langchain_core.messages import AIMessage

from stepwell.agents.middleware._retry import RetryMiddleware
from stepwell.agents.middleware.request import ModelRequest, ModelResponse
from stepwell.prebuilt.calling import Caller, both_forms


class ModelRetryMiddleware(RetryMiddleware):
    """Retries with exponential backoff. After the last attempt the agent replies with the error, by default."""

    async def _wrap(self, caller: Caller, request: ModelRequest, handler: Callable[..., Any]) -> Any:
        return await self._retry(
            caller, request, handler, "The model call", lambda text: ModelResponse([AIMessage(text)])
        )

    wrap_model_call, awrap_model_call = both_forms(_wrap)
