"""Turns an attempt's stream into events, for the log and for readers in this process."""

import asyncio
import threading
import time
from collections.abc import Callable
from typing import Any

from stepwell.engine.host import Namespace
from stepwell.runs import wire
from stepwell.runs.backlog import Backlog
from stepwell.runs.events import EPOCH_SHIFT, Event, Reference
from stepwell.runs.hub import BUFFER_BYTES, Hub
from stepwell.runs.lifecycle import Claim
from stepwell.types import Interrupt

INLINE_BYTES = 512
"""A state this small is cheaper to copy than to refer to."""


class Feed:
    """The engine's listener. Chunks are encoded at once, on the thread that made them, before anything changes."""

    def __init__(self, claim: Claim, backlog: Backlog, hub: Hub) -> None:
        self._run, self._backlog, self._hub = claim.run, backlog, hub
        self._loop, self._home = asyncio.get_running_loop(), threading.get_ident()
        self._lock = threading.Lock()
        self.last = claim.thread.last_event
        self._next = (claim.thread.epoch << EPOCH_SHIFT) + 1
        self._unsent: list[Event] = []
        self._unsent_bytes = 0
        self._closed = False
        self.output_of: Callable[[Any], Any] = lambda values: values
        """Narrows the root graph's state to what its output schema lets clients see."""
        self._metadata: tuple[Any, bytes] = (None, b"")

    def chunk(self, mode: str, ns: Namespace, data: Any) -> None:
        if mode == "messages":
            message, metadata = data
            known = self._metadata
            if known[0] is not metadata:  # Every token of a message carries the same object.
                known = self._metadata = (metadata, wire.dumps(metadata))
            self._add(mode, ns, b"[%b,%b]" % (wire.dumps(message), known[1]))
        else:
            self._add(mode, ns, wire.dumps(data))

    def values(self, ns: Namespace, values: Any, interrupts: tuple[Interrupt, ...], checkpoint_id: str | None) -> None:
        asked = wire.dumps(interrupts) if interrupts else None
        reference = None
        if checkpoint_id and self._backlog.heads.get(checkpoint_ns := "|".join(ns)) == checkpoint_id:
            reference = Reference(self._run.graph_id, checkpoint_ns, checkpoint_id, asked)
        # With nobody reading, the state is never turned into JSON.
        data = b""
        if reference is None or self._heard():
            data = with_interrupts(wire.dumps(values if ns else self.output_of(values)), asked)
        self._add("paused" if interrupts else "values", ns, data, None if 0 < len(data) <= INLINE_BYTES else reference)

    def close(self) -> None:
        """A cancelled sync node runs on, and may still try to write."""
        with self._lock:
            self._closed = True
        self._send()

    def closing(self, *chunks: tuple[str, Any]) -> list[Event]:
        """The last events, which are stored with the run's status, and only then published."""
        ending, after = [], self.last
        for seq, (mode, data) in enumerate(chunks, self._next):
            ending.append(Event(after, seq, self._run.id, time.time_ns() // 1_000_000, mode, (), wire.dumps(data)))
            after = seq
        return ending

    def _heard(self) -> bool:
        watchers = self._hub.watchers(self._run.thread_id)
        return watchers[0].wants_events if len(watchers) == 1 else any(each.wants_events for each in watchers)

    def _add(self, mode: str, ns: Namespace, data: bytes, reference: Reference | None = None) -> None:
        at = time.time_ns() // 1_000_000
        with self._lock:
            if self._closed:
                return
            event = Event(self.last, self._next, self._run.id, at, mode, ns, data)
            self.last, self._next = self._next, self._next + 1
            stored = Event(event.after, event.seq, event.run_id, at, mode, ns, b"", reference) if reference else event
            self._backlog.add_event(stored)
            if data and self._unsent_bytes < BUFFER_BYTES and self._heard():
                self._unsent.append(event)
                self._unsent_bytes += len(data)
                if len(self._unsent) == 1:
                    at_home = threading.get_ident() == self._home
                    (self._loop.call_soon if at_home else self._loop.call_soon_threadsafe)(self._send)

    def _send(self) -> None:
        with self._lock:
            batch, self._unsent, self._unsent_bytes = self._unsent, [], 0
        if batch:
            self._hub.publish(self._run.thread_id, batch)


def with_interrupts(values: bytes, interrupts: bytes | None) -> bytes:
    if interrupts is None:
        return values
    members = values[1:-1] if values.startswith(b"{") else b""
    return b'{%b%b"__interrupt__":%b}' % (members, b"," if members else b"", interrupts)
