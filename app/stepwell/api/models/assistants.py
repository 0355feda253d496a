"""Assistants."""

from datetime import datetime
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import BaseModel, Field

from stepwell.api.models.common import Body, Config, Id, Many, Name, Object, Paging, Sorted
from stepwell.runs.records import Json
from stepwell.runs.request import clean_config

WITHOUT_NUL = r"^[^\x00]*$"
Title = Annotated[str, Field(max_length=500, pattern=WITHOUT_NUL)]
"""Short enough for an index entry."""
AssistantField = Literal[
    "assistant_id", "graph_id", "name", "description", "config", "context", "metadata", "version", "created_at",
    "updated_at",
]  # fmt: skip


class AssistantPatch(Body):
    graph_id: Name | None = None
    name: Title | None = None
    description: str | None = Field(None, max_length=50_000, pattern=WITHOUT_NUL)
    config: Config | None = None
    context: Object | None = None
    metadata: Object | None = None

    def given(self, max_steps: int) -> Json:
        fields = {name: value for name in AssistantPatch.model_fields if (value := getattr(self, name)) is not None}
        return fields | ({"config": clean_config(self.config.given(), max_steps)} if self.config else {})


class AssistantCreate(AssistantPatch):
    graph_id: Name
    assistant_id: Id | None = None
    if_exists: Literal["raise", "do_nothing"] = "raise"

    def given(self, max_steps: int) -> Json:
        defaults: Json = {"name": "Untitled", "description": None, "config": {}, "context": {}, "metadata": {}}
        return defaults | super().given(max_steps)


class AssistantCount(Body):
    metadata: Object = Field(default_factory=dict)
    graph_id: Name | None = None
    name: Name | None = Field(None, description="Any part of the name, in upper or lower case.")

    def query(self) -> Json:
        return {name: getattr(self, name) for name in AssistantCount.model_fields}


class AssistantSearch(AssistantCount, Sorted):
    sort_by: Literal["assistant_id", "graph_id", "name", "created_at", "updated_at"] = "created_at"
    select: Many[AssistantField] | None = None


class VersionSearch(Paging):
    metadata: Object = Field(default_factory=dict)


class VersionChoice(Body):
    version: int = Field(ge=0, lt=2**31)


class Version(TypedDict, total=False):
    """`config` and `context` are shown without their secrets."""

    assistant_id: Id
    graph_id: str
    name: str
    description: str | None
    config: Object
    context: Object
    metadata: Object
    version: int
    created_at: datetime


class Assistant(Version, total=False):
    """A search with `select` gives only some of the fields."""

    updated_at: datetime


class DrawnNode(TypedDict):
    id: str | int
    type: NotRequired[str]
    data: NotRequired[Any]
    metadata: NotRequired[Object]


class DrawnEdge(TypedDict):
    source: str | int
    target: str | int
    data: NotRequired[Any]
    conditional: NotRequired[bool]


class Drawing(BaseModel):
    nodes: list[DrawnNode]
    edges: list[DrawnEdge]


class Schemas(BaseModel):
    """Each is a JSON Schema, or null if the graph has none that can be written as one."""

    graph_id: str
    input_schema: Object | None
    output_schema: Object | None
    state_schema: Object | None
    config_schema: Object | None
    context_schema: Object | None
