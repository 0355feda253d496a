"""What passes through `wrap_model_call`."""

from copy import copy
from dataclasses import dataclass, fields
from typing import Any, Self, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, SystemMessage
from langchain_core.tools import BaseTool

from stepwell.agents.state import AgentState
from stepwell.agents.structured_output import ResponseFormat
from stepwell.runtime import Runtime
from stepwell.types import Command


@dataclass(init=False)
class ModelRequest[ContextT = Any]:
    """One call to the model. `messages` leaves out the system message."""

    model: BaseChatModel
    messages: list[AnyMessage]
    system_message: SystemMessage | None
    tool_choice: Any
    tools: list[BaseTool | dict[str, Any]]
    response_format: ResponseFormat[Any] | None
    state: AgentState[Any]
    runtime: Runtime[ContextT]
    model_settings: dict[str, Any]

    def __init__(
        self,
        *,
        model: BaseChatModel,
        messages: list[AnyMessage],
        system_message: SystemMessage | None = None,
        system_prompt: str | None = None,
        tool_choice: Any | None = None,
        tools: list[BaseTool | dict[str, Any]] | None = None,
        response_format: ResponseFormat[Any] | None = None,
        state: AgentState[Any] | None = None,
        runtime: Runtime[ContextT] | None = None,
        model_settings: dict[str, Any] | None = None,
    ) -> None:
        if system_prompt is not None and system_message is not None:
            raise ValueError("Give system_prompt or system_message, not both.")
        self.model = model
        self.messages = messages
        self.system_message = system_message if system_prompt is None else SystemMessage(system_prompt)
        self.tool_choice = tool_choice
        self.tools = tools or []
        self.response_format = response_format
        self.state = state or {"messages": []}
        self.runtime = cast(Runtime[ContextT], runtime)
        self.model_settings = model_settings or {}

    @property
    def system_prompt(self) -> str | None:
        return None if self.system_message is None else self.system_message.text

    @system_prompt.setter
    def system_prompt(self, text: str | None) -> None:
        self.system_message = None if text is None else SystemMessage(text)

    def override(self, **overrides: Any) -> Self:
        """A copy with some fields replaced, which affects this call only."""
        if "system_prompt" in overrides and "system_message" in overrides:
            raise ValueError("Give system_prompt or system_message, not both.")
        changed = copy(self)
        for name, value in overrides.items():
            if name not in _OVERRIDABLE:
                raise TypeError(f"ModelRequest has no field {name!r}.")
            setattr(changed, name, value)
        return changed

    def with_instruction(self, text: str) -> Self:
        """A copy whose system message ends with `text`."""
        if self.system_message is None:
            return self.override(system_prompt=text)
        content, addition = self.system_message.content, f"\n\n{text}"
        longer = content + addition if isinstance(content, str) else [*content, {"type": "text", "text": addition}]
        return self.override(system_message=self.system_message.model_copy(update={"content": longer}))


_OVERRIDABLE = {"system_prompt", *(field.name for field in fields(ModelRequest))}


@dataclass
class ModelResponse[ResponseT = Any]:
    """The model's reply, followed by any answers that the agent gave at once, and the structured value if any."""

    result: list[BaseMessage]
    structured_response: ResponseT | None = None


@dataclass
class ExtendedModelResponse[ResponseT = Any]:
    """A response together with a state update from the wrapper that returns it."""

    model_response: ModelResponse[ResponseT]
    command: Command[Any] | None = None


type ModelCallResult[ResponseT = Any] = ModelResponse[ResponseT] | AIMessage | ExtendedModelResponse[ResponseT]
