"""Turns checkpoints and writes into rows, storing only what the previous checkpoint lacks."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Raw
from ormsgpack import Fragment
from pydantic import BaseModel

from stepwell.checkpoint.base import Checkpoint, CheckpointMetadata
from stepwell.checkpoint.delta import Delta, Piece, diff, diff_near, squash
from stepwell.checkpoint.errors import StateTooLargeError, UnstorableValueError
from stepwell.checkpoint.frame_cache import FrameCache
from stepwell.checkpoint.frames import (
    CHECKPOINT_SLOT,
    EMPTY,
    METADATA_SLOT,
    NIL,
    ROW_WEIGHT,
    Envelope,
    Frame,
    Record,
    Stretch,
    WriteRecord,
    dump,
    spell,
    weigh,
)
from stepwell.checkpoint.journal import Writes
from stepwell.checkpoint.model_lists import ModelList
from stepwell.checkpoint.packing import pack
from stepwell.checkpoint.rows import CheckpointRow, RowSink, WriteRow
from stepwell.checkpoint.unpacking import Unpacker

LARGE_VALUE = 256
"""From this many bytes, a state key's value gets a slot."""
LARGE_PART = 640
"""The same for the rest of a checkpoint, for its metadata and for writes."""
CHAIN_LIMIT = 8
"""A keyframe is written once a read of the chain would cost this many times the frame's size."""
STRETCH_ROWS = 32
"""A shortcut passes over at least this many rows."""

_new_row = tuple.__new__  # Three times as fast as calling a named tuple's class.


@dataclass(slots=True, weakref_slot=True)
class Outlet:
    """Where rows go, and in what form. A run shares one with its subgraphs, whose rows build on its own."""

    saver: object
    sink: RowSink
    envelope: Envelope
    cache: FrameCache | None
    max_state_bytes: int | None
    shortcuts_ahead: bool
    deletions: int = 0
    """How often the thread was deleted under the run, which then has no rows left to build on."""


