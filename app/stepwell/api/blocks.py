"""Tokens as the content-block events of the `messages` channel."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk

from stepwell.runs.records import Json
from stepwell.runs.tokens import CHUNK, Token

ROLES = {CHUNK: "ai", "ai": "ai", "human": "human", "system": "system"}
PROSE = ("text", "reasoning")
"""These kinds of block keep their text under the kind's name."""
CALLS = {"tool_call_chunk": "tool_call", "server_tool_call_chunk": "server_tool_call"}
METADATA = {
    "langgraph_node": "langgraph_node",
    "run_id": "run_id",
    "thread_id": "thread_id",
    "ls_provider": "provider",
    "ls_model_name": "model",
}
Said = tuple[str | None, Json]
"""A node, and an event's data."""


class Floor:
    """One namespace's messages. Only a message's first event names it, so each waits until the one before is done."""

    def __init__(self) -> None:
        self._messages: dict[str, _Message] = {}
        self._line: dict[str, _Message] = {}
        """Those that have something to say, in the order that they began to."""

    def add(self, token: Token) -> Iterator[Said]:
        chunk, key = token.message, token.message["id"]
        if chunk["type"] not in ROLES:
            return  # A tool's result arrives through `tools` and `values`.
        message = self._messages.get(key) or self._messages.setdefault(key, _Message(token))
        message.add(chunk)
        if message.unsent:
            self._line[key] = message
        if message.done:
            del self._messages[key]
        yield from self._speak()

    def close(self, error: str | None) -> Iterator[Said]:
        """The step is over, so no message will go on."""
        for message in self._messages.values():
            message.finish(error)
        self._messages.clear()
        yield from self._speak()

    def _speak(self) -> Iterator[Said]:
        while self._line:
            key, message = next(iter(self._line.items()))
            unsent, message.unsent = message.unsent, []
            for data in unsent:
                yield message.node, data
            if not message.done:
                return
            del self._line[key]


class _Block:
    def __init__(self, index: int, first: Json) -> None:
        self.index, self.kind, self.fields = index, first["type"], first
        self.key = self.kind if self.kind in PROSE else "args"
        self.parts: list[str] = []

    def start(self) -> Json:
        return {"event": "content-block-start", "index": self.index, "content": self.fields | {self.key: ""}}

    def add(self, block: Json) -> Json | None:
        if len(block) > 2:
            self.fields |= {key: value for key, value in block.items() if value and not self.fields.get(key)}
        if not (text := block.get(self.key)):
            return None
        self.parts.append(text)
        delta = {"type": f"{self.kind}-delta" if self.kind in PROSE else "tool-call-delta", self.key: text}
        return {"event": "content-block-delta", "index": self.index, "delta": delta}

    def finish(self) -> Json:
        content = self.fields | {self.key: "".join(self.parts)}
        if self.kind in CALLS:
            args = None
            with suppress(ValueError, RecursionError):
                args = json.loads(content["args"] or "{}", strict=False)
            invalid = {"type": "invalid_tool_call", "error": "The arguments are not a JSON object"}
            content |= {"type": CALLS[self.kind], "args": args} if isinstance(args, dict) else invalid
        return {"event": "content-block-finish", "index": self.index, "content": content}


class _Message:
    def __init__(self, token: Token) -> None:
        metadata, first = token.metadata, token.message
        self.node: str | None = metadata.get("langgraph_node")
        shown = {name: metadata[key] for key, name in METADATA.items() if key in metadata}
        self._start = {"event": "message-start", "role": ROLES[first["type"]], "id": first["id"], "metadata": shown}
        self.unsent: list[Json] = []
        self.done = False
        self._blocks = 0
        self._prose: _Block | None = None
        self._calls: dict[Any, _Block] = {}
        """They stay open to the end, since a provider may alternate between them."""
        self._usage: Json = {}

    def add(self, chunk: Json) -> None:
        for block in _blocks_of(chunk):
            self._add(block)
        if usage := chunk.get("usage_metadata"):
            self._usage = _sum(self._usage, usage)
        if chunk["type"] != CHUNK or chunk.get("chunk_position") == "last":
            self.finish(None)

    def finish(self, error: str | None) -> None:
        self.done = True
        if self._blocks and error:
            self.unsent.append({"event": "error", "message": error})
        elif self._blocks:
            still_open = sorted(filter(None, (self._prose, *self._calls.values())), key=lambda block: block.index)
            self.unsent += [block.finish() for block in still_open]
            self.unsent.append({"event": "message-finish", **({"usage": self._usage} if self._usage else {})})

    def _add(self, block: Json) -> None:
        kind, place = block["type"], block.pop("index", None)
        if kind in PROSE:
            if not (self._prose and self._prose.kind == kind):
                if not block.get(kind):
                    return
                self._prose = self._open(block)
            target = self._prose
        elif kind in CALLS:
            place = (kind, self._blocks if place is None else place, place is None)
            target = self._calls.get(place) or self._calls.setdefault(place, self._open(block))
        else:
            index = self._next_index()
            self.unsent += [
                {"event": f"content-block-{at}", "index": index, "content": block} for at in ("start", "finish")
            ]
            return
        if delta := target.add(block):
            self.unsent.append(delta)

    def _open(self, block: Json) -> _Block:
        opened = _Block(self._next_index(), block)
        self.unsent.append(opened.start())
        return opened

    def _next_index(self) -> int:
        if not self._blocks:
            self.unsent.append(self._start)
        if self._prose:
            self.unsent.append(self._prose.finish())
        self._prose, self._blocks = None, self._blocks + 1
        return self._blocks - 1


def _blocks_of(message: Json) -> list[Json]:
    """In LangChain's standard form, whichever provider wrote it."""
    content = message["content"]
    if isinstance(content, str) and not any(map(message.get, ("tool_call_chunks", "tool_calls", "additional_kwargs"))):
        return [{"type": "text", "text": content}]
    kind = AIMessageChunk if message["type"] == CHUNK else AIMessage
    fields = {key: value for key, value in message.items() if key != "type"}
    if message.get("tool_call_chunks"):
        fields["chunk_position"] = None  # Or a call's last piece would be taken for a whole call.
    try:
        return [dict(block) for block in kind(**fields).content_blocks]
    except LookupError, TypeError, ValueError:
        return [{"type": "non_standard", "value": {"content": content}}]


def _sum(total: Json, more: Json) -> Json:
    added = {
        key: _sum(total.get(key, {}), value) if isinstance(value, dict) else total.get(key, 0) + (value or 0)
        for key, value in more.items()
    }
    return total | added
