"""Questions about a conversation: what did the model last ask for, and what has been answered?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolCall, ToolMessage

from stepwell.prebuilt.tool_errors import error_reply

_NO_RESULT = "This call was stopped before it returned a result. It may or may not have taken effect."


@dataclass(frozen=True)
class Turn:
    """The model's latest reply, and the answers to its tool calls so far."""

    reply: AIMessage
    answers: dict[str, ToolMessage]

    @property
    def pending(self) -> list[ToolCall]:
        return [call for call in self.reply.tool_calls if call["id"] not in self.answers]


def last_turn(messages: Sequence[BaseMessage]) -> Turn | None:
    answers: dict[str, ToolMessage] = {}
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return Turn(message, answers)
        if isinstance(message, ToolMessage):
            answers[message.tool_call_id] = message
    return None


def pending_calls(messages: Sequence[BaseMessage]) -> list[ToolCall]:
    turn = last_turn(messages)
    return turn.pending if turn else []


def with_every_call_answered(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Providers refuse a tool call with no answer, which is what a cancelled, failed or abandoned run leaves."""
    backwards: list[AnyMessage] = []
    answered: set[str] = set()
    for message in reversed(messages):
        if message.type == "tool":
            answered.add(message.tool_call_id)
        elif isinstance(message, AIMessage):
            calls: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
            for call in reversed(calls):
                if call["id"] and call["id"] not in answered:
                    backwards.append(error_reply(call, _NO_RESULT))
            answered.clear()
        backwards.append(message)
    return backwards[::-1]
