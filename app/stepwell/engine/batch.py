"""Runs jobs side by side, on as few threads or asyncio tasks as keeps them from waiting for each other.

Jobs wait in one queue. A lane takes them one after another, and before each makes sure that a spare lane is
starting. Quick jobs are all done by the first lane; as soon as one blocks, the spare takes over and starts more.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import copy_context
from time import monotonic

from stepwell.engine.concurrency import Signal, Work, finish, in_context, in_thread, pool

MAX_THREADS = 64
"""How many sync jobs of one batch run at once, unless `max_concurrency` says otherwise."""


class Batch[Job]:
    """`work(job, blocking)` records the job's outcome, and returns False if the others should stop.

    Under the async API, `is_sync(job)` says that a job belongs on a thread.
    """

    def __init__(
        self,
        jobs: Sequence[Job],
        work: Callable[[Job, bool], Work[bool]],
        is_sync: Callable[[Job], bool],
        *,
        blocking: bool,
        limit: int | None,
        signal: Signal | None = None,
    ) -> None:
        self.signal = signal or Signal(blocking)
        self.left = len(jobs)
        self._queue = deque(jobs)
        self._work, self._is_sync, self._blocking = work, is_sync, blocking
        self._context = copy_context()
        self._lock = threading.Lock()
        async_jobs = 0 if blocking else len(jobs) - sum(map(is_sync, jobs))
        self._threaded = not async_jobs
        self._width = limit or MAX_THREADS + async_jobs
        self._beyond_width = max(0, len(jobs) - self._width)
        self._lanes = self._starting = 0
        self._async_lanes: list[asyncio.Task[None]] = []
        self._cancellable: set[asyncio.Task[None] | None] = set()
        self._stopping = False
        self._crash: BaseException | None = None

    async def run(self, attend: Callable[[], Work[None]] | None = None, timeout: float | None = None) -> None:
        """Wait for the jobs, awaiting `attend` whenever there is news and some are still running."""
        if not self.left:
            return
        deadline = timeout and monotonic() + timeout
        try:
            if self._blocking and attend is None:
                self._lanes = self._starting = 1
                self._thread_lane()
            else:
                self._spawn(1)
            while self.left:
                await self.signal.wait(deadline and max(0, deadline - monotonic()))
                if self._stopping and not self._queue:
                    self._cancel_running()
                if attend and self.left:
                    await attend()
        except BaseException as error:
            await self._abandon(wait=not isinstance(error, KeyboardInterrupt | TimeoutError))
            raise
        if self._crash is not None:
            raise self._crash

    def _cancel_running(self) -> None:
        while self._cancellable:
            if lane := self._cancellable.pop():
                lane.cancel()

    async def _abandon(self, wait: bool) -> None:
        with self._lock:
            self._drop(len(self._queue))
        for lane in self._async_lanes:
            lane.cancel()
        if self._async_lanes:
            await asyncio.wait(self._async_lanes)
        while wait and self._blocking and self.left:
            await self.signal.wait()

    def _drop(self, count: int) -> None:
        for _ in range(min(count, len(self._queue))):
            self._queue.pop()
            self.left -= 1

    def _spawn(self, count: int) -> None:
        self._lanes += count
        self._starting += count
        for _ in range(count):
            if self._threaded:
                pool.submit(self._thread_lane)
            else:
                self._async_lanes.append(asyncio.create_task(self._async_lane()))

    def _take(self, first: bool) -> Job | None:
        with self._lock:
            self._starting -= first
            if not self._queue:
                return None
            job = self._queue.popleft()
            if not self._starting:
                self._spawn(min(len(self._queue), self._lanes, self._width - self._lanes))
            return job

    def _ended(self, carry_on: bool) -> None:
        with self._lock:
            self.left -= 1
            if not carry_on and not self._stopping:
                # The first `width` jobs count as having started together, whichever lane got to them first.
                self._stopping = True
                self._drop(len(self._queue) if self._crash else self._beyond_width)
        self.signal.set()

    def _thread_lane(self) -> None:
        job = self._take(True)
        while job is not None:
            carry_on = False
            try:
                carry_on = self._context.copy().run(finish, self._work(job, True))
            except BaseException as error:
                self._crash = self._crash or error
            self._ended(carry_on)
            job = self._take(False)

    async def _async_lane(self) -> None:
        lane = asyncio.current_task()
        job = self._take(True)
        while job is not None:
            carry_on = False
            try:
                if self._is_sync(job):
                    carry_on = await in_thread(finish, self._work(job, True))
                else:
                    self._cancellable.add(lane)
                    if self._stopping:
                        self.signal.set()
                    carry_on = await in_context(self._context.copy(), self._work(job, False))
            except asyncio.CancelledError:
                pass  # The queue is empty by now, so the lane ends.
            except BaseException as error:
                self._crash = self._crash or error
            self._cancellable.discard(lane)
            self._ended(carry_on)
            job = self._take(False)
