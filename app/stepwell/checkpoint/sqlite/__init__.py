"""Threads in a SQLite file."""

import sqlite3

from stepwell.checkpoint.connected import SyncConnected
from stepwell.db import Database
from stepwell.db.sqlite import SqliteDatabase


class SqliteSaver(SyncConnected):
    """Open it with `from_conn_string(path)`, or give it a connection made with `check_same_thread=False`."""

    def __init__(self, conn: sqlite3.Connection | Database) -> None:
        if isinstance(conn, sqlite3.Connection):
            super().__init__(SqliteDatabase(conn))
            self.setup()
        else:
            super().__init__(conn)
