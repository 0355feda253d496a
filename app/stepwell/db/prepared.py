"""Statements for hot paths: written in SQLAlchemy, compiled once, and then given straight to the driver.

`Connection.execute` spends more on each call than the driver and the database together.
"""

import sqlite3
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

from sqlalchemy import ClauseElement, Connection
from sqlalchemy.exc import IntegrityError
from sqlalchemy.util import await_

from stepwell.db.types import convert, present, readers_of

Parameters = Mapping[str, Any]
UNIQUE_VIOLATION = "23505"


class Prepared:
    """Every call must pass the same parameter names. Lists go through `among`, since IN cannot be compiled once."""

    def __init__(self, statement: ClauseElement) -> None:
        self._statement = statement
        self._compiled: dict[str, _Compiled] = {}

    def rows(self, connection: Connection, **parameters: Any) -> list[tuple[Any, ...]]:
        found, readers = self.encoded_rows(connection, **parameters), self._compiled[connection.dialect.name].readers
        return [tuple(convert(row, readers)) for row in found]

    def encoded_rows(self, connection: Connection, **parameters: Any) -> Sequence[Sequence[Any]]:
        """As the driver gives them."""
        compiled, driver = self._on(connection, parameters)
        if isinstance(driver, sqlite3.Connection):
            return driver.execute(compiled.sql, compiled.arguments(parameters)).fetchall()
        found: Sequence[Sequence[Any]] = await_(driver.fetch(compiled.sql, *compiled.arguments(parameters)))
        return found

    def run(self, connection: Connection, batch: Sequence[Parameters]) -> None:
        """Once for each item of the batch, in one round trip."""
        if not batch:
            return
        compiled, driver = self._on(connection, batch[0])
        with taken_keys:
            done = driver.executemany(compiled.sql, [compiled.arguments(parameters) for parameters in batch])
            if not isinstance(driver, sqlite3.Connection):
                await_(done)

    def _on(self, connection: Connection, parameters: Parameters) -> tuple[_Compiled, Any]:
        name = connection.dialect.name
        if name not in self._compiled:
            self._compiled[name] = _Compiled(self._statement, connection, list(parameters))
        return self._compiled[name], connection.connection.driver_connection


class _TakenKeys:
    """Raises either driver's error for a key that is taken as SQLAlchemy's."""

    def __enter__(self) -> None: ...

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error and (isinstance(error, sqlite3.IntegrityError) or getattr(error, "sqlstate", "") == UNIQUE_VIOLATION):
            raise IntegrityError(None, None, error) from error


taken_keys = _TakenKeys()


class _Compiled:
    def __init__(self, statement: Any, connection: Connection, given: list[str]) -> None:
        dialect, schemas = connection.dialect, connection.get_execution_options().get("schema_translate_map")
        compiled = statement.compile(
            dialect=dialect, column_keys=given, schema_translate_map=schemas, render_schema_translate=bool(schemas)
        )
        names = compiled.positiontup
        self.sql: str = compiled.string
        self._constants = {name: value for name, value in compiled.params.items() if name not in given}
        self._pick = itemgetter(*names) if len(names) > 1 else lambda values: [values[name] for name in names]
        kinds = (compiled.binds[name].type.dialect_impl(dialect) for name in names)
        self._writers = present(kind.bind_processor(dialect) for kind in kinds)
        self.readers = readers_of(getattr(statement, "selected_columns", ()), dialect)

    def arguments(self, parameters: Parameters) -> list[Any]:
        return convert(self._pick({**self._constants, **parameters} if self._constants else parameters), self._writers)
