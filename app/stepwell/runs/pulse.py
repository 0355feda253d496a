"""A thread that users' code cannot block. It keeps this process's lease, and names what blocks the event loop."""

import asyncio
import contextlib
import logging
import sys
import threading
import time
import traceback
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from types import FrameType
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config

from stepwell.db import DatabaseUnavailable
from stepwell.db.roster import BEATS_PER_LEASE, Roster
from stepwell.engine.perform import perform
from stepwell.runs.tasks import Tasks

log = logging.getLogger(__name__)
BLOCKED_SECONDS = 1.0
LOOK_SECONDS = 0.25
FRAMES_SHOWN = 5


class Pulse:
    """`on_beat` is called on the event loop, and told whether some process has just lost its lease."""

    def __init__(self, roster: Roster | None, lease: float, on_beat: Callable[[bool], None]) -> None:
        self._roster, self._interval, self._on_beat = roster, lease / BEATS_PER_LEASE, on_beat
        self._loop, self._home = asyncio.get_running_loop(), threading.get_ident()
        self._started: Future[None] = Future()
        self._stop: Future[None] = Future()
        self._ended: Future[None] = Future()
        self.retired = False
        """Set once this process will hold no more runs."""

    @contextlib.asynccontextmanager
    async def beating(self) -> AsyncIterator[None]:
        """Entered after the first beat, because a run that is claimed before it would look abandoned."""
        threading.Thread(target=self._live, name="stepwell-pulse", daemon=True).start()
        try:
            await asyncio.wrap_future(self._started)
            yield
        finally:
            self._stop.set_result(None)
            await asyncio.wrap_future(self._ended)

    def _live(self) -> None:
        try:
            asyncio.run(self._work())
        except Exception as error:
            self._started.set_exception(error)
        finally:
            self._ended.set_result(None)

    async def _work(self) -> None:
        if roster := self._roster:
            await roster.beat()
        self._started.set_result(None)
        async with Tasks() as tasks:
            tasks.start(self._watch_loop())
            if roster:
                tasks.start(self._keep_lease(roster))
            await asyncio.wrap_future(self._stop)
        if roster:
            with contextlib.suppress(DatabaseUnavailable):
                await roster.stand_aside()
            roster.line.close()

    async def _keep_lease(self, roster: Roster) -> None:
        away = False
        while True:
            try:
                lost = await (roster.stand_aside() if self.retired else roster.beat())
            except DatabaseUnavailable as error:
                if not away:
                    log.warning("%s. Runs wait until it is back.", str(error).rstrip("."))
                away = True
            else:
                if away:
                    log.warning("The database is back")
                away = False
                self._loop.call_soon_threadsafe(self._on_beat, bool(lost))
            await asyncio.sleep(self._interval)

    async def _watch_loop(self) -> None:
        while True:
            answered, since = threading.Event(), time.monotonic()
            self._loop.call_soon_threadsafe(answered.set)
            told = False
            before: object = None
            await asyncio.sleep(LOOK_SECONDS)
            while not answered.is_set():
                # A loop that is merely busy is in a different task at each look.
                task = asyncio.current_task(self._loop)
                if task and task is before and not told and time.monotonic() - since >= BLOCKED_SECONDS:
                    _report(task, sys._current_frames()[self._home])
                    told = True
                before = task
                await asyncio.sleep(LOOK_SECONDS)


def _report(task: asyncio.Task[Any] | None, frame: FrameType) -> None:
    # The node is looked up afterwards, so that no step pays for it.
    node = _native_node(frame) or _langgraph_node(task)
    log.warning(
        "%s has blocked the event loop for over %g s, and every request to this process is waiting. "
        "Make it a plain `def`, or await the slow call. It is at:\n%s",
        f"Node {node!r}" if node else "Some code",
        BLOCKED_SECONDS,
        "".join(traceback.format_stack(frame, FRAMES_SHOWN)).rstrip(),
    )


def _native_node(innermost: FrameType) -> str | None:
    for frame, _ in traceback.walk_stack(innermost):
        if frame.f_code is perform.__code__:
            return str(frame.f_locals["task"].node.name)
    return None


def _langgraph_node(task: asyncio.Task[Any] | None) -> str | None:
    config = task.get_context().get(var_child_runnable_config) if task else None
    return (config or {}).get("metadata", {}).get("langgraph_node")