class Recorder:
    """The journal of the savers that store rows."""

    def __init__(
        self, outlet: Outlet, thread_id: str, ns: str, run_id: str | None, latest: str | None, frame: Frame
    ) -> None:
        """`frame` is that of the `latest` checkpoint or, if there is none, of the enclosing graph."""
        self.outlet = outlet
        self.frame = frame if latest else EMPTY
        self._base = frame
        """What the next row may build on. An enclosing graph's frame stays until there is one to take its place."""
        self._thread_id, self._ns, self._run_id, self._latest = thread_id, ns, run_id, latest
        self._small = not self.frame.slots
        self._deletions = outlet.deletions
        self._lists: dict[str, ModelList] = {}

    def writes_to(self, saver: object, thread_id: str) -> bool:
        return self.outlet.saver is saver and self._thread_id == thread_id

    def lend_frame(self) -> Frame:
        """What a subgraph's first row may build on."""
        base = self._base
        return base.lent() if base.slots and self._deletions == self.outlet.deletions else EMPTY

    @property
    def due(self) -> bool:
        return self.outlet.sink.due

    def flush(self) -> None:
        self.outlet.sink.flush()

    async def aflush(self) -> None:
        await self.outlet.sink.aflush()

    def put(
        self,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        changed: Collection[str],
        results: Sequence[tuple[str, Writes]] = (),
    ) -> None:
        written = []
        for task_id, writes in results:
            written.append([task_id, [*map(list, writes)]])
        self._put(checkpoint, metadata, changed, written)

    def put_absorbing(self, checkpoint: Checkpoint, metadata: CheckpointMetadata, rows: Sequence[WriteRow]) -> None:
        """Add a checkpoint that holds these writes of its parent, so that they need no rows of their own."""
        written = []
        for row in rows:
            record = self.outlet.envelope.write_record(row.data)
            task_id, path = Unpacker().unpack(record.task)
            written.append([task_id, Fragment(spell(record.writes, self.frame)), path])
        self._put(checkpoint, metadata, checkpoint["channel_values"], written)

    def _put(
        self, checkpoint: Checkpoint, metadata: CheckpointMetadata, changed: Collection[str], written: list[Any]
    ) -> None:
        if not (self._small and self._put_whole(checkpoint, metadata, written)):
            self._put_in_parts(checkpoint, metadata, changed, written)
        self._latest = checkpoint["id"]

    def put_writes(self, task_id: str, writes: Writes, task_path: str = "") -> None:
        self.put_packed_writes(task_id, pack_writes(writes), task_path)

    def put_packed_writes(self, task_id: str, writes: bytes, task_path: str) -> None:
        assert self._latest is not None, "writes follow a checkpoint"
        self._check_size(len(writes))
        pieces: list[Piece] = diff(writes, self.frame.slots) if len(writes) >= LARGE_PART else [writes]
        data = self.outlet.envelope.close(dump(WriteRecord(Raw(pack([task_id, task_path])), pieces)))
        self.outlet.sink.add(WriteRow(self._thread_id, self._ns, self._latest, self._run_id, data))

    def _put_whole(self, checkpoint: Checkpoint, metadata: CheckpointMetadata, written: list[Any]) -> bool:
        try:
            data = pack([checkpoint, metadata, written])
        except UnstorableValueError:
            return False  # Packing it in parts will tell which is to blame.
        outlet = self.outlet
        if len(data) > LARGE_PART or len(data) > (outlet.max_state_bytes or LARGE_PART):
            return False
        data = outlet.envelope.close(data)
        row = self._thread_id, self._ns, checkpoint["id"], self._latest, self._run_id, data, None, None, False, None
        outlet.sink.add(_new_row(CheckpointRow, row))
        return True

    def _put_in_parts(
        self, checkpoint: Checkpoint, metadata: CheckpointMetadata, changed: Collection[str], written: list[Any]
    ) -> None:
        slots: dict[bytes, bytes] = {}
        values = self._take_large_values(checkpoint["channel_values"], changed, slots)
        outline = {**checkpoint, "id": None, "channel_values": values}  # The row's key has the id.
        record = Record(
            _inline_or_slot(_pack_checkpoint(outline), CHECKPOINT_SLOT, slots),
            _inline_or_slot(_pack_named(metadata, "the metadata"), METADATA_SLOT, slots),
            Raw(_pack_results(written)),
        )
        self._check_size(sum(map(len, slots.values())) + len(record.checkpoint))
        self._small = not slots and len(record.checkpoint) + len(record.metadata) + len(record.results) < LARGE_PART
        base = self._base if self._deletions == self.outlet.deletions else EMPTY
        if not slots:
            frame = base = EMPTY
        elif slots == base.slots:
            frame = base
        else:
            base = _describe_change(record, slots, base)
            frame = Frame(slots, (self._ns, checkpoint["id"]), record.weight, self._stretch_after(record, base))
        if len(record.results) >= LARGE_PART:
            edits = record.delta if base is self.frame else {}
            record.results, record.large_results = NIL, diff_near(bytes(record.results), self.frame.slots, edits)
        self._add(checkpoint["id"], record, base)
        if slots or self.frame.slots:
            self._base, self._deletions = frame, self.outlet.deletions
        self.frame = frame
        if slots and self.outlet.cache:
            self.outlet.cache.put(self._thread_id, self._ns, checkpoint["id"], frame)

    def _stretch_after(self, record: Record, base: Frame) -> Stretch | None:
        base_ns, base_id = base.anchor or (None, "")
        if not self.outlet.shortcuts_ahead or record.shortcut is not None or base_ns != self._ns:
            return None
        return (base.stretch or Stretch(base_id, base.weight, {}, 0)).then(record.delta, 1, record.weight)

    def _take_large_values(
        self, values: dict[str, Any], changed: Collection[str], slots: dict[bytes, bytes]
    ) -> dict[str, Any]:
        """Moves large values to `slots`, and gives the rest, with `None` keeping their places."""
        rest = dict(values)
        for key, value in values.items():
            if value is None or type(value) in (int, float, bool):
                continue
            name = pack(key)
            data = None if key in changed else self.frame.slots.get(name)
            data = data or self._pack_value(key, value)
            if len(data) >= LARGE_VALUE:
                slots[name], rest[key] = data, None
        return rest

    def _pack_value(self, key: str, value: Any) -> bytes:
        packer: Callable[[Any], bytes] = pack
        if type(value) is list and len(value) >= 16 and isinstance(value[0], BaseModel):
            packer = (self._lists.get(key) or self._lists.setdefault(key, ModelList())).pack
        return _pack_named(value, f"the state key {key!r}", packer)

    def _add(self, checkpoint_id: str, record: Record, base: Frame) -> None:
        base_ns, base_id = base.anchor or (self._ns, None)
        data = self.outlet.envelope.close(dump(record))
        elsewhere = None if base_ns == self._ns else base_ns
        shortcut_id = base.stretch.start if base.stretch and record.shortcut is not None else None
        own = self._thread_id, self._ns, checkpoint_id, self._latest, self._run_id, data
        self.outlet.sink.add(CheckpointRow(*own, base_id, elsewhere, False, shortcut_id))

    def _check_size(self, size: int) -> None:
        limit = self.outlet.max_state_bytes
        if limit is not None and size > limit:
            raise StateTooLargeError(f"The state would take {size} bytes, which is over the limit of {limit} bytes.")


