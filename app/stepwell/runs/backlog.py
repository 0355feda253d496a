"""What an attempt has produced and not yet stored: checkpoint rows, and events.

The graph never waits for the database, except to keep the rows bounded. Events cannot be slowed down, because
the stream writer is synchronous, so past a bound they wait in a temporary file.
"""

import asyncio
import os
import tempfile
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from stepwell.checkpoint.rows import CheckpointRow, Row, WriteRow
from stepwell.runs import events
from stepwell.runs.events import Batch, Event
from stepwell.runs.hub import EVENT_OVERHEAD
from stepwell.runs.lifecycle import Progress

# A short run is over within these delays, and commits once.
ROW_DELAY = 0.005
EVENT_DELAY = 0.025
ROW_BYTES = 16 << 20
ROW_OVERHEAD = 2000
BATCH_BYTES = 1 << 20
SAVE_BYTES = 4 << 20


class Backlog:
    """The saver's sink. Rows and events may be added from any thread; everything else runs on the event loop."""

    def __init__(self, thread_id: str, store: Callable[[Progress], Awaitable[None]], *, every_step: bool) -> None:
        self.thread_id, self._store, self._every_step = thread_id, store, every_step
        self._loop, self._home = asyncio.get_running_loop(), threading.get_ident()
        self._lock = threading.Lock()
        self._rows: list[Row] = []
        self._events: list[Event] = []
        self._rows_in_flight: list[Row] = []
        self._head_writes: dict[str, list[WriteRow]] = {}
        self._absorbed: list[WriteRow] = []
        self._row_bytes = self._event_bytes = self._saves = 0
        self._spool = _Spool()
        self._timer: asyncio.TimerHandle | None = None
        self._scheduled = self._closed = False
        self._saving: asyncio.Task[None] | None = None
        self.blocked = False
        """The event loop is waiting for a sync call, so nothing that needs the loop may be waited for."""
        self.heads: dict[str, str] = {}
        """The id of the latest checkpoint that was added to each namespace."""

    def add(self, row: Row, absorbed: Sequence[WriteRow] = ()) -> None:
        """The row holds what the `absorbed` ones do, so those that are still here are dropped."""
        if row.thread_id != self.thread_id:
            raise ValueError(f"A run saves to its own thread, and a graph inside it named another: {row.thread_id!r}")
        with self._lock:
            self._rows.append(row)
            self._row_bytes += len(row.data) + ROW_OVERHEAD
            if isinstance(row, CheckpointRow):
                self.heads[row.ns] = row.id
                self._head_writes.pop(row.ns, None)
                self._absorbed += absorbed
            elif self.heads.get(row.ns) == row.checkpoint_id:
                self._head_writes.setdefault(row.ns, []).append(row)
        self._schedule(ROW_DELAY)

    def writes_after(self, ns: str, checkpoint_id: str | None) -> Sequence[WriteRow]:
        """Those that are still here, if the checkpoint is the latest that was added."""
        with self._lock:
            return [*self._head_writes.get(ns, ())] if self.heads.get(ns) == checkpoint_id else ()

    def add_event(self, event: Event) -> None:
        with self._lock:
            self._events.append(event)
            self._event_bytes += len(event.data) + EVENT_OVERHEAD + (event.reference.size if event.reference else 0)
            if self._event_bytes >= BATCH_BYTES and not self._closed:
                self._spool.push(events.pack(self._events))
                self._events, self._event_bytes = [], 0
        self._schedule(EVENT_DELAY)

    @property
    def due(self) -> bool:
        return self._every_step or self._row_bytes > ROW_BYTES

    def holds(self, ns: str) -> bool:
        return any(row.ns == ns for row in (*self._rows, *self._rows_in_flight))

    @contextmanager
    def waiting(self) -> Iterator[None]:
        at_home = threading.get_ident() == self._home
        self.blocked |= at_home
        try:
            yield
        finally:
            self.blocked &= not at_home

    async def aflush(self) -> None:
        if self.due:
            await self.store_rows()

    def flush(self) -> None:
        # On the loop's own thread there is no waiting: an async node called a subgraph's sync `invoke`.
        if threading.get_ident() != self._home and not self.blocked:
            asyncio.run_coroutine_threadsafe(self.aflush(), self._loop).result()

    async def store_rows(self) -> None:
        """Wait until every row added so far is committed."""
        if self.blocked:
            return
        if asyncio.get_running_loop() is not self._loop:
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.store_rows(), self._loop))
            return
        if self._saving:
            await asyncio.shield(self._saving)
        # Another caller may just have begun a save that took our rows.
        if self._saving or (self._rows and not self._closed):
            await asyncio.shield(self._start_saving())

    async def close(self) -> Progress:
        """Stop saving, and give what is left, to be committed with the run's end."""
        self._closed = True
        if self._timer:
            self._timer.cancel()
        if self._saving:
            await asyncio.shield(self._saving)
        while self._spool:
            await self._store(self._take())
        self._spool.close()
        # Both close a cycle, which would keep the run's whole state in memory until a full garbage collection.
        del self._store, self._timer
        return self._take()

    def _schedule(self, delay: float) -> None:
        if self._scheduled:
            return
        self._scheduled = True
        if threading.get_ident() == self._home:
            self._set_timer(delay)
        else:
            self._loop.call_soon_threadsafe(self._set_timer, delay)

    def _set_timer(self, delay: float) -> None:
        if not self._closed:
            self._timer = self._loop.call_later(delay, self._start_saving)

    def _start_saving(self) -> asyncio.Task[None]:
        if self._saving is None:
            self._saving = self._loop.create_task(self._save())
        return self._saving

    async def _save(self) -> None:
        try:
            if (self._rows or self._events or self._spool) and not self._closed:
                self._rows_in_flight = self._rows
                await self._store(self._take())
        finally:
            self._saving, self._scheduled, self._rows_in_flight = None, False, []
        if self._rows or self._events or self._spool:
            self._schedule(0 if self._spool else ROW_DELAY if self._rows else EVENT_DELAY)

    def _take(self) -> Progress:
        """All the rows, so that no event is stored before the checkpoint that it refers to."""
        with self._lock:
            rows, self._rows, self._row_bytes = self._rows, [], 0
            if absorbed := set(map(id, self._absorbed)):
                rows = [row for row in rows if id(row) not in absorbed]
            self._head_writes, self._absorbed = {}, []
            spooled, latest = self._spool.pop(SAVE_BYTES), list[Event]()
            if not self._spool:
                latest, self._events, self._event_bytes = self._events, [], 0
        self._saves += 1
        return Progress(self._saves, rows, spooled, latest)


class _Spool:
    """A queue of batches whose data is on disk."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._index: deque[tuple[int, int, int, int]] = deque()

    def __bool__(self) -> bool:
        return bool(self._index)

    def push(self, batch: Batch) -> None:
        self._file = self._file or tempfile.SpooledTemporaryFile(BATCH_BYTES, prefix="stepwell-")  # noqa: SIM115
        if not self._index:
            self._file.truncate(0)
        self._index.append((batch.after, batch.last, self._file.seek(0, os.SEEK_END), len(batch.data)))
        self._file.write(batch.data)

    def pop(self, most_bytes: int) -> list[Batch]:
        batches = []
        while self._file and self._index and most_bytes > 0:
            after, last, offset, size = self._index.popleft()
            self._file.seek(offset)
            batches.append(Batch(after, last, self._file.read(size)))
            most_bytes -= size
        return batches

    def close(self) -> None:
        if self._file:
            self._file.close()
