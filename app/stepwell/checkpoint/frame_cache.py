"""Recent frames, so that a thread in use does not have its chain read again and again."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable, Iterable

from stepwell.checkpoint.frames import EMPTY, Frame

_ENTRY_BYTES = 1024


class FrameCache:
    """One frame for each place in a thread, such as a namespace. The least recently put go first.

    A checkpoint never changes, so an entry is right for its id for good, whatever other processes do.
    Many threads are never come back to, so a place that has only been written leaves after `patience` seconds.
    """

    def __init__(self, capacity: int = 64 << 20, patience: float = math.inf) -> None:
        self._room, self._patience = capacity, patience
        self._unread: OrderedDict[tuple[str, Hashable], float] = OrderedDict()
        self._entries: OrderedDict[tuple[str, Hashable], tuple[str, Frame, int]] = OrderedDict()
        self._places: dict[str, set[Hashable]] = {}
        self._lock = threading.Lock()

    def get(self, thread_id: str, place: Hashable) -> tuple[str | None, Frame]:
        """A checkpoint's id and its frame."""
        entry = self._entries.get((thread_id, place))
        return entry[:2] if entry else (None, EMPTY)

    def put(self, thread_id: str, place: Hashable, checkpoint_id: str, frame: Frame, *, read: bool = False) -> None:
        size, key, now = frame.footprint + _ENTRY_BYTES, (thread_id, place), time.monotonic()
        with self._lock:
            if (self._unread.pop(key, None) or key not in self._entries) and not read:
                self._unread[key] = now + self._patience
            if replaced := self._entries.get(key):
                self._room += replaced[2]
                self._entries.move_to_end(key)
            else:
                self._places.setdefault(thread_id, set()).add(place)
            self._entries[key] = checkpoint_id, frame, size
            self._room -= size
            while self._room < 0 and len(self._entries) > 1:
                self._drop(*next(iter(self._entries)))
            while next(iter(self._unread.values()), now) < now:
                self._drop(*next(iter(self._unread)))

    def forget(self, thread_ids: Iterable[str]) -> None:
        with self._lock:
            for thread_id in thread_ids:
                for place in list(self._places.get(thread_id, ())):
                    self._drop(thread_id, place)

    def _drop(self, thread_id: str, place: Hashable) -> None:
        self._room += self._entries.pop((thread_id, place))[2]
        self._unread.pop((thread_id, place), None)
        self._places[thread_id].remove(place)
        if not self._places[thread_id]:
            del self._places[thread_id]
