"""Turns rows back into checkpoints."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig

from stepwell.checkpoint.base import Checkpoint, CheckpointMetadata, CheckpointTuple, PendingWrite
from stepwell.checkpoint.frames import (
    CHECKPOINT_SLOT,
    EMPTY,
    METADATA_SLOT,
    Chains,
    Envelope,
    Frame,
    Record,
    spell,
)
from stepwell.checkpoint.ids import created_at
from stepwell.checkpoint.packing import pack
from stepwell.checkpoint.rows import CheckpointRow, Found
from stepwell.checkpoint.unpacking import Unpacker

_REPLACED_ALONE = frozenset({"__error__", "__error_source_node__", "__interrupt__", "__resume__", "__scheduled__"})
"""A write to one of these channels leaves the task's other writes in place."""


class StoredTuple(CheckpointTuple):
    """A checkpoint as read from rows. A run that goes on from it builds on its frame."""

    unloadable: tuple[str, ...] = ()
    frame: Frame = EMPTY


class TaskWrites(NamedTuple):
    path: str
    id: str
    writes: list[Any]


class Stored(NamedTuple):
    """A checkpoint whose values are still bytes."""

    row: CheckpointRow
    record: Record
    frame: Frame
    writes: list[bytes]
    child: bytes | None
    envelope: Envelope

    def metadata(self, unpacker: Unpacker) -> CheckpointMetadata:
        metadata: CheckpointMetadata = unpacker.unpack(self.frame.slots.get(METADATA_SLOT) or self.record.metadata)
        return metadata

    def outline(self, unpacker: Unpacker) -> Checkpoint:
        """The checkpoint with `None` in place of each large value."""
        checkpoint: Checkpoint = unpacker.unpack(self.frame.slots.get(CHECKPOINT_SLOT) or self.record.checkpoint)
        checkpoint["id"] = self.row.id
        return checkpoint

    def values(self, keys: Collection[str], unpacker: Unpacker) -> dict[str, Any]:
        """The values of those of the state keys that have one."""
        small = self.outline(unpacker)["channel_values"]
        large = {key: self.frame.slots.get(pack(key)) for key in keys if key in small}
        return {key: unpacker.unpack(data) if data else small[key] for key, data in large.items()}

    def tasks(self, unpacker: Unpacker) -> list[TaskWrites]:
        """What each task has written by now, in the order of their paths and ids."""
        tasks: dict[str, TaskWrites] = {}
        for task in self._writes_in_order(unpacker):
            if earlier := tasks.get(task.id):
                replaced = {_group(channel) for channel, _ in task.writes}
                task.writes[:0] = [write for write in earlier.writes if _group(write[0]) not in replaced]
            tasks[task.id] = task
        return sorted(tasks.values())

    def _writes_in_order(self, unpacker: Unpacker) -> Iterator[TaskWrites]:
        for data in self.writes:
            written = self.envelope.write_record(data)
            task_id, path = unpacker.unpack(written.task)
            yield TaskWrites(path, task_id, unpacker.unpack(spell(written.writes, self.frame)))
        if self.child is not None:
            child = self.envelope.record(self.child)
            results = spell(child.large_results, self.frame) if child.large_results else child.results
            for task_id, writes, *path in unpacker.unpack(results) or ():
                yield TaskWrites("".join(path), task_id, writes)

    def decode(self, unpacker: Unpacker) -> StoredTuple:
        row = self.row
        checkpoint = self.outline(unpacker)
        for name, data in self.frame.slots.items():
            if name not in (CHECKPOINT_SLOT, METADATA_SLOT):
                checkpoint["channel_values"][unpacker.unpack(name)] = unpacker.unpack(data)
        if "ts" not in checkpoint:
            with contextlib.suppress(ValueError):  # An id of the caller's own making tells no time.
                checkpoint["ts"] = created_at(row.id)
        pending: list[PendingWrite] = []
        if self.writes or self.child:
            pending = [(task.id, channel, value) for task in self.tasks(unpacker) for channel, value in task.writes]
        parent = address(row.thread_id, row.ns, row.parent_id) if row.parent_id else None
        found = StoredTuple(
            address(row.thread_id, row.ns, row.id), checkpoint, self.metadata(unpacker), parent, pending
        )
        found.unloadable, found.frame = unpacker.unloadable, self.frame
        return found


def _group(channel: str) -> str | None:
    return channel if channel in _REPLACED_ALONE else None


def address(thread_id: str, ns: str, checkpoint_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}}


def assemble(found: Found, envelope: Envelope, known: Frame = EMPTY) -> list[Stored]:
    """The heads, oldest first."""
    chains = Chains(found.bases, envelope, known)
    writes: dict[str, list[bytes]] = {}
    for write in found.writes:
        writes.setdefault(write.checkpoint_id, []).append(write.data)
    stored = []
    for row in sorted(found.heads):
        record = envelope.record(row.data)
        frame = chains.frame(row, record)
        stored.append(Stored(row, record, frame, writes.get(row.id, []), found.children.get(row.id), envelope))
    return stored
