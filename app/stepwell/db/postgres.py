"""Postgres, on held asyncpg connections.

Taking a connection from SQLAlchemy's pool and opening its transaction costs four times what a statement does,
so connections stay checked out, in autocommit, and BEGIN and COMMIT go straight to the driver. Operations
run in a greenlet, as under `run_sync`, whose module would load the whole ORM.
"""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import asyncpg
from sqlalchemy import Connection, Engine, NullPool, create_engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.util import greenlet_spawn

from stepwell.db import bulk
from stepwell.db.database import Database, DatabaseError, DatabaseUnavailable, Operation
from stepwell.db.portal import Portal

CONNECT_SECONDS = 5
GRACE_SECONDS = 0.25
KEEPALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 2, "TCP_USER_TIMEOUT": 15_000}
# Writes go by key, and planning each costs more than running it. A kept plan must suit a table that has grown.
PLANNING = ("plan_cache_mode = force_generic_plan", "enable_seqscan = off", "jit = off")
# A frozen process must not keep its row locks. All LOCAL, because a pooler lends the session to others afterwards.
BEGIN = "; SET LOCAL ".join(["BEGIN", "idle_in_transaction_session_timeout = 4000", *PLANNING])
# A statement that is its own transaction would commit after any wait, even if its sender had died meanwhile.
LONE_WRITES = "; ".join(f"SET {setting}" for setting in ("lock_timeout = 1000", *PLANNING))


