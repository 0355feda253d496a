"""The SQL store's reads."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice, takewhile
from typing import Any

from sqlalchemy import BigInteger, Connection, Row, Select, bindparam, or_, select

from stepwell.checkpoint.codec import decode
from stepwell.db.dialect import among
from stepwell.db.schema.store import items, vectors
from stepwell.db.vectors import dot_product
from stepwell.store.backend import Batch, as_datetime
from stepwell.store.columns import item_id, pack_namespace, past, terms_wanted, unpack_namespace, unpack_text
from stepwell.store.index import Vector, similarity
from stepwell.store.items import GetOp, Item, ListNamespacesOp, Namespace, Op, Result, SearchItem, SearchOp
from stepwell.store.matching import compile_filter, is_listed

CHUNK = 500
"""The most values or vectors that a scan holds in memory."""
MAX_TERMS = 8

_SHOWN = or_(items.c.expires_at.is_(None), items.c.expires_at > bindparam("horizon"))
_IN_RANGE = (items.c.namespace >= bindparam("start"), items.c.namespace < bindparam("end"))
_COUNT = bindparam("count", type_=BigInteger)
_BY_ID = select(*(column for column in items.c if column.name != "terms")).where(among(items.c.id, "ids"), _SHOWN)
_NAMESPACES = select(items.c.namespace).distinct().where(*_IN_RANGE, _SHOWN).order_by(items.c.namespace).limit(_COUNT)
_VECTORS = select(vectors.c.item_id, vectors.c.vector).where(
    among(vectors.c.item_id, "ids"), vectors.c.dims == bindparam("dims")
)


def read(connection: Connection, batch: Batch, horizon: int) -> tuple[list[Result], list[str]]:
    """The results, without items that expired by `horizon`, and the ids whose lifetime is to start again."""
    reader = _Reader(connection, horizon)
    wanted = reader.fetch([item_id(op.namespace, op.key) for op, _ in batch if isinstance(op, GetOp)])
    return [reader.answer(op, query[0] if query else None, wanted) for op, query in batch], reader.to_refresh


@cache
def _newest_first(has_prefix: bool, terms: int) -> Select[Any]:
    conditions = [items.c.terms.contains(bindparam(f"term{number}")) for number in range(terms)]
    matching = select(items.c.id).where(*(_IN_RANGE if has_prefix else ()), _SHOWN, *conditions)
    return matching.order_by(items.c.updated_at.desc(), items.c.id.desc()).limit(_COUNT)


def _value(row: Row[Any]) -> Any:
    # Items outlive code. One whose class is gone reads as plain data, or it would fail every search that meets it.
    return decode(row.value, strict=False)


def _chunks(ids: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    start = 0
    while start < len(ids):
        size = min(size, CHUNK)
        yield ids[start : start + size]
        start, size = start + size, size * 2


class _Reader:
    def __init__(self, connection: Connection, horizon: int) -> None:
        self._connection = connection
        self._horizon = horizon
        self.to_refresh: list[str] = []

    def fetch(self, ids: Sequence[str]) -> dict[str, Row[Any]]:
        rows = self._connection.execute(_BY_ID, {"ids": ids, "horizon": self._horizon}).all() if ids else []
        return {row.id: row for row in rows}

    def answer(self, op: Op, query: Vector | None, wanted: dict[str, Row[Any]]) -> Result:
        match op:
            case GetOp():
                row = wanted.get(item_id(op.namespace, op.key))
                return None if row is None else Item(**self._hand_over(row, op.refresh_ttl), value=_value(row))
            case SearchOp():
                return self._search(op, query)
            case ListNamespacesOp():
                return list(islice(self._namespaces(op), op.offset, op.offset + op.limit))
        return None

    def _hand_over(self, row: Row[Any], refresh_ttl: bool) -> dict[str, Any]:
        if refresh_ttl and row.lifetime is not None:
            self.to_refresh.append(row.id)
        return {
            "namespace": unpack_namespace(row.namespace),
            "key": unpack_text(row.key),
            "created_at": as_datetime(row.created_at),
            "updated_at": as_datetime(row.updated_at),
        }

    def _search(self, op: SearchOp, query: Vector | None) -> list[SearchItem]:
        end = op.offset + op.limit
        scores: dict[str, float] = {}
        if query is None and op.filter:
            page = islice(self._scan(op), op.offset, end)
        else:
            ids = self._candidates(op, end if query is None else 2**62)
            if query is not None:
                scores = self._scores(ids, query)
                ids.sort(key=lambda id: (id not in scores, -scores.get(id, 0)))
            # With no filter, the items before the page need not be fetched.
            skipped = 0 if op.filter else op.offset
            page = islice(self._passing(ids[skipped:], op), op.offset - skipped, end - skipped)
        return [
            SearchItem(**self._hand_over(row, op.refresh_ttl), value=value, score=scores.get(row.id))
            for row, value in page
        ]

    def _scan(self, op: SearchOp) -> Iterator[tuple[Row[Any], Any]]:
        """Each round starts from the newest again, so an item that is rewritten meanwhile is not passed over."""
        seen: set[str] = set()
        count = op.offset + op.limit + CHUNK
        while True:
            ids = self._candidates(op, count)
            yield from self._passing([id for id in ids if id not in seen], op)
            if len(ids) < count:
                return
            seen.update(ids)
            count *= 16

    def _candidates(self, op: SearchOp, count: int) -> list[str]:
        """Ids of the newest items under the prefix that may pass the filter."""
        prefix = op.namespace_prefix
        terms = {f"term{number}": term for number, term in enumerate(terms_wanted(op.filter)[:MAX_TERMS])}
        values = {"start": pack_namespace(prefix), "end": past(prefix), "horizon": self._horizon, "count": count}
        return list(self._connection.scalars(_newest_first(bool(prefix), len(terms)), {**values, **terms}).all())

    def _passing(self, ids: Sequence[str], op: SearchOp) -> Iterator[tuple[Row[Any], Any]]:
        passes = compile_filter(op.filter)
        for chunk in _chunks(ids, op.limit or 1):
            rows = self.fetch(chunk)
            for id in chunk:
                if id in rows and passes(value := _value(rows[id])):
                    yield rows[id], value

    def _scores(self, ids: Sequence[str], query: Vector) -> dict[str, float]:
        """Each item's best score. Vectors of another length came from another model, and are left out."""
        product = dot_product(self._connection, vectors.c.vector, query)
        statement: Select[Any, Any] = (
            _VECTORS if product is None else _VECTORS.with_only_columns(vectors.c.item_id, product)
        )
        scores: dict[str, float] = {}
        for chunk in _chunks(ids, CHUNK):
            for id, found in self._connection.execute(statement, {"ids": chunk, "dims": len(query)}).all():
                # Stored floats are good to six places. Rounding there lets ties stay ties.
                score = round(similarity(query, found) if product is None else found, 6) + 0.0
                scores[id] = max(score, scores.get(id, score))
        return scores

    def _namespaces(self, op: ListNamespacesOp) -> Iterator[Namespace]:
        prefixes = [path for end, path in op.match_conditions or () if end == "prefix"]
        prefix = tuple(takewhile(lambda label: label != "*", prefixes[0])) if prefixes else ()
        values = {"start": pack_namespace(prefix), "end": past(prefix), "horizon": self._horizon, "count": CHUNK}
        listed = None
        while True:
            page = self._connection.scalars(_NAMESPACES, values).all()
            for namespace in map(unpack_namespace, page):
                if namespace[: op.max_depth] != listed and is_listed(namespace, op):
                    listed = namespace[: op.max_depth]
                    yield listed
            if len(page) < CHUNK:
                return
            values["start"] = page[-1] + b"\0"
            if listed is not None and len(listed) == op.max_depth:
                # All that lies deeper would be cut to the same namespace again.
                values["start"] = max(page[-1] + b"\0", past(listed))
