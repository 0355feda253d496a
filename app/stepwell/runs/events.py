"""A thread's event log, as it is stored. Every stream, live or replayed, in either protocol, is read from it.

An event's `seq` is its attempt's epoch in the high bits and a count in the low ones, so ids only rise, even across
a crash that lost some. Each event and batch also names the `seq` before it, which is how a reader knows that it
has missed nothing.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, func, select

from stepwell.checkpoint.delta import Piece
from stepwell.checkpoint.envelope import seal, unseal
from stepwell.db.schema.runs import events

EPOCH_SHIFT = 32
COUNT_MASK = (1 << EPOCH_SHIFT) - 1
PAGE_BYTES = 2 << 20
PAGE_ROWS = 256
HOLE = b"null"

Filler = str | list[Piece] | None
"""A state key, or a packed value as pieces of the checkpoint's frame, or None for the whole state."""


class Reference(msgspec.Struct, array_like=True, gc=False):
    """The parts of an event's data that are kept in a checkpoint, so that the log does not copy the state."""

    graph_id: str
    checkpoint_ns: str
    checkpoint_id: str
    holes: list[tuple[int, Filler]]
    """The offset of each `HOLE` in the data, and what goes there."""
    fillings: list[bytes] | None = None
    """What goes in the holes. Only live readers are given it."""

    def moved(self, distance: int) -> Reference:
        return msgspec.structs.replace(self, holes=[(offset + distance, filler) for offset, filler in self.holes])

    @property
    def size(self) -> int:
        patches = (filler for _, filler in self.holes if isinstance(filler, list))
        return sum(len(piece) for pieces in patches for piece in pieces)


class Event(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """`data` is JSON. `mode` is a stream mode of the engine, or one of these:

    - `start`: `{run_id, attempt, graph_id, modes, answers}`, which opens each attempt.
    - `paused`: the state with its `__interrupt__`.
    - `asked`: the ids of the interrupts that a subgraph stopped on.
    - `error`: `{error, message}`.
    - `end`: `{status, paused, interrupts, rolled_back, graph_id, checkpoint_id}`, stored with the final status.
    - `edit`: `{graph_id, checkpoint_id}`, when a client has updated the state. It belongs to no run.
    - `expired`: never stored. A reader gives it in place of events that are gone, with the last one's `seq`.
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
_UNREAD = (events.c.thread_id == bindparam("thread"), events.c.last > bindparam("cursor"))
_SIZES = (
    select(events.c.last, func.length(events.c.data).label("size"))
    .where(*_UNREAD, events.c.last <= bindparam("until"))
    .order_by(events.c.last)
    .limit(bindparam("rows"))
    .subquery()
)
# Batches vary from a few bytes to megabytes, so a page is cut by size before any is fetched.
_STARTS = select(
    _SIZES.c.last, (func.sum(_SIZES.c.size).over(order_by=_SIZES.c.last) - _SIZES.c.size).label("start")
).subquery()
_PAGE_END = select(func.max(_STARTS.c.last)).where(_STARTS.c.start < bindparam("size")).scalar_subquery()
_READ = (
    select(events.c.after, events.c.last, events.c.data)
    .where(*_UNREAD, events.c.last <= _PAGE_END)
    .order_by(events.c.last)
)


def attempt_start(seq: int) -> int:
    """The cursor just before the attempt that an event belongs to."""
    return seq & ~COUNT_MASK


def fill(data: bytes, reference: Reference, fillings: Sequence[bytes]) -> bytes:
    parts, position = list[bytes](), 0
    for (offset, _), filling in zip(reference.holes, fillings, strict=True):
        parts += (data[position:offset], filling)
        position = offset + len(HOLE)
    return b"".join((*parts, data[position:]))


def pack(batch: Sequence[Event]) -> Batch:
    return Batch(batch[0].after, batch[-1].seq, seal(_encode(batch)))


def unpack(batches: Iterable[Batch], cursor: int) -> list[Event]:
    """About a page of the events that follow the cursor without a gap."""
    found: list[Event] = []
    size = 0
    for after, last, data in batches:
        if after > cursor or size >= PAGE_BYTES:
            break
        if last > cursor:
            raw = unseal(data)
            found += [event for event in _decode(raw) if event.seq > cursor]
            cursor, size = last, size + len(raw)
    return found


def read(connection: Connection, thread_id: str, cursor: int, until: int) -> list[Event]:
    """The next page of stored events. `until` is one that is known to have been stored."""
    if cursor >= until:
        return []
    page = {"thread": thread_id, "cursor": cursor, "until": until, "rows": PAGE_ROWS, "size": PAGE_BYTES // 8}
    batches = [Batch(*row) for row in connection.execute(_READ, page)]
    lost = batches[0].after if batches else until
    return unpack(batches, cursor) if lost <= cursor else [Event(cursor, lost, "", 0, "expired", (), b"")]
