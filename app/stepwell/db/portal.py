"""Sync access to async code."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any


class Portal:
    """An event loop on a thread of its own, started on first use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def start[T](self, work: Coroutine[Any, Any, T]) -> Future[T]:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_serve, args=[self._loop], name="stepwell-portal", daemon=True).start()
            return asyncio.run_coroutine_threadsafe(work, self._loop)

    def call[T](self, work: Coroutine[Any, Any, T]) -> T:
        return self.start(work).result()

    def run_last(self, work: Coroutine[Any, Any, None]) -> None:
        """Call `work`, then end the thread."""
        try:
            self.call(work)
        finally:
            self.close()

    def close(self) -> None:
        with self._lock:
            if self._loop is not None:
                self._loop.call_soon_threadsafe(self._loop.stop)
                self._loop = None


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.get_loop().run_forever()
