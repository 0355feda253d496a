"""What the rest of stepwell knows of a database.

An operation is a plain function over a SQLAlchemy `Connection`, written once for both dialects.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Concatenate

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from stepwell.db import bulk
from stepwell.db.portal import Portal
lazy from stepwell.db import migrate

type Operation[**P, T] = Callable[Concatenate[Connection, P], T]


class DatabaseError(Exception):
    """The database cannot be used as it is configured. The message holds no password."""


class DatabaseUnavailable(DatabaseError, ConnectionError):
    """The database did not answer. A write that was being committed may or may not have been."""


class Database(ABC):
    """Async methods work on any event loop, and `portal` runs them for sync callers."""

    name: str
    """The address without its password, for messages."""
    dialect: str
    shared: bool
    """Whether several server processes may use it at once."""
    portal: Portal
    _migrated = False

    @abstractmethod
    async def read[**P, T](self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run an operation that writes nothing. Its statements may see different commits."""

    @abstractmethod
    async def write[**P, T](self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run an operation in a transaction. It is run again if a stale connection fails before the commit."""

    async def write_if(self, commit: bulk.Commit) -> bool:
        """False if nothing was written, as when a condition fails."""
        return await self.write(bulk.run, commit)

    @abstractmethod
    async def close(self) -> None: ...

    async def migrate(self) -> None:
        """Create or upgrade the tables. It is safe to call at any time, from any number of processes."""
        if self._migrated:
            return
        try:
            if not await self.read(migrate.is_current):
                await self.write(migrate.upgrade)
        except DBAPIError as error:
            raise DatabaseError(f"Cannot set up the tables in {self.name}: {error.orig}") from error
        self._migrated = True
