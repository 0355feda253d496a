"""Threads in Postgres, opened from async code."""

from stepwell.checkpoint.connected import AsyncConnected


class AsyncPostgresSaver(AsyncConnected):
    """Open it with `async with AsyncPostgresSaver.from_conn_string(url)`, or give it a psycopg connection or pool."""
