"""Crons."""

from fastapi import Response

from stepwell.api.models import crons as models
from stepwell.api.models.common import Id
from stepwell.api.routing import Call, no_content, page, reply, router
from stepwell.runs.crons import TIMING
from stepwell.runs.listing import Window
from stepwell.runs.records import Json, now
from stepwell.runs.schedules import Cron
from stepwell.runs.write_only import concealed

routes = router("Crons")
SHOWN = (
    "assistant_id",
    "thread_id",
    *TIMING,
    "next_run_date",
    "on_run_completed",
    "metadata",
    "created_at",
    "updated_at",
)


@routes.post("/runs/crons", response_model=models.Cron)
async def create_cron(call: Call, body: models.CronCreate) -> Response:
    """Each firing gets a new thread."""
    payload = body.payload(call.server.project.recursion_limit.max)
    return reply(_show(call, await call.server.chores.crons.create(call.caller, None, body.timing(), payload)))


@routes.post("/threads/{thread_id}/runs/crons", response_model=models.Cron)
async def create_thread_cron(call: Call, thread_id: Id, body: models.CronCreate) -> Response:
    """Every firing runs on this thread, which is always kept."""
    payload, timing = body.payload(call.server.project.recursion_limit.max), body.timing() | {"on_run_completed": None}
    return reply(_show(call, await call.server.chores.crons.create(call.caller, thread_id, timing, payload)))


@routes.post("/runs/crons/search", response_model=list[models.Cron])
async def search_crons(call: Call, body: models.CronSearch) -> Response:
    sort_by = "id" if body.sort_by == "cron_id" else body.sort_by
    window = Window(sort_by, body.sort_order, call.page_size(body.limit) + 1, body.offset)
    found = await call.server.chores.crons.search(call.caller, body.query(), window)
    clock = {"now": now()} if "now" in (body.select or ()) else {}
    return page([_show(call, cron) | clock for cron in found], body, body.select)


@routes.post("/runs/crons/count", response_model=int)
async def count_crons(call: Call, body: models.CronCount) -> Response:
    return reply(await call.server.chores.crons.count(call.caller, body.query()))


@routes.get("/runs/crons/{cron_id}", response_model=models.Cron)
async def get_cron(call: Call, cron_id: Id) -> Response:
    return reply(_show(call, await call.server.chores.crons.find(call.caller, cron_id)))


@routes.patch("/runs/crons/{cron_id}", response_model=models.Cron)
async def update_cron(call: Call, cron_id: Id, body: models.CronPatch) -> Response:
    """`metadata` is merged, and other fields are replaced. A null clears `end_time` or `webhook`."""
    payload = body.payload(call.server.project.recursion_limit.max)
    return reply(_show(call, await call.server.chores.crons.update(call.caller, cron_id, body.timing(), payload)))


@routes.delete("/runs/crons/{cron_id}", status_code=204)
async def delete_cron(call: Call, cron_id: Id) -> Response:
    """The runs that it has started carry on."""
    await call.server.chores.crons.delete(call.caller, cron_id)
    return no_content()


def _show(call: Call, cron: Cron) -> Json:
    payload, user = concealed(cron.payload, call.server.services.secret_keys), cron.user
    return {
        "cron_id": cron.id,
        **{name: getattr(cron, name) for name in SHOWN},
        "payload": {"assistant_id": cron.assistant_id, **payload, "metadata": cron.metadata},
        "user_id": user and user["identity"],
    }
