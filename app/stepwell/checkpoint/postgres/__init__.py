"""Threads in Postgres."""

from stepwell.checkpoint.connected import SyncConnected


class PostgresSaver(SyncConnected):
    """Open it with `with PostgresSaver.from_conn_string(url)`, or give it a psycopg connection or pool."""
