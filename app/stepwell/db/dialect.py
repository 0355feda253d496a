"""The few pieces of SQL that the two databases spell differently."""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import (
    Boolean,
    ColumnElement,
    Connection,
    Dialect,
    FromClause,
    Insert,
    Join,
    Table,
    TypeDecorator,
    bindparam,
    literal_column,
    select,
    true,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import Text, TypeEngine


def among(column: ColumnElement[Any], name: str) -> ColumnElement[bool]:
    """A text column is one of the list bound as `name`. Unlike IN, it is one statement for lists of any length."""
    return _Among(column, bindparam(name, type_=_TextList())).as_comparison(1, 2)


def looked_up(dialect: str, each: FromClause, table: Table, by_key: ColumnElement[bool]) -> tuple[Join, Any]:
    """A join that looks in the table's index once for each row, and the table's columns in it.

    Left to choose, Postgres reads all of a table that is small, and keeps that plan while the table grows.
    """
    if dialect == "sqlite":
        return each.join(table, by_key), table.c
    found = select(table).where(by_key).correlate_except(table).offset(literal_column("0")).lateral()
    return each.join(found, true()), found.c


def insert_new(connection: Connection, table: Table) -> Insert:
    """An insert that skips rows whose key is taken."""
    return _upsert(connection.dialect.name, table, ())


def upsert(connection: Connection, table: Table, replace: Sequence[str]) -> Insert:
    """An insert that sets the `replace` columns of a row whose primary key is taken."""
    return _upsert(connection.dialect.name, table, tuple(replace))


@cache
def _upsert(dialect: str, table: Table, replace: tuple[str, ...]) -> Insert:
    statement = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    if not replace:
        return statement.on_conflict_do_nothing()
    changes = {name: statement.excluded[name] for name in replace}
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)


class _TextList(TypeDecorator[Any]):
    impl = Text
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return dialect.type_descriptor(Text() if dialect.name == "sqlite" else postgresql.ARRAY(Text, dimensions=1))

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return json.dumps(list(value)) if dialect.name == "sqlite" else list(value)


class _Among(FunctionElement[bool]):
    type = Boolean()
    inherit_cache = True


@compiles(_Among)
def _among(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(part, **options) for part in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"{column} IN (SELECT value FROM json_each({values}))"
    return f"{column} = ANY({values})"
