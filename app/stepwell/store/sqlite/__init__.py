"""The store on SQLite."""

from stepwell.store.sqlite.aio import AsyncSqliteStore
from stepwell.store.standalone import SyncStore

__all__ = ["AsyncSqliteStore", "SqliteStore"]


class SqliteStore(SyncStore):
    """Takes the path of a file, `:memory:`, or a connection made with `check_same_thread=False`."""
