"""Everything needed to write middleware, in one place."""

from typing import Any, TypeVar

from stepwell.agents.middleware.base import AgentMiddleware, hook_config
from stepwell.agents.middleware.decorators import (
    after_agent,
    after_model,
    before_agent,
    before_model,
    dynamic_prompt,
    wrap_model_call,
    wrap_tool_call,
)
from stepwell.agents.middleware.request import ExtendedModelResponse, ModelCallResult, ModelRequest, ModelResponse
from stepwell.agents.state import (
    AgentState,
    InputAgentState,
    JumpTo,
    OmitFromInput,
    OmitFromOutput,
    OmitFromSchema,
    OutputAgentState,
    PrivateStateAttr,
)
from stepwell.prebuilt.tool_node import ToolCallRequest, ToolCallWrapper

__all__ = [
    "AgentMiddleware",
    "AgentState",
    "ContextT",
    "ExtendedModelResponse",
    "InputAgentState",
    "JumpTo",
    "ModelCallResult",
    "ModelRequest",
    "ModelResponse",
    "OmitFromInput",
    "OmitFromOutput",
    "OmitFromSchema",
    "OutputAgentState",
    "PrivateStateAttr",
    "ResponseT",
    "StateT",
    "ToolCallRequest",
    "ToolCallWrapper",
    "after_agent",
    "after_model",
    "before_agent",
    "before_model",
    "dynamic_prompt",
    "hook_config",
    "wrap_model_call",
    "wrap_tool_call",
]

StateT = TypeVar("StateT", default=AgentState[Any])
ContextT = TypeVar("ContextT", default=Any)
ResponseT = TypeVar("ResponseT", default=Any)
