"""Starting, following and stopping runs."""

from typing import Any, Literal

from fastapi import Response

from stepwell.api import following
from stepwell.api.models import runs as models
from stepwell.api.models.common import Id, Limit, Offset
from stepwell.api.routing import Call, no_content, reply, router, selected
from stepwell.runs.errors import Invalid
from stepwell.runs.records import CancelAction, RunStatus
from stepwell.runs.runs import Order, Started
from stepwell.runs.shapes import show_run

routes = router("Runs")
EVENTS: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {"text/event-stream": {}}}, 204: {}, 410: {}},
}
VALUES: dict[str, Any] = {"response_model": Any, "response_description": "The final values, or `__error__`."}


@routes.post("/threads/{thread_id}/runs/wait", **VALUES)
async def wait_for_run(call: Call, thread_id: Id, body: models.RunCreate) -> Response:
    """A paused run's values include `__interrupt__`. A failed run is still a 200."""
    return await _follow(call, thread_id, body, "result")


@routes.post("/threads/{thread_id}/runs/stream", **EVENTS)
async def stream_run(call: Call, thread_id: Id, body: models.RunCreate) -> Response:
    return await _follow(call, thread_id, body, "events")


@routes.post("/threads/{thread_id}/runs", response_model=models.Run)
async def create_run(call: Call, thread_id: Id, body: models.RunCreate) -> Response:
    """Starts a run in the background."""
    return await _background(call, thread_id, body)


@routes.post("/threads/{thread_id}/resume", **VALUES)
async def resume(call: Call, thread_id: Id, body: models.Resume) -> Response:
    """Answers a paused thread, or continues it, and waits. A repeated or late answer is 409."""
    return await _follow(call, thread_id, body, "result")


@routes.post("/threads/{thread_id}/resume/stream", **EVENTS)
async def stream_resume(call: Call, thread_id: Id, body: models.Resume) -> Response:
    return await _follow(call, thread_id, body, "events")


@routes.post("/runs/wait", **VALUES)
async def wait_for_stateless_run(call: Call, body: models.RunCreate) -> Response:
    return await _follow(call, None, body, "result")


@routes.post("/runs/stream", **EVENTS)
async def stream_stateless_run(call: Call, body: models.RunCreate) -> Response:
    return await _follow(call, None, body, "events")


@routes.post("/runs", response_model=models.Run)
async def create_stateless_run(call: Call, body: models.RunCreate) -> Response:
    return await _background(call, None, body)


@routes.post("/runs/batch", response_model=list[models.Run])
async def create_runs(call: Call, bodies: list[models.RunCreate]) -> Response:
    """Every body is checked before any run is created."""
    orders = [_order(call, None, body) for body in bodies]
    for index, order in enumerate(orders):
        order.idempotency_key = order.idempotency_key and f"{order.idempotency_key}\n{index}"
    return reply([show_run(run, request) for run, request, *_ in await call.server.runs.batch(call.caller, orders)])


@routes.get("/threads/{thread_id}/runs", response_model=list[models.Run])
async def list_runs(
    call: Call, thread_id: Id, limit: Limit = 10, offset: Offset = 0, status: RunStatus | Literal[""] = ""
) -> Response:
    """Newest first. `select` names the fields to return."""
    select = call.query_list("select")
    if unknown := set(select) - models.Run.__annotations__.keys():
        raise Invalid(f"select: a run has no field {min(unknown)!r:.80}")
    found = await call.server.runs.search(call.caller, thread_id, status, call.page_size(limit), offset)
    return reply([selected(show_run(*each), select) for each in found])


@routes.get("/threads/{thread_id}/runs/{run_id}", response_model=models.Run)
async def get_run(call: Call, thread_id: Id, run_id: Id) -> Response:
    return reply(show_run(*await call.server.runs.get(call.caller, thread_id, run_id)))


