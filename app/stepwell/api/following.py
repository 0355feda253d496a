"""Replies that last as long as a run: its result, or its stream."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Collection
from dataclasses import dataclass

from fastapi import Response

from stepwell.api import sse
from stepwell.api.frames import RunFrames, parse_event_id
from stepwell.api.routing import Call, no_content
from stepwell.db import DatabaseUnavailable
from stepwell.runs import wire
from stepwell.runs.errors import EventsExpired, Refusal
from stepwell.runs.hub import Watcher
from stepwell.runs.reading import Reader
from stepwell.runs.records import Run
from stepwell.runs.request import RunRequest

QUICK_SECONDS = 0.05
"""A result that comes this soon goes out in one piece. After it, headers go first, so that clients learn the run id."""


def path_of(run: Run, thread_id: str | None) -> str:
    return f"/threads/{thread_id}/runs/{run.id}" if thread_id else f"/runs/{run.id}"


@dataclass(slots=True)
class Follower:
    call: Call
    run: Run
    thread_id: str | None
    """As the client gave it: None for a stateless run."""
    watcher: Watcher
    cancels: bool
    """Whether the run stops when the client goes."""
    disposable: bool = False
    """Whether the run's thread can go once the client has the whole reply."""

    async def result(self) -> Response:
        headers = self._headers("join")
        try:
            await self.watcher.wait_for_result(QUICK_SECONDS)
        except BaseException:
            self.watcher.close()
            raise
        if self.watcher.result is None:
            return sse.PatientJson(self._result(), headers, self.call.server.settings, self._left, self.watcher.close)
        self.watcher.close()
        self._delivered()
        return Response(self.watcher.result, headers=headers, media_type="application/json")

    def events(
        self, request: RunRequest, cursor: int, after: tuple[int, int] = (0, 0), only: Collection[str] = ()
    ) -> Response:
        chunks = self._events(RunFrames(request.stream_mode, only, after), cursor)
        return sse.EventStream(
            chunks, self._headers("stream"), self.call.server.settings, self._left, self.watcher.close
        )

    async def _result(self) -> AsyncGenerator[bytes]:
        yield await self.call.server.runs.result(self.call.caller, self.watcher)
        self._delivered()

    async def _events(self, frames: RunFrames, cursor: int) -> AsyncGenerator[bytes]:
        reader = Reader(self.call.server.services, self.watcher, self.call.caller)
        try:
            async with contextlib.aclosing(reader.run(self.run.id, cursor)) as batches:
                async for batch in batches:
                    if chunk := frames.encode(batch):
                        yield chunk
        except EventsExpired as error:
            yield sse.frame("error", wire.dumps(wire.describe(error)))
        self._delivered()

    def _headers(self, rejoin: str) -> dict[str, str]:
        path = path_of(self.run, self.thread_id)
        return {"Content-Location": path, "Location": f"{path}/{rejoin}"}

    def _delivered(self) -> None:
        self.cancels = False
        if self.disposable:
            self.call.server.runs.forget(self.run.thread_id)

    async def _left(self, _: object) -> None:
        if self.cancels:
            with contextlib.suppress(Refusal, DatabaseUnavailable):
                await asyncio.shield(
                    self.call.server.runs.cancel(self.call.caller, self.run.thread_id, "interrupt", [self.run.id])
                )


async def rejoin_result(call: Call, thread_id: str | None, run_id: str, cancels: bool) -> Response:
    runs = call.server.runs
    run, _ = await runs.get(call.caller, thread_id, run_id)
    watcher = runs.watch(run, events=False)
    if run.finished:
        with watcher:
            watcher.result = await runs.result(call.caller, watcher)
    return await Follower(call, run, thread_id, watcher, cancels).result()


async def rejoin_events(call: Call, thread_id: str | None, run_id: str, cancels: bool, from_query: str) -> Response:
    runs = call.server.runs
    run, request = await runs.get(call.caller, thread_id, run_id)
    # The header wins: a browser reconnects to the same URL, adding the last id that it saw.
    last_seen = call.headers.get("last-event-id") or from_query
    after, only = parse_event_id(last_seen), call.query_list("stream_mode")
    if not last_seen:
        cursor = await runs.cursor_now(run.thread_id) if run.attempt else await runs.cursor_before(run)
    elif "messages" in request.stream_mode:
        cursor = await runs.cursor_before(run)  # Cumulative messages are rebuilt from their first chunk.
    else:
        cursor = max(after[0], await runs.cursor_before(run))
    if from_query and run.finished and "last-event-id" in call.headers:
        reader_is_done = await _nothing_left(call, run, RunFrames(request.stream_mode, only, after), cursor)
        if reader_is_done:
            return no_content()  # The only reply that stops an EventSource from reconnecting.
    return Follower(call, run, thread_id, runs.watch(run, events=True), cancels).events(request, cursor, after, only)


async def _nothing_left(call: Call, run: Run, frames: RunFrames, cursor: int) -> bool:
    with call.server.runs.watch(run, events=True) as watcher:
        async with contextlib.aclosing(
            Reader(call.server.services, watcher, call.caller).run(run.id, cursor)
        ) as batches:
            async for batch in batches:
                if frames.encode(batch):
                    return False
    return True
