"""Long replies: server-sent events, and JSON that takes a while."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from functools import lru_cache
from typing import Any

from sse_starlette import EventSourceResponse
from starlette.types import Receive, Scope, Send

from stepwell.settings import Settings

HEARTBEAT = b": heartbeat\n\n"
OnDisconnect = Callable[[Any], Awaitable[None]]


def frame(event: str, data: bytes, event_id: str | int | None = None) -> bytes:
    """`data` is compact JSON, which has no line breaks."""
    if event_id is None:
        return b"event: %b\ndata: %b\n\n" % (event_name(event), data)
    return b"event: %b\ndata: %b\nid: %b\n\n" % (event_name(event), data, str(event_id).encode())


@lru_cache(maxsize=1024)
def event_name(name: str) -> bytes:
    """A namespace holds node names, which may hold anything."""
    return " ".join(name.splitlines()).encode(errors="replace")


class EventStream(EventSourceResponse):
    keep_alive = HEARTBEAT
    content_type = "text/event-stream"

    def __init__(
        self,
        chunks: AsyncGenerator[bytes],
        headers: Mapping[str, str],
        settings: Settings,
        on_disconnect: OnDisconnect | None,
        on_close: Callable[[], None],
    ) -> None:
        super().__init__(
            chunks,
            headers={"Cache-Control": "no-store", **headers},
            media_type=self.content_type,
            ping=settings.heartbeat_seconds,
            ping_message_factory=lambda: self.keep_alive,  # type: ignore[arg-type,return-value]
            client_close_handler_callable=on_disconnect,
        )
        self._on_close = on_close

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._on_close()


class PatientJson(EventStream):
    """Sends its headers at once, then newlines, which JSON allows, until the one chunk is ready."""

    keep_alive = b"\n"
    content_type = "application/json"
