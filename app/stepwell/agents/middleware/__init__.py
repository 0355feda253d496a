"""Middleware: hooks around an agent's loop, and the ready-made kinds."""

from stepwell.agents.middleware.context_editing import ClearToolUsesEdit, ContextEditingMiddleware
from stepwell.agents.middleware.human_in_the_loop import HumanInTheLoopMiddleware, InterruptOnConfig
from stepwell.agents.middleware.model_call_limit import ModelCallLimitMiddleware
from stepwell.agents.middleware.model_fallback import ModelFallbackMiddleware
from stepwell.agents.middleware.model_retry import ModelRetryMiddleware
from stepwell.agents.middleware.pii import PIIDetectionError, PIIMatch, PIIMiddleware
from stepwell.agents.middleware.summarization import SummarizationMiddleware, TriggerClause
from stepwell.agents.middleware.todo import TodoListMiddleware
from stepwell.agents.middleware.tool_call_limit import ToolCallLimitMiddleware
from stepwell.agents.middleware.tool_error import ToolErrorMiddleware
from stepwell.agents.middleware.tool_retry import ToolRetryMiddleware
from stepwell.agents.middleware.types import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    InputAgentState,
    ModelCallResult,
    ModelRequest,
    ModelResponse,
    OutputAgentState,
    ToolCallRequest,
    after_agent,
    after_model,
    before_agent,
    before_model,
    dynamic_prompt,
    hook_config,
    wrap_model_call,
    wrap_tool_call,
)
from stepwell.runtime import Runtime
from stepwell.types import TracePolicy, omit_payload

__all__ = [
    "AgentMiddleware",
    "AgentState",
    "ClearToolUsesEdit",
    "ContextEditingMiddleware",
    "ExtendedModelResponse",
    "HumanInTheLoopMiddleware",
    "InputAgentState",
    "InterruptOnConfig",
    "ModelCallLimitMiddleware",
    "ModelCallResult",
    "ModelFallbackMiddleware",
    "ModelRequest",
    "ModelResponse",
    "ModelRetryMiddleware",
    "OutputAgentState",
    "PIIDetectionError",
    "PIIMatch",
    "PIIMiddleware",
    "Runtime",
    "SummarizationMiddleware",
    "TodoListMiddleware",
    "ToolCallLimitMiddleware",
    "ToolCallRequest",
    "ToolErrorMiddleware",
    "ToolRetryMiddleware",
    "TracePolicy",
    "TriggerClause",
    "after_agent",
    "after_model",
    "before_agent",
    "before_model",
    "dynamic_prompt",
    "hook_config",
    "omit_payload",
    "wrap_model_call",
    "wrap_tool_call",
]
