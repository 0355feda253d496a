"""Who in this process is watching which thread."""

import asyncio
from collections import deque
from collections.abc import Collection, Sequence
from typing import Any, Self

from sqlalchemy import Connection, select

from stepwell.db import Database
from stepwell.db.dialect import among
from stepwell.db.schema.runs import threads
from stepwell.runs.book import Page
from stepwell.runs.events import Batch, Event, unpack

BUFFER_BYTES = 4 << 20
EVENT_OVERHEAD = 200
_MARKS = select(threads.c.id, threads.c.last_event, threads.c.updated_at).where(among(threads.c.id, "ids"))


class Watcher:
    """Hears of the changes to a thread, or to one of its runs, from the moment it is made until it is closed."""

    def __init__(self, hub: Hub, thread_id: str, run_id: str | None, wants_events: bool) -> None:
        self.thread_id, self.run_id, self.wants_events = thread_id, run_id, wants_events
        self.stale = False
        """The database may hold news that this process has not been handed."""
        self.result: bytes | None = None
        """The run's reply, if it ended in this process."""
        self._live: deque[tuple[Sequence[Event], int]] = deque()
        self._live_bytes = 0
        self._saved: list[Batch] = []
        """What this process last committed, which spares a reader that is nearly up to date a query."""
        self._floor = 0
        """The event before the run's first."""
        self._hub = hub
        self._bell = asyncio.Event()

    def hears(self, run_id: str) -> bool:
        return self.wants_events and self.run_id in (None, run_id)

    def offer(self, batch: Sequence[Event], size: int) -> None:
        """A reader that has fallen behind loses its buffer, and finds the gap in the stored log."""
        if self._live_bytes > BUFFER_BYTES:
            self._live.clear()
            self._live_bytes = 0
        self._live.append((batch, size))
        self._live_bytes += size
        self._bell.set()

    def take(self, cursor: int) -> list[Event]:
        """The events at hand that follow the cursor without a gap. If stored ones lie beyond them, it turns stale."""
        cursor, taken = max(cursor, self._floor), []
        while self._live and self._live[0][0][0].after <= cursor:
            batch, size = self._live.popleft()
            self._live_bytes -= size
            for index, event in enumerate(batch):
                if event.after > cursor:
                    self._live.appendleft((batch[index:], size))
                    self._live_bytes += size
                    break
                if event.seq > cursor:
                    taken.append(event)
                    cursor = event.seq
        if not taken and self._saved and not (taken := unpack(self._saved, cursor)):
            self.stale |= self._saved[-1].last > cursor
            self._saved = []
        return taken

    def committed(self, page: Page) -> None:
        run = next((run for run in page.runs if run.id == self.run_id), None)
        if not self.wants_events:
            if page.erased or (run and run.finished and not run.attempt):  # No execution is there to tell it.
                self.wake(stale=True)
            return
        if run and run.events_after:
            self._floor = run.events_after
        if saved := [batch for run_id, batch in page.events if self.hears(run_id)]:
            self._saved = saved
        # A reader that is handed the `end` event stops before it looks in the database.
        if (over := page.erased or bool(run and run.finished)) or saved:
            self.wake(stale=over)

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
        # A finished stream's frames linger until a garbage collection, and this with them.
        self._live.clear()
        self._saved = []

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

    @property
    def following_runs(self) -> bool:
        return any(watcher.run_id for watchers in self._watchers.values() for watcher in watchers)

    def publish(self, thread_id: str, batch: Sequence[Event], size: int) -> None:
        """Hand over some of one run's events, which may not be stored yet."""
        for watcher in self.watchers(thread_id):
            if watcher.hears(batch[0].run_id):
                watcher.offer(batch, size)

    def committed(self, pages: Sequence[Page]) -> None:
        for page in pages:
            for watcher in self.watchers(page.id):
                watcher.committed(page)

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
