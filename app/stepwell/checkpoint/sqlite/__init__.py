"""Threads in a SQLite file."""

from stepwell.checkpoint.connected import SyncConnected


class SqliteSaver(SyncConnected):
    """Open it with `from_conn_string(path)`, or give it a connection made with `check_same_thread=False`."""
