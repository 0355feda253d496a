"""Threads, runs and assistants as they are stored. Fields are in the order of their tables' columns."""

from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any, Literal

Json = dict[str, Any]
ThreadStatus = Literal["idle", "busy", "interrupted", "error"]
RunStatus = Literal["pending", "running", "success", "error", "interrupted", "timeout"]
CancelAction = Literal["interrupt", "rollback"]
TtlStrategy = Literal["delete", "keep_latest"]

TRANSITIONS: dict[RunStatus, tuple[RunStatus, ...]] = {
    "pending": ("running", "interrupted"),
    # Back to pending when its process dies or hands it on.
    "running": ("pending", "success", "error", "interrupted", "timeout"),
    "success": (),
    "error": (),
    "interrupted": (),
    "timeout": (),
}


def now() -> datetime:
    return datetime.now(UTC)


@dataclass(slots=True)
class Thread:
    id: str
    created_at: datetime
    updated_at: datetime
    state_updated_at: datetime
    metadata: Json
    status: ThreadStatus = "idle"
    config: Json = field(default_factory=dict)
    assistant_id: str | None = None
    graph_id: str | None = None
    """The graph that last ran here. Unlike the copy in `metadata`, no client can change it."""
    checkpoint_id: str | None = None
    paused: bool = False
    interrupts: dict[str, list[Json]] = field(default_factory=dict)
    """The open questions, by task id."""
    error: Json | None = None
    run_count: int = 0
    epoch: int = 0
    """Rises with every attempt and edit. It forms the high bits of event ids, so a crash never repeats one."""
    last_event: int = 0
    temporary: bool = False
    """Made for a stateless run. It stays a little after the run, hidden, so that the result can be fetched."""
    ttl_minutes: float | None = None
    ttl_strategy: TtlStrategy | None = None
    expires_at: datetime | None = None
    stamp: int = 0
    """Drawn anew whenever the thread or one of its unfinished runs is written."""

    @property
    def hidden(self) -> bool:
        return self.temporary and self.status != "busy"

    def copy(self) -> Thread:
        return Thread(*thread_values(self))


@dataclass(slots=True)
class Run:
    id: str
    thread_id: str
    number: int
    assistant_id: str
    graph_id: str
    created_at: datetime
    updated_at: datetime
    status: RunStatus = "pending"
    due_at: datetime | None = None
    answers: list[str] | None = None
    """The ids of the questions that it answers."""
    cancel: CancelAction | None = None
    worker_id: str | None = None
    attempt: int = 0
    """The fence: only the latest attempt may write."""
    crashes: int = 0
    saves: int = 0
    """How many saves this attempt has made, so that one repeated after a lost reply is applied once."""
    consumed: bool = False
    """Whether its input or command has reached the checkpoints, and so must not be applied again."""
    first_checkpoint_id: str | None = None
    checkpoint_id: str | None = None
    events_after: int | None = None
    last_event: int | None = None
    error: Json | None = None
    interrupts: dict[str, list[Json]] | None = None
    has_webhook: bool = False

    @property
    def finished(self) -> bool:
        return not TRANSITIONS[self.status]

    def copy(self) -> Run:
        return Run(*run_values(self))

    def move(self, status: RunStatus, at: datetime) -> None:
        if status not in TRANSITIONS[self.status]:
            raise RuntimeError(f"A {self.status} run cannot become {status}")
        self.status, self.updated_at = status, at


@dataclass(slots=True)
class Assistant:
    id: str
    graph_id: str
    name: str
    description: str | None
    config: Json
    context: Json
    metadata: Json
    version: int
    created_at: datetime
    updated_at: datetime


THREAD_FIELDS, RUN_FIELDS = ([each.name for each in fields(record)] for record in (Thread, Run))
thread_values, run_values = attrgetter(*THREAD_FIELDS), attrgetter(*RUN_FIELDS)
