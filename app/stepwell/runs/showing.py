"""Reading states that will only be shown.

A page of history holds the same messages ten times over, and a chat asks for them again after every turn. So each
message is decoded, and turned into JSON, once.
"""

from typing import Any

from langchain_core.messages import BaseMessage

from stepwell.checkpoint.reading import Stored, StoredTuple
from stepwell.checkpoint.sql import SqlSaver
from stepwell.checkpoint.unpacking import Unpacker
from stepwell.recent import Recent
from stepwell.runs import wire
from stepwell.runs.records import Thread

MESSAGE_BYTES, SETTLED_BYTES = 64 << 20, 32 << 20
COPIES, OVERHEAD = 3, 1000
"""A message is held as stored bytes, as an object and as JSON."""
STATE_OVERHEAD = 8000


class _Messages(dict[bytes, BaseMessage]):
    """When full it turns messages away for a while, so that a state too large for it still finds most of its own."""

    offered = 0

    def keep(self, data: bytes, message: BaseMessage) -> None:
        self.offered += COPIES * len(data) + OVERHEAD
        if self.offered <= MESSAGE_BYTES:
            self[data] = message
            wire.freeze(message)
        elif self.offered > 2 * MESSAGE_BYTES:
            wire.frozen.clear()
            self.clear()
            self.offered = 0


_messages = _Messages()


class _SharingUnpacker(Unpacker):
    __slots__ = ()

    def _extension(self, code: int, data: bytes) -> Any:
        if (value := _messages.get(data)) is None:
            value = super()._extension(code, data)
            if BaseMessage in type(value).__mro__ and not self.unloadable:
                _messages.keep(data, value)
        return value


class SettledValues:
    """The latest values of threads that are at rest, for lists that are asked for again and again.

    Only a run or an edit changes them, and either moves the thread's epoch on.
    """

    def __init__(self) -> None:
        self._known: Recent[tuple[str, int, str | None], Any] = Recent(SETTLED_BYTES)

    def get(self, thread: Thread) -> Any:
        return None if thread.status == "busy" else self._known.get((thread.id, thread.epoch, thread.checkpoint_id))

    def keep(self, thread: Thread, saved: StoredTuple, values: Any) -> None:
        if thread.status != "busy" and saved.checkpoint["id"] == thread.checkpoint_id and not saved.pending_writes:
            size = COPIES * saved.frame.size + STATE_OVERHEAD
            self._known.put((thread.id, thread.epoch, thread.checkpoint_id), values, size)


class ShowingSaver(SqlSaver):
    """The messages that it gives are shared, so no graph may run on them."""

    def _decode(self, stored: Stored) -> StoredTuple:
        # Pending writes are passed through reducers, which are free to change what they are given.
        return stored.decode(Unpacker() if stored.writes else _SharingUnpacker())
