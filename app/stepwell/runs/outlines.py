"""Encodes a stream's chunks with holes in place of what a checkpoint already holds.

A value that is known to be the checkpoint's own is named by its key, and need not be encoded at all. Any other large
one, such as the whole list that a subgraph returns, is compared with the checkpoint's bytes and told as a patch.
"""

import dataclasses
from collections.abc import Callable
from operator import is_
from typing import Any, NamedTuple

from pydantic import BaseModel

from stepwell.checkpoint.delta import Piece, Slots, diff
from stepwell.checkpoint.errors import UnstorableValueError
from stepwell.checkpoint.packing import pack
from stepwell.engine.host import Namespace
from stepwell.runs import wire
from stepwell.runs.events import HOLE, Filler, Reference, fill

INLINE_BYTES = 512
"""Values this small are cheaper to copy than to refer to."""
PATCH_BYTES = 2048
SHORT_TEXT = 64
MOST_KEYS = 200
MOST_DEPTH = 3
_SCALARS = frozenset({int, float, bool, type(None)})
_CONTAINERS = frozenset({list, dict})

Outline = tuple[bytes, Reference | None]


class Source(NamedTuple):
    """A checkpoint that is stored no later than the events that follow it."""

    ns: str
    checkpoint_id: str
    slots: Slots


class _Saved(NamedTuple):
    source: Source
    large: dict[str, Any]
    encoded: dict[str, bytes]


class Outliner:
    """`live` says that somebody is reading now. Otherwise a checkpoint's own values are never turned into JSON."""

    def __init__(self, graph_id: str) -> None:
        self._graph_id = graph_id
        self.latest: Callable[[str], Source | None] = lambda ns: None
        """A namespace's latest checkpoint, if it has large values."""
        self._saved: dict[int, _Saved] = {}
        """The latest at each depth: enough for the events of one step, however many subgraphs a run has."""
        self._small_at: set[int] = set()
        """The depths whose last state had nothing large, and whose next is therefore simply encoded first."""

    def saved(self, ns: Namespace, checkpoint_id: str, state: Any, shown: Any, *, live: bool) -> Outline:
        """`state` is exactly what the checkpoint holds, and `shown` the part of it to encode."""
        if len(ns) in self._small_at and len(data := wire.dumps(shown)) <= INLINE_BYTES:
            return data, None
        if self.note(ns, checkpoint_id, state):
            return self.outline(ns, shown, live=live, touched=False)
        whole = Reference(self._graph_id, "|".join(ns), checkpoint_id, [(0, None)])
        return _outline(HOLE, whole, [wire.dumps(shown)] if live else None)

    def note(self, ns: Namespace, checkpoint_id: str, state: Any) -> bool:
        """Remember what a checkpoint holds, if its values can be named by key."""
        if (members := _members(state)) is None:
            return False
        # Copies, because a reducer may extend its list in place.
        large = {k: v.copy() if type(v) in _CONTAINERS else v for k, v in members.items() if not _is_small(v)}
        source = self.latest(path := "|".join(ns))
        slots = source.slots if source and source.checkpoint_id == checkpoint_id else {}
        self._saved[len(ns)] = _Saved(Source(path, checkpoint_id, slots), large, {})
        (self._small_at.discard if large else self._small_at.add)(len(ns))
        return True

    def outline(
        self, ns: Namespace, value: Any, head: bytes = b"", tail: bytes = b"", *, live: bool, touched: bool
    ) -> Outline:
        """`touched` says that a node has had the value, and may have changed the checkpoint's objects in place."""
        if (saved := self._nearest(ns)) is None:
            return head + wire.dumps(value) + tail, None
        draft = _Draft(saved._replace(large={}) if touched else saved, head, live)
        draft.add(value, None, _members(_as_shown(value)), MOST_DEPTH)
        reference = Reference(self._graph_id, saved.source.ns, saved.source.checkpoint_id, draft.holes)
        return _outline(bytes(draft.data + tail), reference, draft.fillings)

    def _nearest(self, ns: Namespace) -> _Saved | None:
        """A subgraph that saves nothing is mostly given its caller's state."""
        for depth in range(len(ns), -1, -1):
            saved, path = self._saved.get(depth), "|".join(ns[:depth])
            if saved and saved.large and saved.source.ns == path:
                return saved if depth == len(ns) else _Saved(saved.source, {}, {})
            if source := self.latest(path):
                return _Saved(source, {}, {})
        return None


