"""The node that calls the model, through every `wrap_model_call`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool

from stepwell.agents.hooks import Hook, call_wrapper, check_jump
from stepwell.agents.middleware.request import ExtendedModelResponse, ModelRequest, ModelResponse
from stepwell.agents.models import has_native_structured_output, needs_strict_tools
from stepwell.agents.structured_output import (
    AutoStrategy,
    ProviderStrategy,
    ResponseFormat,
    StructuredOutputValidationError,
    ToolStrategy,
    as_strategy,
)
from stepwell.agents.transcript import last_turn, with_every_call_answered
from stepwell.engine.scope import remaining_steps
from stepwell.prebuilt.calling import Caller
from stepwell.prebuilt.tool_errors import error_reply
from stepwell.runtime import Runtime
from stepwell.types import Command

_LAST_CALL = "This is your last reply: no more tools can be run. Give the best final answer you can with what you have."
_NOT_RUN = "Not run: the agent has no steps left."
_OUT_OF_STEPS = "I ran out of steps before I could finish."
_MALFORMED = "Error: the arguments of this call were not a valid JSON object. Correct them and call it again."

_Strategy = ToolStrategy[Any] | ProviderStrategy[Any] | None


@dataclass(frozen=True)
class ModelNode:
    model: BaseChatModel
    name: str | None
    system_message: SystemMessage | None
    tools: Sequence[BaseTool | dict[str, Any]]
    runnable_tools: Collection[str] | None
    """The names that the tools node knows, or None if a wrapper might run any tool."""
    response_format: ResponseFormat[Any] | None
    wrappers: Sequence[Hook]
    steps_for_another_round: int

    async def __call__(self, caller: Caller, state: Any, runtime: Runtime[Any]) -> Any:
        request = ModelRequest(
            model=self.model,
            messages=list(state["messages"]),
            system_message=self.system_message,
            tools=list(self.tools),
            response_format=self.response_format,
            state=state,
            runtime=runtime,
        )
        is_last = remaining_steps() < self.steps_for_another_round
        response, commands = await self._through(self.wrappers, caller, is_last, request)
        update: dict[str, Any] = {"messages": _wound_up(response) if is_last else response.result}
        value = response.structured_response
        if self.response_format or value is not None or state.get("structured_response") is not None:
            update["structured_response"] = value
        return [Command(update=update), *commands] if commands else update

    async def _through(
        self, wrappers: Sequence[Hook], caller: Caller, is_last: bool, request: ModelRequest
    ) -> tuple[ModelResponse, list[Command[Any]]]:
        """The response, and the updates that wrappers attached to it, innermost first."""
        if not wrappers:
            return await self._call(caller, request, is_last), []
        hook = wrappers[0]
        commands: list[Command[Any]] = []

        async def handler(inner: ModelRequest) -> ModelResponse:
            commands.clear()  # Only the attempt that is kept may update the state.
            response, commands[:] = await self._through(wrappers[1:], caller, is_last, inner)
            return response

        result = await call_wrapper(caller, hook, request, handler)
        if isinstance(result, ExtendedModelResponse):
            if result.command is not None:
                commands.append(_state_update(result.command, hook))
            result = result.model_response
        if isinstance(result, AIMessage):
            result = ModelResponse([result])
        if not isinstance(result, ModelResponse):
            raise TypeError(f"{hook.name} must return a ModelResponse or an AIMessage, not {type(result).__name__}.")
        return result, commands

    async def _call(self, caller: Caller, request: ModelRequest, is_last: bool) -> ModelResponse:
        self._check_tools(request)
        strategy = as_strategy(request.response_format)
        if isinstance(strategy, AutoStrategy):
            native = has_native_structured_output(request.model, with_tools=bool(request.tools))
            strategy = strategy.choose(native=native)
        if is_last and request.tools:
            request = request.with_instruction(_LAST_CALL)
        model = _bound(request, strategy)
        prompt = with_every_call_answered(request.messages)
        if request.system_message is not None:
            prompt.insert(0, request.system_message)
        try:
            return await self._ask(caller, model, prompt, strategy)
        except StructuredOutputValidationError as invalid:
            if not isinstance(strategy, ProviderStrategy):
                raise
            # A provider enforces the schema's shape but not its validators, so the model gets one chance to mend it.
            correction = HumanMessage(f"{invalid}\nReply again with only the corrected JSON.")
            try:
                return await self._ask(caller, model, [*prompt, invalid.ai_message, correction], strategy)
            except Exception as error:
                raise invalid from error

    async def _ask(
        self, caller: Caller, model: Runnable[Any, Any], prompt: list[AnyMessage], strategy: _Strategy
    ) -> ModelResponse:
        reply = await caller.call(model.invoke, model.ainvoke, prompt)
        if self.name:
            reply.name = self.name
        for call in (*reply.tool_calls, *reply.invalid_tool_calls):
            call["id"] = call["id"] or f"call_{uuid4().hex}"
        answers, value = strategy.read(reply) if strategy else ([], None)
        answers += [error_reply(call, _MALFORMED) for call in reply.invalid_tool_calls]
        return ModelResponse([reply, *answers], value)

    def _check_tools(self, request: ModelRequest) -> None:
        if self.runnable_tools is None:
            return
        offered = (tool.name for tool in request.tools if isinstance(tool, BaseTool))
        if unknown := [name for name in offered if name not in self.runnable_tools]:
            raise ValueError(
                f"Middleware offered the model tools that the agent cannot run: {unknown}. List them in the "
                "agent's or the middleware's `tools`, or supply them from a wrap_tool_call hook."
            )


def _bound(request: ModelRequest, strategy: _Strategy) -> Runnable[Any, Any]:
    model, tools, settings = request.model, request.tools, request.model_settings
    if isinstance(strategy, ToolStrategy):
        return model.bind_tools([*tools, *strategy.tools], **{"tool_choice": "any", **settings})
    if isinstance(strategy, ProviderStrategy):
        options = strategy.to_model_kwargs()
        if needs_strict_tools(model):
            options["strict"] = True
        if request.tool_choice is not None:
            options["tool_choice"] = request.tool_choice
        return model.bind_tools(tools, **(options | settings))
    if tools:
        return model.bind_tools(tools, **{"tool_choice": request.tool_choice, **settings})
    return model.bind(**settings) if settings else model


def _state_update(command: Command[Any], hook: Hook) -> Command[Any]:
    if command != Command(update=command.update):
        raise NotImplementedError(f"The Command from {hook.name} may only update the state. To route, set jump_to.")
    check_jump(command, hook.jumps, hook.name)
    return command


def _wound_up(response: ModelResponse) -> list[BaseMessage]:
    """End the conversation properly when there are no steps left to act on a reply."""
    turn = last_turn(response.result)
    if turn is None or not (turn.reply.tool_calls or turn.answers):
        return response.result
    messages = [*response.result, *(error_reply(call, _NOT_RUN) for call in turn.pending)]
    if response.structured_response is None:
        messages.append(AIMessage(f"{turn.reply.text}\n\n{_OUT_OF_STEPS}".lstrip(), name=turn.reply.name))
    return messages
