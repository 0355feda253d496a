"""Turns an attempt's stream into events, for the log and for readers in this process."""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from stepwell.constants import INTERRUPT
from stepwell.engine.host import Namespace
from stepwell.runs import events, wire
from stepwell.runs.backlog import Backlog
from stepwell.runs.book import Page
from stepwell.runs.events import EPOCH_SHIFT, Event, Reference
from stepwell.runs.hub import BUFFER_BYTES, EVENT_OVERHEAD, Hub, Watcher
from stepwell.runs.lifecycle import Claim, Ending
from stepwell.runs.outlines import Outline, Outliner
from stepwell.runs.records import Json, Thread
from stepwell.types import Interrupt

REPORTS = frozenset({"tasks", "checkpoints", "debug"})
"""The modes, beside `values`, whose chunks may hold the whole state."""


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
        self._describe: Callable[[BaseException], Json] = wire.describe
        self.outliner = Outliner(claim.run.graph_id)
        self._metadata: tuple[Any, bytes] = (None, b"")
        self._audience: tuple[tuple[Watcher, ...], bool] = ((), False)

    def begin(self, modes: Sequence[str], describe: Callable[[BaseException], Json]) -> None:
        """`describe` shows an error without the run's secrets."""
        run, self._describe = self._run, describe
        about = {"graph_id": run.graph_id, "modes": modes, "answers": run.answers}
        self._add("start", (), wire.dumps({"run_id": run.id, "attempt": run.attempt, **about}))

    def chunk(self, mode: str, ns: Namespace, data: Any) -> None:
        if mode == "messages":
            message, metadata = data
            known = self._metadata
            if known[0] is not metadata:  # Every token of a message carries the same object.
                known = self._metadata = (metadata, wire.dumps(metadata))
            self._add(mode, ns, b"[%b,%b]" % (wire.dumps_briefly(wire.simplify(message)), known[1]))
        elif mode == "events":
            head = _leading_to("data", data)
            self._add(mode, ns, *self._outline(ns, self._redacted(data["data"]), head, b"}", touched=True))
        elif mode == "updates" and type(data) is dict and len(data) == 1 and INTERRUPT not in data:
            [(node, update)] = data.items()
            self._add(mode, ns, *self._outline(ns, update, b"{%b:" % wire.dumps(node), b"}", touched=True))
        elif mode == "tools" and "message" in data:
            self._add(mode, ns, wire.dumps({**data, "message": self._describe(Exception(data["message"]))["message"]}))
        elif mode not in REPORTS:
            self._add(mode, ns, wire.dumps(data))
        elif mode == "debug":
            self._add(mode, ns, *self._report(ns, data["payload"], _leading_to("payload", data), b"}"))
        else:
            self._add(mode, ns, *self._report(ns, data, b"", b""))

    def values(self, ns: Namespace, values: Any, interrupts: tuple[Interrupt, ...], checkpoint_id: str | None) -> None:
        shown, live = values if ns else self.output_of(values), self._heard()
        if interrupts:
            paused = {**(shown if isinstance(shown, dict) else {}), INTERRUPT: interrupts}
            self._add("paused", ns, *self.outliner.outline(ns, paused, live=live, touched=False))
            if ns:
                self._add("asked", ns, wire.dumps([asked.id for asked in interrupts]))
        elif checkpoint_id and self._backlog.heads.get("|".join(ns)) == checkpoint_id:
            self._add("values", ns, *self.outliner.saved(ns, checkpoint_id, values, shown, live=live))
        else:
            self._add("values", ns, *self.outliner.outline(ns, shown, live=live, touched=False))

    def close(self) -> None:
        """A cancelled sync node runs on, and may still try to write."""
        with self._lock:
            self._closed = True
        self._send()

    def end(self, ending: Ending) -> list[Event]:
        """The last events, which no reader may see until they are stored with the run's status."""
        checkpoint_id, paused, interrupts = ending.standing or (None, False, {})
        end = {"status": ending.status, "paused": paused, "interrupts": interrupts, "checkpoint_id": checkpoint_id}
        end |= {"graph_id": self._run.graph_id, "rolled_back": self._run.cancel == "rollback"}
        closing, after = [], self.last
        for seq, (mode, data) in enumerate([("error", ending.error), ("end", end)], self._next):
            if data:
                closing.append(Event(after, seq, self._run.id, _now(), mode, (), wire.dumps(data)))
                after = seq
        return closing

    def _report(self, ns: Namespace, report: Json, head: bytes, tail: bytes) -> Outline:
        report = self._redacted(report)
        for key in ("input", "values", "result"):
            if key in report:
                head += _leading_to(key, report)
                return self._outline(ns, report[key], head, b"}" + tail, touched=key == "result")
        return head + wire.dumps(report) + tail, None

    def _outline(self, ns: Namespace, value: Any, head: bytes, tail: bytes, *, touched: bool) -> Outline:
        return self.outliner.outline(ns, value, head, tail, live=self._heard(), touched=touched)

    def _redacted(self, report: Any) -> Any:
        error = report.get("error") if isinstance(report, dict) else None
        return {**report, "error": self._describe(error)} if isinstance(error, BaseException) else report

    def _heard(self) -> bool:
        watchers, audience = self._hub.watchers(self._run.thread_id), self._audience
        if watchers is not audience[0]:
            audience = self._audience = (watchers, any(watcher.hears(self._run.id) for watcher in watchers))
        return audience[1]

    def _add(self, mode: str, ns: Namespace, data: bytes, reference: Reference | None = None) -> None:
        size, stored = len(data) + EVENT_OVERHEAD, reference
        if reference and reference.fillings:
            size += sum(map(len, reference.fillings))
            stored = Reference(reference.graph_id, reference.checkpoint_ns, reference.checkpoint_id, reference.holes)
        at, heard = _now(), self._heard() and (reference is None or reference is not stored)
        with self._lock:
            if self._closed:
                return
            event = Event(self.last, self._next, self._run.id, at, mode, ns, data, stored)
            self.last, self._next = self._next, self._next + 1
            self._backlog.add_event(event)
            # Readers find whatever is left out here in the stored log.
            if heard and self._unsent_bytes < BUFFER_BYTES:
                if not self._unsent:
                    at_home = threading.get_ident() == self._home
                    (self._loop.call_soon if at_home else self._loop.call_soon_threadsafe)(self._send)
                if reference:
                    event = Event(event.after, event.seq, event.run_id, at, mode, ns, data, reference)
                self._unsent.append(event)
                self._unsent_bytes += size

    def _send(self) -> None:
        with self._lock:
            batch, size, self._unsent, self._unsent_bytes = self._unsent, self._unsent_bytes, [], 0
        if batch:
            self._hub.publish(self._run.thread_id, batch, size)


def record_edit(page: Page, thread: Thread) -> None:
    """Log a client's update to the state, which has an epoch to itself."""
    data = wire.dumps({"graph_id": thread.graph_id, "checkpoint_id": thread.checkpoint_id})
    batch = events.pack([Event(thread.last_event, (thread.epoch << EPOCH_SHIFT) + 1, "", _now(), "edit", (), data)])
    page.events.append(("", batch))
    thread.last_event = batch.last


def with_interrupts(values: bytes, interrupts: bytes | None) -> bytes:
    if interrupts is None:
        return values
    members = values[1:-1] if values.startswith(b"{") else b""
    return b'{%b%b"__interrupt__":%b}' % (members, b"," if members else b"", interrupts)


def _leading_to(last_key: str, report: Json) -> bytes:
    """A report as JSON, up to where the value of one of its keys would begin."""
    others = {key: value for key, value in report.items() if key != last_key}
    return wire.dumps({**others, last_key: 0}).removesuffix(b"0}")


def _now() -> int:
    return time.time_ns() // 1_000_000
