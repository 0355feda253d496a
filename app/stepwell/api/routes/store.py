"""The store, which graphs and clients share."""

from fastapi import Response

from stepwell.api.models import store as models
from stepwell.api.routing import Call, no_content, reply, router
from stepwell.runs.items import Items
from stepwell.store.base import NOT_PROVIDED

routes = router("Store")


@routes.put("/store/items", status_code=204)
async def put_item(call: Call, body: models.ItemPut) -> Response:
    """Stores an item, in place of any with the same namespace and key."""
    await _items(call).put(body.namespace, body.key, body.value, body.index, body.ttl or NOT_PROVIDED)
    return no_content()


@routes.get("/store/items", response_model=models.Item | None)
async def get_item(call: Call, key: str, namespace: str = "", refresh_ttl: bool | None = None) -> Response:
    """`namespace` is the labels joined by dots. A missing item is `null`."""
    item = await _items(call).get(namespace.split(".") if namespace else (), key, refresh_ttl)
    return reply(item and item.dict())


@routes.delete("/store/items", status_code=204)
async def delete_item(call: Call, body: models.ItemAddress) -> Response:
    """Deleting an item that is not there succeeds."""
    await _items(call).delete(body.namespace, body.key)
    return no_content()


@routes.post("/store/items/search", response_model=models.FoundItems)
async def search_items(call: Call, body: models.ItemSearch) -> Response:
    limit = call.page_size(body.limit)
    found = await _items(call).search(
        body.namespace_prefix, body.filter, body.query, limit, body.offset, body.refresh_ttl
    )
    return reply({"items": [item.dict() for item in found]})


@routes.post("/store/namespaces", response_model=models.Namespaces)
async def list_namespaces(call: Call, body: models.NamespaceSearch) -> Response:
    """In `prefix` and `suffix`, `*` stands for any one label."""
    limit = call.page_size(body.limit)
    found = await _items(call).namespaces(body.prefix, body.suffix, body.max_depth, limit, body.offset)
    return reply({"namespaces": found})


def _items(call: Call) -> Items:
    return Items(call.server.services, call.caller)
