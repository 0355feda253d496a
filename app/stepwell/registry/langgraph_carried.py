"""Two LangGraph channels keep their value out of most checkpoints. Here it is carried from each to the next.

A value that does not change costs nothing to carry, and gives the next version something to be a patch of:
a delta channel's snapshot is then no full copy, and a transcript needs no table of its own.
"""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptEntry, _TranscriptRef, _TranscriptWrite
from ormsgpack import Fragment

from stepwell.checkpoint import base
from stepwell.checkpoint.compact import locate
from stepwell.checkpoint.frames import EMPTY
from stepwell.checkpoint.packing import pack
from stepwell.checkpoint.sql import SqlSaver
from stepwell.checkpoint.unpacking import Unpacker

_CARRIED = "__carried__:"
"""Starts the keys of carried values, which are stored packed, so that reading a checkpoint does not decode them."""


async def to_stored(
    saver: SqlSaver, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata
) -> dict[str, Any]:
    thread_id, ns, parent_id = locate(config)
    values = dict(checkpoint["channel_values"])
    if between_snapshots := [key for key in metadata.get("counters_since_delta_snapshot", ()) if key not in values]:
        slots = (await saver.frame_of(thread_id, ns, parent_id) if parent_id else EMPTY).slots
        for channel in between_snapshots:
            if snapshot := slots.get(pack(channel)):
                values[_CARRIED + channel] = snapshot
            elif earlier := slots.get(pack(_CARRIED + channel)):
                values[_CARRIED + channel] = Fragment(earlier)
    for channel, value in checkpoint["channel_values"].items():
        if isinstance(value, _TranscriptWrite):
            entries = await _entries(saver, config, parent_id or "", channel, value.base)
            entries += [pack([entry.message_id, entry.value]) for entry in value.entries]
        elif isinstance(value, _TranscriptRef):
            # A copy of a checkpoint is its sibling, and may hold what their parent does not.
            is_copy = metadata.get("source") == "fork" and value.transcript_id.startswith(_CARRIED)
            holder = _holder(value.transcript_id) if is_copy else (parent_id or "", channel)
            entries = await _entries(saver, config, *holder, value.head)
        else:
            continue
        values[_CARRIED + channel] = entries
        values[channel] = _TranscriptRef(f"{_CARRIED}{checkpoint['id']}:{channel}", value.head)
    return values


def from_stored(checkpoint: base.Checkpoint) -> dict[str, Any]:
    return {key: value for key, value in checkpoint["channel_values"].items() if not key.startswith(_CARRIED)}


async def read_transcript(
    saver: SqlSaver, config: RunnableConfig, ref: _TranscriptRef, unpacker: Unpacker
) -> _Transcript:
    """Each checkpoint has a transcript of its own, so no writer ever finds later entries in its way."""
    packed = await _entries(saver, config, *_holder(ref.transcript_id), ref.head)
    entries = [_TranscriptEntry(seq, *unpacker.unpack(data)) for seq, data in enumerate(packed, 1)]
    return _Transcript(ref.transcript_id, entries, has_later_entries=False)


def _holder(transcript_id: str) -> tuple[str, str]:
    checkpoint_id, _, channel = transcript_id.removeprefix(_CARRIED).partition(":")
    return checkpoint_id, channel


async def _entries(
    saver: SqlSaver, config: RunnableConfig, checkpoint_id: str, channel: str, count: int
) -> list[bytes]:
    if count == 0:
        return []
    thread_id, ns, _ = locate(config)
    key, unpacker = _CARRIED + channel, Unpacker()
    entries: list[bytes] = []
    if data := (await saver.frame_of(thread_id, ns, checkpoint_id)).slots.get(pack(key)):
        entries = unpacker.unpack(data)
    elif stored := await saver.find(thread_id, ns, checkpoint_id):
        entries = stored.values({key}, unpacker).get(key, [])
    if len(entries) < count:
        raise ValueError(f"The transcript {channel!r} has {len(entries)} stored messages, not {count}.")
    return entries[:count]
