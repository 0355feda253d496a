"""Crons."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypedDict

from pydantic import AfterValidator, Field

from stepwell.api.models.common import Body, Id, Many, Object, Sorted
from stepwell.api.models.runs import RunOptions
from stepwell.runs.crons import RENAMED, TIMING
from stepwell.runs.records import Json

CronField = Literal[
    "cron_id", "assistant_id", "thread_id", "schedule", "timezone", "end_time", "next_run_date", "enabled",
    "on_run_completed", "payload", "metadata", "user_id", "created_at", "updated_at", "now",
]  # fmt: skip


def _in_utc(moment: datetime) -> datetime:
    if not 1970 <= moment.year <= 9999 or moment.date() == datetime.max.date():
        raise ValueError("must be after 1969 and before the last day of 9999")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


Schedule = Annotated[
    str,
    Field(
        max_length=500,
        pattern=r"^[ -~\t]*$",
        description="Five cron fields, or six with seconds first.",
        examples=["0 9 * * MON-FRI"],
    ),
]


class CronPatch(RunOptions):
    nullable = ("end_time", "webhook")

    assistant_id: str | None = Field(None, min_length=1, description="An assistant's id, or a graph's.")
    input: Any = None
    schedule: Schedule | None = None
    timezone: str = Field("UTC", description="An IANA name, in which the schedule is read.")
    end_time: Annotated[datetime, AfterValidator(_in_utc)] | None = None
    enabled: bool = True
    on_run_completed: Literal["delete", "keep"] = Field("delete", description="What becomes of each run's thread.")

    def timing(self) -> Json:
        return {name: getattr(self, name) for name in (*TIMING, "on_run_completed") if name in self.model_fields_set}

    def payload(self, max_steps: int) -> Json:
        """The run's fields that were given, checked."""
        request, given = self.request(max_steps), self.model_fields_set
        options = {
            "durability" if name == "checkpoint_during" else name for name in RunOptions.model_fields.keys() & given
        }
        payload = {name: getattr(request, RENAMED.get(name, name)) for name in sorted(options - {"recursion_limit"})}
        return payload | {
            name: getattr(self, name) for name in ("assistant_id", "input", "recursion_limit") if name in given
        }


class CronCreate(CronPatch):
    assistant_id: str = Field(description="An assistant's id, or a graph's.")
    schedule: Schedule

    def timing(self) -> Json:
        return {name: getattr(self, name) for name in (*TIMING, "on_run_completed")}


class CronCount(Body):
    assistant_id: str | None = Field(None, description="An assistant's id, or a graph's.")
    thread_id: Id | None = None
    enabled: bool | None = None
    metadata: Object = Field(default_factory=dict)

    def query(self) -> Json:
        return {name: getattr(self, name) for name in CronCount.model_fields}


class CronSearch(CronCount, Sorted):
    sort_by: Literal[
        "cron_id", "assistant_id", "thread_id", "created_at", "updated_at", "next_run_date", "end_time"
    ] = "created_at"
    select: Many[CronField] | None = None


class Cron(TypedDict, total=False):
    """`payload` is the body of its runs, without secrets. A search with `select` gives only some of the fields."""

    cron_id: Id
    assistant_id: Id
    thread_id: Id | None
    schedule: str
    timezone: str
    end_time: datetime | None
    next_run_date: datetime | None
    enabled: bool
    on_run_completed: Literal["delete", "keep"] | None
    payload: Object
    metadata: Object
    user_id: str | None
    created_at: datetime
    updated_at: datetime
    now: datetime
