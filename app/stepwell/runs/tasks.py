"""Background tasks with an owner."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context
from typing import Any, Self

from stepwell.db import DatabaseUnavailable

log = logging.getLogger(__name__)


class Bell:
    """Wakes one waiter. A ring while nobody waits is kept for the next wait."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()
        self.ring = self._rung.set

    async def wait(self, seconds: float | None = None) -> None:
        timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, self.ring)
        try:
            await self._rung.wait()
        finally:
            self._rung.clear()
            if timer:
                timer.cancel()


class Tasks:
    """Unlike a task group, one task's failure is logged and spares the rest. Leaving the block cancels them all."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[Any]:
        # An empty context, so that nothing of the request that happened to start it lives on.
        task = asyncio.create_task(work, context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def repeat(self, chore: Callable[[], Awaitable[object]], seconds: float | None, bell: Bell | None = None) -> None:
        """At once, and then after each pause, which the bell cuts short."""
        self.start(_repeat(chore, seconds, bell or Bell()))

    async def wait(self, seconds: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)

    async def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.wait(2)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.cancel()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            _report(error)


async def _repeat(chore: Callable[[], Awaitable[object]], seconds: float | None, bell: Bell) -> None:
    while True:
        try:
            await chore()
        except Exception as error:
            _report(error)
        await bell.wait(seconds)


def _report(error: BaseException) -> None:
    if isinstance(error, DatabaseUnavailable):
        log.debug("%s", error)  # The heartbeat reports an outage, once.
    else:
        log.error("A background task failed", exc_info=error)