@routes.delete("/threads/{thread_id}/runs/{run_id}", status_code=204)
async def delete_run(call: Call, thread_id: Id, run_id: Id) -> Response:
    """Deletes a finished run's record. The thread's state stays."""
    await call.server.runs.delete(call.caller, thread_id, run_id)
    return no_content()


@routes.get("/threads/{thread_id}/runs/{run_id}/join", **VALUES)
async def join_run(call: Call, thread_id: Id, run_id: Id, cancel_on_disconnect: bool = False) -> Response:
    return await following.rejoin_result(call, thread_id, run_id, cancel_on_disconnect)


@routes.get("/threads/{thread_id}/runs/{run_id}/stream", **EVENTS)
async def join_run_stream(
    call: Call, thread_id: Id, run_id: Id, cancel_on_disconnect: bool = False, last_event_id: str = ""
) -> Response:
    """Gives the events after `Last-Event-ID`, all of them for -1, or only new ones. `stream_mode` filters them."""
    return await following.rejoin_events(call, thread_id, run_id, cancel_on_disconnect, last_event_id)


@routes.post("/threads/{thread_id}/runs/{run_id}/cancel", responses={202: {}}, **VALUES)
async def cancel_run(
    call: Call, thread_id: Id, run_id: Id, wait: bool = False, action: CancelAction = "interrupt"
) -> Response:
    """With `wait`, it answers once the run has stopped."""
    runs = call.server.runs
    run, _ = await runs.get(call.caller, thread_id, run_id)
    await runs.cancel(call.caller, thread_id, action, [run_id])
    if not wait:
        return Response(status_code=202)
    with runs.watch(run, events=False) as watcher:
        return Response(await runs.result(call.caller, watcher), media_type="application/json")


@routes.post("/runs/cancel", status_code=204)
async def cancel_runs(call: Call, body: models.CancelMany, action: CancelAction = "interrupt") -> Response:
    call.batch(body.run_ids)
    if body.thread_id:
        await call.server.runs.cancel(call.caller, body.thread_id, action, body.run_ids, body.status or "all")
    else:
        await call.server.runs.cancel_all(call.caller, body.status or "all", action)
    return no_content()


@routes.get("/runs/{run_id}/join", **VALUES)
async def join_stateless_run(call: Call, run_id: Id, cancel_on_disconnect: bool = False) -> Response:
    return await following.rejoin_result(call, None, run_id, cancel_on_disconnect)


@routes.get("/runs/{run_id}/stream", **EVENTS)
async def join_stateless_run_stream(
    call: Call, run_id: Id, cancel_on_disconnect: bool = False, last_event_id: str = ""
) -> Response:
    return await following.rejoin_events(call, None, run_id, cancel_on_disconnect, last_event_id)


@routes.get("/runs/{run_id:uuid}", response_model=models.Run)
async def get_stateless_run(call: Call, run_id: Any) -> Response:
    return reply(show_run(*await call.server.runs.get(call.caller, None, str(run_id))))


def _order(call: Call, thread_id: str | None, body: models.RunCreate | models.Resume) -> Order:
    order = body.order(thread_id, call.server.project.recursion_limit.max)
    order.idempotency_key = call.headers.get("idempotency-key") or None
    return order


async def _background(call: Call, thread_id: str | None, body: models.RunCreate) -> Response:
    run, request, *_ = await call.server.runs.create(call.caller, _order(call, thread_id, body))
    return reply(show_run(run, request), {"Content-Location": following.path_of(run, thread_id)})


async def _follow(
    call: Call, thread_id: str | None, body: models.RunCreate | models.Resume, what: Literal["result", "events"]
) -> Response:
    order = _order(call, thread_id, body)
    started: Started = await call.server.runs.create(call.caller, order, follow=what)
    assert started.watcher
    kept = thread_id or order.keep_thread or order.idempotency_key or body.stream_resumable or body.webhook
    follower = following.Follower(
        call, started.run, thread_id, started.watcher, body.on_disconnect == "cancel", not kept
    )
    return await follower.result() if what == "result" else follower.events(started.request, started.cursor)
