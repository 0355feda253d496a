"""A thread's state and history."""

from fastapi import Response

from stepwell.api.models import threads as models
from stepwell.api.models.common import Id, Limit
from stepwell.api.routing import Call, reply, router
from stepwell.runs import snapshots
from stepwell.runs.states import Place
from stepwell.types import StateUpdate

routes = router("State")


@routes.get("/threads/{thread_id}/state", response_model=models.State)
async def get_state(call: Call, thread_id: Id, subgraphs: bool = False) -> Response:
    return await _state(call, thread_id, Place(), subgraphs)


@routes.post("/threads/{thread_id}/state/checkpoint", response_model=models.State)
async def query_state(call: Call, thread_id: Id, body: models.StateQuery) -> Response:
    """The state at a checkpoint, or the latest in a subgraph's namespace."""
    return await _state(call, thread_id, body.place(), body.subgraphs)


@routes.get("/threads/{thread_id}/state/{checkpoint_id}", response_model=models.State)
async def get_state_at(call: Call, thread_id: Id, checkpoint_id: Id, subgraphs: bool = False) -> Response:
    return await _state(call, thread_id, Place("", checkpoint_id), subgraphs)


@routes.post("/threads/{thread_id}/state", response_model=models.Written)
async def update_state(call: Call, thread_id: Id, body: models.StateEdit) -> Response:
    """Acts as if `as_node` had returned `values`."""
    update = StateUpdate(body.values, body.as_node)
    checkpoint = snapshots.show_checkpoint(
        await call.server.states.update(call.caller, thread_id, body.place(), update)
    )
    return reply({"checkpoint": checkpoint, "configurable": checkpoint})


@routes.post("/threads/{thread_id}/history", response_model=list[models.State])
async def query_history(call: Call, thread_id: Id, body: models.HistoryQuery) -> Response:
    """Newest first, across all branches."""
    place, limit = body.place(), call.page_size(body.limit)
    states = await call.server.states.history(call.caller, thread_id, place, limit, body.before, body.metadata)
    return reply([snapshots.show(state) for state in states])


@routes.get("/threads/{thread_id}/history", response_model=list[models.State])
async def get_history(call: Call, thread_id: Id, limit: Limit = 10, before: Id | None = None) -> Response:
    return await query_history(call, thread_id, models.HistoryQuery(limit=limit, before=before))


async def _state(call: Call, thread_id: str, place: Place, subgraphs: bool) -> Response:
    return reply(snapshots.show(await call.server.states.get(call.caller, thread_id, place, subgraphs=subgraphs)))
