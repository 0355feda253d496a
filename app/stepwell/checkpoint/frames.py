"""What a row's data holds, and how a chain of rows gives back a checkpoint's large values.

Small values are in every row. Each large value has a slot, and a checkpoint's slots are its frame. A row that changes
the frame is an anchor: it holds the change as a delta against its base, the previous anchor. Any other row only names
its base. An anchor without a base is a keyframe, and ends the chain that a read has to follow.

Following a row costs as much as decoding several messages. So the anchor after a long stretch of light ones may also
hold a shortcut: the stretch's deltas as one.
"""

from collections.abc import Callable, Collection, Mapping
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec import Raw

from stepwell.checkpoint.delta import Delta, Piece, Slots, join, squash
from stepwell.checkpoint.envelope import seal, unseal
from stepwell.checkpoint.errors import DamagedDataError
from stepwell.checkpoint.rows import CheckpointRow, RowKey

# A state key's slot is named by the packed key. These two are for the rest, when it is large, and are no packed value.
CHECKPOINT_SLOT = b""
METADATA_SLOT = b"\xc1"

ROW_WEIGHT = 1792
"""The least that following one more row costs a read, in bytes of value."""
HEAVY_ROW = 4096
"""A shortcut repeats what its rows hold, which is not worth it if they weigh more than this each."""

NIL = Raw(b"\xc0")


