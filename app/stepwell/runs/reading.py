"""Following a thread's event log, from any point and from any process."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

import msgspec

from stepwell.runs import events, queries, snapshots, wire
from stepwell.runs.access import Caller
from stepwell.runs.errors import EventsExpired
from stepwell.runs.events import Event
from stepwell.runs.feed import with_interrupts
from stepwell.runs.hub import Watcher
from stepwell.runs.services import Services

EXPIRED = "Some of the events have expired. Read the thread's state instead."


class Reader:
    """Gives each event after a cursor once, in order and in batches: live ones if it can, else stored ones."""

    def __init__(self, services: Services, watcher: Watcher, caller: Caller) -> None:
        self._services, self._watcher, self._caller = services, watcher, caller

    async def thread(self, cursor: int, *, skip_expired: bool = False) -> AsyncGenerator[list[Event]]:
        """Never ends. An empty batch means that all the stored events have been given."""
        watcher = self._watcher
        while True:
            if batch := watcher.take(cursor):
                cursor = batch[-1].seq
                yield batch
            elif watcher.stale or watcher.stored > cursor or (watcher.events and watcher.events[0].mode == "end"):
                watcher.stale, watcher.stored = False, 0
                last, batch = await self._services.database.read(events.read, watcher.thread_id, cursor)
                if not skip_expired and _has_gap(cursor, batch, last):
                    raise EventsExpired(EXPIRED)
                cursor = batch[-1].seq if batch else max(cursor, last or 0)
                watcher.stale |= cursor < (last or 0)
                async for part in self._resolved(batch):
                    yield part
                if not watcher.stale:
                    yield []
                if not batch and not watcher.stale:
                    await watcher.wait()
            else:
                await watcher.wait()

    async def run(self, run_id: str, cursor: int) -> AsyncGenerator[list[Event]]:
        """Ends after the run's `end` event, or when the run is over without one."""
        async with aclosing(self.thread(cursor)) as batches:
            async for batch in batches:
                if batch:
                    cursor = batch[-1].seq
                    if own := [event for event in batch if event.run_id == run_id]:
                        yield own
                        if own[-1].mode == "end":
                            return
                    continue
                run = await self._services.database.read(queries.run, run_id)
                if run is None or (run.finished and (run.last_event or 0) <= cursor):
                    return

    async def _resolved(self, batch: list[Event]) -> AsyncIterator[list[Event]]:
        """Fill in the states that events refer to, one at a time, since each may be large."""
        ready: list[Event] = []
        for event in batch:
            if not (where := event.reference):
                ready.append(event)
            elif self._watcher.run_id in (None, event.run_id):
                yield [*ready, msgspec.structs.replace(event, data=await self._state(where), reference=None)]
                ready = []
            else:
                ready.append(event)
        if ready:
            yield ready

    async def _state(self, where: events.Reference) -> bytes:
        config = snapshots.address(self._watcher.thread_id, where.checkpoint_ns, where.checkpoint_id)
        async with self._services.open_graph(where.graph_id, "threads.read", config, user=self._caller.user) as graph:
            try:
                state = await graph.aget_state(config)
            except (LookupError, ValueError):
                return b"{}"  # Its run was rolled back.
            values = state.values if where.checkpoint_ns else snapshots.output_of(graph, state.values)
        return with_interrupts(wire.dumps(values), where.interrupts)


def _has_gap(cursor: int, batch: list[Event], last: int | None) -> bool:
    return batch[0].after > cursor if batch else cursor < (last or 0)
