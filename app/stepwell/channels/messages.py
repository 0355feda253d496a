"""The reducer for lists of chat messages."""

import os
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from random import Random
from typing import Any, Final, Literal, overload

from langchain_core.messages import (
    BaseMessage,
    BaseMessageChunk,
    RemoveMessage,
    convert_to_messages,
    convert_to_openai_messages,
    message_chunk_to_message,
)

REMOVE_ALL_MESSAGES: Final = "__remove_all__"
"""As the id of a `RemoveMessage`, drops every message before it."""

_id_of = attrgetter("id")
_random = Random()  # Our own, so that `random.seed` in user code cannot repeat an id.
os.register_at_fork(after_in_child=_random.seed)


def random_id() -> str:
    """A version 4 UUID, in a third of the time that `uuid4` takes."""
    digits = _random.randbytes(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"


def input_message_id(run_id: Any, key: str, index: int) -> str:
    """The id of an input message that came without one, which a client can work out for itself."""
    try:
        namespace = uuid.UUID(str(run_id))
    except ValueError:
        namespace = uuid.uuid5(uuid.NAMESPACE_OID, str(run_id))
    return str(uuid.uuid5(namespace, f"input:{key}:{index}"))


def as_messages(write: Any, id_at: Callable[[int], str] | None = None) -> list[BaseMessage]:
    """One message or a list of them, in any accepted form, as message objects with ids."""
    messages = []
    for index, item in enumerate(write if isinstance(write, list) else [write]):
        lineage = type(item).__mro__  # `isinstance` is slow on Pydantic's metaclass.
        if BaseMessage not in lineage:
            item = convert_to_messages([item])[0]
        elif BaseMessageChunk in lineage:
            item = message_chunk_to_message(item)
        if item.id is None:
            item.id = id_at(index) if id_at else random_id()
        messages.append(item)
    return messages


def merge_messages(left: Any, writes: Sequence[Any]) -> list[BaseMessage]:
    """Apply several writes in time linear in all the messages."""
    batches = [as_messages(write) for write in writes]
    new = [message for batch in batches for message in batch]
    if _only_appends(left, new):
        return [*left, *new]
    merged = {message.id: message for message in as_messages(left)}
    for batch in batches:
        removed = set()
        for message in batch:
            if not isinstance(message, RemoveMessage):
                merged[message.id] = message
                removed.discard(message.id)
            elif message.id == REMOVE_ALL_MESSAGES:
                merged.clear()
                removed.clear()
            elif message.id in merged:
                removed.add(message.id)
            else:
                raise ValueError(f"Attempting to delete a message with an ID that doesn't exist ({message.id!r}).")
        for message_id in removed:
            del merged[message_id]
    return list(merged.values())


def _only_appends(left: Any, new: list[BaseMessage]) -> bool:
    ids = {message.id for message in new if message.type != "remove"}
    if len(ids) != len(new) or type(left) is not list:
        return False
    ids.add(None)
    try:
        return ids.isdisjoint(map(_id_of, left))
    except AttributeError:  # Some are still strings, tuples or dicts.
        return False


@overload
def add_messages(left: Any, right: Any, *, format: Literal["langchain-openai"] | None = None) -> list[Any]: ...
@overload
def add_messages(*, format: Literal["langchain-openai"] | None = None) -> Callable[[Any, Any], list[Any]]: ...
def add_messages(left: Any = None, right: Any = None, *, format: str | None = None) -> Any:
    """Append `right` to `left`. A message with a known id replaces the old one, and a `RemoveMessage` deletes it.

    Strings, `(role, text)` tuples and dicts become messages. `format="langchain-openai"` also converts their
    content to OpenAI's blocks; `add_messages(format=...)` alone is a reducer that does so.
    """
    if format not in (None, "langchain-openai"):
        raise ValueError(f"format must be 'langchain-openai' or None, not {format!r}.")
    if left is None and right is None:
        return partial(add_messages, format=format)
    if left is None or right is None:
        raise ValueError("add_messages needs a message or a list of messages on both sides, not None.")
    merged = merge_messages(left, [right])
    return convert_to_messages(convert_to_openai_messages(merged, include_id=True)) if format else merged


def is_add_messages(reducer: object) -> bool:
    return getattr(reducer, "func", reducer) is add_messages