class PostgresDatabase(Database):
    dialect = "postgresql"
    shared = True

    def __init__(self, url: str, pool_size: int) -> None:
        self.portal = Portal()
        address, _, query = url.partition("?")
        options = dict(parse_qsl(query))
        self._timeout = float(options.pop("connect_timeout", CONNECT_SECONDS))
        if "ssl" in options:
            options["sslmode"] = options.pop("ssl")
        self._dsn = f"{address}?{urlencode(options)}" if options else address
        self.name = "postgresql://" + url.rpartition("@")[2].removeprefix("postgresql://").partition("?")[0]
        self._pool_size = pool_size
        self._pools: dict[tuple[asyncio.AbstractEventLoop, bool], _Pool] = {}
        self._engine: Engine | None = None
        self.behind_pooler = False
        """Known once connected. A pooler passes on neither prepared statements nor notifications."""

    async def read[**P, T](self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(lambda held: greenlet_spawn(lambda: operation(held.connection, *args, **kwargs)))

    async def write[**P, T](self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(lambda held: held.transact(lambda connection: operation(connection, *args, **kwargs)))

    async def write_if(self, commit: bulk.Commit) -> bool:
        """In one round trip, on a connection whose session is set up for it. A pooler lends no session."""
        if self._engine is None or self.behind_pooler:
            return await super().write_if(commit)
        pool = await self._pool(for_lone_writes=True)
        async with pool.room:
            return await self._run_on(pool, lambda held: held.write_alone(commit))

    async def connect(self) -> asyncpg.Connection:
        """A driver connection that belongs to the caller."""
        cache = 0 if self.behind_pooler else 500
        try:
            urlsplit(self._dsn).port  # noqa: B018 - raises for a password that swallowed the host
            connection = await asyncpg.connect(
                self._dsn, timeout=self._timeout, statement_cache_size=cache, max_cacheable_statement_size=0
            )
        except ValueError:
            # The driver's message may quote part of the password.
            raise DatabaseError("The database URL is malformed. Percent-encode / ? # and @ in a password.") from None
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            raise self._unavailable(error) from None
        _notice_silence(connection._transport.get_extra_info("socket"))
        return connection

    async def close(self) -> None:
        here = asyncio.get_running_loop()
        for (loop, _), pool in list(self._pools.items()):
            if loop is here:
                await pool.close()
            elif loop.is_running():
                await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(pool.close(), loop))
        self._pools.clear()

    async def _run[T](self, work: Callable[[_Held], Awaitable[T]]) -> T:
        pool = await self._pool(for_lone_writes=False)
        await pool.room.acquire()
        running = asyncio.create_task(self._run_on(pool, work))
        running.add_done_callback(pool.leave)
        try:
            return await asyncio.shield(running)
        finally:
            pool.abandon(running)

    async def _run_on[T](self, pool: _Pool, work: Callable[[_Held], Awaitable[T]]) -> T:
        while True:
            reused = bool(pool.idle)
            held = pool.idle.pop() if reused else await self._hold(pool)
            held.committing = usable = False
            try:
                result, usable = await work(held), True
                return result
            except Exception as error:
                if usable := await held.recover():
                    raise
                if held.committing or not reused:
                    raise self._unavailable(error) from error
            finally:
                if usable:
                    pool.idle.append(held)
                else:
                    await held.discard()

    async def _pool(self, *, for_lone_writes: bool) -> _Pool:
        """A driver connection works only on the loop that made it."""
        key = (asyncio.get_running_loop(), for_lone_writes)
        if (pool := self._pools.get(key)) is None:
            self._pools = {old: other for old, other in self._pools.items() if not old[0].is_closed()}
            pool = self._pools[key] = _Pool(1 if for_lone_writes else self._pool_size)
            await anext(pool.lifetime)
        return pool

    async def _hold(self, pool: _Pool) -> _Held:
        try:
            self._engine = self._engine or await self._make_engine()
            connection = await greenlet_spawn(self._engine.connect)
        except (DBAPIError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            raise self._unavailable(error) from error
        return _Held(connection, connection.connection.driver_connection, pool)

    async def _make_engine(self) -> Engine:
        probe = await self.connect()
        try:
            # A pooler makes up the process id that it announces, since no one backend is ours.
            status = await probe.execute(f"SELECT WHERE pg_backend_pid() = {probe.get_server_pid()}")
        finally:
            probe.terminate()
        self.behind_pooler = status == "SELECT 0"

        def adapt() -> Any:
            dbapi: Any = engine.dialect.dbapi
            return dbapi.connect(
                async_creator_fn=self.connect,
                prepared_statement_cache_size=0 if self.behind_pooler else 500,
                prepared_statement_name_func=lambda: "" if self.behind_pooler else None,
            )

        engine = create_engine(
            "postgresql+asyncpg://",
            creator=adapt,
            poolclass=NullPool,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
        )
        return engine

    def _unavailable(self, error: BaseException) -> DatabaseUnavailable:
        cause = getattr(error, "orig", error)
        return DatabaseUnavailable(f"Cannot reach the database {self.name}: {str(cause) or type(cause).__name__}")


def _notice_silence(link: socket.socket) -> None:
    """By default, a connection that is cut without a reset hangs for a quarter of an hour."""
    if link.family in (socket.AF_INET, socket.AF_INET6):
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in KEEPALIVE.items():
            if hasattr(socket, name):
                link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


class _Pool:
    def __init__(self, size: int) -> None:
        self.room = asyncio.Semaphore(size)
        self.idle: list[_Held] = []
        self.abandoned: set[asyncio.Task[Any]] = set()
        self.lifetime = self._live()
        """An event loop closes its open generators before it ends, which is the last chance to close connections."""

    def abandon(self, operation: asyncio.Task[Any]) -> None:
        """Clients hang up all the time, and stopping an operation costs its connection. So it gets time to end."""
        if not operation.done():
            self.abandoned.add(operation)
            operation.get_loop().call_later(GRACE_SECONDS, operation.cancel)

    def leave(self, operation: asyncio.Task[Any]) -> None:
        self.room.release()
        self.abandoned.discard(operation)
        if not operation.cancelled():
            operation.exception()  # Its caller may have gone, and asyncio would report it as unheard.

    async def _live(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await self.close()

    async def close(self) -> None:
        if self.abandoned:
            await asyncio.wait(self.abandoned)
        while self.idle:
            await self.idle.pop().discard()


class _Held:
    def __init__(self, connection: Connection, driver: asyncpg.Connection, pool: _Pool) -> None:
        self.connection, self.driver, self._abandoned = connection, driver, pool.abandoned
        self.committing = self._set_up = False

    async def transact[T](self, work: Callable[[Connection], T]) -> T:
        await self.driver.execute(BEGIN)
        result = await greenlet_spawn(work, self.connection)
        if asyncio.current_task() in self._abandoned:
            raise DatabaseError("Its caller gave up, and may have written something newer since.")
        self.committing = True
        await self.driver.execute("COMMIT")
        return result

    async def write_alone(self, commit: bulk.Commit) -> bool:
        if not self._set_up:
            await self.driver.execute(LONE_WRITES)
            self._set_up = True
        self.committing = not self.driver.is_closed()
        try:
            return await bulk.run_as_one(self.driver, commit)
        except asyncpg.LockNotAvailableError:
            return False

    async def recover(self) -> bool:
        """Clean up after an error, and say whether the connection still works."""
        with contextlib.suppress(OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError):
            await self.driver.execute("ROLLBACK")
            return True
        return False

    async def discard(self) -> None:
        self.driver.terminate()
        await greenlet_spawn(self.connection.invalidate)
        await greenlet_spawn(self.connection.close)
