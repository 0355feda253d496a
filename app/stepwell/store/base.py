"""The store's interface. A backend implements `batch` and `abatch`; the other methods are built on them."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, cast

lazy from langchain_core.embeddings import Embeddings

from stepwell.store.items import (
    GetOp,
    InvalidNamespaceError,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Namespace,
    NamespaceMatchType,
    NamespacePath,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
)

__all__ = [
    "NOT_PROVIDED",
    "AEmbeddingsFunc",
    "BaseStore",
    "EmbeddingsFunc",
    "GetOp",
    "IndexConfig",
    "InvalidNamespaceError",
    "Item",
    "ListNamespacesOp",
    "MatchCondition",
    "NamespaceMatchType",
    "NamespacePath",
    "NotProvided",
    "Op",
    "PutOp",
    "Result",
    "SearchItem",
    "SearchOp",
    "TTLConfig",
]

EmbeddingsFunc = Callable[[list[str]], Sequence[Sequence[float]]]
AEmbeddingsFunc = Callable[[list[str]], Awaitable[Sequence[Sequence[float]]]]


class IndexConfig(TypedDict, total=False):
    dims: int
    """The length of the model's vectors."""
    embed: Embeddings | EmbeddingsFunc | AEmbeddingsFunc | str
    """A model, a function from texts to vectors, or `provider:model`."""
    fields: list[str] | None
    """The paths to embed, such as `title` or `chapters[*].text`. By default `$`, the whole value."""


class TTLConfig(TypedDict, total=False):
    default_ttl: float | None
    """Minutes that an item lives when `put` does not say. By default, for ever."""
    refresh_on_read: bool
    """Whether reading an item restarts its lifetime. True by default."""
    omit_expired: bool
    """Whether expired items are hidden even before a sweep deletes them. True by default."""
    sweep_interval_minutes: float | None


class NotProvided:
    """Tells an omitted `ttl`, which takes the default, from `None`, which never expires."""

    def __repr__(self) -> str:
        return "NOT_PROVIDED"


NOT_PROVIDED = NotProvided()


class BaseStore(ABC):
    """Dicts kept under a namespace and a key, shared by all threads."""

    supports_ttl: bool = False
    ttl_config: TTLConfig | None = None

    @abstractmethod
    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """One result for each operation. Reads see the store as it was before the batch."""

    @abstractmethod
    async def abatch(self, ops: Iterable[Op]) -> list[Result]: ...

    def get(self, namespace: Namespace, key: str, *, refresh_ttl: bool | None = None) -> Item | None:
        return cast("Item | None", self.batch([self._get_op(namespace, key, refresh_ttl)])[0])

    async def aget(self, namespace: Namespace, key: str, *, refresh_ttl: bool | None = None) -> Item | None:
        return cast("Item | None", (await self.abatch([self._get_op(namespace, key, refresh_ttl)]))[0])

    def put(
        self,
        namespace: Namespace,
        key: str,
        value: Mapping[str, Any],
        index: Literal[False] | list[str] | None = None,
        *,
        ttl: float | NotProvided | None = NOT_PROVIDED,
    ) -> None:
        """Store or replace an item. `index` names the paths to embed, or is `False` for none; `ttl` is in minutes."""
        self.batch([self._put_op(namespace, key, value, index, ttl)])

    async def aput(
        self,
        namespace: Namespace,
        key: str,
        value: Mapping[str, Any],
        index: Literal[False] | list[str] | None = None,
        *,
        ttl: float | NotProvided | None = NOT_PROVIDED,
    ) -> None:
        await self.abatch([self._put_op(namespace, key, value, index, ttl)])

    def delete(self, namespace: Namespace, key: str) -> None:
        self.batch([PutOp(checked_labels(namespace), str(key), None)])

    async def adelete(self, namespace: Namespace, key: str) -> None:
        await self.abatch([PutOp(checked_labels(namespace), str(key), None)])

    def search(
        self,
        namespace_prefix: Namespace,
        /,
        *,
        query: str | None = None,
        filter: dict[str, Any] | None = None,
        limit: int = 10,
        offset: int = 0,
        refresh_ttl: bool | None = None,
    ) -> list[SearchItem]:
        """The items under a prefix that pass `filter`, nearest to `query` first if the store has an index."""
        op = SearchOp(checked_labels(namespace_prefix), filter, limit, offset, query, self._refreshes(refresh_ttl))
        return cast("list[SearchItem]", self.batch([op])[0])

    async def asearch(
        self,
        namespace_prefix: Namespace,
        /,
        *,
        query: str | None = None,
        filter: dict[str, Any] | None = None,
        limit: int = 10,
        offset: int = 0,
        refresh_ttl: bool | None = None,
    ) -> list[SearchItem]:
        op = SearchOp(checked_labels(namespace_prefix), filter, limit, offset, query, self._refreshes(refresh_ttl))
        return cast("list[SearchItem]", (await self.abatch([op]))[0])

    def list_namespaces(
        self,
        *,
        prefix: NamespacePath | None = None,
        suffix: NamespacePath | None = None,
        max_depth: int | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[Namespace]:
        """The namespaces that hold items, in order, each cut to `max_depth` labels."""
        op = ListNamespacesOp(_conditions(prefix, suffix), max_depth, limit, offset)
        return cast("list[Namespace]", self.batch([op])[0])

    async def alist_namespaces(
        self,
        *,
        prefix: NamespacePath | None = None,
        suffix: NamespacePath | None = None,
        max_depth: int | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[Namespace]:
        op = ListNamespacesOp(_conditions(prefix, suffix), max_depth, limit, offset)
        return cast("list[Namespace]", (await self.abatch([op]))[0])

    def _refreshes(self, requested: bool | None) -> bool:
        return (self.ttl_config or {}).get("refresh_on_read", True) if requested is None else requested

    def _get_op(self, namespace: Namespace, key: str, refresh_ttl: bool | None) -> GetOp:
        return GetOp(checked_labels(namespace), str(key), self._refreshes(refresh_ttl))

    def _put_op(
        self,
        namespace: Namespace,
        key: str,
        value: Mapping[str, Any],
        index: Literal[False] | list[str] | None,
        ttl: float | NotProvided | None,
    ) -> PutOp:
        if isinstance(ttl, NotProvided):
            ttl = (self.ttl_config or {}).get("default_ttl")
        if ttl is not None and not self.supports_ttl:
            raise NotImplementedError(f"{type(self).__name__} cannot expire items, so ttl must be None.")
        return PutOp(checked_namespace(namespace), str(key), value, index, ttl)


def checked_labels(labels: Sequence[str]) -> Namespace:
    if isinstance(labels, str):
        raise InvalidNamespaceError(f"A namespace is a tuple of labels. Did you mean {(labels,)!r}?")
    for label in labels:
        if not isinstance(label, str) or not label or "." in label:
            raise InvalidNamespaceError(
                f"The label {label!r} of the namespace {tuple(labels)!r} must be a non-empty string without '.'."
            )
    return tuple(labels)


def checked_namespace(namespace: Sequence[str]) -> Namespace:
    if not namespace:
        raise InvalidNamespaceError("An item's namespace needs at least one label.")
    return checked_labels(namespace)


def _conditions(prefix: NamespacePath | None, suffix: NamespacePath | None) -> tuple[MatchCondition, ...]:
    paths: dict[NamespaceMatchType, NamespacePath | None] = {"prefix": prefix, "suffix": suffix}
    return tuple(MatchCondition(end, checked_labels(path)) for end, path in paths.items() if path)
