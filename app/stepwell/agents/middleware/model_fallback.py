"""Turn to other models when one fails."""

from collections.abc import Callable
from typing import Any

from langchain_core.language_models import BaseChatModel

from stepwell.agents.middleware._options import ErrorFilter, selects
from stepwell.agents.middleware.base import AgentMiddleware
from stepwell.agents.middleware.request import ModelRequest
from stepwell.agents.models import resolve_model
from stepwell.prebuilt.calling import Caller, both_forms


class ModelFallbackMiddleware(AgentMiddleware[Any]):
    """Tries the agent's own model, then each of these in order. The last one's error is raised."""

    def __init__(
        self,
        first_model: str | BaseChatModel,
        *additional_models: str | BaseChatModel,
        fallback_on: ErrorFilter = (Exception,),
    ) -> None:
        self.models = [resolve_model(model) for model in (first_model, *additional_models)]
        self.fallback_on = fallback_on

    async def _wrap(self, caller: Caller, request: ModelRequest, handler: Callable[..., Any]) -> Any:
        for fallback in self.models:
            try:
                return await caller.handle(handler, request)
            except Exception as error:
                if not selects(self.fallback_on, error):
                    raise
            request = request.override(model=fallback)
        return await caller.handle(handler, request)

    wrap_model_call, awrap_model_call = both_forms(_wrap)
