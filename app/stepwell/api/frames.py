"""The event log as the frames of a run's stream, or of a thread's.

A frame's id is its event's `seq`. Where one event makes several frames, the earlier ones are `<seq - 1>-<n>`.
"""

import json
import re
from collections.abc import Collection, Iterator, Sequence

from stepwell.api import sse
from stepwell.api.sse import Frame
from stepwell.runs import wire
from stepwell.runs.errors import EventsExpired, Invalid
from stepwell.runs.events import HOLE, Event, Reference
from stepwell.runs.reading import EXPIRED
from stepwell.runs.records import Json
from stepwell.runs.tokens import CHUNK, Draft, Token

Position = tuple[int, int]
"""The last whole event that a client has seen, and how many frames of the next."""
START: Position = (0, 0)
EVENT_ID = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,3}))?")
AS_STORED = ("values", "updates", "custom", "tasks", "checkpoints", "debug", "events")
THREAD_MODES = ("run_modes", "lifecycle", "state_update")
TOOL_EVENTS = {
    "tool-started": "on_tool_start",
    "tool-output-delta": "on_tool_event",
    "tool-finished": "on_tool_end",
    "tool-error": "on_tool_error",
}
TOOL_KEYS = {"tool_call_id": "toolCallId", "tool_name": "name", "delta": "data", "message": "error"}


def parse_event_id(text: str) -> Position:
    if text.strip() in ("", "-1", "-"):
        return START
    if not (match := EVENT_ID.fullmatch(text.strip())):
        raise Invalid("Last-Event-ID must be an id from this stream, or -1 for its start")
    return int(match[1]), int(match[2] or 0)


def whole_state(where: Json, offset: int = 0) -> Reference:
    """The state that an `end` or an `edit` event names."""
    return Reference(where["graph_id"], "", where["checkpoint_id"], [(offset, None)])


class _Frames:
    def __init__(self, after: Position) -> None:
        self._after = after

    def _frame(
        self, event: Event, name: str, data: bytes, part: int = 0, reference: Reference | None = None
    ) -> Iterator[Frame]:
        """`part` numbers the frames of an event that are not its last."""
        position = (event.seq - 1, part) if part else (event.seq, 0)
        if position > self._after:
            tail = b"\nid: %d-%d\n\n" % position if part else b"\nid: %d\n\n" % event.seq
            yield sse.frame(sse.opening(name, () if "/" in name else event.ns), data, reference, tail)


class RunFrames(_Frames):
    """`modes` are those that the run was created with, and `only` any that the client has narrowed them to.

    With `cumulative`, it must be given the attempt's events from the first, wherever the client resumes.
    """

    def __init__(self, modes: Sequence[str], only: Collection[str], after: Position) -> None:
        super().__init__(after)
        self._wanted = wanted = {mode for mode in modes if not only or mode in only}
        self.cumulative = "messages" in wanted
        self._names = {"error": "error", **{mode: mode for mode in AS_STORED if mode in wanted}}
        if "values" in wanted:
            self._names["paused"] = "values"
        if "messages-tuple" in wanted and "messages" not in modes:
            self._names["messages"] = "messages"
        self._drafts: dict[str, Draft] = {}
        self._introduced: set[str] = set()

    def of(self, batch: Sequence[Event]) -> Iterator[Frame]:
        names, seen, opening = self._names, self._after[0], sse.opening
        for event in batch:
            if (name := names.get(event.mode)) is None:
                yield from self._derived(event)
            elif event.seq <= seen:
                continue
            elif event.reference is None:
                yield b"%b%b\nid: %d\n\n" % (opening(name, event.ns), event.data, event.seq)
            else:
                yield from self._frame(event, name, event.data, reference=event.reference)

    def _derived(self, event: Event) -> Iterator[Frame]:
        if event.mode == "start":
            self._drafts, self._introduced = {}, set()
            yield from self._frame(event, "metadata", _metadata(event))
        elif event.mode == "tools" and "tools" in self._wanted:
            yield from self._frame(event, "tools", wire.dumps(_tool_progress(json.loads(event.data))))
        elif event.mode == "messages":
            if "messages-tuple" in self._wanted:
                yield from self._frame(event, "messages", event.data, 1)
            if self.cumulative:
                yield from self._accumulated(event, Token(event.data))

    def _accumulated(self, event: Event, token: Token) -> Iterator[Frame]:
        message, key = token.message, token.message["id"]
        if key not in self._introduced:
            self._introduced.add(key)
            self._drafts = {other: draft for other, draft in self._drafts.items() if not draft.finished}
            yield from self._frame(event, "messages/metadata", wire.dumps({key: {"metadata": token.metadata}}), 2)
        if message["type"] != CHUNK:
            yield from self._frame(event, "messages/complete", wire.dumps([message]))
            return
        draft = self._drafts.get(key) or self._drafts.setdefault(key, Draft(key))
        draft.add(message)
        if event.seq > self._after[0]:
            yield from self._frame(event, "messages/partial", wire.dumps([draft.message()]))


class ThreadFrames(_Frames):
    """It must be given an attempt's events from the first, wherever the client resumes."""

    def __init__(self, thread_id: str, modes: Collection[str], after: Position) -> None:
        super().__init__(after)
        self._thread_id, self._modes = thread_id, modes
        self._lifecycle = "lifecycle" in modes or "run_modes" in modes
        self._run = RunFrames([*AS_STORED, "messages-tuple", "tools"], (), after)
        self._missed_nothing = after != START
        """A client that asks for the start gets whatever is left, with no word of the rest."""

    def of(self, batch: Sequence[Event]) -> Iterator[Frame]:
        for event in batch:
            if event.mode == "expired":
                if self._missed_nothing:
                    yield from self._frame(event, "error", wire.dumps(wire.describe(EventsExpired(EXPIRED))))
                continue
            self._missed_nothing = True
            if event.mode == "start":
                self._run = RunFrames(json.loads(event.data)["modes"], (), self._after)
                if self._lifecycle:
                    yield from self._frame(event, "metadata", _metadata(event))
            elif event.mode in ("end", "edit"):
                yield from self._settled(event, json.loads(event.data))
            elif "run_modes" in self._modes:
                yield from self._run.of((event,))

    def _settled(self, event: Event, where: Json) -> Iterator[Frame]:
        if "state_update" in self._modes and where["checkpoint_id"]:
            data = wire.dumps({"thread_id": self._thread_id, "checkpoint_id": where["checkpoint_id"], "values": None})
            reference = whole_state(where, data.rindex(HOLE))
            yield from self._frame(event, "state_update", data, int(event.mode == "end"), reference)
        if self._lifecycle and event.mode == "end":
            yield from self._frame(event, "metadata", wire.dumps({"status": "run_done", "run_id": event.run_id}))


def _metadata(start: Event) -> bytes:
    return wire.dumps({"run_id": start.run_id, "attempt": json.loads(start.data)["attempt"]})


def _tool_progress(report: Json) -> Json:
    """In the words that clients of run streams know."""
    renamed = {TOOL_KEYS.get(key, key): value for key, value in report.items()}
    return renamed | {"event": TOOL_EVENTS.get(report["event"], report["event"])}
