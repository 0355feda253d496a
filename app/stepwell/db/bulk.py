"""Writing many rows of several tables in one round trip, and only if other rows are as the writer last saw them.

Each statement reads its rows from a table called `given`. On Postgres that is an array for each column, and the
statements become the parts of one. On SQLite, where a statement costs no round trip, it is one row at a time.
"""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection
from sqlalchemy.util import await_

from stepwell.db.prepared import taken_keys
from stepwell.db.types import DIALECTS, Json, Layout

Rows = Sequence[Sequence[Any]]
"""As the driver takes them: see `Layout.encode`."""


class _Slots(NamedTuple):
    """What a statement's text is made from."""

    table: str
    given: str
    allowed: str = "true"
    first_keys: str | None = None
    """The array of the first column, if there are several rows."""
    lock: str = ""


class Statement(ABC):
    def __init__(self, columns: Iterable[Column[Any]]) -> None:
        self.columns = list(columns)
        self.layout = Layout(self.columns)
        self._names = [f'"{column.name}"' for column in self.columns]

    @abstractmethod
    def sql(self, slots: _Slots) -> str: ...

    def varying(self, columns: Sequence[Sequence[Any]]) -> tuple[bool, ...]:
        """Which columns of several rows go as arrays. Each answer makes a statement that Postgres has to plan."""
        return (True,) * len(columns)

    def _matching(self, slots: _Slots) -> str:
        key = self._names[0]
        # The second test is for the planner, which might otherwise walk a table that was small when it planned.
        among = f" AND stored.{key} = ANY({slots.first_keys})" if slots.first_keys else ""
        return f"stored.{key} = given.{key}{among}"


class Insert(Statement):
    """In the order of the rows. The `shared` columns often have one value in all of them."""

    def __init__(
        self, columns: Iterable[Column[Any]], *, skip_taken: bool = False, shared: Collection[str] = ()
    ) -> None:
        super().__init__(columns)
        self._own = tuple(column.name not in shared for column in self.columns)
        self._on_conflict = " ON CONFLICT DO NOTHING" if skip_taken else ""

    def varying(self, columns: Sequence[Sequence[Any]]) -> tuple[bool, ...]:
        pairs = zip(columns, self._own, strict=True)
        alike = all(own or values.count(values[0]) == len(values) for values, own in pairs)
        return self._own if alike else super().varying(columns)

    def sql(self, slots: _Slots) -> str:
        into = f"INSERT INTO {slots.table} ({', '.join(self._names)})"
        return f"{into} SELECT * FROM {slots.given} WHERE {slots.allowed}{self._on_conflict}"


class Update(Statement):
    """The first column is the key."""

    def sql(self, slots: _Slots) -> str:
        changes = ", ".join(map(_assignment, self._names[1:], self.columns[1:], strict=True))
        where = f"{self._matching(slots)} AND {slots.allowed}"
        return f"UPDATE {slots.table} AS stored SET {changes} FROM {slots.given} WHERE {where}"


class Unchanged(Statement):
    """A condition: each key is stored with the given value beside it. With `lock`, it stays so until the commit."""

    def __init__(self, key: Column[Any], value: Column[Any], *, lock: bool) -> None:
        super().__init__([key, value])
        self._lock = lock

    def sql(self, slots: _Slots) -> str:
        key, value = self._names
        where = f"{self._matching(slots)} AND stored.{value} = given.{value}"
        lock = f" ORDER BY stored.{key} {slots.lock}" if self._lock else ""
        return (
            f"SELECT count(*) FROM (SELECT 1 FROM {slots.table} AS stored, {slots.given} WHERE {where}{lock}) AS same"
        )


Write = tuple[Statement, Rows]


class Commit(NamedTuple):
    """All of the writes, in no certain order, or none if a condition fails."""

    writes: Sequence[Write]
    conditions: Sequence[Write] = ()
    mixed: bool = False
    """Its statements have no rows, one or many in any combination. Postgres would keep a plan of half a megabyte
    for each, so they all go as arrays, empty or not."""


def run(connection: Connection, commit: Commit) -> bool:
    driver = connection.connection.driver_connection
    if not isinstance(driver, sqlite3.Connection):
        return await_(run_as_one(driver, commit))
    tests = ((_for_one_row(test), row) for test, rows in commit.conditions for row in rows)
    if not all(driver.execute(*test).fetchone()[0] for test in tests):
        return False
    with taken_keys:
        for statement, rows in commit.writes:
            if rows:
                driver.executemany(_for_one_row(statement), rows)
    return True


async def run_as_one(driver: Any, commit: Commit) -> bool:
    """`run`, on an asyncpg connection. It needs no transaction."""
    shape, arguments = [], list[Any]()
    for statement, rows in (*commit.conditions, *commit.writes):
        width = len(statement.columns)
        if commit.mixed:
            shape.append((statement, (True,) * width))
            arguments += zip(*rows, strict=True) if rows else [()] * width
        elif len(rows) == 1:
            shape.append((statement, (False,) * width))
            arguments += rows[0]
        elif rows:
            columns = list(zip(*rows, strict=True))
            varying = statement.varying(columns)
            shape.append((statement, varying))
            arguments += [values if varies else values[0] for values, varies in zip(columns, varying, strict=True)]
    with taken_keys:
        return not shape or bool(await driver.fetchval(_joined(*shape), *arguments))


@lru_cache
def _for_one_row(statement: Statement) -> str:
    return statement.sql(_Slots(statement.columns[0].table.name, _given(statement, ["?"] * len(statement.columns))))


@lru_cache(maxsize=512)
def _joined(*shape: tuple[Statement, tuple[bool, ...]]) -> str:
    """Each statement comes with which of its columns are arrays. Plain values cost both sides less."""
    numbers, tests, writes = count(1), ["true"], list[str]()
    for statement, arrays in shape:
        kinds = (column.type.compile(DIALECTS["postgresql"]).partition(" COLLATE")[0] for column in statement.columns)
        values = [f"${next(numbers)}::{kind}{'[]' if array else ''}" for kind, array in zip(kinds, arrays, strict=True)]
        given = _given(statement, [f"unnest({v})" if array else v for v, array in zip(values, arrays, strict=True)])
        table, keys = statement.columns[0].table.fullname, values[0] if arrays[0] else None
        sql = statement.sql(_Slots(table, given, "(TABLE allowed)", keys, "FOR UPDATE OF stored"))
        if isinstance(statement, Unchanged):
            tests.append(f"({sql}) = {f'cardinality({keys})' if keys else 1}")
        else:
            writes.append(f", write_{len(writes)} AS ({sql})")
    return f"WITH allowed AS MATERIALIZED (SELECT {' AND '.join(tests)}){''.join(writes)} TABLE allowed"


def _given(statement: Statement, values: list[str]) -> str:
    named = (f'{value} AS "{column.name}"' for value, column in zip(values, statement.columns, strict=True))
    return f"(SELECT {', '.join(named)}) AS given"


def _assignment(name: str, column: Column[Any]) -> str:
    if not isinstance(column.type, Json):
        return f"{name} = given.{name}"
    # Postgres stores a large value again whenever it is given one, and shares it only if it is the row's own.
    return f"{name} = CASE WHEN stored.{name} = given.{name} THEN stored.{name} ELSE given.{name} END"
