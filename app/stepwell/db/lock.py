"""One server to a SQLite file."""

from collections.abc import Iterator
from contextlib import contextmanager

lazy from filelock import FileLock, Timeout

from stepwell.db.database import Database, DatabaseError
from stepwell.db.sqlite import SqliteDatabase


@contextmanager
def sole_server(database: Database) -> Iterator[None]:
    """The system drops the lock when its process dies, so a restart never waits for it."""
    if not isinstance(database, SqliteDatabase) or database.path is None:
        yield
        return
    lock = FileLock(f"{database.path.resolve()}.lock", blocking=False, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise DatabaseError(
            f"Another stepwell server is using {database.name}. SQLite serves one process; several need Postgres."
        ) from None
    except OSError as error:
        raise DatabaseError(f"Cannot use the database {database.name}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()
