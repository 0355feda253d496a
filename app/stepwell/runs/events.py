"""A thread's event log, as it is stored. Every stream, live or replayed, in either protocol, is read from it.

An event's `seq` is its attempt's epoch in the high bits and a count in the low ones, so ids only rise, even across
a crash that lost some. Each event and batch also names the `seq` before it, which is how a reader knows that it
has missed nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import zstandard
from sqlalchemy import Connection, bindparam, select

from stepwell.db.schema.runs import events, threads

EPOCH_SHIFT = 32
COMPRESS_FROM = 200
PAGE_ROWS = 64
PAGE_BYTES = 4 << 20


class Reference(msgspec.Struct, array_like=True, gc=False):
    """Where the data of a `values` event is kept, so that the log does not copy the state."""

    graph_id: str
    checkpoint_ns: str
    checkpoint_id: str
    interrupts: bytes | None


class Event(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """`mode` is a stream mode of the engine, or one of these:

    - `start`: `{run_id, attempt}`, which opens each attempt.
    - `paused`: the state with its `__interrupt__`.
    - `error`: `{error, message}`.
    - `end`: `{status, paused, interrupts}`, stored with the run's final status.
    """

    after: int
    seq: int
    run_id: str
    milliseconds: int
    mode: str
    ns: tuple[str, ...]
    data: bytes
    reference: Reference | None = None


class Batch(NamedTuple):
    after: int
    last: int
    data: bytes


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Event]).decode
_HEAD = select(threads.c.last_event).where(threads.c.id == bindparam("thread"))
_AFTER = (events.c.thread_id == bindparam("thread"), events.c.last > bindparam("cursor"))
_READ = select(events.c.data).where(*_AFTER).order_by(events.c.last).limit(bindparam("rows"))


def pack(batch: Sequence[Event]) -> Batch:
    data = _encode(batch)
    return Batch(batch[0].after, batch[-1].seq, zstandard.compress(data, 1) if len(data) >= COMPRESS_FROM else data)


def read(connection: Connection, thread_id: str, cursor: int) -> tuple[int | None, list[Event]]:
    """The thread's last event, or None if it is gone, and the first few stored events after the cursor."""
    last: int | None = connection.scalar(_HEAD, {"thread": thread_id})
    found: list[Event] = []
    size, rows = 0, 4
    # Batches vary from a few bytes to a megabyte, so ask for few at first.
    while last is not None and cursor < last and size < PAGE_BYTES // 2 and rows <= PAGE_ROWS:
        page = connection.scalars(_READ, {"thread": thread_id, "cursor": cursor, "rows": rows}).all()
        for data in page:
            raw = zstandard.decompress(data) if data.startswith(zstandard.FRAME_HEADER) else data
            found += [event for event in _decode(raw) if event.seq > cursor]
            cursor, size = found[-1].seq, size + len(raw)
            if size >= PAGE_BYTES:
                break
        if len(page) < rows:
            break
        rows *= 2
    return last, found
