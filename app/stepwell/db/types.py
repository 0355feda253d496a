"""Column types that read back the same on both databases."""

import json
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import BigInteger, DateTime, Dialect, LargeBinary, TypeDecorator
from sqlalchemy.types import TypeEngine

EPOCH = datetime.fromtimestamp(0, UTC)
MICROSECOND = timedelta(microseconds=1)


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
        return lambda data: None if data is None else decode(data.decode())[0]
