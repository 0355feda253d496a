"""Messages put together from the `messages` events of the log."""

import json
from contextlib import suppress

from langchain_core.messages import AIMessageChunk

from stepwell.runs.records import Json

CHUNK = "AIMessageChunk"
_BEYOND_TEXT = ("tool_call_chunks", "additional_kwargs", "usage_metadata", "chunk_position")
_decode_first = json.JSONDecoder().raw_decode


class Token:
    """One `[message, metadata]`. The metadata is the larger part, and is seldom wanted."""

    __slots__ = ("_end", "_text", "message")
    message: Json

    def __init__(self, data: bytes) -> None:
        self._text = data.decode()
        self.message, self._end = _decode_first(self._text, 1)

    @property
    def metadata(self) -> Json:
        metadata: Json = _decode_first(self._text, self._end + 1)[0]
        return metadata


class Draft:
    """A message that is still arriving."""

    def __init__(self, message_id: str) -> None:
        self._id = message_id
        self._sum = AIMessageChunk(content="")
        self._name: str | None = None
        self._text: list[str] = []
        self.finished = False

    def add(self, chunk: Json) -> None:
        self.finished |= chunk.get("chunk_position") == "last"
        self._name = self._name or chunk.get("name")
        nothing_new = chunk["response_metadata"].items() <= self._sum.response_metadata.items()
        if nothing_new and isinstance(chunk["content"], str) and not any(map(chunk.get, _BEYOND_TEXT)):
            self._text.append(chunk["content"])  # Adding chunks costs a hundred times this.
            return
        self._catch_up()
        if not self._sum.content and isinstance(chunk["content"], list):
            self._sum.content = []  # Or the empty text would become the first block.
        with suppress(TypeError, ValueError):  # The model's caller failed on this chunk too.
            self._sum += AIMessageChunk(**chunk)

    def message(self) -> Json:
        self._catch_up()
        message = {**vars(self._sum), "type": "ai", "id": self._id, "name": self._name}
        del message["tool_call_chunks"], message["chunk_position"]
        return message

    def _catch_up(self) -> None:
        text, self._text = "".join(self._text), []
        if isinstance(self._sum.content, str):
            self._sum.content += text
        elif text:
            self._sum += AIMessageChunk(content=text)
