"""Group commit: whatever arrives while one transaction is in flight shares the next."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context

from stepwell.db.database import DatabaseUnavailable

BATCH_ITEMS = 500
BATCH_BYTES = 8 << 20


class Batcher[Item, Result]:
    """Feeds items, in order, to a function that handles many at once. Use it from one event loop.

    `handle` gives a result for each item; an exception among them is raised to that item's caller alone.
    """

    def __init__(self, handle: Callable[[Sequence[Item]], Awaitable[Sequence[Result | Exception]]]) -> None:
        self._handle = handle
        self._waiting: deque[tuple[Item, asyncio.Future[Result], int]] = deque()
        self._task: asyncio.Task[None] | None = None

    def submit(self, item: Item, size: int = 0) -> asyncio.Future[Result]:
        """The item is handled even if its caller stops waiting."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self._waiting.append((item, future, size))
        if self._task is None or self._task.done():
            self._task = loop.create_task(self._work(), context=Context())
        return future

    async def drain(self) -> None:
        if self._task and not self._task.done():
            await asyncio.shield(self._task)

    async def _work(self) -> None:
        while self._waiting:
            items, futures, total = list[Item](), [], 0
            while self._waiting and len(items) < BATCH_ITEMS and total < BATCH_BYTES:
                item, future, size = self._waiting.popleft()
                items.append(item)
                futures.append(future)
                total += size
            for future, result in zip(futures, await self._attempt(items), strict=True):
                if future.cancelled():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)

    async def _attempt(self, items: Sequence[Item]) -> Sequence[Result | Exception]:
        try:
            return await self._handle(items)
        except Exception as error:
            if len(items) == 1 or isinstance(error, DatabaseUnavailable):
                return [error] * len(items)
        # One bad item must not fail the rest: halve the batch until it stands alone.
        middle = len(items) // 2
        return [*await self._attempt(items[:middle]), *await self._attempt(items[middle:])]
