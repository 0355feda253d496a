"""The node that runs a model's tool calls."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as as_tool
from pydantic import ValidationError

from stepwell.config import SCOPE, find_scope
from stepwell.constants import CONF
from stepwell.engine.concurrency import finish, in_thread
from stepwell.engine.scope import arun_branches, emit, read_state, run_branches, state_keys
from stepwell.prebuilt.calling import AWAITING, BLOCKING, Caller, wrap_in_thread
from stepwell.prebuilt.injection import InjectedState, InjectedStore, Injections, ToolRuntime
from stepwell.prebuilt.tool_errors import (
    ErrorHandling,
    ErrorPolicy,
    ToolInvocationError,
    error_reply,
    is_failure,
    report_invalid_arguments,
)
from stepwell.prebuilt.tool_results import StateUpdate, ToolResult, checked, combined, noticing_updates
from stepwell.runtime import Runtime

__all__ = [
    "AsyncToolCallWrapper",
    "InjectedState",
    "InjectedStore",
    "ToolCallRequest",
    "ToolCallWrapper",
    "ToolInvocationError",
    "ToolNode",
    "ToolRuntime",
    "tools_condition",
]


@dataclass
class ToolCallRequest:
    """One tool call on its way to its tool. `tool` is None when the node has none of that name."""

    tool_call: ToolCall
    tool: BaseTool | None
    state: Any
    runtime: ToolRuntime[Any, Any]

    def override(self, **overrides: Any) -> Self:
        """A copy with some fields replaced."""
        return replace(self, **overrides)


ToolCallWrapper = Callable[[ToolCallRequest, Callable[[ToolCallRequest], Any]], Any]
AsyncToolCallWrapper = Callable[[ToolCallRequest, Callable[[ToolCallRequest], Awaitable[Any]]], Awaitable[Any]]


class ToolNode(Runnable[Any, Any]):
    """Runs the tool calls of the latest AI message, concurrently, and answers them in order.

    Its input is a state with messages, a list of messages, or a list of tool calls. By default an unknown tool or
    invalid arguments are reported to the model, and an exception inside a tool fails the run.
    """

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        *,
        name: str = "tools",
        tags: list[str] | None = None,
        handle_tool_errors: ErrorHandling = report_invalid_arguments,
        messages_key: str = "messages",
        wrap_tool_call: ToolCallWrapper | None = None,
        awrap_tool_call: AsyncToolCallWrapper | None = None,
    ) -> None:
        self.name = name
        self.tags = tags
        made = (tool if isinstance(tool, BaseTool) else as_tool(tool) for tool in tools)
        self.tools_by_name: dict[str, BaseTool] = {tool.name: tool for tool in made}
        self._injections = {name: (tool, Injections(tool)) for name, tool in self.tools_by_name.items()}
        self._errors = ErrorPolicy(handle_tool_errors)
        self._messages_key = messages_key
        self._wrap = wrap_tool_call
        self._awrap = awrap_tool_call or (wrap_tool_call and partial(wrap_in_thread, wrap_tool_call))

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if self._awrap and not self._wrap:
            raise TypeError("This ToolNode has only awrap_tool_call: use the async API, or give wrap_tool_call too.")
        return finish(self._run(BLOCKING, input, config))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self._run(AWAITING, input, config)

    def public_keys(self) -> Collection[str]:
        """The state keys that a tool may update by returning a dict."""
        return state_keys()

    async def _run(self, caller: Caller, input: Any, config: RunnableConfig | None) -> Any:
        messages_key: str | None = self._messages_key
        if _is_list_of_calls(input):
            calls, state = input, read_state() if find_scope() else {}
        else:
            calls, state = _latest_calls(_messages(input, self._messages_key)), input
            messages_key = None if isinstance(input, list) else messages_key
        config = config or ensure_config()
        if self.tags:
            config = {**config, "tags": [*config.get("tags", ()), *self.tags]}
        if len(calls) == 1:
            return combined([await self._answer(caller, calls[0], state, config)], messages_key)
        branches = {
            f"{position}:{call['id']}": caller.expose(partial(self._answer, caller, call, state, config))
            for position, call in enumerate(calls)
        }
        results = await caller.call(run_branches, arun_branches, branches)
        return combined((results[key] for key in branches), messages_key)

    async def _answer(self, caller: Caller, call: ToolCall, state: Any, config: RunnableConfig) -> ToolResult:
        """Take one call through the wrapper to its tool."""
        tool = self.tools_by_name.get(call["name"])
        call = _without(call, self._injections_of(tool).hidden if tool else ())
        from_model = set(call["args"])
        scope = find_scope()
        if scope:  # Each of several calls has a scope of its own, which keeps their questions apart.
            config = {**config, CONF: {**config.get(CONF, {}), SCOPE: scope}}
        run = scope.runtime if scope else Runtime()
        runtime = ToolRuntime.of(run, state, config, call["id"], self.tools_by_name.values())
        request = ToolCallRequest(call, tool, state, runtime)
        ran = False

        async def execute(request: ToolCallRequest) -> Any:
            nonlocal ran
            if request.tool is None:
                known = ", ".join(self.tools_by_name) or "none"
                return error_reply(call, f"Error: there is no tool named {request.tool_call['name']}. Tools: {known}.")
            try:
                result = await self._execute(caller, request, request.tool, from_model, config)
            except Exception as error:
                return self._handled(error, call)
            ran = True
            return result

        wrapper = self._wrap if caller.blocking else self._awrap
        if wrapper is None:
            result = await execute(request)
        else:
            try:
                result = await caller.handle(wrapper, request, caller.expose(execute))
            except Exception as error:
                result = self._handled(error, call)
        result = checked(result, call, self._messages_key)
        if ran:  # Reported only now, so that the stream never shows what a wrapper took out.
            emit("tools", {"event": "tool-finished", "tool_call_id": call["id"], "output": result})
        return result

    async def _execute(
        self, caller: Caller, request: ToolCallRequest, tool: BaseTool, from_model: set[str], config: RunnableConfig
    ) -> Any:
        injections = self._injections_of(tool)
        # A wrapper may have picked a tool whose hidden parameters were not known when the call came in.
        call = _without(request.tool_call, injections.hidden & from_model)
        shown = _without(call, injections.hidden)["args"]
        emit("tools", {"event": "tool-started", "tool_call_id": call["id"], "tool_name": tool.name, "input": shown})
        runtime = request.runtime
        if request.state is not runtime.state:
            runtime = replace(runtime, state=request.state)
        if injections.takes_state:
            tool = noticing_updates(tool, self._messages_key, self.public_keys)
        try:
            full_call = {**call, "type": "tool_call", "args": call["args"] | injections.values(runtime)}
            try:
                result = await caller.call(tool.invoke, _async_form(tool), full_call, config)
            except ValidationError as error:
                # An injected value that is missing or of the wrong type is nothing that the model can correct.
                if problems := [e for e in error.errors() if not e["loc"] or e["loc"][0] not in injections.hidden]:
                    raise ToolInvocationError(tool.name, error, shown, problems) from error
                raise
        except Exception as error:
            if is_failure(error):
                emit("tools", {"event": "tool-error", "tool_call_id": call["id"], "message": str(error)})
            raise
        return result.answering(call, self._messages_key) if isinstance(result, StateUpdate) else result

    def _handled(self, error: Exception, call: ToolCall) -> ToolMessage:
        if not (is_failure(error) and isinstance(error, self._errors.catches)):
            raise error
        return error_reply(call, self._errors.describe(error))

    def _injections_of(self, tool: BaseTool) -> Injections:
        known, injections = self._injections.get(tool.name, (None, None))
        return injections if injections and known is tool else Injections(tool)


def tools_condition(state: Any, messages_key: str = "messages") -> Literal["tools", "__end__"]:
    """A router: to `tools` if the last message calls any, else to the end."""
    return "tools" if getattr(_messages(state, messages_key)[-1], "tool_calls", None) else "__end__"


def _messages(state: Any, key: str) -> Sequence[Any]:
    if isinstance(state, list):
        messages = state
    else:
        messages = state.get(key, []) if isinstance(state, Mapping) else getattr(state, key, [])
    if not messages:
        raise ValueError(f"No messages found in the state under {key!r}.")
    return messages


def _latest_calls(messages: Sequence[Any]) -> list[ToolCall]:
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return message.tool_calls
    raise ValueError("No AIMessage found in the input, so there are no tool calls to run.")


def _is_list_of_calls(input: Any) -> bool:
    return isinstance(input, list) and bool(input) and isinstance(input[-1], dict) and "args" in input[-1]


def _without(call: ToolCall, names: Collection[str]) -> ToolCall:
    """Always a copy: the original belongs to a message in the state."""
    return {**call, "args": {name: value for name, value in call["args"].items() if name not in names}}


def _async_form(tool: BaseTool) -> Callable[..., Awaitable[Any]]:
    """`ainvoke` would queue a sync tool on the loop's few default threads, where slow tools stall every run."""
    is_sync = getattr(tool, "coroutine", True) is None or type(tool)._arun is BaseTool._arun
    overrides_ainvoke = not type(tool).ainvoke.__module__.startswith("langchain_core.")
    return partial(in_thread, tool.invoke) if is_sync and not overrides_ainvoke else tool.ainvoke
