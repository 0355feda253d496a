"""Streams that follow a whole thread, the commands that go with them, and what is left of a stopped run's stream."""

from collections.abc import Callable, Iterable
from typing import Any, TypedDict

from fastapi import Response
from pydantic import BaseModel, ValidationError

from stepwell.api import commands, sse
from stepwell.api.channels import Channels, cursor_for
from stepwell.api.frames import START, THREAD_MODES, ThreadFrames, parse_event_id
from stepwell.api.models.commands import Envelope, Reply, Subscription
from stepwell.api.models.common import Id, Object
from stepwell.api.routing import Call, reply, router
from stepwell.runs.errors import Invalid, Unusable
from stepwell.runs.events import EPOCH_SHIFT, Event, attempt_start
from stepwell.runs.partial import partial_output
from stepwell.runs.reading import ThreadReader
from stepwell.runs.recall import Recall
from stepwell.runs.records import RunStatus, Thread

routes = router("Streams")
EVENTS: dict[str, Any] = {"response_class": Response, "responses": {200: {"content": {"text/event-stream": {}}}}}


class PartialOutput(TypedDict):
    run_id: Id
    status: RunStatus
    messages: list[Object]
    custom: list[Any]
    custom_count: int


def _documented(model: type[BaseModel]) -> dict[str, Any]:
    """This protocol answers a bad body with 400, so its routes validate for themselves."""
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": model.model_json_schema()}}}}


@routes.get("/threads/{thread_id}/stream", **EVENTS)
async def join_thread_stream(call: Call, thread_id: Id, last_event_id: str = "") -> Response:
    """Follows every run, and stays open. `stream_modes` picks from `run_modes`, `lifecycle` and `state_update`."""
    modes = call.query_list("stream_modes", "stream_mode") or ["run_modes"]
    if unknown := set(modes) - set(THREAD_MODES):
        raise Invalid(f"stream_modes: {min(unknown)!r:.80} is not one of {', '.join(THREAD_MODES)}")
    last_seen = call.headers.get("last-event-id") or last_event_id
    after, thread = parse_event_id(last_seen), await call.server.threads.find(call.caller, thread_id)
    if not last_seen:
        after = (await call.server.runs.cursor_now(thread_id) if thread.status == "busy" else thread.last_event, 0)
    elif not _is_from(thread, after[0]):
        after = START
    between_runs = thread.status != "busy" and after[0] >= thread.last_event
    cursor = after[0] if between_runs else attempt_start(after[0])
    frames = ThreadFrames(thread_id, modes, after)
    return _follow(call, thread_id, thread, cursor, frames.of, {"Location": _with_modes(thread_id, modes)})


@routes.post("/threads/{thread_id}/commands", response_model=Reply, openapi_extra=_documented(Envelope))
async def send_command(call: Call, thread_id: Id) -> Response:
    """A command that fails is still a 200, with `type: "error"`."""
    try:
        command = await _body(call, Envelope)
    except Unusable as error:
        return reply({**commands.failure(None, "invalid_argument", str(error)), "detail": str(error)}, status=400)
    return reply(await commands.obey(call, thread_id, command))


@routes.post("/threads/{thread_id}/stream/events", openapi_extra=_documented(Subscription), **EVENTS)
async def stream_events(call: Call, thread_id: Id) -> Response:
    """Replays the thread's events, then stays open. The thread need not exist yet."""
    subscription = await _body(call, Subscription)
    thread = await commands.thread_if_any(call, thread_id)
    since = subscription.since if thread and _is_from(thread, subscription.since) else 0
    return _follow(call, thread_id, thread, cursor_for(since), Channels(subscription, since).of, {})


@routes.get("/threads/{thread_id}/runs/{run_id}/partial", response_model=PartialOutput, responses={410: {}})
async def get_partial_output(call: Call, thread_id: Id, run_id: Id) -> Response:
    """The messages that a run streamed and that never reached the state, and its latest custom chunks."""
    run, _ = await call.server.runs.get(call.caller, thread_id, run_id)
    output = await partial_output(call.server, call.caller, run)
    return reply({"run_id": run.id, "status": run.status, **output._asdict()})


async def _body[M: BaseModel](call: Call, model: type[M]) -> M:
    try:
        await call.read_json()
        return model.model_validate(await call.json())
    except Invalid as error:
        raise Unusable(str(error)) from None
    except ValidationError as error:
        raise Unusable(commands.describe(error)) from None


def _is_from(thread: Thread, seq: int) -> bool:
    """A client may hold an id from a deleted thread that had the same name."""
    return seq >> EPOCH_SHIFT <= thread.epoch


def _with_modes(thread_id: str, modes: list[str]) -> str:
    return f"/threads/{thread_id}/stream?stream_modes={','.join(dict.fromkeys(modes))}"


def _follow(
    call: Call,
    thread_id: str,
    thread: Thread | None,
    cursor: int,
    frames_of: Callable[[list[Event]], Iterable[sse.Frame]],
    headers: dict[str, str],
) -> Response:
    server, watcher = call.server, call.server.hub.watch(thread_id, events=True)
    reader = ThreadReader(server.database, server.threads, call.caller, watcher, thread)
    writes = sse.writes(reader.batches(cursor), frames_of, Recall(server.services, call.caller, thread_id))
    return sse.EventStream(writes, headers, server.settings, None, watcher.close)