class Record(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """A checkpoint row's data. A row with nothing large has only the first three fields."""

    checkpoint: Raw
    metadata: Raw
    results: Raw
    """What the parent's tasks wrote: each one's id, its writes, and its path if it has one."""
    large_results: list[Piece] | None = None
    """In place of `results`, as pieces of the parent's frame."""
    sizes: dict[bytes, int] | None = None
    """The length of every slot of the frame, if this row is an anchor."""
    delta: Delta = {}
    weight: int = 0
    """As in `Frame`."""
    shortcut: Delta | None = None


class WriteRecord(msgspec.Struct, array_like=True, gc=False):
    task: Raw
    """The task's id and path."""
    writes: list[Piece]
    """As pieces of the frame of the checkpoint that they follow."""


class Stretch(NamedTuple):
    """The latest anchors of a chain as one delta, against the frame of the row with the id `start`."""

    start: str
    start_weight: int
    delta: Delta
    rows: int

    def then(self, delta: Delta, rows: int, weight: int) -> Stretch | None:
        """With some more rows, which bring the chain to this weight. Heavy rows make no stretch."""
        if weight - self.start_weight > HEAVY_ROW * (self.rows + rows):
            return None
        return Stretch(self.start, self.start_weight, squash([self.delta, delta]), self.rows + rows)


class Frame(NamedTuple):
    slots: Slots
    anchor: RowKey | None = None
    weight: int = 0
    """What a read of the chain costs, not counting rows of an enclosing graph."""
    stretch: Stretch | None = None
    """The anchors since the last keyframe or shortcut, if they were kept track of."""

    @property
    def size(self) -> int:
        return sum(map(len, self.slots.values()))

    @property
    def footprint(self) -> int:
        return self.size + (self.weight - self.stretch.start_weight if self.stretch else 0)

    def lent(self) -> Frame:
        """As a subgraph sees it."""
        return Frame(self.slots, self.anchor)


EMPTY = Frame({})

dump = msgspec.msgpack.Encoder().encode
_load_record = msgspec.msgpack.Decoder(Record).decode
_load_write = msgspec.msgpack.Decoder(WriteRecord).decode


class Envelope(NamedTuple):
    """What a saver wraps each row's data in."""

    close: Callable[[bytes], bytes]
    open: Callable[[bytes], bytes]

    def record(self, data: bytes) -> Record:
        try:
            return _load_record(self.open(data))
        except msgspec.DecodeError as error:
            raise DamagedDataError(f"A stored checkpoint is damaged: {error}") from error

    def write_record(self, data: bytes) -> WriteRecord:
        try:
            return _load_write(self.open(data))
        except msgspec.DecodeError as error:
            raise DamagedDataError(f"A stored write is damaged: {error}") from error


SEALED = Envelope(seal, unseal)
BARE = Envelope(bytes, bytes)


def weigh(delta: Delta) -> int:
    return max(ROW_WEIGHT, sum([len(p) if isinstance(p, bytes) else 16 for pieces in delta.values() for p in pieces]))


def spell(pieces: list[Piece], frame: Frame) -> bytes:
    try:
        return join(pieces, frame.slots)
    except KeyError:
        raise DamagedDataError("Stored data refers to a value that its checkpoint lacks.") from None


class Link(NamedTuple):
    """An anchor, and the row that a chain goes on to."""

    row: CheckpointRow
    record: Record
    onto: RowKey | None

    @property
    def delta(self) -> Delta:
        return self.record.delta if self.onto == self.row.base else self.record.shortcut or {}


class Chains:
    """The frames of one thread's rows. Asking for older rows first lets newer ones build on them."""

    def __init__(self, rows: Mapping[RowKey, CheckpointRow], envelope: Envelope, known: Frame = EMPTY) -> None:
        self._rows = rows
        self._envelope = envelope
        self._known = known.anchor
        self._frames: dict[RowKey | None, Frame] = {None: EMPTY, known.anchor: known}

    def frame(self, row: CheckpointRow, record: Record) -> Frame:
        anchor = row.base if record.sizes is None else row.key
        if anchor not in self._frames:
            top = row if anchor == row.key else self._row_at(anchor, row)
            self._frames[anchor] = self._replay(top)
        frame = self._frames[anchor]
        return frame if anchor is None or anchor[0] == row.ns else frame.lent()

    def back_to(self, top: CheckpointRow, stops: Collection[RowKey | None]) -> list[Link]:
        """An anchor and its bases, oldest first, short of the nearest one in `stops`."""
        return self._walk(top, stops, attrgetter("base"))

    def _walk(
        self, top: CheckpointRow, stops: Collection[RowKey | None], next_key: Callable[[CheckpointRow], RowKey | None]
    ) -> list[Link]:
        chain, row = list[Link](), top
        while len(chain) <= len(self._rows):
            chain.append(Link(row, self._envelope.record(row.data), onto := next_key(row)))
            if onto in stops:
                return chain[::-1]
            row = self._row_at(onto, row)
        raise DamagedDataError(f"The stored checkpoint {top.id} is damaged: it builds on itself.")

    def _nearest(self, row: CheckpointRow) -> RowKey | None:
        shortcut = row.shortcut(self._known) if row.base not in self._frames else None
        return shortcut if shortcut and (shortcut in self._rows or shortcut in self._frames) else row.base

    def _replay(self, top: CheckpointRow) -> Frame:
        chain = self._walk(top, self._frames, self._nearest)
        start, last = self._frames[chain[0].onto], chain[-1].record
        sizes = last.sizes or {}
        try:
            delta, stretch = _squash_chain(start, chain)
            slots = {name: join(delta[name], start.slots) if name in delta else start.slots[name] for name in sizes}
        except LookupError:
            slots = None
        if slots is None or sizes != {name: len(data) for name, data in slots.items()}:
            raise DamagedDataError(f"The stored checkpoint {top.id} is damaged: it does not fit its base.")
        return Frame(slots, top.key, last.weight, stretch)

    def _row_at(self, key: RowKey | None, wanted_by: CheckpointRow) -> CheckpointRow:
        if not (row := key and self._rows.get(key)):
            missing = wanted_by.base_id
            raise DamagedDataError(f"The stored checkpoint {wanted_by.id} is damaged: its base {missing} is missing.")
        return row


def _squash_chain(start: Frame, chain: list[Link]) -> tuple[Delta, Stretch | None]:
    """The whole chain as one delta, and its links since the last keyframe, shortcut or change of namespace."""
    plain = [*takewhile(_is_plain, reversed(chain))][::-1]
    earlier = chain[: len(chain) - len(plain)]
    deltas, stretch = [link.delta for link in earlier], None
    if plain:
        deltas.append(squash([link.delta for link in plain]))
        before = Stretch(plain[0].row.base_id or "", earlier[-1].record.weight if earlier else start.weight, {}, 0)
        stretch = (before if earlier else start.stretch or before).then(deltas[-1], len(plain), plain[-1].record.weight)
    return squash(deltas), stretch


def _is_plain(link: Link) -> bool:
    return link.row.base_id is not None and link.row.base_ns is None and link.row.shortcut_id is None
