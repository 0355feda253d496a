"""Write logic once and offer it to both the sync and the async API.

The logic is a coroutine that makes every call that may wait through a `Caller`. The async API awaits it. The
sync API hands it a caller that blocks instead of suspending, so it finishes in one `send`, with no event loop.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from concurrent import futures
from dataclasses import dataclass
from typing import Any, cast

from stepwell.engine.concurrency import finish, in_thread

type Logic[T] = Callable[..., Coroutine[Any, Any, T]]


@dataclass(frozen=True)
class Caller:
    """Makes calls in the manner of the API that is being served."""

    blocking: bool

    async def call[T](
        self, sync: Callable[..., T], async_: Callable[..., Awaitable[T]], *args: Any, **kwargs: Any
    ) -> T:
        """Call whichever form of a function suits."""
        return sync(*args, **kwargs) if self.blocking else await async_(*args, **kwargs)

    async def handle(self, handler: Callable[..., Any], *args: Any) -> Any:
        """Call a function that came from the same API, and so already has the right form."""
        return await self.call(handler, handler, *args)

    async def offload[T](self, sync: Callable[..., T], *args: Any) -> T:
        """Call a function that has only a sync form, without holding up an event loop."""
        return sync(*args) if self.blocking else await in_thread(sync, *args)

    def expose(self, logic: Logic[Any]) -> Callable[..., Any]:
        """Give logic the form that users of this API expect of a handler."""
        return (lambda *args: finish(logic(*args))) if self.blocking else logic


BLOCKING = Caller(blocking=True)
AWAITING = Caller(blocking=False)


def both_forms[T](method: Logic[T]) -> tuple[Callable[..., T], Logic[T]]:
    """Make a sync and an async method from `async def method(self, caller, ...)`."""

    def sync(self: object, *args: Any, **kwargs: Any) -> T:
        return finish(method(self, BLOCKING, *args, **kwargs))

    async def async_(self: object, *args: Any, **kwargs: Any) -> T:
        return await method(self, AWAITING, *args, **kwargs)

    return sync, async_


async def wrap_in_thread[T](wrapper: Callable[..., T], request: Any, handler: Callable[[Any], Awaitable[Any]]) -> T:
    """Run a sync wrapper around an async handler: the wrapper on a thread, the handler back on this loop."""
    loop = asyncio.get_running_loop()
    running: set[asyncio.Task[Any]] = set()
    abandoned = False

    async def serve(inner: Any) -> Any:
        if abandoned:
            raise asyncio.CancelledError
        running.add(cast(asyncio.Task[Any], asyncio.current_task()))
        return await handler(inner)

    def blocking_handler(inner: Any) -> Any:
        # asyncio's CancelledError is no Exception, so a wrapper that retries cannot swallow it.
        if abandoned:
            raise asyncio.CancelledError
        try:
            return asyncio.run_coroutine_threadsafe(serve(inner), loop).result()
        except futures.CancelledError:
            raise asyncio.CancelledError from None

    try:
        return await in_thread(wrapper, request, blocking_handler)
    finally:
        abandoned = True
        if unfinished := [task for task in running if task.cancel()]:
            await asyncio.wait(unfinished)
