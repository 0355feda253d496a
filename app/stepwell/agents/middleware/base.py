"""The six places where middleware can act on an agent."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, get_args

from langchain_core.tools import BaseTool

from stepwell.agents.middleware.request import ModelCallResult, ModelRequest, ModelResponse
from stepwell.agents.state import AgentState, JumpTo
from stepwell.engine.concurrency import in_thread
from stepwell.prebuilt.calling import wrap_in_thread
from stepwell.prebuilt.tool_node import ToolCallRequest
from stepwell.runtime import Runtime
from stepwell.types import TracePolicy

Update = dict[str, Any] | None

HOOKS = ("before_agent", "before_model", "wrap_model_call", "after_model", "wrap_tool_call", "after_agent")


class AgentMiddleware[StateT = AgentState[Any], ContextT = Any, ResponseT = Any]:
    """Override the hooks you need, in their sync form, their async form or both.

    The four that take `(state, runtime)` are nodes and return a state update. The two that wrap a call may run
    their handler any number of times. A hook with only a sync form runs on a thread under the async API.
    """

    state_schema: type = AgentState
    tools: Sequence[BaseTool] = ()
    trace_policy: TracePolicy | None = None

    def __init__(self, *, state_schema: type | None = None) -> None:
        if state_schema is not None:
            self.state_schema = state_schema

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # Replacing only the sync form of an inherited pair must change what a server runs too.
        for hook in HOOKS:
            inherited = getattr(super(cls, cls), hook) is not getattr(AgentMiddleware, hook)
            if inherited and hook in vars(cls) and f"a{hook}" not in vars(cls):
                setattr(cls, f"a{hook}", getattr(AgentMiddleware, f"a{hook}"))

    @property
    def name(self) -> str:
        """Unique within an agent. It prefixes the names of this middleware's nodes."""
        return type(self).__name__

    def before_agent(self, state: StateT, runtime: Runtime[ContextT]) -> Update:
        """Runs once, when the agent is invoked."""

    def before_model(self, state: StateT, runtime: Runtime[ContextT]) -> Update:
        """Runs before each model call."""

    def after_model(self, state: StateT, runtime: Runtime[ContextT]) -> Update:
        """Runs after each model call, before its tools."""

    def after_agent(self, state: StateT, runtime: Runtime[ContextT]) -> Update:
        """Runs once, when the agent has finished."""

    def wrap_model_call(
        self, request: ModelRequest[ContextT], handler: Callable[[ModelRequest[ContextT]], ModelResponse[ResponseT]]
    ) -> ModelCallResult[ResponseT]:
        """Runs around each model call."""
        return handler(request)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        """Runs around each tool call, and returns a `ToolMessage` or a `Command`."""
        return handler(request)

    async def abefore_agent(self, state: StateT, runtime: Runtime[ContextT]) -> Update:
        return await in_thread(self.before_agent, state, runtime)

    async def abefore_model(self, state: StateT, runtime: Runtime[ContextT]) -> Update:
        return await in_thread(self.before_model, state, runtime)

    async def aafter_model(self, state: StateT, runtime: Runtime[ContextT]) -> Update:
        return await in_thread(self.after_model, state, runtime)

    async def aafter_agent(self, state: StateT, runtime: Runtime[ContextT]) -> Update:
        return await in_thread(self.after_agent, state, runtime)

    async def awrap_model_call(
        self,
        request: ModelRequest[ContextT],
        handler: Callable[[ModelRequest[ContextT]], Awaitable[ModelResponse[ResponseT]]],
    ) -> ModelCallResult[ResponseT]:
        return await wrap_in_thread(self.wrap_model_call, request, handler)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        return await wrap_in_thread(self.wrap_tool_call, request, handler)


Middleware = AgentMiddleware[Any, Any, Any]


def hook_config[FunctionT: Callable[..., Any]](
    *, can_jump_to: Sequence[JumpTo] | None = None
) -> Callable[[FunctionT], FunctionT]:
    """Declare where a hook may send the agent by returning `jump_to`."""
    if unknown := [target for target in can_jump_to or () if target not in get_args(JumpTo)]:
        raise ValueError(f"can_jump_to is a list drawn from {list(get_args(JumpTo))}, but it holds {unknown}.")

    def declare(hook: FunctionT) -> FunctionT:
        if can_jump_to is not None:
            vars(hook)["__can_jump_to__"] = list(can_jump_to)
        return hook

    return declare


def never_blocks[FunctionT: Callable[..., Any]](hook: FunctionT) -> FunctionT:
    """Mark a sync `before_*` or `after_*` hook that the async API can call without the cost of a thread."""
    vars(hook)["__never_blocks__"] = True
    return hook
