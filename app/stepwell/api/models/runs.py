"""Runs."""

from datetime import datetime
from typing import Annotated, Any, Literal, TypedDict

from pydantic import Field, WithJsonSchema, model_validator

from stepwell.api.models.common import Body, Checkpoint, Command, Config, Id, Many, Name, Object
from stepwell.runs.records import RunStatus
from stepwell.runs.request import RunRequest, Strategy, clean_config
from stepwell.runs.runs import Order
from stepwell.types import Durability

StreamMode = Literal[
    "values", "updates", "messages", "messages-tuple", "custom", "tasks", "checkpoints", "debug", "events", "tools"
]
Breakpoints = Literal["*"] | Many[str] | None
InterruptId = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
TEN_YEARS = 10 * 365 * 24 * 3600


class RunOptions(Body):
    """What a new run, a resume and a cron have in common."""

    config: Config | None = None
    context: Object | None = None
    metadata: Object = Field(default_factory=dict)
    recursion_limit: Annotated[Any, WithJsonSchema({"type": "integer", "minimum": 1})] = Field(
        None, description="The most steps that this run may take."
    )
    interrupt_before: Breakpoints = None
    interrupt_after: Breakpoints = None
    stream_mode: StreamMode | Many[StreamMode] = "values"
    stream_subgraphs: bool = False
    stream_resumable: bool = Field(False, description="Every stream can be resumed; this keeps a stateless one too.")
    multitask_strategy: Strategy = "enqueue"
    durability: Durability | None = None
    checkpoint_during: bool = True
    webhook: Name | None = None

    def request(self, max_steps: int) -> RunRequest:
        given = self.config or self.recursion_limit is not None
        return RunRequest(
            config=clean_config(self.config.given() if self.config else {}, max_steps, self.recursion_limit)
            if given
            else {},
            context=self.context,
            metadata=self.metadata,
            interrupt_before=self.interrupt_before,
            interrupt_after=self.interrupt_after,
            stream_mode=[self.stream_mode] if isinstance(self.stream_mode, str) else [*self.stream_mode] or ["values"],
            subgraphs=self.stream_subgraphs,
            resumable=self.stream_resumable,
            multitask_strategy=self.multitask_strategy,
            durability=self.durability or ("async" if self.checkpoint_during else "exit"),
            webhook=self.webhook,
        )


class RunStart(RunOptions):
    checkpoint: Checkpoint | None = None
    checkpoint_id: Id | None = None
    on_disconnect: Literal["continue", "cancel"] = "continue"
    after_seconds: float = Field(0, ge=0, le=TEN_YEARS)

    @model_validator(mode="after")
    def _checkpoint_from_config(self) -> RunStart:
        """Some clients fork by naming the checkpoint in `configurable`."""
        if self.config and self.checkpoint is None and self.config.configurable.get("checkpoint_id"):
            self.checkpoint = Checkpoint.model_validate(self.config.configurable)
        return self

    def request(self, max_steps: int) -> RunRequest:
        request = super().request(max_steps)
        request.after_seconds, request.checkpoint_id = self.after_seconds, self.checkpoint_id
        if where := self.checkpoint:
            request.checkpoint_id = where.checkpoint_id or self.checkpoint_id
            request.checkpoint_ns, request.checkpoint_map = where.checkpoint_ns, where.checkpoint_map
        return request


class RunCreate(RunStart):
    assistant_id: str = Field(description="An assistant's id, or a graph's.")
    input: Any = None
    command: Command | None = None
    if_not_exists: Literal["reject", "create"] = "reject"
    on_completion: Literal["delete", "keep"] = Field("delete", description="What becomes of a stateless run's thread.")

    def order(self, thread_id: str | None, max_steps: int) -> Order:
        request = self.request(max_steps)
        request.command = self.command.given() if self.command else None
        request.input = None if request.command else self.input
        return Order(
            thread_id, self.assistant_id, request, self.if_not_exists == "create", self.on_completion == "keep"
        )


class Resume(RunStart):
    """With neither `value` nor `answers`, it continues after a breakpoint, a failure, a cancel or the step limit."""

    nullable = ("value",)

    assistant_id: str | None = Field(None, description="By default, the thread's last.")
    value: Any = Field(None, description="The answer to the one open interrupt.")
    answers: Annotated[dict[InterruptId, Any], Field(fail_fast=True)] | None = Field(None, min_length=1)
    update: Any = None

    @model_validator(mode="before")
    @classmethod
    def _one_kind_of_answer(cls, given: Any) -> Any:
        if isinstance(given, dict):
            if "value" in given and given.get("answers") is not None:
                raise ValueError("give value or answers, not both")
            # Ignoring these would continue the thread without the answer that was meant.
            for key in ("resume", "answer", "command", "input"):
                if given.get(key) is not None:
                    raise ValueError(f"{key} is not a field of a resume: send the answer as value, or answers by id")
        return given

    def order(self, thread_id: str | None, max_steps: int) -> Order:
        request, plain = self.request(max_steps), "value" in self.model_fields_set
        command = {} if self.update is None else {"update": self.update}
        if plain or self.answers:
            command["resume"] = self.value if plain else self.answers
        request.command = command or None
        return Order(thread_id, self.assistant_id, request, plain_answer=plain, continues=True)


class CancelMany(Body):
    thread_id: Id | None = None
    run_ids: Many[Id] = Field(default_factory=list)
    status: Literal["pending", "running", "all"] | None = None

    @model_validator(mode="after")
    def _one_way_to_choose(self) -> CancelMany:
        if bool(self.status) == bool(self.run_ids) or (self.run_ids and not self.thread_id):
            raise ValueError("give thread_id and run_ids, or a status")
        return self


class Run(TypedDict, total=False):
    """A listing with `select` gives only some of the fields."""

    run_id: Id
    thread_id: Id
    assistant_id: Id
    status: RunStatus
    metadata: Object
    multitask_strategy: Strategy
    kwargs: Object
    created_at: datetime
    updated_at: datetime
