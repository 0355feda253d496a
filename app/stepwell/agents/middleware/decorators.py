"""Middleware from a single function, sync or async."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, overload

from langchain_core.messages import SystemMessage
from langchain_core.tools import BaseTool

from stepwell.agents.middleware.base import AgentMiddleware, Middleware, hook_config
from stepwell.agents.middleware.request import ModelRequest
from stepwell.agents.state import AgentState, JumpTo
from stepwell.prebuilt.calling import Caller, both_forms

Function = Callable[..., Any]


class _HookDecorator:
    """Makes middleware with one hook, as `@decorator` or `@decorator(...)`."""

    def __init__(self, hook: str) -> None:
        self.hook = hook

    @overload
    def __call__(
        self,
        func: Function,
        *,
        state_schema: type | None = None,
        tools: Sequence[BaseTool] | None = None,
        can_jump_to: Sequence[JumpTo] | None = None,
        name: str | None = None,
    ) -> Middleware: ...
    @overload
    def __call__(
        self,
        func: None = None,
        *,
        state_schema: type | None = None,
        tools: Sequence[BaseTool] | None = None,
        can_jump_to: Sequence[JumpTo] | None = None,
        name: str | None = None,
    ) -> Callable[[Function], Middleware]: ...
    def __call__(
        self,
        func: Function | None = None,
        *,
        state_schema: type | None = None,
        tools: Sequence[BaseTool] | None = None,
        can_jump_to: Sequence[JumpTo] | None = None,
        name: str | None = None,
    ) -> Any:
        declare_jumps = hook_config(can_jump_to=can_jump_to or getattr(func, "__can_jump_to__", None))
        if func is None:
            return lambda func: self(func, state_schema=state_schema, tools=tools, can_jump_to=can_jump_to, name=name)

        def sync(_: Middleware, first: Any, second: Any) -> Any:
            return func(first, second)

        async def async_(_: Middleware, first: Any, second: Any) -> Any:
            return await func(first, second)

        hooks = {f"a{self.hook}": declare_jumps(async_)} if _is_async(func) else {self.hook: declare_jumps(sync)}
        return _middleware(name or _name_of(func), state_schema=state_schema or AgentState, tools=tools or (), **hooks)


before_agent = _HookDecorator("before_agent")
before_model = _HookDecorator("before_model")
after_model = _HookDecorator("after_model")
after_agent = _HookDecorator("after_agent")
wrap_model_call = _HookDecorator("wrap_model_call")
wrap_tool_call = _HookDecorator("wrap_tool_call")


@overload
def dynamic_prompt(func: Function) -> Middleware: ...
@overload
def dynamic_prompt(func: None = None) -> Callable[[Function], Middleware]: ...
def dynamic_prompt(func: Function | None = None) -> Any:
    """Make middleware that takes each call's system prompt from `func(request)`."""
    if func is None:
        return dynamic_prompt
    is_async = _is_async(func)

    async def set_prompt(_: Middleware, caller: Caller, request: ModelRequest, handler: Function) -> Any:
        prompt = await (func(request) if is_async else caller.offload(func, request))
        message = prompt if isinstance(prompt, SystemMessage) else SystemMessage(prompt)
        return await caller.handle(handler, request.override(system_message=message))

    sync, async_ = both_forms(set_prompt)
    return _middleware(_name_of(func), awrap_model_call=async_, **({} if is_async else {"wrap_model_call": sync}))


def _middleware(class_name: str, /, **members: Any) -> Middleware:
    made: Middleware = type(class_name, (AgentMiddleware,), members)()
    return made


def _name_of(func: Function) -> str:
    return getattr(func, "__name__", type(func).__name__)


def _is_async(func: Function) -> bool:
    return inspect.iscoroutinefunction(func) or inspect.iscoroutinefunction(type(func).__call__)
