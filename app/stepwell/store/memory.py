"""A store that lives as long as its process."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from stepwell.store.backend import Backend, Batch, as_datetime, lifetime, now
from stepwell.store.base import IndexConfig, TTLConfig
from stepwell.store.index import Vector, similarity
from stepwell.store.items import GetOp, Item, ListNamespacesOp, Namespace, Op, PutOp, Result, SearchItem, SearchOp
from stepwell.store.matching import compile_filter, is_listed

__all__ = ["InMemoryStore"]


@dataclass(slots=True)
class _Entry:
    namespace: Namespace
    key: str
    value: dict[str, Any]
    vectors: list[Vector]
    created_at: int
    updated_at: int
    lifetime: int | None
    used_at: int

    def expired(self, at: int) -> bool:
        return self.lifetime is not None and self.used_at + self.lifetime <= at

    def read(self, refresh_ttl: bool) -> dict[str, Any]:
        if refresh_ttl:
            self.used_at = now()
        return {
            "namespace": self.namespace,
            "key": self.key,
            "value": _detached(self.value),
            "created_at": as_datetime(self.created_at),
            "updated_at": as_datetime(self.updated_at),
        }


class InMemoryStore(Backend):
    """Searches list namespaces, and the items of each, in the order they were first written."""

    def __init__(self, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None) -> None:
        super().__init__(index=index, ttl=ttl)
        self._entries: dict[Namespace, dict[str, _Entry]] = {}
        self._under: dict[Namespace, dict[Namespace, None]] = {}
        """For each prefix, the namespaces that start with it."""
        self._lock = threading.Lock()

    def sweep_ttl(self) -> int:
        """Delete the expired items, and return how many there were."""
        with self._lock:
            at = now()
            expired = [entry for entries in self._entries.values() for entry in entries.values() if entry.expired(at)]
            for entry in expired:
                self._delete(entry.namespace, entry.key)
        return len(expired)

    def _apply(self, batch: Batch) -> list[Result]:
        writes = [(op, _detached(op.value), vectors) for op, vectors in batch if isinstance(op, PutOp)]
        with self._lock:
            results = [self._read(op, vectors) for op, vectors in batch]
            for op, value, vectors in writes:
                if value is None:
                    self._delete(op.namespace, op.key)
                else:
                    self._put(op, value, vectors)
        return results

    async def _aapply(self, batch: Batch) -> list[Result]:
        return self._apply(batch)

    def _read(self, op: Op, vectors: list[Vector]) -> Result:
        match op:
            case GetOp():
                entry = self._entries.get(op.namespace, {}).get(op.key)
                return Item(**entry.read(op.refresh_ttl)) if entry and self._shows(entry) else None
            case SearchOp():
                return self._search(op, vectors[0] if vectors else None)
            case ListNamespacesOp():
                held = (namespace for namespace, entries in self._entries.items() if any(self._shown(entries)))
                listed = {namespace[: op.max_depth] for namespace in held if is_listed(namespace, op)}
                return sorted(listed)[op.offset : op.offset + op.limit]
        return None

    def _search(self, op: SearchOp, query: Vector | None) -> list[SearchItem]:
        passes = compile_filter(op.filter)
        found = (
            (entry, max(similarity(query, vector) for vector in entry.vectors) if query and entry.vectors else None)
            for namespace in self._under.get(op.namespace_prefix, ())
            for entry in self._shown(self._entries[namespace])
            if passes(entry.value)
        )
        ranked = sorted(found, key=lambda pair: (pair[1] is None, -(pair[1] or 0))) if query else found
        page = islice(ranked, op.offset, op.offset + op.limit)
        return [SearchItem(**entry.read(op.refresh_ttl), score=score) for entry, score in page]

    def _shows(self, entry: _Entry) -> bool:
        return entry.lifetime is None or not (self._omits_expired and entry.expired(now()))

    def _shown(self, entries: dict[str, _Entry]) -> Iterator[_Entry]:
        return filter(self._shows, entries.values())

    def _put(self, op: PutOp, value: dict[str, Any], vectors: list[Vector]) -> None:
        if op.namespace not in self._entries:
            self._entries[op.namespace] = {}
            for prefix in _prefixes(op.namespace):
                self._under.setdefault(prefix, {})[op.namespace] = None
        entries, at = self._entries[op.namespace], now()
        old = entries.get(op.key)
        created_at = old.created_at if old and not old.expired(at) else at
        entries[op.key] = _Entry(op.namespace, op.key, value, vectors, created_at, at, lifetime(op), at)

    def _delete(self, namespace: Namespace, key: str) -> None:
        entries = self._entries.get(namespace, {})
        if entries.pop(key, None) and not entries:
            del self._entries[namespace]
            for prefix in _prefixes(namespace):
                del self._under[prefix][namespace]
                if not self._under[prefix]:
                    del self._under[prefix]


def _prefixes(namespace: Namespace) -> list[Namespace]:
    return [namespace[:depth] for depth in range(len(namespace) + 1)]


def _detached(value: Any) -> Any:
    """A copy of the dicts, lists and sets in a value, so that only `put` changes an item. Other objects are shared."""
    kind = type(value)
    if kind is dict:
        return {key: _detached(entry) for key, entry in value.items()}
    if kind is list or kind is tuple:
        return kind(map(_detached, value))
    return value.copy() if kind is set else value
