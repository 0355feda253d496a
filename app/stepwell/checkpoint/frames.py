"""What a row's data holds, and how a chain of rows gives back a checkpoint's large values.

Small values are in every row. Each large value has a slot, and a checkpoint's slots are its frame. A row that changes
the frame is an anchor: it holds the change as a delta against its base, the previous anchor. Any other row only names
its base. An anchor without a base is a keyframe, and ends the chain that a read has to follow.
"""

from collections.abc import Callable, Collection, Mapping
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

ROW_WEIGHT = 512
"""What following one more row costs a read, in bytes of value."""

NIL = Raw(b"\xc0")


class Record(msgspec.Struct, array_like=True, gc=False):
    """A checkpoint row's data. A row with nothing large has only the first three fields."""

    checkpoint: Raw
    metadata: Raw
    results: Raw
    """What the parent's tasks wrote."""
    large_results: list[Piece] | None = None
    """In place of `results`, as pieces of the parent's frame."""
    sizes: dict[bytes, int] | None = None
    """The length of every slot of the frame, if this row is an anchor."""
    delta: Delta = {}


class WriteRecord(msgspec.Struct, array_like=True, gc=False):
    task: Raw
    """The task's id and path."""
    writes: list[Piece]
    """As pieces of the frame of the checkpoint that they follow."""


class Frame(NamedTuple):
    slots: Slots
    anchor: RowKey | None = None
    weight: int = 0
    """What a read of the chain costs, not counting rows of an enclosing graph."""

    @property
    def size(self) -> int:
        return sum(map(len, self.slots.values()))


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
    return ROW_WEIGHT + sum([len(p) if isinstance(p, bytes) else 16 for pieces in delta.values() for p in pieces])


def spell(pieces: list[Piece], frame: Frame) -> bytes:
    try:
        return join(pieces, frame.slots)
    except KeyError:
        raise DamagedDataError("Stored data refers to a value that its checkpoint lacks.") from None


class Chains:
    """The frames of one thread's rows. Asking for older rows first lets newer ones build on them."""

    def __init__(self, rows: Mapping[RowKey, CheckpointRow], envelope: Envelope, known: Frame = EMPTY) -> None:
        self._rows = rows
        self._envelope = envelope
        self._frames: dict[RowKey | None, Frame] = {None: EMPTY, known.anchor: known}

    def frame(self, row: CheckpointRow, record: Record) -> Frame:
        anchor = row.base if record.sizes is None else row.key
        if anchor not in self._frames:
            top = row if anchor == row.key else self._base_of(row)
            self._frames[anchor] = self._replay(top)
        frame = self._frames[anchor]
        return frame if anchor is None or anchor[0] == row.ns else frame._replace(weight=0)

    def back_to(self, top: CheckpointRow, stops: Collection[RowKey | None]) -> list[tuple[CheckpointRow, Record]]:
        """An anchor and its bases, oldest first, short of the nearest one in `stops`."""
        chain = [top]
        while chain[-1].base not in stops:
            chain.append(self._base_of(chain[-1]))
            if len(chain) > len(self._rows) + 1:
                raise DamagedDataError(f"The stored checkpoint {top.id} is damaged: it builds on itself.")
        return [(row, self._envelope.record(row.data)) for row in reversed(chain)]

    def _replay(self, top: CheckpointRow) -> Frame:
        chain = self.back_to(top, self._frames)
        start, sizes = self._frames[chain[0][0].base], chain[-1][1].sizes or {}
        try:
            delta = squash([record.delta for _, record in chain])
            slots = {name: join(delta[name], start.slots) if name in delta else start.slots[name] for name in sizes}
        except LookupError:
            slots = None
        if slots is None or sizes != {name: len(data) for name, data in slots.items()}:
            raise DamagedDataError(f"The stored checkpoint {top.id} is damaged: it does not fit its base.")
        inherited = start.weight if start.anchor and start.anchor[0] == top.ns else 0
        return Frame(slots, top.key, inherited + sum(weigh(record.delta) for row, record in chain if row.ns == top.ns))

    def _base_of(self, row: CheckpointRow) -> CheckpointRow:
        base = row.base and self._rows.get(row.base)
        if not base:
            raise DamagedDataError(f"The stored checkpoint {row.id} is damaged: its base {row.base_id} is missing.")
        return base
