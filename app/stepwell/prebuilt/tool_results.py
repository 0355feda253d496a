"""From what tools return to the update of the node that ran them."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any

from langchain_core.messages import RemoveMessage, ToolCall, ToolMessage, convert_to_messages
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.tools import BaseTool

from stepwell.graph.message import REMOVE_ALL_MESSAGES
from stepwell.types import Command, Send

ToolResult = ToolMessage | Command[Any] | list[ToolMessage | Command[Any]]


@dataclass
class StateUpdate(ToolOutputMixin):
    """A dict that a tool returned in order to update the state."""

    values: dict[str, Any]

    def answering(self, call: ToolCall, messages_key: str) -> Command[Any]:
        changed = ", ".join(key for key in self.values if key != messages_key)
        reply = ToolMessage(f"Updated {changed}.", name=call["name"], tool_call_id=call["id"])
        return Command(update={**self.values, messages_key: [reply]})


def noticing_updates(tool: BaseTool, messages_key: str, public_keys: Callable[[], Collection[str]]) -> BaseTool:
    """A copy of a tool whose state updates come back as such; langchain-core would turn them into text."""

    def notice(output: Any) -> Any:
        if isinstance(output, dict) and isinstance(output.get(messages_key), list) and not output[messages_key]:
            others = output.keys() - {messages_key}
            if others and others.issubset(public_keys()):
                return StateUpdate(output)
        return output

    @wraps(tool._run)
    def run(*args: Any, **kwargs: Any) -> Any:
        return notice(tool._run(*args, **kwargs))

    @wraps(tool._arun)
    async def arun(*args: Any, **kwargs: Any) -> Any:
        return notice(await tool._arun(*args, **kwargs))

    copy = tool.model_copy()
    vars(copy).update(_run=run, _arun=arun)
    return copy


def checked(result: Any, call: ToolCall, messages_key: str) -> ToolResult:
    """Refuse a result that would leave its call without an answer."""
    parts = [_normalised(part, call, messages_key) for part in (result if isinstance(result, list) else [result])]
    settled = (
        _settles(part, call) if isinstance(part, ToolMessage) else _command_settles(part, call, messages_key)
        for part in parts
    )
    if isinstance(result, ToolMessage) or any(settled):
        return parts if isinstance(result, list) else parts[0]
    raise ValueError(
        f"Tool {call['name']!r} returned a Command that does not answer its call. Add "
        f"ToolMessage(..., tool_call_id=runtime.tool_call_id) to the {messages_key!r} of its update."
    )


def _normalised(part: Any, call: ToolCall, messages_key: str) -> ToolMessage | Command[Any]:
    if isinstance(part, ToolMessage):
        return part
    if not isinstance(part, Command):
        kind = f"{type(part).__module__}.{type(part).__qualname__}"
        raise TypeError(f"Tool {call['name']!r} gave a {kind}; expected a ToolMessage or a stepwell.types.Command.")
    if part.graph is not None or not (written := _messages_of(part, messages_key)):
        return part
    messages = [
        message.model_copy(update={"name": call["name"]})
        if isinstance(message, ToolMessage) and message.tool_call_id == call["id"]
        else message
        for message in convert_to_messages(written)
    ]
    return replace(part, update={**part.update, messages_key: messages} if isinstance(part.update, dict) else messages)


def _messages_of(command: Command[Any], messages_key: str) -> list[Any]:
    if isinstance(command.update, list):
        return command.update
    written = command.update.get(messages_key, []) if isinstance(command.update, dict) else []
    return written if isinstance(written, list) else [written]


def _settles(message: Any, call: ToolCall) -> bool:
    if isinstance(message, RemoveMessage):
        return message.id == REMOVE_ALL_MESSAGES
    return isinstance(message, ToolMessage) and message.tool_call_id == call["id"]


def _command_settles(command: Command[Any], call: ToolCall, messages_key: str) -> bool:
    if command.graph is not None or not isinstance(command.update, (Mapping, list)):
        return True  # It hands over to another node, which owns the conversation from here.
    return any(_settles(message, call) for message in _messages_of(command, messages_key))


def combined(results: Iterable[ToolResult], messages_key: str | None) -> Any:
    """The node's update. With no `messages_key`, the state is a bare list of messages."""

    def update(messages: list[Any]) -> Any:
        return messages if messages_key is None else {messages_key: messages}

    parts = [part for result in results for part in (result if isinstance(result, list) else [result])]
    if not any(isinstance(part, Command) for part in parts):
        return update(parts)
    updates: list[Any] = []
    handed_up: list[Send] = []
    for part in parts:
        if isinstance(part, ToolMessage):
            updates.append(update([part]))
        elif sends := _sends_to_parent(part):
            handed_up += sends  # The first Command for the parent ends this graph, so they travel as one.
        else:
            updates.append(part)
    return [*updates, Command(graph=Command.PARENT, goto=handed_up)] if handed_up else updates


def _sends_to_parent(command: Command[Any]) -> list[Send]:
    """A Command's Sends, if they are for the parent and are all that it holds."""
    if command.graph != Command.PARENT or command.update is not None or not isinstance(command.goto, list):
        return []
    return command.goto if all(isinstance(target, Send) for target in command.goto) else []
