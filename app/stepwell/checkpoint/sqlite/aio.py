"""Threads in a SQLite file, opened from async code."""

from stepwell.checkpoint.connected import AsyncConnected


class AsyncSqliteSaver(AsyncConnected):
    """Open it with `async with AsyncSqliteSaver.from_conn_string(path)`, or give it an aiosqlite connection."""
