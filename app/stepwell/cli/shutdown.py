"""Leaving without failing a run or misleading a client.

1. Readiness fails, steps in flight finish, and their runs are handed on. Requests are still answered.
2. The port closes. Clients that follow a run get the rest of it, as long as other processes can produce it.
3. Replies that are still open are broken off. A clean end would say that the run is over; a broken connection
   makes a client rejoin at the reply's `Location`.
"""

import asyncio
import atexit
import contextlib
import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from stepwell.runs.server import Server

log = logging.getLogger(__name__)
LAME_DUCK_SECONDS = 1
"""Behind a balancer, kept-alive connections are asked to close before any is closed under its client."""
LATECOMER_SECONDS = 1
"""From then the port is closed, and a connection that was just accepted still has this long to send its request."""
LOOK_SECONDS = 0.05
EXIT_SECONDS = 2


class GracefulServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, server: Server) -> None:
        options: dict[str, Any] = {"access_log": False, "server_header": False, "timeout_keep_alive": 75}
        options["ws"] = "auto" if server.project.http.app else "none"  # Only a project's own routes use WebSockets.
        super().__init__(uvicorn.Config(app, lifespan="off", log_config=None, **options))
        self._server = server
        self._told_to_stop = False

    def catch_signals(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn's handler would close the port at once, and have every stream end as if its run had."""
        yield

    def _on_signal(self, number: int, _: object) -> None:
        if self._told_to_stop and number == signal.SIGINT:
            os._exit(128 + number)  # To the runs this is a crash, which they survive.
        self._told_to_stop = True

    async def on_tick(self, counter: int) -> bool:
        await super().on_tick(counter)
        supervisor = multiprocessing.parent_process()
        return self._told_to_stop or (supervisor is not None and not supervisor.is_alive())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        server = self._server
        deadline = time.monotonic() + server.settings.drain_seconds
        log.info("Stopping once the steps in flight have finished. Press Ctrl-C again to stop at once.")
        await server.drain()
        self.config.timeout_lame_duck = LAME_DUCK_SECONDS + LATECOMER_SECONDS if server.cluster.others else 0
        closing = asyncio.create_task(super().shutdown(sockets))
        if server.cluster.others:
            await asyncio.sleep(LAME_DUCK_SECONDS)
            for listener in self.servers:
                listener.close()
            await asyncio.sleep(LATECOMER_SECONDS)
        await asyncio.wait([closing], timeout=4 * LOOK_SECONDS)
        while not closing.done() and time.monotonic() < deadline and self._replies_can_finish():
            await asyncio.sleep(LOOK_SECONDS)
        logging.getLogger("uvicorn.error").addFilter(_is_not_cancellation)
        for request in self.server_state.tasks:
            request.cancel()
        await asyncio.wait([closing], timeout=EXIT_SECONDS)
        closing.cancel()

    def exit_soon(self) -> None:
        """Python would wait for a sync node that was cut short, however long it takes."""

        def leave() -> None:
            atexit._run_exitfuncs()  # They flush logs and traces.
            os._exit(0)

        timer = threading.Timer(EXIT_SECONDS, leave)
        timer.daemon = True
        timer.start()
        atexit.register(timer.cancel)

    def _replies_can_finish(self) -> bool:
        if self._server.cluster.others and self._server.hub.following_runs:
            return True
        cycles = (getattr(connection, "cycle", None) for connection in self.server_state.connections)
        return any(cycle and not cycle.response_started for cycle in cycles)


def _is_not_cancellation(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))
