"""What a client can do with the store. An auth handler scopes it by rewriting `namespace`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from stepwell.runs.access import Caller
from stepwell.runs.errors import Invalid, Unusable
from stepwell.runs.records import Json
from stepwell.runs.services import Services
from stepwell.store.base import NotProvided
from stepwell.store.items import InvalidNamespaceError, Item, Namespace, SearchItem
from stepwell.store.matching import compile_filter


class Items:
    def __init__(self, services: Services, caller: Caller) -> None:
        self._store, self._caller = services.store, caller
        self._indexed = services.project.store.index is not None

    async def put(
        self,
        namespace: Sequence[str],
        key: str,
        value: Json,
        index: Literal[False] | list[str] | None,
        ttl: float | NotProvided | None,
    ) -> None:
        asked = await self._permit(
            "put", namespace, key=key, value=value, index=index, ttl=None if isinstance(ttl, NotProvided) else ttl
        )
        with _valid_labels():
            await self._store.aput(_whole(asked), asked["key"], asked["value"], asked["index"], ttl=asked["ttl"] or ttl)

    async def get(self, namespace: Sequence[str], key: str, refresh_ttl: bool | None) -> Item | None:
        asked = await self._permit("get", namespace, key=key, refresh_ttl=refresh_ttl)
        with _valid_labels():
            return await self._store.aget(_whole(asked), asked["key"], refresh_ttl=asked["refresh_ttl"])

    async def delete(self, namespace: Sequence[str], key: str) -> None:
        asked = await self._permit("delete", namespace, key=key)
        with _valid_labels():
            await self._store.adelete(_whole(asked), asked["key"])

    async def search(
        self,
        prefix: Sequence[str],
        filter: Json | None,
        query: str | None,
        limit: int,
        offset: int,
        refresh_ttl: bool | None,
    ) -> list[SearchItem]:
        asked = await self._permit("search", prefix, filter=filter, query=query, limit=limit, offset=offset)
        if asked["query"] and not self._indexed:
            raise Unusable("A search with query needs an embedding model. Set store.index in the config file.")
        try:
            compile_filter(asked["filter"])
        except ValueError as error:
            raise Invalid(f"filter: {error}") from None
        options = {name: asked[name] for name in ("filter", "query", "limit", "offset")}
        with _valid_labels():
            return await self._store.asearch(asked["namespace"] or (), **options, refresh_ttl=refresh_ttl)

    async def namespaces(
        self, prefix: Sequence[str], suffix: Sequence[str], max_depth: int | None, limit: int, offset: int
    ) -> list[Namespace]:
        options: Json = {"suffix": tuple(suffix), "max_depth": max_depth, "limit": limit, "offset": offset}
        asked = await self._permit("list_namespaces", prefix, **options)
        with _valid_labels():
            return await self._store.alist_namespaces(prefix=asked["namespace"], **{key: asked[key] for key in options})

    async def _permit(self, action: str, namespace: Sequence[str], **value: object) -> Json:
        value["namespace"] = tuple(namespace)
        await self._caller.permit("store", action, value)
        return value


def _whole(asked: Json) -> Namespace:
    if not (namespace := asked["namespace"]):
        raise Unusable("An item's namespace needs at least one label")
    return namespace  # type: ignore[no-any-return]


@contextmanager
def _valid_labels() -> Iterator[None]:
    try:
        yield
    except InvalidNamespaceError as error:
        raise Invalid(f"namespace: {error!s:.300}") from None
