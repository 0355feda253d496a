"""Checkpoint ids: version 6 UUIDs, which sort by creation time as strings."""

import os
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from time import time_ns

# A version 6 UUID counts ticks of 100 ns from the start of the Gregorian calendar.
_CALENDAR_START = datetime(1582, 10, 15, tzinfo=UTC)
_TICKS_TO_1970 = 0x01B21DD213814000

_last_tick = 0
_process_tail = ""


def new_checkpoint_id(after: str | None = None) -> str:
    """An id above every earlier one of this process, and above `after` even if that came from a faster clock."""
    global _last_tick
    tick = time_ns() // 100 + _TICKS_TO_1970
    _last_tick = tick = tick if tick > _last_tick else _last_tick + 1
    digits = hex(tick)
    fresh = f"{digits[2:10]}-{digits[10:14]}-6{digits[14:]}{_process_tail}"
    if after is None or fresh > after:
        return fresh
    digits = f"{_tick(after) + 1:015x}"
    return f"{digits[:8]}-{digits[8:12]}-{after[14]}{digits[12:]}{_random_tail()}"


def created_at(checkpoint_id: str) -> str:
    """When the id was made, in ISO 8601."""
    moment = _CALENDAR_START + timedelta(microseconds=_tick(checkpoint_id) // 10)
    return moment.isoformat(timespec="microseconds")


def seconds_between(ids: Iterable[str]) -> list[float]:
    """From each to the next."""
    return [(later - earlier) / 1e7 for earlier, later in pairwise(map(_tick, ids))]


def _tick(checkpoint_id: str) -> int:
    return int(checkpoint_id[:8] + checkpoint_id[9:13] + checkpoint_id[15:18], 16)


def _random_tail() -> str:
    return f"-{0x8000 | secrets.randbits(14):x}-{secrets.token_hex(6)}"


def _choose_process_tail() -> None:
    global _process_tail
    _process_tail = _random_tail()


_choose_process_tail()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_choose_process_tail)
