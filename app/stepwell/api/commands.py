"""The commands of the commands-and-events protocol. The runs that they start are ordinary runs."""

from pydantic import ValidationError

from stepwell.api.channels import seq_through
from stepwell.api.errors import describe_problem
from stepwell.api.models.commands import Envelope, Reply, Respond, Start
from stepwell.api.models.common import Command
from stepwell.api.routing import Call
from stepwell.runs import queries
from stepwell.runs.admission import INTERRUPT_ID
from stepwell.runs.errors import Conflict, Invalid, NotFound, StaleAnswer, Unusable
from stepwell.runs.records import Json, Thread
from stepwell.runs.runs import Order

RECORDED = ("values", "updates", "messages-tuple", "custom", "tools", "tasks", "checkpoints")
"""What the channels are derived from. Clients subscribe after the run has started, so it records all of it."""
UNSUPPORTED = ("subscription.", "agent.")


async def thread_if_any(call: Call, thread_id: str) -> Thread | None:
    """These clients make up a thread's id, and use it before the thread exists. Another user's is still a 404."""
    try:
        return await call.server.threads.find(call.caller, thread_id)
    except NotFound:
        if await call.server.database.read(queries.thread, thread_id) is None:
            return None
    return await call.server.threads.find(call.caller, thread_id)  # It may have been made just now.


async def obey(call: Call, thread_id: str, command: Envelope) -> Reply:
    thread, max_steps = await thread_if_any(call, thread_id), call.server.project.recursion_limit.max
    try:
        if command.method == "run.start":
            return await _run(call, command, thread, _start(thread_id, thread, command.params, max_steps))
        if command.method != "input.respond":
            code = "not_supported" if command.method.startswith(UNSUPPORTED) else "unknown_command"
            return failure(
                command.id, code, f"The commands are run.start and input.respond, not {command.method!r:.80}"
            )
        if thread is None or thread.graph_id is None:
            return failure(command.id, "no_such_run", "The thread has never run, so there is nothing to answer")
        return await _run(call, command, thread, _respond(thread_id, command.params, max_steps))
    except ValidationError as error:
        return failure(command.id, "invalid_argument", describe(error))
    except StaleAnswer as error:
        return failure(command.id, "no_such_interrupt", str(error))
    except (Conflict, Invalid, NotFound, Unusable) as error:
        code = "no_such_checkpoint" if str(error).startswith("Checkpoint") else "invalid_argument"
        return failure(command.id, code, str(error))


def failure(command_id: int | None, code: str, message: str) -> Reply:
    return {"type": "error", "id": command_id, "error": code, "message": message}


def describe(error: ValidationError) -> str:
    problem = error.errors()[0]
    return describe_problem({**problem, "loc": ("body", *problem["loc"])})


def _start(thread_id: str, thread: Thread | None, params: Json, max_steps: int) -> Order:
    order = Start.model_validate(params).order(thread_id, max_steps)
    order.create_thread, request = True, order.request
    is_asking = thread and thread.status == "interrupted" and thread.interrupts
    if is_asking and request.input is not None and not request.checkpoint_id:
        request.input, request.command = None, {"resume": request.input}
    return order


def _respond(thread_id: str, params: Json, max_steps: int) -> Order:
    body = Respond.model_validate(params)
    answers = {answer.interrupt_id: answer.response for answer in body.responses}
    for key in answers:
        if not INTERRUPT_ID.fullmatch(key):  # Or the map itself would be taken for a plain answer.
            raise StaleAnswer(f"Interrupt {key!r:.80} is not open: it is unknown or already answered")
    request = body.request(max_steps)
    request.command = Command(resume=answers, update=body.update, goto=body.goto).given()
    return Order(thread_id, None, request, continues=True)


async def _run(call: Call, command: Envelope, thread: Thread | None, order: Order) -> Reply:
    order.request.stream_mode, order.request.subgraphs = list(RECORDED), True
    order.idempotency_key = call.headers.get("idempotency-key") or None
    # As if to follow it, so that it starts at once, in the process that the client is likely to subscribe to.
    started = await call.server.runs.create(call.caller, order, follow="result")
    if started.watcher:
        started.watcher.close()
    through = seq_through(started.cursor, finished=not thread or thread.status != "busy")
    result = {"run_id": started.run.id}
    return {"type": "success", "id": command.id, "result": result, "meta": {"applied_through_seq": through}}
