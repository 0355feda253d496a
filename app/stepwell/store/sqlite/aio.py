"""The store on SQLite, for async programs."""

from stepwell.store.standalone import AsyncStore


class AsyncSqliteStore(AsyncStore):
    """`SqliteStore`, opened with `async with`, and with an awaitable `setup` and `sweep_ttl`."""
