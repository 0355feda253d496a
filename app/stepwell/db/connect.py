"""From a URL to a database."""

from stepwell.db.database import Database, DatabaseError
lazy from stepwell.db.postgres import PostgresDatabase
lazy from stepwell.db.sqlite import SqliteDatabase


def open_database(url: str, *, pool_size: int = 10) -> Database:
    """Nothing connects until the database is used. A bare path, or ":memory:", means SQLite."""
    scheme, separator, rest = url.strip().partition("://")
    dialect = scheme.partition("+")[0].lower() if separator else "sqlite"
    if dialect == "sqlite":
        return SqliteDatabase((rest.removeprefix("/") or ":memory:") if separator else url)
    if dialect in ("postgres", "postgresql"):
        return PostgresDatabase(f"postgresql://{rest}", pool_size)
    raise DatabaseError(f"A database URL starts with postgresql:// or sqlite:///, not with {scheme}://")
