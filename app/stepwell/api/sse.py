"""Server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing
from functools import lru_cache
from typing import Any, NamedTuple

from sse_starlette import EventSourceResponse
from starlette.types import Message, Receive, Scope, Send

from stepwell.runs import wire
from stepwell.runs.errors import Refusal
from stepwell.runs.events import Event, Reference, fill
from stepwell.runs.recall import Recall
from stepwell.settings import Settings

HEARTBEAT = b": heartbeat\n\n"
WRITE_BYTES = 128 << 10
OnDisconnect = Callable[[Any], Awaitable[None]]


class Unfilled(NamedTuple):
    """A frame whose data is partly in a checkpoint."""

    head: bytes
    data: bytes
    reference: Reference
    tail: bytes


Frame = bytes | Unfilled


@lru_cache(maxsize=1024)
def opening(name: str, ns: tuple[str, ...] = ()) -> bytes:
    """A frame up to its data. A namespace holds node names, which may hold line breaks."""
    return b"event: %b\ndata: " % " ".join("|".join((name, *ns)).splitlines()).encode(errors="replace")


def frame(head: bytes, data: bytes, reference: Reference | None, tail: bytes) -> Frame:
    """`data` is compact JSON, which has no line breaks."""
    if reference is None:
        return head + data + tail
    if reference.fillings:
        return head + fill(data, reference, reference.fillings) + tail
    return Unfilled(head, data, reference, tail)


def refusal_frame(refusal: Refusal) -> bytes:
    return b"%b%b\n\n" % (opening("error"), wire.dumps(wire.describe(refusal)))


async def writes(
    batches: AsyncGenerator[list[Event]],
    frames_of: Callable[[list[Event]], Iterable[Frame]],
    recall: Recall,
    if_gone: Refusal | None = None,
) -> AsyncGenerator[bytes]:
    """The frames that are ready, joined into writes of a bounded size. A refusal becomes the last frame.

    A frame whose checkpoint is gone is left out, unless `if_gone` is to end the stream there.
    """
    try:
        async with aclosing(batches):
            async for batch in batches:
                ready: list[Frame] = []
                size = 0
                for each in frames_of(batch):
                    ready.append(each)
                    if (size := size + len(each if type(each) is bytes else each[1])) >= WRITE_BYTES:  # type: ignore[arg-type]
                        async for data in _joined(ready, recall, if_gone):
                            yield data
                        ready, size = [], 0
                        await asyncio.sleep(0)  # Sending to a fast client never suspends.
                async for data in _joined(ready, recall, if_gone):
                    yield data
    except Refusal as refusal:
        yield refusal_frame(refusal)


async def _joined(frames: list[Frame], recall: Recall, if_gone: Refusal | None) -> AsyncGenerator[bytes]:
    if not (unfilled := [(each.data, each.reference) for each in frames if type(each) is Unfilled]):
        if frames:
            yield b"".join(frames)  # type: ignore[arg-type]
        return
    write = bytearray()
    async with aclosing(recall.filled(unfilled)) as filled:
        for each in frames:
            if isinstance(each, bytes):
                write += each
            elif data := await anext(filled):
                write += each.head + data + each.tail
            elif if_gone:
                yield bytes(write)
                raise if_gone
            if len(write) >= WRITE_BYTES:
                yield bytes(write)
                write.clear()
    yield bytes(write)


class EventStream(EventSourceResponse):
    def __init__(
        self,
        chunks: AsyncGenerator[bytes],
        headers: Mapping[str, str],
        settings: Settings,
        on_disconnect: OnDisconnect | None,
        on_close: Callable[[], None],
    ) -> None:
        super().__init__(
            self._to_the_end(chunks),
            headers={"Cache-Control": "no-store", **headers},
            ping=settings.heartbeat_seconds,
            ping_message_factory=lambda: HEARTBEAT,  # type: ignore[arg-type,return-value]
            client_close_handler_callable=on_disconnect,
        )
        self._on_close = on_close
        self._is_whole = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_honestly(message: Message) -> None:
            # A reply that a shutdown cuts short must break, not end, for the client to rejoin it.
            if message["type"] != "http.response.body" or message.get("more_body") or self._is_whole:
                await send(message)

        try:
            await super().__call__(scope, receive, send_honestly)
        finally:
            self._on_close()

    async def _to_the_end(self, chunks: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk
        self._is_whole = True
