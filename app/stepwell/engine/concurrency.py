"""What lets one body of async code serve both the sync and the async API.

Under the sync API the engine's coroutines block where they would otherwise suspend, so `finish` runs one to its
end with a single `send`. A parameter named `blocking` says which of the two is in force.
"""

import asyncio
import os
import threading
import types
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import Context, copy_context
from queue import Empty, SimpleQueue
from typing import Any

type Work[T] = Coroutine[Any, Any, T]

_HAND_OVER = sentinel("_HAND_OVER")
_IDLE_SECONDS = 30


def finish[T](work: Work[T] | Generator[Any, Any, T]) -> T:
    """The result of a coroutine that never suspends."""
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise RuntimeError("Async code was reached under the sync API. Use ainvoke or astream.")


@types.coroutine
def in_context[T](context: Context, work: Work[T]) -> Generator[Any, Any, T]:
    """Await `work` with its own context variables, without the cost of an asyncio task."""
    step: Callable[[Any], Any] = work.send
    argument = None
    while True:
        try:
            waiting_for = context.run(step, argument)
        except StopIteration as done:
            result: T = done.value
            return result
        try:
            step, argument = work.send, (yield waiting_for)
        except BaseException as error:
            step, argument = work.throw, error


@types.coroutine
def hand_over() -> Generator[Any, Any]:
    """Give control to whoever is calling `until_hand_over`, so that it can deliver stream chunks."""
    yield _HAND_OVER


@types.coroutine
def until_hand_over(work: Work[Any], error: BaseException | None = None) -> Generator[Any, Any, bool]:
    """Continue `work`, raising `error` in it if given. True if it handed over, False if it ended."""
    step: Callable[[Any], Any] = work.throw if error else work.send
    argument = error
    while True:
        try:
            waiting_for = step(argument)
        except StopIteration:
            return False
        if waiting_for is _HAND_OVER:
            return True
        try:
            step, argument = work.send, (yield waiting_for)
        except BaseException as thrown:
            step, argument = work.throw, thrown


class Pool:
    """Threads that are reused while there is work. It has no size, so a blocked job never delays another."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._lock = threading.Lock()
        self._idle = 0

    def submit(self, job: Callable[[], object]) -> None:
        if not self._claim_idle():
            threading.Thread(target=self._serve, name="stepwell", daemon=True).start()
        self._jobs.put(job)

    def _claim_idle(self) -> bool:
        with self._lock:
            if not self._idle:
                return False
            self._idle -= 1
            return True

    def _serve(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=_IDLE_SECONDS)()
            except Empty:
                if self._claim_idle():
                    return
            else:
                with self._lock:
                    self._idle += 1


pool = Pool()
os.register_at_fork(after_in_child=pool.reset)


async def in_thread[T](function: Callable[..., T], *args: Any) -> T:
    """Call a blocking function from async code. If cancelled, this stops waiting; the call itself runs on."""
    loop, context = asyncio.get_running_loop(), copy_context()
    outcome: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def deliver(result: Any, error: BaseException | None) -> None:
        if not outcome.done():
            outcome.set_result((result, error))

    def job() -> None:
        result, error = None, None
        try:
            result = context.run(function, *args)
        except BaseException as raised:
            error = raised
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(deliver, result, error)

    pool.submit(job)
    result: T
    result, error = await outcome
    if error is not None:
        raise error
    return result


class Signal:
    """Wakes one waiter, sync or async, from any thread. The waiter looks for news after each wake."""

    def __init__(self, blocking: bool) -> None:
        self._raised = False
        self._loop = None if blocking else asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._tokens: SimpleQueue[None] = SimpleQueue()
        self._event = asyncio.Event()

    def set(self) -> None:
        if self._raised:
            return
        self._raised = True
        if self._loop is None:
            self._tokens.put(None)
        elif self._thread == threading.get_ident():
            self._event.set()
        else:
            with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
                self._loop.call_soon_threadsafe(self._event.set)

    async def wait(self, seconds: float | None = None) -> None:
        """Raises `TimeoutError` if the `seconds` pass first."""
        if self._loop is None:
            try:
                self._tokens.get(timeout=seconds)
            except Empty:
                raise TimeoutError from None
        else:
            await (self._event.wait() if seconds is None else asyncio.wait_for(self._event.wait(), seconds))
            self._event.clear()
        self._raised = False
