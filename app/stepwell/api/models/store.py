"""The store."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from stepwell.api.models.common import Body, Limit, Many, Object, Paging
from stepwell.api.models.threads import CENTURY_MINUTES


class ItemAddress(Body):
    namespace: Many[str] = Field(description="Labels, each of them non-empty and without a dot.")
    key: str


class ItemPut(ItemAddress):
    value: Object
    index: Literal[False] | Many[str] | None = Field(None, description="The paths to embed, or false for none.")
    ttl: float | None = Field(None, gt=0, le=CENTURY_MINUTES, description="Minutes until the item expires.")


class ItemSearch(Paging):
    namespace_prefix: Many[str] = Field(default_factory=list)
    filter: Object | None = Field(None, examples=[{"status": "open", "stars": {"$gte": 4}}])
    query: str | None = Field(None, description="Ranks by meaning. It needs `store.index` in the config.")
    refresh_ttl: bool | None = None


class NamespaceSearch(Paging):
    prefix: Many[str] = Field(default_factory=list)
    suffix: Many[str] = Field(default_factory=list)
    max_depth: int | None = Field(None, ge=1, lt=2**31)
    limit: Limit = 100


class Item(BaseModel):
    namespace: list[str]
    key: str
    value: Object
    created_at: datetime
    updated_at: datetime


class FoundItem(Item):
    score: float | None


class FoundItems(BaseModel):
    items: list[FoundItem]


class Namespaces(BaseModel):
    namespaces: list[list[str]]
