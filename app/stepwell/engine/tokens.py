"""The `messages` stream: tokens from any model that a node calls, and messages that a node returns."""

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any
from uuid import UUID

from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from pydantic import BaseModel

from stepwell.channels.messages import random_id
from stepwell.constants import TAG_HIDDEN, TAG_NOSTREAM
from stepwell.engine.host import Listener, Namespace
from stepwell.engine.tracing import Observer
from stepwell.types import Command

BURST = 128


def messages_in(value: Any, depth: int = 0) -> Iterator[BaseMessage]:
    """The message objects in a state or an update."""
    lineage = type(value).__mro__
    if BaseMessage in lineage:
        yield value
        return
    if depth > 4:
        return
    parts: Any = ()
    if isinstance(value, list | tuple):
        parts = value
    elif isinstance(value, dict):
        parts = value.values()
    elif isinstance(value, Command):
        parts = [value.update]
    elif not depth and BaseModel in lineage:
        parts = vars(value).values()
    elif not depth and dataclasses.is_dataclass(value):
        parts = [getattr(value, member.name, None) for member in dataclasses.fields(value)]
    for part in parts:
        if BaseMessage in type(part).__mro__:
            yield part
        else:
            yield from messages_in(part, depth + 1)


class TokenTap(Observer):
    """Its two `tap_output` methods are how langchain-core recognises a handler that wants a model to stream."""

    ignore_chain = ignore_retriever = ignore_agent = ignore_custom_event = True

    def __init__(self, listener: Listener, only: Namespace | None) -> None:
        self._listener = listener
        self._only = only
        self._calls: dict[UUID, tuple[Namespace, dict[str, Any]]] = {}
        self._streamed: dict[UUID, str | None] = {}
        """The message id of each call that has produced a token."""
        self._seen: set[str | None] = set()
        self._tokens = 0

    def tap_output_iter[T](self, run_id: UUID, output: Iterator[T]) -> Iterator[T]:
        return output

    def tap_output_aiter[T](self, run_id: UUID, output: AsyncIterator[T]) -> AsyncIterator[T]:
        return output

    def on_chat_model_start(
        self,
        serialized: dict[str, Any],
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        tags: list[str] | None = None,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if not metadata or (tags and (TAG_NOSTREAM in tags or TAG_HIDDEN in tags)):
            return
        ns = tuple(metadata.get("langgraph_checkpoint_ns", "").split("|")[:-1])
        if self._only is None or ns == self._only:
            shown = [tag for tag in tags or () if not tag.startswith(("seq:step:", "graph:step:"))]
            self._calls[run_id] = ns, (metadata | {"tags": shown} if shown else metadata)

    @property
    def on_llm_new_token(self) -> Callable[..., Any]:
        """Now and then a coroutine, or a model with many tokens ready would hold them back by keeping the loop."""
        self._tokens += 1
        return self._token_then_pause if self._tokens % BURST == 0 and asyncio._get_running_loop() else self._token

    async def _token_then_pause(self, token: Any, **details: Any) -> None:
        self._token(token, **details)
        await asyncio.sleep(0)

    def _token(self, token: Any, *, chunk: Any = None, run_id: UUID, **kwargs: Any) -> None:
        call, message = self._calls.get(run_id), getattr(chunk, "message", None)
        if call is None or message is None:
            return
        # Many providers name the message in its first chunk only, and clients join chunks by id.
        known = self._streamed.get(run_id)
        if message.id != known or known is None:
            if known is not None and (message.id is None or message.id.startswith("lc_")):
                message.id = known
            self._streamed[run_id] = message.id
            self._seen.add(message.id)
        self._listener.chunk("messages", call[0], (message, call[1]))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        call, streamed = self._calls.pop(run_id, None), run_id in self._streamed
        self._streamed.pop(run_id, None)
        generation = response.generations[0][0] if response.generations and response.generations[0] else None
        if call and isinstance(generation, ChatGeneration):
            if streamed:
                self._seen.add(generation.message.id)
            else:
                self._show(generation.message, *call)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._calls.pop(run_id, None)
        self._streamed.pop(run_id, None)

    def node_started(self, value: Any) -> None:
        self._seen.update([message.id for message in messages_in(value)])

    def node_finished(self, result: Any, ns: Namespace, metadata: Callable[[], dict[str, Any]]) -> None:
        for message in messages_in(result):
            if message.id is None or message.id not in self._seen:
                self._show(message, ns, metadata())

    def _show(self, message: BaseMessage, ns: Namespace, metadata: dict[str, Any]) -> None:
        if message.id is None:
            message.id = random_id()
        self._seen.add(message.id)
        self._listener.chunk("messages", ns, (message, metadata))
