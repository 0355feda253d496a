"""Embeddings. They are plain arrays of floats, so no extension is needed, and pgvector is used if it is there."""

import struct
from collections.abc import Sequence
from typing import Any

from sqlalchemy import REAL, ColumnElement, Connection, Dialect, Double, LargeBinary, TypeDecorator, cast, select, text
from sqlalchemy.dialects import postgresql
from sqlalchemy.sql.functions import Function
from sqlalchemy.types import TypeEngine

_FLOATS = postgresql.ARRAY(REAL, dimensions=1)
_PGVECTOR_SCHEMA = text(
    "SELECT nspname FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace"
    " WHERE extname = 'vector' AND has_schema_privilege(n.oid, 'USAGE')"
)
_PGVECTOR_MAX_DIMS = 16000


class Floats(TypeDecorator[Sequence[float]]):
    """32-bit floats: an array on Postgres, packed bytes on SQLite."""

    impl = LargeBinary
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return dialect.type_descriptor(LargeBinary() if dialect.name == "sqlite" else _FLOATS)

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return struct.pack(f"<{len(value)}f", *value) if dialect.name == "sqlite" else value

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return struct.unpack(f"<{len(value) // 4}f", value) if dialect.name == "sqlite" else value


def dot_product(
    connection: Connection, column: ColumnElement[Any], vector: Sequence[float]
) -> ColumnElement[float] | None:
    """The product of a `Floats` column and a vector of the same length, if this database can work it out."""
    if connection.dialect.name != "postgresql" or len(vector) > _PGVECTOR_MAX_DIMS:
        return None
    schema = connection.scalar(_PGVECTOR_SCHEMA)
    if schema is None:
        return None

    def as_vector(array: ColumnElement[Any]) -> Function[Any]:
        return Function("array_to_vector", array, len(vector), False, packagenames=(schema,))

    # As a subquery, the vector is converted once and not for every row.
    constant = select(as_vector(cast(list(vector), _FLOATS))).scalar_subquery()
    return Function("inner_product", as_vector(column), constant, packagenames=(schema,), type_=Double())
