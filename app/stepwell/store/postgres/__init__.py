"""The store on Postgres."""

from stepwell.store.postgres.aio import AsyncPostgresStore
from stepwell.store.standalone import PoolConfig, SyncStore

__all__ = ["AsyncPostgresStore", "PoolConfig", "PostgresStore"]


class PostgresStore(SyncStore):
    """Takes a `postgresql://` URL, or a psycopg connection or pool."""
