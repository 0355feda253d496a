"""Replies that last as long as a run: its result, or its stream."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing, suppress
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlencode

from fastapi import Response

from stepwell.api import sse
from stepwell.api.frames import START, RunFrames, parse_event_id
from stepwell.api.patient import PatientJson
from stepwell.api.routing import Call, no_content
from stepwell.db import DatabaseUnavailable
from stepwell.runs.errors import EventsExpired, Refusal
from stepwell.runs.events import attempt_start
from stepwell.runs.hub import Watcher
from stepwell.runs.reading import EXPIRED, RunReader, patiently
from stepwell.runs.recall import Recall
from stepwell.runs.records import Run
from stepwell.runs.request import RunRequest

QUICK_SECONDS = 0.1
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
            heartbeat = self.call.server.settings.heartbeat_seconds
            return PatientJson(self._result, headers, heartbeat, self._left, self.watcher.close)
        self.watcher.close()
        self._delivered()
        return Response(self.watcher.result, headers=headers, media_type="application/json")

    def events(self, request: RunRequest, cursor: int) -> Response:
        """The whole stream of a run that the client has just asked for."""
        reader = RunReader(self.call.server.database, self.watcher, cursor)
        return self.stream(reader, RunFrames(request.stream_mode, (), START))

    def stream(self, reader: RunReader, frames: RunFrames) -> Response:
        writes, settings = self._writes(reader, frames), self.call.server.settings
        return sse.EventStream(writes, self._headers("stream"), settings, self._left, self.watcher.close)

    async def _result(self) -> bytes:
        result = await patiently(self._look_for_result)
        self._delivered()
        return result

    async def _look_for_result(self) -> bytes:
        try:
            return await self.call.server.runs.result(self.call.caller, self.watcher)
        except DatabaseUnavailable:
            self.watcher.stale = True
            raise

    async def _writes(self, reader: RunReader, frames: RunFrames) -> AsyncGenerator[bytes]:
        recall = Recall(self.call.server.services, self.call.caller, self.run.thread_id)
        async with aclosing(sse.writes(reader.batches(), frames.of, recall, EventsExpired(EXPIRED))) as writes:
            async for data in writes:
                yield data
        self._delivered()

    def _headers(self, rejoin: str) -> dict[str, str]:
        path = path_of(self.run, self.thread_id)
        only = self.call.query_list("stream_mode")
        query = f"?{urlencode({'stream_mode': only}, doseq=True)}" if only else ""
        return {"Content-Location": path, "Location": f"{path}/{rejoin}{query}"}

    def _delivered(self) -> None:
        self.cancels = False
        if self.disposable:
            self.call.server.runs.forget(self.run.thread_id)

    async def _left(self, _: object) -> None:
        if self.cancels:
            with suppress(Refusal, DatabaseUnavailable):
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
    after = parse_event_id(last_seen)
    if not last_seen and run.attempt:
        after = ((run.last_event or 0) if run.finished else await runs.cursor_now(run.thread_id), 0)
    frames_after = partial(RunFrames, request.stream_mode, call.query_list("stream_mode"), after)
    frames = frames_after()
    cursor = attempt_start(after[0]) if frames.cumulative and after[0] != run.last_event else after[0]
    if from_query and run.finished and await _nothing_left(call, run, frames_after(), cursor):
        return no_content()  # The only success that stops an EventSource from reconnecting.
    with ExitStack() as on_failure:
        watcher = on_failure.enter_context(runs.watch(run, events=True))
        reader = RunReader(call.server.database, watcher, cursor)
        await reader.open()
        on_failure.pop_all()
    return Follower(call, run, thread_id, watcher, cancels).stream(reader, frames)


async def _nothing_left(call: Call, run: Run, frames: RunFrames, cursor: int) -> bool:
    with call.server.runs.watch(run, events=True) as watcher:
        async with aclosing(RunReader(call.server.database, watcher, cursor).batches()) as batches:
            async for batch in batches:
                if any(frames.of(batch)):
                    return False
    return True
