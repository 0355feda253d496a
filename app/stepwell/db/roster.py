"""Which processes are alive. No two machines' clocks are ever compared."""

import time
from urllib.parse import parse_qsl, urlencode

from stepwell.db.line import Line
from stepwell.db.schema.runs import workers

BEATS_PER_LEASE = 10
_READ = f"SELECT id, beat FROM {workers.fullname}"
_BEAT = f"""WITH mine AS (
    INSERT INTO {workers.fullname} AS w (id, beat) VALUES ($1, 0) ON CONFLICT (id) DO UPDATE SET beat = w.beat + 1
) {_READ}"""
_LEAVE = f"DELETE FROM {workers.fullname} WHERE id = $1"
# A process that froze halfway through a statement is not "idle in transaction", so no timeout frees its locks.
_STRIKE = f"""WITH struck AS ({_LEAVE} AND beat = $2 RETURNING id)
SELECT pg_terminate_backend(pid) FROM pg_stat_activity JOIN struck ON application_name LIKE '% ' || struck.id
WHERE xact_start IS NOT NULL AND usename = current_user"""
LABEL_LENGTH = 26
"""Postgres keeps 63 characters of an application's name, and a process's id takes the rest."""


def signed(url: str, name: str) -> str:
    """A database URL whose connections can be told to be this process's."""
    if not url.strip().lower().startswith("postgres") or "://" not in url:
        return url
    address, _, query = url.strip().partition("?")
    options = dict(parse_qsl(query))
    options["application_name"] = f"{options.get('application_name', 'stepwell'):.{LABEL_LENGTH}} {name}"
    return f"{address}?{urlencode(options)}"


class Silences:
    """For how long each counter has been seen to stand still."""

    def __init__(self, lease: float) -> None:
        self._lease = lease
        self._seen: dict[str, tuple[int, float]] = {}
        self._at = 0.0

    def observe(self, beats: dict[str, int], at: float) -> list[str]:
        """The processes that have been silent for a whole lease."""
        # While this process was not looking, the database may have been away, and the others unable to beat.
        passed, self._at = min(at - self._at, 3 * self._lease / BEATS_PER_LEASE), at
        before, self._seen = self._seen, {}
        for name, beat in beats.items():
            last, silence = before.get(name, (None, 0))
            self._seen[name] = (beat, silence + passed if beat == last else 0)
        return [name for name, (_, silence) in self._seen.items() if silence >= self._lease]

    def forget(self) -> None:
        self._seen.clear()


class Roster:
    """Every process raises a counter of its own, and strikes off those whose counters have stopped."""

    def __init__(self, line: Line, name: str, lease: float) -> None:
        self.line, self._name = line, name
        self._silences = Silences(lease)
        self.others = 0

    async def beat(self) -> bool:
        """Says whether a process lost its place, which may be this one."""
        try:
            beats = await self._count(_BEAT, self._name)
        except Exception:
            self._silences.forget()  # After an outage, everyone has a whole lease in which to come back.
            raise
        listed = beats.pop(self._name, None) is not None
        dead = self._silences.observe(beats, time.monotonic())
        for name in dead:
            await self.line.execute(_STRIKE, name, beats[name])
        return bool(dead) or not listed

    async def stand_aside(self) -> None:
        """Leave the list, and go on counting the others."""
        await self.line.execute(_LEAVE, self._name)
        await self._count(_READ)

    async def _count(self, query: str, *args: object) -> dict[str, int]:
        beats = {row["id"]: row["beat"] for row in await self.line.fetch(query, *args)}
        self.others = len(beats.keys() - {self._name})
        return beats
