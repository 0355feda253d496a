"""Threads and their state."""

from datetime import datetime
from typing import Annotated, Any, Literal, TypedDict

from pydantic import BaseModel, BeforeValidator, Field

from stepwell.api.models.common import Body, Checkpoint, Command, Id, Limit, Many, Object, Sorted
from stepwell.runs import threads
from stepwell.runs.records import ThreadStatus, TtlStrategy
from stepwell.runs.request import to_command
from stepwell.runs.states import Place
from stepwell.types import StateUpdate

CENTURY_MINUTES = 100 * 365 * 24 * 60
ThreadField = Literal[
    "thread_id", "created_at", "updated_at", "state_updated_at", "metadata", "status", "config", "context",
    "values", "interrupts", "error",
]  # fmt: skip


class Ttl(Body):
    ttl: float = Field(gt=0, le=CENTURY_MINUTES, description="Minutes after the thread's last activity.")
    strategy: TtlStrategy = "delete"


class ThreadPatch(Body):
    metadata: Object = Field(default_factory=dict)
    ttl: Ttl | None = None

    def expiry(self) -> threads.Ttl | None:
        return threads.Ttl(self.ttl.ttl, self.ttl.strategy) if self.ttl else None


class Update(Body):
    values: Any = None
    command: Command | None = None
    as_node: str

    def to_update(self) -> StateUpdate:
        command = self.command and self.command.given()
        return StateUpdate(to_command(command) if command else self.values, self.as_node)


class Superstep(Body):
    updates: Many[Update] = Field(min_length=1)


class ThreadCreate(ThreadPatch):
    thread_id: Id | None = None
    if_exists: Literal["raise", "do_nothing"] = "raise"
    supersteps: Many[Superstep] | None = None


class ThreadCount(Body):
    metadata: Object = Field(default_factory=dict)
    values: Object | None = None
    status: ThreadStatus | None = None


class ThreadSearch(ThreadCount, Sorted):
    ids: Many[Id] | None = None
    sort_by: Literal["thread_id", "status", "created_at", "updated_at", "state_updated_at"] = "created_at"
    select: Many[ThreadField] | None = None
    extract: Annotated[dict[str, str], Field(fail_fast=True)] | None = Field(
        None, max_length=10, examples=[{"last": "values.messages[-1].content"}]
    )


class ThreadPrune(Body):
    thread_ids: Many[Id]
    strategy: TtlStrategy = "delete"


class AtCheckpoint(Body):
    checkpoint: Checkpoint | None = None
    checkpoint_id: Id | None = None

    def place(self) -> Place:
        if self.checkpoint is None:
            return Place("", self.checkpoint_id)
        return Place(self.checkpoint.checkpoint_ns, self.checkpoint.checkpoint_id or self.checkpoint_id)


class StateQuery(AtCheckpoint):
    subgraphs: bool = False


class StateEdit(AtCheckpoint):
    values: Any = None
    as_node: str | None = None


def _checkpoint_id(before: Any) -> Any:
    """Clients send an id, a checkpoint, or a config that holds one."""
    if isinstance(before, dict):
        inner = before.get("configurable", before)
        return inner.get("checkpoint_id") if isinstance(inner, dict) else inner
    return before


class HistoryQuery(AtCheckpoint):
    limit: Limit = 10
    before: Annotated[Id | None, BeforeValidator(_checkpoint_id, json_schema_input_type=Id | Object | None)] = None
    metadata: Object | None = None


class Interrupt(BaseModel):
    id: str
    value: Any
    response_schema: Object | None = None


class Failure(BaseModel):
    error: str
    message: str


class Thread(TypedDict, total=False):
    """A search with `select` gives only some of the fields."""

    thread_id: Id
    created_at: datetime
    updated_at: datetime
    state_updated_at: datetime
    metadata: Object
    status: ThreadStatus
    config: Object
    context: Object
    values: Any
    interrupts: dict[str, list[Interrupt]]
    error: Failure | None
    ttl: Object | None
    extracted: Object


class Address(BaseModel):
    thread_id: Id
    checkpoint_ns: str
    checkpoint_id: str | None = None
    checkpoint_map: Object | None = None


class Task(BaseModel):
    id: str
    name: str
    path: list[Any]
    error: str | None
    interrupts: list[Interrupt]
    checkpoint: Address | None
    state: State | None
    result: Any


class State(BaseModel):
    values: Any
    next: list[str]
    tasks: list[Task]
    interrupts: list[Interrupt]
    metadata: Object
    created_at: datetime | None
    checkpoint: Address | None
    parent_checkpoint: Address | None
    checkpoint_id: str | None
    parent_checkpoint_id: str | None


class Written(BaseModel):
    checkpoint: Address


class Pruned(BaseModel):
    pruned_count: int
