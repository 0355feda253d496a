"""Messages that tell a frontend to show a component."""

from typing import Any, Literal, TypedDict

from langchain_core.messages import BaseMessage

from stepwell.channels.messages import random_id
from stepwell.config import get_config
from stepwell.engine.scope import running


class UIMessage(TypedDict):
    type: Literal["ui"]
    id: str
    name: str
    props: dict[str, Any]
    metadata: dict[str, Any]


class RemoveUIMessage(TypedDict):
    type: Literal["remove-ui"]
    id: str


AnyUIMessage = UIMessage | RemoveUIMessage


def push_ui_message(
    name: str,
    props: dict[str, Any],
    *,
    id: str | None = None,
    metadata: dict[str, Any] | None = None,
    message: BaseMessage | dict[str, Any] | None = None,
    state_key: str | None = "ui",
    merge: bool = False,
) -> UIMessage:
    """Send a component to the `custom` stream now, and add it to `state_key` when the node finishes.

    `message` ties it to a chat message. With `merge`, its props update those of the component with the same id.
    """
    config = get_config()
    about = {"merge": merge, "run_id": config.get("run_id"), "tags": config.get("tags"), "name": config.get("run_name")}
    about |= metadata or {}
    if message_id := message.get("id") if isinstance(message, dict) else message and message.id:
        about["message_id"] = message_id
    event: UIMessage = {"type": "ui", "id": id or random_id(), "name": name, "props": props, "metadata": about}
    _publish(event, state_key)
    return event


def delete_ui_message(id: str, *, state_key: str | None = "ui") -> RemoveUIMessage:
    event: RemoveUIMessage = {"type": "remove-ui", "id": id}
    _publish(event, state_key)
    return event


def _publish(event: AnyUIMessage, state_key: str | None) -> None:
    scope = running()
    scope.write(event)
    if state_key:
        scope.push(state_key, event)


def ui_message_reducer(
    left: list[AnyUIMessage] | AnyUIMessage, right: list[AnyUIMessage] | AnyUIMessage
) -> list[AnyUIMessage]:
    """Append components, and replace, merge or remove those whose id is known."""
    merged = {event["id"]: event for event in (left if isinstance(left, list) else [left])}
    for event in right if isinstance(right, list) else [right]:
        old = merged.get(event["id"])
        if event["type"] == "ui":
            if old and old["type"] == "ui" and event.get("metadata", {}).get("merge"):
                event = {**event, "props": old["props"] | event["props"]}
            merged[event["id"]] = event
        elif merged.pop(event["id"], None) is None:
            raise ValueError(f"Attempting to delete a UI message with an ID that doesn't exist ({event['id']!r}).")
    return list(merged.values())
