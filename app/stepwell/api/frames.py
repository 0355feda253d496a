"""The event log as the frames of a run stream."""

import re
from collections.abc import Collection, Sequence

from stepwell.api import sse
from stepwell.runs.errors import Invalid
from stepwell.runs.events import Event

NAMES = {"start": "metadata", "paused": "values"}
EVENT_ID = re.compile(r"(\d{1,18})(?:-(\d{1,3}))?")


def parse_event_id(text: str) -> tuple[int, int]:
    """The last whole event that a client has seen, and how many frames of the next."""
    if text.strip() in ("", "-1", "-"):
        return 0, 0
    if not (match := EVENT_ID.fullmatch(text.strip())):
        raise Invalid("Last-Event-ID must be an id from this stream, or -1 for its start")
    return int(match[1]), int(match[2] or 0)


class RunFrames:
    def __init__(self, modes: Sequence[str], only: Collection[str], after: tuple[int, int]) -> None:
        wanted = {mode.removesuffix("-tuple") for mode in modes if not only or mode in only}
        self._wanted = {"start", "error", *wanted, *(["paused"] if "values" in wanted else [])}
        self._after = after[0]

    def encode(self, batch: Sequence[Event]) -> bytes:
        return b"".join(
            [
                sse.frame("|".join((NAMES.get(event.mode, event.mode), *event.ns)), event.data, event.seq)
                for event in batch
                if event.mode in self._wanted and event.seq > self._after
            ]
        )
