"""Statements for hot paths: written in SQLAlchemy, compiled once, and then given straight to the driver.

`Connection.execute` spends more on each call than the driver and the database together.
"""

import re
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

from sqlalchemy import Boolean, ClauseElement, Connection, TypeDecorator
from sqlalchemy.exc import IntegrityError
from sqlalchemy.util import await_

Parameters = Mapping[str, Any]
Converters = list[tuple[int, Callable[[Any], Any]]]
UNIQUE_VIOLATION = "23505"
MOST_TOGETHER = 12


class Prepared:
    """Every call must pass the same parameter names. Lists go through `among`, since IN cannot be compiled once."""

    def __init__(self, statement: ClauseElement) -> None:
        self._statement = statement
        self._compiled: dict[str, _Compiled] = {}

    def rows(self, connection: Connection, **parameters: Any) -> list[tuple[Any, ...]]:
        compiled, driver = self._on(connection, parameters)
        if isinstance(driver, sqlite3.Connection):
            found = driver.execute(compiled.sql, compiled.arguments(parameters)).fetchall()
        else:
            found = await_(driver.fetch(compiled.sql, *compiled.arguments(parameters)))
        return [tuple(_convert(row, compiled.readers)) for row in found]

    def run(self, connection: Connection, batch: Sequence[Parameters]) -> None:
        """Once for each item of the batch, in one round trip."""
        if not batch:
            return
        compiled, driver = self._on(connection, batch[0])
        _execute(driver, compiled.sql, [compiled.arguments(parameters) for parameters in batch])

    def _on(self, connection: Connection, parameters: Parameters) -> tuple["_Compiled", Any]:
        name = connection.dialect.name
        if name not in self._compiled:
            self._compiled[name] = _Compiled(self._statement, connection, list(parameters))
        return self._compiled[name], connection.connection.driver_connection


Write = tuple[Prepared, Sequence[Parameters]]


def run_together(connection: Connection, writes: Sequence[Write]) -> None:
    """Writes that may happen in any order. On Postgres a few rows share one statement, and so one round trip."""
    if connection.dialect.name != "postgresql" or not 1 < sum(len(batch) for _, batch in writes) <= MOST_TOGETHER:
        for statement, batch in writes:
            statement.run(connection, batch)
        return
    parts, arguments = [], []
    for statement, batch in writes:
        for parameters in batch:
            compiled, driver = statement._on(connection, parameters)
            parts.append(compiled)
            arguments += compiled.arguments(parameters)
    _execute(driver, _joined(*parts), [arguments])


@lru_cache(maxsize=256)
def _joined(*parts: "_Compiled") -> str:
    numbered, offset = [], 0
    for index, part in enumerate(parts):
        pieces = re.split(r"(?<=\$)(\d+)", part.sql)
        pieces[1::2] = [str(int(number) + offset) for number in pieces[1::2]]
        numbered.append(f"write_{index} AS ({''.join(pieces)})")
        offset += part.width
    return f"WITH {', '.join(numbered)} SELECT"


def _execute(driver: Any, sql: str, arguments: list[list[Any]]) -> None:
    try:
        if isinstance(driver, sqlite3.Connection):
            driver.executemany(sql, arguments)
        else:
            await_(driver.executemany(sql, arguments))
    except Exception as error:
        if isinstance(error, sqlite3.IntegrityError) or getattr(error, "sqlstate", None) == UNIQUE_VIOLATION:
            raise IntegrityError(sql, None, error) from error
        raise


class _Compiled:
    def __init__(self, statement: Any, connection: Connection, given: list[str]) -> None:
        dialect, schemas = connection.dialect, connection.get_execution_options().get("schema_translate_map")
        compiled = statement.compile(
            dialect=dialect, column_keys=given, schema_translate_map=schemas, render_schema_translate=bool(schemas)
        )
        names = compiled.positiontup
        self.sql: str = compiled.string
        self.width = len(names)
        self._constants = {name: value for name, value in compiled.params.items() if name not in given}
        self._pick = itemgetter(*names) if len(names) > 1 else lambda values: [values[name] for name in names]
        self._writers = _present(
            compiled.binds[name].type.dialect_impl(dialect).bind_processor(dialect) for name in names
        )
        types = [column.type.dialect_impl(dialect) for column in getattr(statement, "selected_columns", ())]
        self.readers = _present(
            kind.result_processor(dialect, None) if isinstance(kind, TypeDecorator | Boolean) else None
            for kind in types
        )

    def arguments(self, parameters: Parameters) -> list[Any]:
        return _convert(self._pick({**self._constants, **parameters} if self._constants else parameters), self._writers)


def _present(converters: Iterable[Callable[[Any], Any] | None]) -> Converters:
    return [(index, convert) for index, convert in enumerate(converters) if convert]


def _convert(row: Iterable[Any], converters: Converters) -> list[Any]:
    values = list(row)
    for index, convert in converters:
        if values[index] is not None:
            values[index] = convert(values[index])
    return values
