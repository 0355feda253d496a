"""Telling the other processes what has changed, with LISTEN and NOTIFY.

A message is a few topics, sent after the commit that they are about. It carries no data and may be lost, so
whoever loses touch announces `EVERYTHING`, and polling stands behind it all.
"""

import asyncio
import contextlib
import time
import uuid
from collections.abc import Callable, Collection, Iterable

import asyncpg

from stepwell.db.database import DatabaseUnavailable
from stepwell.db.line import Line

CHANNEL = "stepwell"
EVERYTHING = "*"
TOPICS_PER_MESSAGE = 200
"""Of 36 characters each, within NOTIFY's 8,000 bytes."""
GATHER_SECONDS = 0.003
PROBE_SECONDS = 5
RETRY_SECONDS = 0.25
COMPANY_SECONDS = 5
_NOTIFY = f"SELECT pg_notify('{CHANNEL}', message) FROM unnest($1::text[]) AS message"


class Bus:
    def __init__(self, line: Line) -> None:
        self.listeners: list[Callable[[Collection[str]], None]] = []
        self._line, self._name = line, uuid.uuid4().hex
        self._listening: asyncpg.Connection | None = None
        self._unsent: set[str] = set()
        self._bell = asyncio.Event()
        self._alone_from = 0.0

    def announce(self, topics: Iterable[str]) -> None:
        """Costs nothing while this is the only process."""
        if self._listening and time.monotonic() < self._alone_from:
            self._unsent.update(topics)
            self._bell.set()

    def expect_company(self) -> None:
        """A newcomer may already be waiting for something that was not announced."""
        was_alone, self._alone_from = time.monotonic() >= self._alone_from, time.monotonic() + COMPANY_SECONDS
        if was_alone:
            self.announce([EVERYTHING])

    async def serve(self) -> None:
        try:
            while True:
                self._bell.clear()
                try:
                    await self._send()
                except DatabaseUnavailable:
                    self._listening = None
                    await asyncio.sleep(RETRY_SECONDS)
                    continue
                await asyncio.sleep(GATHER_SECONDS)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(PROBE_SECONDS):
                        await self._bell.wait()
        finally:
            if self._unsent:
                with contextlib.suppress(DatabaseUnavailable):
                    await self._send()
            self._line.close()

    async def _send(self) -> None:
        """With nothing to say, it still proves the connection."""
        async with self._line.connection() as connection:
            if connection is not self._listening:
                await connection.add_listener(CHANNEL, self._receive)
                connection.add_termination_listener(lambda _: self._bell.set())
                self._listening, self._unsent = connection, {EVERYTHING}
                self._tell([EVERYTHING])
            topics, self._unsent = list(self._unsent), set()
            starts = range(0, len(topics), TOPICS_PER_MESSAGE)
            await connection.execute(
                _NOTIFY, [" ".join([self._name, *topics[start : start + TOPICS_PER_MESSAGE]]) for start in starts]
            )

    def _receive(self, _connection: object, _pid: int, _channel: str, message: str) -> None:
        sender, *topics = message.split(" ")
        if sender != self._name:
            self.expect_company()
            self._tell(topics)

    def _tell(self, topics: Collection[str]) -> None:
        for listener in self.listeners:
            listener(topics)
