"""The store's items and their embeddings. Times are microseconds since the epoch."""

from functools import cache

from sqlalchemy import BigInteger, Column, Index, Insert, Integer, LargeBinary, Text, case, text
from sqlalchemy.dialects import postgresql, sqlite

from stepwell.db.schema.base import Key, table
from stepwell.db.vectors import Floats

_EXPIRES = text("expires_at IS NOT NULL")

items = table(
    "store_items",
    Column("id", Key, primary_key=True),  # A digest of namespace and key, since Postgres cannot index long keys.
    Column("namespace", LargeBinary, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("updated_at", BigInteger, nullable=False),
    Column("lifetime", BigInteger),
    Column("expires_at", BigInteger),
    Column("terms", Text, nullable=False),  # Checksums of the value's fields, to filter without decoding it.
    Column("key", LargeBinary, nullable=False),
    Column("value", LargeBinary, nullable=False),
    # This one holds all that a search by prefix or a listing of namespaces reads.
    Index("stepwell_store_items_by_namespace", "namespace", "updated_at", "id", "expires_at"),
    Index(None, "updated_at", "id"),
    Index(None, "expires_at", sqlite_where=_EXPIRES, postgresql_where=_EXPIRES),
)

vectors = table(
    "store_vectors",
    Column("item_id", Key, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("dims", Integer, nullable=False),
    Column("vector", Floats, nullable=False),
)


@cache
def put_item(dialect: str) -> Insert:
    """An upsert that keeps `created_at`, unless the old item had expired."""
    insert = sqlite.insert(items) if dialect == "sqlite" else postgresql.insert(items)
    new = insert.excluded
    created_at = case((items.c.expires_at <= new.updated_at, new.created_at), else_=items.c.created_at)
    replaced = {name: new[name] for name in ("updated_at", "lifetime", "expires_at", "terms", "value")}
    return insert.on_conflict_do_update(index_elements=[items.c.id], set_={**replaced, "created_at": created_at})
