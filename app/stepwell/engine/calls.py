"""The `@task` calls that a node starts. Each is a branch of the node's task, saved as soon as it returns."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent import futures
from contextvars import copy_context
from functools import partial
from typing import Any

from stepwell.constants import MISSING
from stepwell.engine import events
from stepwell.engine.batch import MAX_THREADS
from stepwell.engine.concurrency import finish, pool
from stepwell.engine.copying import detach
from stepwell.engine.policies import supervise
from stepwell.engine.program import Node
from stepwell.engine.recorder import RETURN
from stepwell.engine.scope import Scope, combined
from stepwell.errors import GraphInterrupt


class Calls:
    """Those of one scope, which does not end before they do."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._futures: list[Any] = []
        self._limit: int | None = scope.run.settings.config.get("max_concurrency")
        self._slots = asyncio.Semaphore(self._limit or MAX_THREADS)
        self._queue: deque[Callable[[], object]] = deque()
        self._lock = threading.Lock()
        self._threads = 0

    def start(self, node: Node, arguments: Any) -> Any:
        """An asyncio task if called from async code, and otherwise a `concurrent.futures.Future`."""
        (scope,) = self._scope.forks([node.name], node)
        is_async = bool(node.action and node.action.async_)
        future: Any
        if not self._scope.blocking and asyncio._get_running_loop():
            future = asyncio.create_task(
                self._call_in_turn(scope, arguments, limited=bool(self._limit) or not is_async)
            )
        else:
            future, scope.blocking = futures.Future(), not is_async
            self._submit(partial(copy_context().run, _call_on_thread, scope, arguments, future))
        self._futures.append(future)
        return future

    async def _call_in_turn(self, scope: Scope, arguments: Any, limited: bool) -> Any:
        if not limited:
            return await _call(scope, arguments)
        async with self._slots:
            return await _call(scope, arguments)

    def _submit(self, job: Callable[[], object]) -> None:
        with self._lock:
            self._queue.append(job)
            if self._threads < (self._limit or MAX_THREADS):
                self._threads += 1
                pool.submit(self._serve)

    def _serve(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._threads -= 1
                    return
                job = self._queue.popleft()
            job()

    async def join(self, error: BaseException | None) -> None:
        """Wait for the calls, given how their caller ended. If any of them paused, so does the caller."""
        failed = error is not None and not isinstance(error, GraphInterrupt)
        for future in self._futures if failed else ():
            future.cancel()
        if self._scope.blocking:
            futures.wait([future for future in self._futures if not future.done()])
        elif unfinished := [asyncio.wrap_future(future) for future in self._futures if not future.done()]:
            await asyncio.gather(*unfinished, return_exceptions=True)
        raised = [future.exception() for future in self._futures if not future.cancelled()]
        pauses = [pause for pause in (*raised, error) if isinstance(pause, GraphInterrupt)]
        if pauses and not failed:
            raise combined(pauses) from None


def _call_on_thread(scope: Scope, arguments: Any, future: futures.Future[Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result((finish if scope.blocking else asyncio.run)(_call(scope, arguments)))
        except BaseException as error:
            future.set_exception(error)


async def _call(scope: Scope, arguments: Any) -> Any:
    run, node = scope.run, scope.node
    if not scope.starts_afresh and (known := scope.recall()) is not MISSING:
        return detach(known)
    if run.reports_tasks:
        events.started(run, scope.id, node.name, arguments, ("__pregel_push",))
    try:
        result = await supervise(scope, node, arguments, _attempt)
    except Exception as error:
        if run.reports_tasks:
            events.ended(run, scope.id, node.name, {}, error)
        raise
    if run.recorder and not run.root.closed:
        scope.remember(detach(result))
        run.recorder.returned(scope.task, scope.branch, anew=True)
        if run.recorder.due:
            await run.recorder.flush(scope.blocking)
    run.emit("updates", {node.name: result, **(events.CACHED if scope.cached else {})})
    if run.reports_tasks:
        events.ended(run, scope.id, node.name, {RETURN: result})
    return result


async def _attempt(scope: Scope, arguments: Any) -> Any:
    action = scope.node.action
    assert action is not None
    try:
        scope.result = action.call(arguments, scope) if scope.blocking else await action.acall(arguments, scope)
    except BaseException as error:
        if scope.calls:
            await scope.calls.join(error)
        raise
    if scope.calls:
        await scope.calls.join(None)
    for tap in scope.run.taps:
        tap.node_started(arguments)
        tap.node_finished(scope.result, scope.run.path, scope.metadata)
    return scope.result
