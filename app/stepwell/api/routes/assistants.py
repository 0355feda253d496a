"""Assistants. Wherever a route takes an assistant's id, a graph's id names that graph's own assistant."""

import uuid
from typing import Annotated

from fastapi import Query, Response

from stepwell.api.models import assistants as models
from stepwell.api.routing import Call, no_content, page, reply, router
from stepwell.registry.protocol import schemas
from stepwell.runs.errors import Invalid, NotFound
from stepwell.runs.listing import Window
from stepwell.runs.records import Assistant, Json
from stepwell.runs.write_only import concealed

routes = router("Assistants")
XRAY = Query(description="`true` draws the inside of every subgraph; a number, that many levels.")


@routes.post("/assistants", response_model=models.Assistant)
async def create_assistant(call: Call, body: models.AssistantCreate) -> Response:
    key, given = body.assistant_id or str(uuid.uuid4()), body.given(call.server.project.recursion_limit.max)
    made = await call.server.assistants.create(call.caller, key, given, reuse=body.if_exists == "do_nothing")
    return reply(_show(call, made))


@routes.post("/assistants/search", response_model=list[models.Assistant])
async def search_assistants(call: Call, body: models.AssistantSearch) -> Response:
    sort_by = "id" if body.sort_by == "assistant_id" else body.sort_by
    window = Window(sort_by, body.sort_order, call.page_size(body.limit) + 1, body.offset)
    found = await call.server.assistants.search(call.caller, body.query(), window)
    return page([_show(call, assistant) for assistant in found], body, body.select)


@routes.post("/assistants/count", response_model=int)
async def count_assistants(call: Call, body: models.AssistantCount) -> Response:
    return reply(await call.server.assistants.count(call.caller, body.query()))


@routes.get("/assistants/{assistant_id}", response_model=models.Assistant)
async def get_assistant(call: Call, assistant_id: str) -> Response:
    return reply(_show(call, await call.server.assistants.find(call.caller, assistant_id)))


@routes.patch("/assistants/{assistant_id}", response_model=models.Assistant)
async def update_assistant(call: Call, assistant_id: str, body: models.AssistantPatch) -> Response:
    """Makes a version. `metadata` is merged. `config` and `context` are replaced, but keep the secrets they omit."""
    given = body.given(call.server.project.recursion_limit.max)
    return reply(_show(call, await call.server.assistants.update(call.caller, assistant_id, given)))


@routes.delete("/assistants/{assistant_id}", status_code=204)
async def delete_assistant(call: Call, assistant_id: str, delete_threads: bool = False) -> Response:
    """Its versions and crons go with it. `delete_threads` adds the threads whose metadata names it."""
    await call.server.assistants.delete(call.caller, assistant_id, call.server.threads if delete_threads else None)
    return no_content()


@routes.post("/assistants/{assistant_id}/versions", response_model=list[models.Version])
async def list_assistant_versions(call: Call, assistant_id: str, body: models.VersionSearch) -> Response:
    """Newest first."""
    limit = call.page_size(body.limit) + 1
    found = await call.server.assistants.versions(call.caller, assistant_id, body.metadata, limit, body.offset)
    return page([_show(call, version) for version in found], body, models.Version.__annotations__)


@routes.post("/assistants/{assistant_id}/latest", response_model=models.Assistant)
async def set_assistant_version(call: Call, assistant_id: str, body: models.VersionChoice) -> Response:
    """Makes an earlier or later version the one that runs use."""
    return reply(_show(call, await call.server.assistants.restore(call.caller, assistant_id, body.version)))


@routes.get("/assistants/{assistant_id}/graph", response_model=models.Drawing)
async def get_assistant_graph(call: Call, assistant_id: str, xray: Annotated[str, XRAY] = "false") -> Response:
    depth, assistants = _depth(xray), call.server.assistants
    async with assistants.open_graph(call.caller, await assistants.find(call.caller, assistant_id)) as graph:
        drawing = (await graph.aget_graph(xray=depth)).to_json()
    for node in drawing["nodes"]:
        if isinstance(node.get("data"), dict):
            node["data"].pop("id", None)  # The path of a Python class.
    return reply(drawing)


@routes.get("/assistants/{assistant_id}/schemas", response_model=models.Schemas)
async def get_assistant_schemas(call: Call, assistant_id: str) -> Response:
    assistant = await call.server.assistants.find(call.caller, assistant_id)
    async with call.server.assistants.open_graph(call.caller, assistant) as graph:
        return reply({"graph_id": assistant.graph_id, **schemas(graph)})


@routes.get("/assistants/{assistant_id}/subgraphs", response_model=dict[str, models.Schemas])
async def get_assistant_subgraphs(call: Call, assistant_id: str, recurse: bool = False) -> Response:
    """The schemas of each subgraph, by the node that holds it. Nested ones are named `outer|inner`."""
    return reply(await _subgraphs(call, assistant_id, None, recurse))


@routes.get("/assistants/{assistant_id}/subgraphs/{namespace}", response_model=dict[str, models.Schemas])
async def get_assistant_subgraph(call: Call, assistant_id: str, namespace: str, recurse: bool = False) -> Response:
    if not (found := await _subgraphs(call, assistant_id, namespace, recurse or "|" in namespace)):
        raise NotFound("Subgraph", namespace)
    return reply(found)


async def _subgraphs(call: Call, assistant_id: str, namespace: str | None, recurse: bool) -> Json:
    assistant = await call.server.assistants.find(call.caller, assistant_id)
    async with call.server.assistants.open_graph(call.caller, assistant) as graph:
        found = graph.aget_subgraphs(namespace=namespace, recurse=recurse)
        return {name: {"graph_id": assistant.graph_id, **schemas(inner)} async for name, inner in found}


def _depth(xray: str) -> bool | int:
    if xray.lower() in ("true", "false", ""):
        return xray.lower() == "true"
    if not (xray.isdecimal() and len(xray) < 10):
        raise Invalid("xray: must be true, false or a number of levels")
    return int(xray)


def _show(call: Call, assistant: Assistant) -> Json:
    shown = {name: getattr(assistant, name) for name in models.Assistant.__annotations__ if name != "assistant_id"}
    return concealed({"assistant_id": assistant.id, **shown}, call.server.services.secret_keys)
