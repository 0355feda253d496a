"""Crons as they are stored, and when each is next due."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any, Literal
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from sqlalchemy import Column, Connection, Executable, bindparam, delete, insert, select, update

from stepwell.checkpoint import codec
from stepwell.db.dialect import among
from stepwell.db.schema.chores import crons
from stepwell.runs import labels
from stepwell.runs.access import User
from stepwell.runs.errors import Invalid
from stepwell.runs.records import Json

_BY_ID = select(crons).where(crons.c.id == bindparam("id"))
_zones = cache(available_timezones)


@dataclass
class Cron:
    """Fields are in the order of the table's columns."""

    id: str
    assistant_id: str
    thread_id: str | None
    created_at: datetime
    updated_at: datetime
    schedule: str
    timezone: str
    end_time: datetime | None
    enabled: bool
    on_run_completed: Literal["delete", "keep"] | None
    next_run_date: datetime | None
    metadata: Json
    payload: Json
    """The body of its runs, apart from the assistant and the metadata."""
    author: bytes
    """The user and the headers that its runs have. They may hold credentials, so they are never shown."""

    @property
    def user(self) -> User | None:
        user = codec.decode(self.author)["user"]
        return user and User(user)

    def due_after(self, moment: datetime) -> datetime | None:
        tick = next_tick(self.schedule, self.timezone, moment)
        return None if tick and self.end_time and tick > self.end_time else tick


def next_tick(schedule: str, timezone: str, after: datetime) -> datetime | None:
    if timezone not in _zones():
        raise Invalid(f"timezone: {timezone!r:.80} is not an IANA name, such as 'Europe/Paris'")
    try:
        ticks = (tick.astimezone(UTC) for tick in CronSim(schedule, after.astimezone(ZoneInfo(timezone))))
    except CronSimError as error:
        raise Invalid(f"schedule: {error}. It takes five fields, as in '0 9 * * MON-FRI'.") from None
    # In the hour that repeats when clocks go back, the first tick offered may be the one that has passed.
    return next((tick for tick in ticks if tick > after), None)


def load(connection: Connection, cron_id: str, *, lock: bool = False) -> Cron | None:
    row = connection.execute(_BY_ID.with_for_update() if lock else _BY_ID, {"id": cron_id}).first()
    return Cron(*row) if row else None


def save(connection: Connection, old: Cron | None, new: Cron) -> None:
    connection.execute(update(crons).where(crons.c.id == new.id) if old else insert(crons), vars(new))
    before = labels.of("cron", old.metadata if old else None)
    labels.relabel(connection, [(new.id, before, labels.of("cron", new.metadata))])


def erase(connection: Connection, column: Column[Any], values: Sequence[str]) -> None:
    rows = connection.execute(_erasure(column), {"values": values}).all()
    labels.relabel(connection, [(key, labels.of("cron", metadata), frozenset()) for key, metadata in rows])


@cache
def _erasure(column: Column[Any]) -> Executable:
    return delete(crons).where(among(column, "values")).returning(crons.c.id, crons.c.metadata)
