"""Encodes a state with holes in place of the large values that a checkpoint already holds."""

import dataclasses
from operator import is_
from typing import Any, NamedTuple

from pydantic import BaseModel

from stepwell.engine.host import Namespace
from stepwell.runs import wire
from stepwell.runs.events import HOLE, Reference, fill

INLINE_BYTES = 512
"""Values this small are cheaper to copy than to refer to."""
SHORT_TEXT = 64
MOST_KEYS = 200
_SCALARS = frozenset({int, float, bool, type(None)})
_CONTAINERS = frozenset({list, dict})

Outline = tuple[bytes, Reference | None]


class _Saved(NamedTuple):
    ns: Namespace
    checkpoint_id: str
    large: dict[str, Any]
    encoded: dict[str, bytes]


class Outliner:
    """`live` says that somebody is reading now. Otherwise a large value is never turned into JSON."""

    def __init__(self, graph_id: str) -> None:
        self._graph_id = graph_id
        self._saved: dict[int, _Saved] = {}
        """The latest at each depth: enough for the events of one step, however many subgraphs a run has."""

    def saved(self, ns: Namespace, checkpoint_id: str, state: Any, shown: Any, *, live: bool) -> Outline:
        """`state` is exactly what the checkpoint holds, and `shown` the part of it to encode."""
        if (members := _members(state)) is None:
            fillings = [wire.dumps(shown)] if live else None
            return _outline(HOLE, Reference(self._graph_id, "|".join(ns), checkpoint_id, [(0, None)], fillings))
        # Copies, because a reducer may extend its list in place.
        large = {k: v.copy() if type(v) in _CONTAINERS else v for k, v in members.items() if not _is_small(v)}
        self._saved[len(ns)] = _Saved(ns, checkpoint_id, large, {})
        return self.outline(ns, shown, live=live)

    def outline(self, ns: Namespace, state: Any, head: bytes = b"", tail: bytes = b"", *, live: bool) -> Outline:
        saved = self._saved.get(len(ns))
        if not (saved and saved.large and saved.ns == ns and (members := _members(state))):
            return head + wire.dumps(state) + tail, None
        data, holes = bytearray(head), list[tuple[int, str | None]]()
        fillings = []
        for index, (key, value) in enumerate(members.items()):
            data += b"%b%b:" % (b"," if index else b"{", wire.dumps(key))
            if key not in saved.large or not _is_same(saved.large[key], value):
                data += wire.dumps(value)
                continue
            holes.append((len(data), key))
            data += HOLE
            if live:
                fillings.append(saved.encoded.get(key) or saved.encoded.setdefault(key, wire.dumps(value)))
        reference = Reference(self._graph_id, "|".join(ns), saved.checkpoint_id, holes, fillings or None)
        return _outline(b"".join((data, b"}", tail)), reference)


def _outline(data: bytes, reference: Reference) -> Outline:
    if reference.fillings and sum(map(len, reference.fillings)) <= INLINE_BYTES:
        return fill(data, reference, reference.fillings), None
    return data, reference if reference.holes else None


def _members(state: Any) -> dict[str, Any] | None:
    """A state's values by key, if it has a few plain keys. A task may be given them as a model."""
    if type(state) is not dict:
        is_model = isinstance(state, BaseModel) or dataclasses.is_dataclass(state)
        state = getattr(state, "__dict__", None) if is_model else None
    if state is None or len(state) > MOST_KEYS or not all(type(key) is str and key.isprintable() for key in state):
        return None
    return state  # type: ignore[no-any-return]


def _is_small(value: Any) -> bool:
    kind = type(value)
    return kind in _SCALARS or (kind is str and len(value) <= SHORT_TEXT) or (kind in _CONTAINERS and not value)


def _is_same(saved: Any, value: Any) -> bool:
    """By identity, one level down, since equality would take 1 for True and may run users' code."""
    if type(saved) is not type(value) or type(saved) not in _CONTAINERS:
        return saved is value
    same_items = len(saved) == len(value) and all(map(is_, saved, value))
    return same_items and (type(saved) is list or all(map(is_, saved.values(), value.values())))
