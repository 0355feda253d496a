"""The cache in a database."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, or_, select

from stepwell.cache.base import BaseCache, FullKey, Namespace, Serializer
from stepwell.checkpoint.codec import UnloadableClassError, decode, encode
from stepwell.db import Database
from stepwell.db.dialect import among, upsert
from stepwell.db.schema.cache import entries

_GET = select(entries.c.id, entries.c.format, entries.c.value).where(
    among(entries.c.id, "ids"), or_(entries.c.expires_at.is_(None), entries.c.expires_at > bindparam("now"))
)
_SWEEP = delete(entries).where(entries.c.expires_at <= bindparam("now"))
_CLEAR = delete(entries).where(among(entries.c.namespace, "namespaces"))
_EXACT = "stepwell"


class SqlCache[ValueT = Any](BaseCache[ValueT]):
    """Creates its table on first use. Each write also deletes the entries that have expired."""

    def __init__(self, database: Database, *, serde: Serializer | None = None) -> None:
        super().__init__(serde=serde)
        self.database = database

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, ValueT]:
        return self.database.portal.call(self.aget(keys))

    def set(self, pairs: Mapping[FullKey, tuple[ValueT, float | None]]) -> None:
        self.database.portal.call(self.aset(pairs))

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        self.database.portal.call(self.aclear(namespaces))

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, ValueT]:
        await self.database.migrate()
        by_id = {_digest(*namespace, key): (namespace, key) for namespace, key in keys}
        hits = {}
        for row in await self.database.read(_get, list(by_id)):
            # What was written in another format, or by code that has since changed, is a miss.
            if (row.format == _EXACT) == (self.serde is None):
                with suppress(UnloadableClassError):
                    hits[by_id[row.id]] = self._load(row)
        return hits

    async def aset(self, pairs: Mapping[FullKey, tuple[ValueT, float | None]]) -> None:
        rows = [self._row(namespace, key, value, ttl) for (namespace, key), (value, ttl) in pairs.items()]
        if rows:
            await self.database.migrate()
            await self.database.write(_set, rows)

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        await self.database.migrate()
        await self.database.write(_clear, namespaces)

    def _row(self, namespace: Namespace, key: str, value: ValueT, ttl: float | None) -> dict[str, Any]:
        format, data = self.serde.dumps_typed(value) if self.serde else (_EXACT, encode(value))
        return {
            "id": _digest(*namespace, key),
            "namespace": _digest(*namespace),
            "expires_at": None if ttl is None else time.time() + ttl,
            "format": format,
            "value": data,
        }

    def _load(self, row: Row[Any]) -> Any:
        return self.serde.loads_typed((row.format, row.value)) if self.serde else decode(row.value)


def _digest(*labels: str) -> str:
    return blake2b(ascii(labels).encode(), digest_size=16).hexdigest()


def _get(connection: Connection, ids: list[str]) -> Sequence[Any]:
    return connection.execute(_GET, {"ids": ids, "now": time.time()}).all()


def _set(connection: Connection, rows: list[dict[str, Any]]) -> None:
    connection.execute(upsert(connection, entries, ("expires_at", "format", "value")), rows)
    connection.execute(_SWEEP, {"now": time.time()})


def _clear(connection: Connection, namespaces: Sequence[Namespace] | None) -> None:
    if namespaces is None:
        connection.execute(delete(entries))
    else:
        connection.execute(_CLEAR, {"namespaces": [_digest(*namespace) for namespace in namespaces]})