def _describe_change(record: Record, slots: dict[bytes, bytes], base: Frame) -> Frame:
    """Makes the record an anchor, and gives the frame that it builds on."""
    record.sizes = {name: len(data) for name, data in slots.items()}
    delta: Delta = {name: diff(data, base.slots, name) for name, data in slots.items() if data != base.slots.get(name)}
    weight, shortcut = base.weight + weigh(delta), None
    if base.stretch and base.stretch.rows >= STRETCH_ROWS:
        shortcut = {name: pieces for name, pieces in squash([base.stretch.delta, delta]).items() if name in slots}
        weight = base.stretch.start_weight + weigh(shortcut)
    builds_on_base = len(delta) < len(slots) or any(len(p) > 1 or isinstance(p[0], tuple) for p in delta.values())
    if builds_on_base and weight <= CHAIN_LIMIT * (sum(record.sizes.values()) + ROW_WEIGHT):
        record.delta, record.weight, record.shortcut = delta, weight, shortcut
        return base
    record.delta = {name: [data] for name, data in slots.items()}
    record.weight = weigh(record.delta)
    return EMPTY


def _inline_or_slot(data: bytes, name: bytes, slots: dict[bytes, bytes]) -> Raw:
    if len(data) < LARGE_PART:
        return Raw(data)
    slots[name] = data
    return NIL


def pack_writes(writes: Writes) -> bytes:
    pairs = [[key, repr(value) if isinstance(value, BaseException) else value] for key, value in writes]
    try:
        return pack(pairs)
    except UnstorableValueError:
        _blame(pairs)
        raise


def _pack_results(written: list[Any]) -> bytes:
    try:
        return pack(written)
    except UnstorableValueError:
        _blame([pair for task in written for pair in task[1]])
        raise


def _blame(pairs: list[Any]) -> None:
    for key, value in pairs:
        _pack_named(value, f"the write to {key!r}")


def _pack_checkpoint(checkpoint: Checkpoint) -> bytes:
    return _pack_named(checkpoint, "the input of a pending task")


def _pack_named(value: Any, what: str, packer: Callable[[Any], bytes] = pack) -> bytes:
    try:
        return packer(value)
    except UnstorableValueError as error:
        raise UnstorableValueError(f"Cannot save {what}: {error}.") from None
