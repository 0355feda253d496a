"""Column types that read back the same on both databases."""

import json
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import BigInteger, Boolean, ColumnElement, DateTime, Dialect, LargeBinary, TypeDecorator
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.types import TypeEngine

EPOCH = datetime.fromtimestamp(0, UTC)
MICROSECOND = timedelta(microseconds=1)
DIALECTS: dict[str, Dialect] = {"postgresql": postgresql.dialect(), "sqlite": sqlite.dialect()}  # type: ignore[no-untyped-call]

Converters = list[tuple[int, Callable[[Any], Any]]]
"""For the values of a row that need one, by position."""


class Instant(TypeDecorator[datetime]):
    """An aware datetime. SQLite has no such type, and holds microseconds."""

    impl = DateTime
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return dialect.type_descriptor(BigInteger() if dialect.name == "sqlite" else DateTime(timezone=True))

    def bind_processor(self, dialect: Dialect) -> Any:
        return (lambda at: at and (at - EPOCH) // MICROSECOND) if dialect.name == "sqlite" else None

    def result_processor(self, dialect: Dialect, coltype: object) -> Any:
        return (lambda n: None if n is None else EPOCH + n * MICROSECOND) if dialect.name == "sqlite" else None


class Json(TypeDecorator[Any]):
    """JSON as bytes, since JSONB refuses NUL and NaN and rewrites numbers."""

    impl = LargeBinary
    cache_ok = True

    def bind_processor(self, dialect: Dialect) -> Any:
        encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
        return lambda value: None if value is None else b"{}" if value == {} else encode(value).encode()

    def result_processor(self, dialect: Dialect, coltype: object) -> Any:
        decode = json.JSONDecoder().raw_decode
        return lambda data: None if data is None else {} if data == b"{}" else decode(data.decode())[0]


class Layout:
    """Turns a row of these columns into what a driver takes and gives, and back."""

    def __init__(self, columns: Iterable[ColumnElement[Any]]) -> None:
        columns = list(columns)
        self._readers = {name: readers_of(columns, dialect) for name, dialect in DIALECTS.items()}
        self._writers = {
            name: present(
                c.type.bind_processor(dialect) if isinstance(c.type, TypeDecorator) else None for c in columns
            )
            for name, dialect in DIALECTS.items()
        }

    def encode(self, dialect: str, row: Iterable[Any]) -> list[Any]:
        return convert(row, self._writers[dialect])

    def decode(self, dialect: str, row: Iterable[Any]) -> list[Any]:
        return convert(row, self._readers[dialect])


def readers_of(columns: Iterable[ColumnElement[Any]], dialect: Dialect) -> Converters:
    kinds = (column.type.dialect_impl(dialect) for column in columns)
    return present(k.result_processor(dialect, None) if isinstance(k, TypeDecorator | Boolean) else None for k in kinds)


def present(converters: Iterable[Callable[[Any], Any] | None]) -> Converters:
    return [(index, converter) for index, converter in enumerate(converters) if converter]


def convert(row: Iterable[Any], converters: Converters) -> list[Any]:
    values = list(row)
    for index, converter in converters:
        if values[index] is not None:
            values[index] = converter(values[index])
    return values
