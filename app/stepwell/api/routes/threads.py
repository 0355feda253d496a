"""Threads."""

import re
import uuid
from typing import Any

from fastapi import Response

from stepwell.api.models import threads as models
from stepwell.api.models.common import Id
from stepwell.api.routing import Call, no_content, page, reply, router
from stepwell.runs import wire
from stepwell.runs.errors import Invalid
from stepwell.runs.records import Json, Thread

routes = router("Threads")
PATH = re.compile(r"(values|metadata|config|interrupts)(\.[^.\[\]]+|\[-?\d{1,9}\])*")
PATH_STEP = re.compile(r"\[(-?\d+)\]|([^.\[\]]+)")


@routes.post("/threads", response_model=models.Thread)
async def create_thread(call: Call, body: models.ThreadCreate) -> Response:
    server, reuse = call.server, body.if_exists == "do_nothing"
    draft = await server.threads.draft(call.caller, body.thread_id or str(uuid.uuid4()), body.metadata, body.expiry())
    if body.supersteps:
        call.batch(body.supersteps)
        steps = [[update.to_update() for update in step.updates] for step in body.supersteps]
        return await _one(call, await server.states.create_seeded(call.caller, draft, steps, reuse=reuse))
    return await _one(call, await server.threads.create(call.caller, draft, fresh=not body.thread_id, reuse=reuse))


@routes.post("/threads/search", response_model=list[models.Thread])
async def search_threads(call: Call, body: models.ThreadSearch) -> Response:
    call.batch(body.ids or ())
    paths = body.extract or {}
    if wrong := [path for path in paths.values() if not PATH.fullmatch(path)]:
        raise Invalid(f"extract: {wrong[0]!r:.80} is not a path like values.messages[-1].content")
    query = {"metadata": body.metadata, "values": body.values, "status": body.status, "ids": body.ids}
    threads = call.server.threads
    limit = call.page_size(body.limit)
    found = await threads.search(call.caller, query, body.sort_by, body.sort_order, limit + 1, body.offset)
    with_values = not body.select or "values" in body.select or any(p.startswith("values") for p in paths.values())
    values = await threads.values(call.caller, found[:limit]) if with_values else []
    rows = [show_thread(thread, values[n] if n < len(values) else None) for n, thread in enumerate(found)]
    if paths:
        rows = [{**row, "extracted": {alias: _extract(row, path) for alias, path in paths.items()}} for row in rows]
    return page(rows, body, body.select and [*body.select, *(["extracted"] if paths else [])])


@routes.post("/threads/count", response_model=int)
async def count_threads(call: Call, body: models.ThreadCount) -> Response:
    return reply(await call.server.threads.count(call.caller, dict(body)))


@routes.post("/threads/prune", response_model=models.Pruned)
async def prune_threads(call: Call, body: models.ThreadPrune) -> Response:
    call.batch(body.thread_ids)
    return reply({"pruned_count": await call.server.threads.prune(call.caller, body.thread_ids, body.strategy)})


@routes.get("/threads/{thread_id}", response_model=models.Thread)
async def get_thread(call: Call, thread_id: Id, include: str = "") -> Response:
    """`include=ttl` adds when and how the thread expires."""
    thread = await call.server.threads.find(call.caller, thread_id)
    if "ttl" not in call.query_list("include"):
        return await _one(call, thread)
    ttl = {"strategy": thread.ttl_strategy, "ttl_minutes": thread.ttl_minutes, "expires_at": thread.expires_at}
    return await _one(call, thread, ttl=ttl if thread.ttl_strategy else None)


@routes.patch("/threads/{thread_id}", response_model=models.Thread, responses={204: {}})
async def update_thread(call: Call, thread_id: Id, body: models.ThreadPatch) -> Response:
    """Metadata is merged by key. With `Prefer: return=minimal` the reply is empty."""
    thread = await call.server.threads.update(call.caller, thread_id, body.metadata, body.expiry())
    return no_content() if "return=minimal" in call.headers.get("prefer", "") else await _one(call, thread)


@routes.delete("/threads/{thread_id}", status_code=204)
async def delete_thread(call: Call, thread_id: Id) -> Response:
    """Its runs, checkpoints and events go with it, and a run in progress is stopped."""
    await call.server.threads.delete(call.caller, thread_id)
    return no_content()


@routes.post("/threads/{thread_id}/copy", response_model=models.Thread)
async def copy_thread(call: Call, thread_id: Id) -> Response:
    return await _one(call, await call.server.threads.copy(call.caller, thread_id))


@routes.get("/threads/{thread_id}/storage", response_model=dict[str, int])
async def thread_storage(call: Call, thread_id: Id) -> Response:
    """The bytes of data that the thread has stored, without the database's own overhead."""
    return reply(await call.server.threads.stored_bytes(call.caller, thread_id))


async def _one(call: Call, thread: Thread, **extra: Any) -> Response:
    [values] = await call.server.threads.values(call.caller, [thread])
    return reply(show_thread(thread, values) | extra)


def show_thread(thread: Thread, values: Any) -> Json:
    return {
        "thread_id": thread.id,
        "created_at": thread.created_at,
        "updated_at": thread.updated_at,
        "state_updated_at": thread.state_updated_at,
        "metadata": thread.metadata,
        "status": thread.status,
        "config": thread.config,
        "context": {},
        "values": values,
        "interrupts": thread.interrupts,
        "error": thread.error,
    }


def _extract(value: Any, path: str) -> Any:
    for index, key in PATH_STEP.findall(path):
        if not isinstance(value, dict | list):
            value = wire.plain(value)
        try:
            value = value[int(index) if index else key]
        except LookupError, TypeError:
            return None
    return value
