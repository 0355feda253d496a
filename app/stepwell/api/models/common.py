"""Field types that several bodies share."""

import re
from typing import Annotated, Any, ClassVar, Literal, TypeVar
from uuid import UUID

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, WithJsonSchema, model_validator

CANONICAL_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def _uuid(text: str) -> str:
    try:
        return text if CANONICAL_UUID.fullmatch(text) else str(UUID(text.strip()))
    except ValueError:
        raise ValueError("must be a UUID") from None


def _storable(text: str) -> str:
    if UNSTORABLE.search(text):
        raise ValueError("must not hold NUL or half of a surrogate pair")
    return text


Id = Annotated[str, AfterValidator(_uuid), WithJsonSchema({"type": "string", "format": "uuid"})]
Name = Annotated[str, Field(max_length=2000), AfterValidator(_storable)]
"""Text that is stored in a column of its own."""
Object = dict[str, Any]
T = TypeVar("T")  # A `type` statement would give each list a name of its own in the OpenAPI document.
Many = Annotated[list[T], Field(fail_fast=True)]
"""Describing each of a million bad items would take seconds and gigabytes."""
Offset = Annotated[int, Field(ge=0, le=2**31 - 1)]
Limit = Annotated[int, Field(ge=1)]


class Body(BaseModel):
    """Unknown fields are ignored, since newer clients send more, and null means "not given"."""

    nullable: ClassVar[tuple[str, ...]] = ()
    """The fields in which null is a value."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if isinstance(given, dict) and None in given.values():
            return {key: value for key, value in given.items() if value is not None or key in cls.nullable}
        return given


class Paging(Body):
    limit: Limit = 10
    offset: Offset = 0


class Sorted(Paging):
    sort_order: Literal["asc", "desc"] = "desc"


class Checkpoint(Body):
    """A `thread_id` in it is ignored: the path names the thread."""

    checkpoint_ns: Name = ""
    checkpoint_id: Id | None = None
    checkpoint_map: Annotated[dict[Name, Id], Field(fail_fast=True)] | None = None


class Config(Body):
    model_config = ConfigDict(extra="allow")

    configurable: Object = Field(default_factory=dict)
    recursion_limit: Annotated[Any, WithJsonSchema({"type": "integer", "minimum": 1})] = None
    tags: Many[str] | None = None
    metadata: Object | None = None
    run_name: str | None = None
    max_concurrency: Limit | None = None

    def given(self) -> Object:
        return {key: value for key, value in self if value is not None}


class Command(Body):
    class Send(Body):
        node: str
        input: Any = None

    nullable = ("resume",)

    resume: Any = None
    update: Any = None
    goto: str | Send | Many[str | Send] | None = None

    def given(self) -> Object | None:
        """Clients fill the fields that they do not use with null, so a null `resume` is an answer only when alone."""
        command: Object = {} if self.update is None else {"update": self.update}
        if self.goto:
            targets = self.goto if isinstance(self.goto, list) else [self.goto]
            command["goto"] = [target if isinstance(target, str) else dict(target) for target in targets]
        if self.resume is not None or ("resume" in self.model_fields_set and not command):
            command["resume"] = self.resume
        return command or None


class Error(BaseModel):
    detail: str
