"""The SQL store's writes.

Rows are locked in the order of their ids, or not waited for at all, so that concurrent writers cannot deadlock.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Connection, bindparam, delete, insert, select, update

from stepwell.checkpoint.codec import UnstorableValueError, encode
from stepwell.db.dialect import among
from stepwell.db.schema.store import items, put_item, vectors
from stepwell.store.backend import Batch, lifetime, now
from stepwell.store.columns import item_id, pack_new_namespace, pack_text, terms_held
from stepwell.store.index import Vector
from stepwell.store.items import PutOp

SWEEP_ROWS = 1000

_NOW = bindparam("now", type_=BigInteger)
_UNLOCKED = select(items.c.id).with_for_update(skip_locked=True).correlate(None)
_DELETE = delete(items).where(items.c.id == bindparam("id"))
_DELETE_VECTORS = delete(vectors).where(among(vectors.c.item_id, "ids"))
_INSERT_VECTOR = insert(vectors)
_REFRESH = (
    update(items)
    .where(items.c.id.in_(_UNLOCKED.where(among(items.c.id, "ids"))))
    .values(expires_at=_NOW + items.c.lifetime)
)
_SWEEP = (
    delete(items)
    .where(items.c.id.in_(_UNLOCKED.where(items.c.expires_at <= _NOW).limit(SWEEP_ROWS)))
    .returning(items.c.id)
)


class Change(NamedTuple):
    id: str
    row: dict[str, Any] | None
    """`None` deletes the item."""
    vectors: list[Vector]


def changes_of(batch: Batch) -> list[Change]:
    """The last write to each item, encoded, so that a value that cannot be stored fails before anything is."""
    changes, at = {}, now()
    for position, (op, embedded) in enumerate(batch):
        if isinstance(op, PutOp):
            id = item_id(op.namespace, op.key)
            # A microsecond apart, the items of a batch keep their order.
            changes[id] = Change(id, _row(id, op, at + position), embedded)
    return [changes[id] for id in sorted(changes)]


def _row(id: str, op: PutOp, at: int) -> dict[str, Any] | None:
    if op.value is None:
        return None
    try:
        value = encode(op.value)
    except UnstorableValueError as error:
        raise TypeError(f"Item {op.key!r} of {op.namespace!r} cannot be stored: {error}") from error
    span = lifetime(op)
    return {
        "id": id,
        "namespace": pack_new_namespace(op.namespace),
        "key": pack_text(op.key),
        "value": value,
        "terms": terms_held(op.value),
        "created_at": at,
        "updated_at": at,
        "lifetime": span,
        "expires_at": None if span is None else at + span,
    }


def write(connection: Connection, changes: Sequence[Change], to_refresh: Sequence[str]) -> None:
    for deletes, run in groupby(changes, lambda change: change.row is None):
        statement = _DELETE if deletes else put_item(connection.dialect.name)
        connection.execute(statement, [change.row or {"id": change.id} for change in run])
    if changes:
        connection.execute(_DELETE_VECTORS, {"ids": [change.id for change in changes]})
    embedded = [
        {"item_id": change.id, "position": position, "dims": len(vector), "vector": vector}
        for change in changes
        for position, vector in enumerate(change.vectors)
    ]
    if embedded:
        connection.execute(_INSERT_VECTOR, embedded)
    if to_refresh:
        connection.execute(_REFRESH, {"ids": to_refresh, "now": now()})


def sweep(connection: Connection) -> int:
    """Delete some expired items, and return how many."""
    ids = connection.scalars(_SWEEP, {"now": now()}).all()
    connection.execute(_DELETE_VECTORS, {"ids": ids})
    return len(ids)