class _Draft:
    """One event's data as it is being written."""

    def __init__(self, saved: _Saved, head: bytes, live: bool) -> None:
        self._saved, self._slots = saved, saved.source.slots
        self.data = bytearray(head)
        self.holes: list[tuple[int, Filler]] = []
        self.fillings: list[bytes] | None = [] if live else None

    def add(self, value: Any, key: str | None, members: dict[str, Any] | None, depth: int) -> None:
        large, encoded = self._saved.large, self._saved.encoded
        if key in large and _is_same(large[key], value):
            self._hole(key, lambda: encoded.get(key) or encoded.setdefault(key, wire.dumps(value)))
        elif members and depth and pack(key) not in self._slots:
            for index, (name, member) in enumerate(members.items()):
                self.data += b"%b%b:" % (b"," if index else b"{", wire.dumps(name))
                self.add(member, name, _members(member), depth - 1)
            self.data += b"}"
        elif len(data := wire.dumps(value)) >= PATCH_BYTES and (pieces := self._patch(value, key, len(data) // 2)):
            self._hole(pieces, lambda: data)
        else:
            self.data += data

    def _hole(self, filler: Filler, filling: Callable[[], bytes]) -> None:
        self.holes.append((len(self.data), filler))
        self.data += HOLE
        if self.fillings is not None:
            self.fillings.append(filling())

    def _patch(self, value: Any, key: str | None, most_bytes: int) -> list[Piece] | None:
        """Only for a stored key's value, or plain data: packing anything else could store what its JSON hides."""
        own = self._slots.get(name := pack(key), b"")
        if sum(map(len, self._slots.values())) < most_bytes // 2 or not (own or _hides_nothing(value)):
            return None
        try:
            packed = pack(value)
        except UnstorableValueError:
            return None
        pieces = diff(packed, self._slots, name if len(packed) * 4 > len(own) else None)
        return pieces if sum(len(piece) for piece in pieces if type(piece) is bytes) < most_bytes else None


def _outline(data: bytes, reference: Reference, fillings: list[bytes] | None) -> Outline:
    if fillings and sum(map(len, fillings)) <= INLINE_BYTES:
        return fill(data, reference, fillings), None
    reference.fillings = fillings
    return data, reference if reference.holes else None


def _members(state: Any) -> dict[str, Any] | None:
    """A state's values by key, if it has a few plain keys."""
    is_keyed = type(state) is dict and len(state) <= MOST_KEYS
    return state if is_keyed and all(type(key) is str and key.isprintable() for key in state) else None


def _as_shown(value: Any) -> Any:
    """A task may be given the state as a model. Its own objects, which the checkpoint has, serve if they look alike."""
    if not (isinstance(value, BaseModel) or dataclasses.is_dataclass(value)):
        return value
    if type(shown := wire.simplify(value)) is not dict:
        return None
    own = getattr(value, "__dict__", {})
    return shown | {k: own[k] for k, v in shown.items() if k in own and (own[k] is v or _look_alike(own[k], v))}


def _look_alike(first: Any, second: Any) -> bool:
    return wire.dumps(first) == wire.dumps(second)


def _hides_nothing(value: Any) -> bool:
    kind = type(value)
    if kind in _CONTAINERS:
        return all(map(_hides_nothing, value.values() if kind is dict else value))
    return kind is str or kind in _SCALARS or wire.is_message(value)


def _is_small(value: Any) -> bool:
    kind = type(value)
    return kind in _SCALARS or (kind is str and len(value) <= SHORT_TEXT) or (kind in _CONTAINERS and not value)


def _is_same(saved: Any, value: Any) -> bool:
    """By identity, one level down, since equality would take 1 for True and may run users' code."""
    if type(saved) is not type(value) or type(saved) not in _CONTAINERS:
        return saved is value
    same_items = len(saved) == len(value) and all(map(is_, saved, value, strict=True))
    return same_items and (type(saved) is list or all(map(is_, saved.values(), value.values(), strict=True)))
