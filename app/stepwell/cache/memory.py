"""A cache that lives as long as its process."""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from stepwell.cache.base import BaseCache, FullKey, Namespace, Serializer

__all__ = ["InMemoryCache"]

_FIRST_SWEEP = 1024


class InMemoryCache[ValueT = Any](BaseCache[ValueT]):
    """Keeps and returns copies, so a node that mutates a cached result does not change the next hit."""

    def __init__(self, *, serde: Serializer | None = None) -> None:
        super().__init__(serde=serde)
        self._freeze = serde.dumps_typed if serde else deepcopy
        self._thaw = serde.loads_typed if serde else deepcopy
        self._entries: dict[FullKey, tuple[Any, float]] = {}
        self._sweep_at = _FIRST_SWEEP
        self._lock = threading.Lock()

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, ValueT]:
        now = time.monotonic()
        return {key: self._thaw(entry[0]) for key in keys if (entry := self._entries.get(key)) and entry[1] > now}

    def set(self, pairs: Mapping[FullKey, tuple[ValueT, float | None]]) -> None:
        now = time.monotonic()
        entries = {
            key: (self._freeze(value), math.inf if ttl is None else now + ttl) for key, (value, ttl) in pairs.items()
        }
        with self._lock:
            self._entries.update(entries)
            # Sweeping each time the cache doubles frees keys that are never read again, at a constant cost per write.
            if len(self._entries) >= self._sweep_at:
                self._entries = {key: entry for key, entry in self._entries.items() if entry[1] > now}
                self._sweep_at = max(_FIRST_SWEEP, 2 * len(self._entries))

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        with self._lock:
            if namespaces is None:
                self._entries = {}
            else:
                cleared = set(namespaces)
                self._entries = {key: entry for key, entry in self._entries.items() if key[0] not in cleared}

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, ValueT]:
        return self.get(keys)

    async def aset(self, pairs: Mapping[FullKey, tuple[ValueT, float | None]]) -> None:
        self.set(pairs)

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        self.clear(namespaces)
