"""A cache that is bounded by size."""

from collections import OrderedDict
from collections.abc import Hashable


class Recent[Key: Hashable, Value]:
    """The least recently put go first. Use it from one thread."""

    def __init__(self, capacity: int) -> None:
        self._capacity = self._room = capacity
        self._entries: OrderedDict[Key, tuple[Value, int]] = OrderedDict()

    def get(self, key: Key) -> Value | None:
        entry = self._entries.get(key)
        return entry[0] if entry else None

    def put(self, key: Key, value: Value, size: int) -> None:
        self.forget(key)
        if size <= self._capacity:
            self._entries[key] = value, size
            self._room -= size
            while self._room < 0:
                self._room += self._entries.popitem(last=False)[1][1]

    def forget(self, key: Key) -> None:
        if entry := self._entries.pop(key, None):
            self._room += entry[1]
