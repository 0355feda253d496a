"""Byte strings told as pieces of earlier ones.

Working on encoded bytes catches edits made in place, and treats a longer list, a trimmed window, an edited message and
a changed line of a file alike. The search is a heuristic: a miss costs space, never correctness.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby, islice
from typing import Any

Slots = Mapping[bytes, bytes]
"""Byte strings by name."""

Piece = bytes | tuple[bytes, int, int]
"""New bytes, or a range of an earlier slot: its name, a start and an end."""

Delta = dict[bytes, list[Piece]]
"""The pieces of each slot that changed."""

_HEADER = 5
"""A MessagePack value starts with its length, in at most this many bytes."""
_SHORTEST_SEARCH = 96
_PROBE_SIZES = (4096, 384, 32)
"""Long probes come first, because a short one may match the boilerplate of the wrong item."""
_CONVINCING_MATCH = 512
_MOST_SEAMS = 4
_MOST_MERGED = 32 << 10
"""Copying more than this costs more than carrying the pieces."""


def diff(new: bytes, slots: Slots, own: bytes | None = None) -> list[Piece]:
    """Pieces that spell `new`, taken first from its own earlier version and then from any other slot."""
    pieces: list[Piece] = [new]
    if own is not None and (old := slots.get(own)):
        if len(old) > _HEADER and new.startswith(memoryview(old)[_HEADER:], _HEADER):
            pieces = [new[:_HEADER], (own, _HEADER, len(old)), new[len(old) :]]
        else:
            pieces = _match(new, own, old)
    for name, old in slots.items():
        if name != own:
            pieces = [part for piece in pieces for part in _borrow(piece, name, old)]
    return pieces


def diff_near(new: bytes, slots: Slots, edits: Delta) -> list[Piece]:
    """`diff`, for bytes that may repeat what lies around some edits, however long the slots that those were in."""
    pieces = diff(new, slots)
    copies = (piece for edited in edits.values() for piece in edited if isinstance(piece, tuple))
    seams = ((name, end) for name, _, end in copies if end < len(slots[name]))
    for name, at in islice(seams, _MOST_SEAMS):
        around = max(0, at - len(new)), at + len(new)
        pieces = [part for p in pieces for part in (_match(p, name, slots[name], around) if type(p) is bytes else [p])]
    return pieces


def _borrow(piece: Piece, name: bytes, old: bytes) -> list[Piece]:
    return _match(piece, name, old) if isinstance(piece, bytes) and _worth_scanning(len(piece), old) else [piece]


def _worth_scanning(wanted: int, old: bytes) -> bool:
    """Keeps the time spent searching in proportion to what could be saved."""
    return wanted >= _SHORTEST_SEARCH and wanted * (256 if wanted >= 8192 else 4) >= len(old)


def _match(new: bytes, name: bytes, old: bytes, around: tuple[int, int] | None = None) -> list[Piece]:
    """Finds the middle of a region in `old`, widens the match, and goes on with what is left on either side."""
    copies = []
    # new[start:end] is expected within old[low:high], and has been halved `misses` times without a match.
    low, high = around or (0, len(old))
    regions = [(0, len(new), low, min(high, len(old)), 0)]
    while regions:
        start, end, low, high, misses = regions.pop()
        if end - start < _SHORTEST_SEARCH or misses == len(_PROBE_SIZES):
            continue
        size = min(_PROBE_SIZES[misses], (end - start) // 3)
        at = start + (end - start - size) * 5 // 11  # The very middle of equal items is a seam between two.
        found = _locate(new[at : at + size], old, low, high, at - start, end - at)
        first, last = _widen(new, old, at, found, start, end) if found >= 0 else (at, at)
        if last - first >= min(_CONVINCING_MATCH, (end - start) // 4):
            shift = found - at
            copies.append((first, last, shift))
            regions += (start, first, low, first + shift, 0), (last, end, last + shift, high, 0)
        else:
            middle = (start + end) // 2
            regions += (start, middle, low, high, misses + 1), (middle, end, low, high, misses + 1)
    pieces: list[Piece] = []
    done = 0
    for first, last, shift in sorted(copies):
        pieces += new[done:first], (name, first + shift, last + shift)
        done = last
    return [piece for piece in (*pieces, new[done:]) if piece]


def _locate(probe: bytes, old: bytes, low: int, high: int, before: int, after: int) -> int:
    for unmoved in (low + before, high - after):
        if unmoved >= 0 and old.startswith(probe, unmoved):
            return unmoved
    found = old.find(probe, low, high)
    if found < 0 and high - low < len(old) and _worth_scanning(before + after, old):
        return old.find(probe)
    return found


def _widen(new: bytes, old: bytes, at: int, found: int, start: int, end: int) -> tuple[int, int]:
    """The widest part of `new[start:end]` around `at` that equals what is around `found` in `old`."""
    view = memoryview(old)
    back = _reach(lambda i, j: new.startswith(view[found - j : found - i], at - j), min(at - start, found))
    ahead = _reach(lambda i, j: new.startswith(view[found + i : found + j], at + i), min(end - at, len(old) - found))
    return at - back, at + ahead


def _reach(same: Callable[[int, int], bool], limit: int) -> int:
    reached, guess = 0, limit
    while reached < limit:
        if same(reached, guess):
            reached = guess
        else:
            limit = guess - 1
        guess = (reached + limit + 1) // 2
    return reached


def join(pieces: Iterable[Piece], slots: Slots) -> bytes:
    return b"".join([p if isinstance(p, bytes) else memoryview(slots[p[0]])[p[1] : p[2]] for p in pieces])


def squash(deltas: Sequence[Delta]) -> Delta:
    """One delta with the effect of several, oldest first. Pairing them off keeps a long chain from being quadratic."""
    if len(deltas) == 1:
        return deltas[0]
    half = len(deltas) // 2
    older, newer = squash(deltas[:half]), squash(deltas[half:])
    ends: dict[bytes, list[int]] = {}
    return older | {name: _merged(_resolved(pieces, older, ends)) for name, pieces in newer.items()}


def _resolved(pieces: list[Piece], older: Delta, ends_by_slot: dict[bytes, list[int]]) -> Iterator[Piece]:
    for piece in pieces:
        if isinstance(piece, bytes) or piece[0] not in older:
            yield piece
            continue
        name, start, end = piece
        source = older[name]
        if (ends := ends_by_slot.get(name)) is None:
            sizes = [len(p) if isinstance(p, bytes) else p[2] - p[1] for p in source]
            ends = ends_by_slot[name] = [0, *accumulate(sizes)]
        index = bisect_right(ends, start) - 1
        while start < end:
            part, offset, stop = source[index], ends[index], min(end, ends[index + 1])
            if isinstance(part, bytes):
                yield part[start - offset : stop - offset]
            else:
                yield part[0], part[1] + start - offset, part[1] + stop - offset
            start, index = stop, index + 1


def _merged(pieces: Iterable[Piece]) -> list[Piece]:
    merged: list[Piece] = []
    for kind, run in groupby(pieces, type):
        alike: list[Any] = list(run)
        merged += [b"".join(alike)] if kind is bytes and sum(map(len, alike)) < _MOST_MERGED else alike
    return merged
