"""The cache in a SQLite file."""

import os
from typing import Any

from stepwell.cache.base import Serializer
from stepwell.cache.sql import SqlCache
from stepwell.db.sqlite import SqliteDatabase

__all__ = ["SqliteCache"]


class SqliteCache[ValueT = Any](SqlCache[ValueT]):
    def __init__(self, *, path: str | os.PathLike[str], serde: Serializer | None = None) -> None:
        super().__init__(SqliteDatabase(os.fspath(path)), serde=serde)

    def close(self) -> None:
        self.database.portal.run_last(self.database.close())
