"""The store on Postgres, for async programs."""

from stepwell.store.standalone import AsyncStore


class AsyncPostgresStore(AsyncStore):
    """`PostgresStore`, opened with `async with`, and with an awaitable `setup` and `sweep_ttl`."""
