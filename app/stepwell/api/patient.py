"""A JSON reply that may be long in coming."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any

from fastapi import Response
from sse_starlette.sse import AppStatus
from starlette.types import Receive, Scope, Send


class PatientJson(Response):
    """Sends its headers at once, then newlines, which JSON allows and proxies take for signs of life, then the body."""

    media_type = "application/json"

    def __init__(
        self,
        body: Callable[[], Coroutine[Any, Any, bytes]],
        headers: Mapping[str, str],
        heartbeat_seconds: float,
        on_disconnect: Callable[[Any], Awaitable[None]],
        on_close: Callable[[], None],
    ) -> None:
        self.status_code, self.background = 200, None
        self.init_headers({"Cache-Control": "no-store", "X-Accel-Buffering": "no", **headers})
        self._make_body, self._heartbeat_seconds = body, heartbeat_seconds
        self._on_disconnect, self._on_close = on_disconnect, on_close

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body, gone = asyncio.create_task(self._make_body()), asyncio.create_task(_disconnect(receive))
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            # Set when uvicorn is told to stop. The reply then breaks off, for the client to rejoin elsewhere.
            while not AppStatus.should_exit:
                await asyncio.wait([body, gone], timeout=self._heartbeat_seconds, return_when=asyncio.FIRST_COMPLETED)
                if body.done():
                    return await send({"type": "http.response.body", "body": body.result()})
                if gone.done():
                    return await self._on_disconnect(None)
                await send({"type": "http.response.body", "body": b"\n", "more_body": True})
        finally:
            body.cancel()
            gone.cancel()
            self._on_close()


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
