"""Shorten what the model is sent, leaving the stored conversation whole."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolMessage
from langchain_core.messages.utils import count_tokens_approximately

from stepwell.agents.middleware._options import check_choice, check_not_negative
from stepwell.agents.middleware.base import AgentMiddleware
from stepwell.agents.middleware.request import ModelRequest
from stepwell.prebuilt.calling import Caller, both_forms

DEFAULT_TOOL_PLACEHOLDER = "[cleared]"

TokenCounter = Callable[[Sequence[BaseMessage]], int]
CountMethod = Literal["approximate", "model"]


class ContextEdit(Protocol):
    def apply(self, messages: list[AnyMessage], *, count_tokens: TokenCounter) -> None:
        """Edit the list in place."""


@dataclass
class ClearToolUsesEdit(ContextEdit):
    """Above `trigger` tokens, replace tool results with a placeholder, oldest first, all but the last `keep`.

    With `clear_at_least`, it stops once that many tokens are freed.
    """

    trigger: int = 100_000
    clear_at_least: int = 0
    keep: int = 3
    clear_tool_inputs: bool = False
    exclude_tools: Sequence[str] = ()
    placeholder: str = DEFAULT_TOOL_PLACEHOLDER

    def __post_init__(self) -> None:
        check_not_negative(trigger=self.trigger, clear_at_least=self.clear_at_least, keep=self.keep)

    def apply(self, messages: list[AnyMessage], *, count_tokens: TokenCounter) -> None:
        before = count_tokens(messages)
        if before <= self.trigger:
            return
        uses = list(_tool_uses(messages))
        for asked, answered, name in uses[: max(0, len(uses) - self.keep)]:
            reply, result = messages[asked], messages[answered]
            if name in self.exclude_tools or result.response_metadata.get("context_editing", {}).get("cleared"):
                continue
            metadata = result.response_metadata | {"context_editing": {"cleared": True, "strategy": "clear_tool_uses"}}
            messages[answered] = result.model_copy(
                update={"content": self.placeholder, "artifact": None, "response_metadata": metadata}
            )
            if self.clear_tool_inputs and isinstance(reply, AIMessage) and isinstance(result, ToolMessage):
                calls = [{**c, "args": {}} if c["id"] == result.tool_call_id else c for c in reply.tool_calls]
                messages[asked] = reply.model_copy(update={"tool_calls": calls})
            if self.clear_at_least and before - count_tokens(messages) >= self.clear_at_least:
                return


def _tool_uses(messages: Sequence[AnyMessage]) -> Iterable[tuple[int, int, str]]:
    """For each tool result: where it was asked for, where it is, and the tool's name."""
    asked: dict[str | None, tuple[int, str]] = {}
    for position, message in enumerate(messages):
        if isinstance(message, AIMessage):
            asked = {call["id"]: (position, call["name"]) for call in message.tool_calls}
        elif isinstance(message, ToolMessage) and message.tool_call_id in asked:
            reply, name = asked[message.tool_call_id]
            yield reply, position, name


class ContextEditingMiddleware(AgentMiddleware[Any]):
    """Applies `edits` to each model request. Tokens are estimated, unless the model or `token_counter` counts them."""

    def __init__(
        self,
        *,
        edits: Iterable[ContextEdit] | None = None,
        token_count_method: CountMethod = "approximate",
        token_counter: TokenCounter | None = None,
    ) -> None:
        check_choice("token_count_method", token_count_method, CountMethod)
        self.edits = list(edits or [ClearToolUsesEdit()])
        self.token_count_method = token_count_method
        self.token_counter = token_counter

    async def _wrap(self, caller: Caller, request: ModelRequest, handler: Callable[..., Any]) -> Any:
        # A model may count tokens over the network.
        return await caller.handle(handler, request.override(messages=await caller.offload(self._edited, request)))

    wrap_model_call, awrap_model_call = both_forms(_wrap)

    def _edited(self, request: ModelRequest) -> list[AnyMessage]:
        by_method = partial(_count_by_model, request) if self.token_count_method == "model" else None
        count_tokens = self.token_counter or by_method or count_tokens_approximately
        # Ours replaces messages; an edit from elsewhere may alter them, and they belong to the state.
        replaces_only = all(type(edit) is ClearToolUsesEdit for edit in self.edits)
        messages = list(request.messages) if replaces_only else deepcopy(request.messages)
        for edit in self.edits:
            edit.apply(messages, count_tokens=count_tokens)
        return messages


def _count_by_model(request: ModelRequest, messages: Sequence[BaseMessage]) -> int:
    system = [request.system_message] if request.system_message else []
    return request.model.get_num_tokens_from_messages([*system, *messages], request.tools)
