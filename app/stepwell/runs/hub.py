"""Who in this process is watching which thread."""

import asyncio
from collections import deque
from collections.abc import Collection, Sequence
from typing import Any, Self

from sqlalchemy import Connection, select

from stepwell.db import Database
from stepwell.db.dialect import among
from stepwell.db.schema.runs import threads
from stepwell.runs.events import Event
from stepwell.runs.ledger import Page

BUFFER_BYTES = 8 << 20
EVENT_OVERHEAD = 200
_MARKS = select(threads.c.id, threads.c.last_event, threads.c.updated_at).where(among(threads.c.id, "ids"))


class Watcher:
    """Hears of a thread's changes from the moment it is made until it is closed."""

    def __init__(self, hub: "Hub", thread_id: str, run_id: str | None, wants_events: bool) -> None:
        self.thread_id, self.run_id, self.wants_events = thread_id, run_id, wants_events
        self.stale = False
        """The database may hold news that this process has not been handed."""
        self.stored = 0
        """The last event that this process is known to have stored."""
        self.result: bytes | None = None
        """The run's reply, if it ended in this process."""
        self.events: deque[Event] = deque()
        self._bytes = 0
        self._hub = hub
        self._bell = asyncio.Event()

    def offer(self, batch: Sequence[Event], size: int) -> None:
        """A reader that has fallen behind loses its buffer, and finds the gap in the stored log."""
        if self._bytes > BUFFER_BYTES:
            self.events.clear()
            self._bytes = 0
        self.events += batch
        self._bytes += size
        self._bell.set()

    def take(self, cursor: int) -> list[Event]:
        """The buffered events that follow the cursor without a gap."""
        taken = []
        while self.events and (event := self.events[0]).after <= cursor:
            self.events.popleft()
            self._bytes -= len(event.data) + EVENT_OVERHEAD
            if event.seq > cursor:
                taken.append(event)
                cursor = event.seq
        return taken

    def wake(self, *, stale: bool) -> None:
        self.stale = self.stale or stale
        self._bell.set()

    async def wait(self) -> None:
        await self._bell.wait()
        self._bell.clear()

    async def wait_for_result(self, seconds: float) -> None:
        """Returns early on any other news too."""
        if self.result is None:
            timer = asyncio.get_running_loop().call_later(seconds, self._bell.set)
            await self.wait()
            timer.cancel()

    def close(self) -> None:
        self._hub.forget(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Hub:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._watchers: dict[str, tuple[Watcher, ...]] = {}
        self._marks: dict[str, Any] = {}

    def watch(self, thread_id: str, run_id: str | None = None, *, events: bool) -> Watcher:
        watcher = Watcher(self, thread_id, run_id, events)
        self._watchers[thread_id] = (*self.watchers(thread_id), watcher)
        return watcher

    def forget(self, watcher: Watcher) -> None:
        if others := tuple(other for other in self.watchers(watcher.thread_id) if other is not watcher):
            self._watchers[watcher.thread_id] = others
        else:
            self._watchers.pop(watcher.thread_id, None)
            self._marks.pop(watcher.thread_id, None)

    def watchers(self, thread_id: str) -> tuple[Watcher, ...]:
        """Safe to call from any thread."""
        return self._watchers.get(thread_id, ())

    @property
    def open_streams(self) -> int:
        return sum(watcher.wants_events for watchers in self._watchers.values() for watcher in watchers)

    def publish(self, thread_id: str, batch: Sequence[Event]) -> None:
        size = sum(len(event.data) + EVENT_OVERHEAD for event in batch)
        for watcher in self.watchers(thread_id):
            if watcher.wants_events:
                watcher.offer(batch, size)

    def committed(self, pages: Sequence[Page]) -> None:
        for page in pages:
            if not (watchers := self.watchers(page.id)):
                continue
            thread = page.thread
            # These end a run without an `end` event.
            silent = page.erased or any(run.finished and not run.attempt for run in page.runs)
            for watcher in watchers:
                if thread and page.events:
                    watcher.stored = thread.last_event
                if silent or (page.events and watcher.wants_events):
                    watcher.wake(stale=silent)

    def changed_elsewhere(self, thread_ids: Collection[str]) -> None:
        for thread_id in thread_ids:
            for watcher in self.watchers(thread_id):
                watcher.wake(stale=True)

    async def poll(self, running_here: Collection[str]) -> None:
        """Catch what another process did if its notification was lost. One query covers every watcher."""
        if watched := [thread_id for thread_id in self._watchers if thread_id not in running_here]:
            marks = await self._database.read(_read_marks, watched)
            changed = [key for key in watched if key in self._watchers and marks.get(key, ()) != self._marks.get(key)]
            self._marks.update({key: marks.get(key, ()) for key in changed})
            self.changed_elsewhere(changed)


def _read_marks(connection: Connection, thread_ids: list[str]) -> dict[str, Any]:
    return {row[0]: tuple(row) for row in connection.execute(_MARKS, {"ids": thread_ids})}
