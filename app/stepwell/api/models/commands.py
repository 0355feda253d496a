"""The commands-and-events protocol."""

from typing import Annotated, Any, Literal, TypedDict

from pydantic import AliasChoices, Field, StrictInt, model_validator

from stepwell.api.models.common import Body, Command, Many, Object
from stepwell.api.models.runs import RunCreate, RunStart
from stepwell.engine.host import Namespace
from stepwell.runs.request import Strategy

CHANNEL = "^(values|updates|messages|tools|lifecycle|input|checkpoints|tasks|custom|custom:.+)$"


class Envelope(Body):
    id: StrictInt = Field(ge=0, lt=2**53)
    method: str = Field(description="`run.start` or `input.respond`.")
    params: Object = Field(default_factory=dict)


class Reply(TypedDict, total=False):
    type: Literal["success", "error"]
    id: int | None
    result: Object
    meta: Object
    error: str
    message: str


class Start(RunCreate):
    multitask_strategy: Strategy = Field(
        "enqueue", validation_alias=AliasChoices("multitaskStrategy", "multitask_strategy")
    )


class Answer(Body):
    nullable = ("response",)

    interrupt_id: str
    response: Any


class Respond(RunStart):
    nullable = ("response",)

    responses: Many[Answer] = Field(min_length=1)
    update: Any = None
    goto: str | Command.Send | Many[str | Command.Send] | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return given if given.get("responses") is not None else {**given, "responses": [given]}

    @model_validator(mode="after")
    def _each_once(self) -> Respond:
        if len({answer.interrupt_id for answer in self.responses}) < len(self.responses):
            raise ValueError("an interrupt is answered twice")
        return self


class Subscription(Body):
    channels: Many[Annotated[str, Field(pattern=CHANNEL)]] = Field(min_length=1, max_length=100)
    namespaces: Many[Many[str]] = Field(
        default_factory=list, max_length=1000, description="Prefixes. A segment without `:` matches any task id."
    )
    depth: int | None = Field(None, ge=0, description="The most levels below a prefix.")
    since: int = Field(0, ge=0, lt=2**62, description="Replay the events after this `seq`.")

    def wants(self, channel: str, ns: Namespace) -> bool:
        if channel not in self.channels and channel.partition(":")[0] not in self.channels:
            return False
        return any(self._is_under(ns, prefix) for prefix in self.namespaces or [[]])

    def _is_under(self, ns: Namespace, prefix: list[str]) -> bool:
        below = len(ns) - len(prefix)
        if below < 0 or (self.depth is not None and below > self.depth):
            return False
        return all(want in (have, have.partition(":")[0]) for want, have in zip(prefix, ns, strict=False))
