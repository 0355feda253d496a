"""What a client can do with runs."""

import asyncio
import hashlib
import json
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection
from sqlalchemy.exc import IntegrityError

from stepwell.runs import lifecycle, queries, snapshots, thread_search, wire
from stepwell.runs.access import SERVER, Caller
from stepwell.runs.admission import Admission
from stepwell.runs.assistants import Assistants
from stepwell.runs.book import Page
from stepwell.runs.errors import Conflict, Forbidden, Invalid, NotFound, Refusal, TooBusy, Unusable
from stepwell.runs.feed import with_interrupts
from stepwell.runs.hub import Watcher
from stepwell.runs.labels import Labels
from stepwell.runs.records import CancelAction, Json, Run, Thread
from stepwell.runs.request import RunRequest
from stepwell.runs.services import Services
from stepwell.runs.states import Place, States
from stepwell.runs.targets import check_webhook
from stepwell.runs.tasks import Tasks
from stepwell.runs.threads import Threads, visible
from stepwell.runs.worker import Worker


@dataclass(slots=True)
class Order:
    """A client's wish for a run. With no `thread_id` it is stateless; with no `assistant` it takes the thread's."""

    thread_id: str | None
    assistant: str | None
    request: RunRequest
    create_thread: bool = False
    keep_thread: bool = False
    plain_answer: bool = False
    continues: bool = False
    """It is meant to take up unfinished work, and is refused if there is none."""
    idempotency_key: str | None = None
    alongside: Callable[[Connection], object] | None = None
    """A write that commits with the run, or stops it by raising."""


class Started(NamedTuple):
    run: Run
    request: RunRequest
    watcher: Watcher | None
    cursor: int
    """A point in the thread's log that no event of the run precedes."""


class Runs:
    def __init__(
        self, services: Services, threads: Threads, states: States, assistants: Assistants, worker: Worker, tasks: Tasks
    ) -> None:
        self._services, self._threads, self._states, self._worker = services, threads, states, worker
        self._assistants, self._tasks, self._database = assistants, tasks, services.database
        self._default_ids = services.default_assistants
        self._everyones = frozenset(self._default_ids.values())
        """Any user may run a graph's own assistant."""

    async def create(self, caller: Caller, order: Order, *, follow: str | None = None) -> Started:
        """`follow` is "result" or "events" if the caller will wait. It then gets a watcher, which it must close."""
        return await self._admit(caller, await self._prepare(caller, order), follow)

    async def batch(self, caller: Caller, orders: Sequence[Order]) -> list[Started]:
        """Stateless runs. All are checked before any is created."""
        admissions = [await self._prepare(caller, order) for order in orders]
        for assistant_id in {admission.assistant_id for admission in admissions} - self._everyones:
            await self._assistants.find(caller, assistant_id)
        self._check_room(len(orders))
        return await asyncio.gather(*(self._admit(caller, admission, None) for admission in admissions))

    async def get(self, caller: Caller, thread_id: str | None, run_id: str) -> tuple[Run, RunRequest]:
        found = await self._database.read(queries.run_and_request, run_id)
        if found is None or thread_id not in (None, found[0].thread_id):
            raise NotFound("Run", run_id)
        try:
            await self._threads.find(caller, found[0].thread_id, hidden=True)
        except NotFound:
            raise NotFound("Run", run_id) from None
        return found

    async def search(
        self, caller: Caller, thread_id: str, status: str | None, limit: int, offset: int
    ) -> list[tuple[Run, RunRequest]]:
        await self._threads.find(caller, thread_id, "search")
        return await self._database.read(queries.list_runs, thread_id, status, limit, offset)

    async def delete(self, caller: Caller, thread_id: str, run_id: str) -> None:
        run, _ = await self.get(caller, thread_id, run_id)
        required = await caller.permit("threads", "delete", {"thread_id": uuid.UUID(thread_id), "run_id": run_id})

        def erase(page: Page) -> None:
            visible(page.thread, page.id, required, hidden=True)
            if any(other.id == run.id for other in page.unfinished):
                raise Conflict(f"Run {run_id!r} has not finished. Cancel it first.")
            page.erased_runs.append(run_id)

        await self._services.ledger.change(thread_id, erase)

    async def cancel(
        self, caller: Caller, thread_id: str, action: CancelAction, run_ids: Sequence[str] = (), status: str = "all"
    ) -> None:
        """The named runs, of which at least one must be unfinished; or with none named, those in `status`."""
        value = {"thread_id": uuid.UUID(thread_id), "action": action, "metadata": {"run_ids": list(run_ids)}}
        required = await caller.permit("threads", "update", value)

        def mark(page: Page) -> None:
            thread = visible(page.thread, page.id, required)
            runs = [r for r in page.unfinished if (r.id in run_ids if run_ids else status in (r.status, "all"))]
            if run_ids and not runs:
                raise NotFound("Unfinished run", run_ids[0])
            lifecycle.cancel(page, thread, runs, action)

        await self._services.ledger.change(thread_id, mark)

    async def cancel_all(self, caller: Caller, status: str, action: CancelAction) -> None:
        required = await caller.permit("threads", "search", {"metadata": {}, "status": "busy"})
        busy = await self._database.read(thread_search.thread_ids, thread_search.ThreadFilter(required, status="busy"))
        cancels = (self.cancel(caller, thread_id, action, status=status) for thread_id in busy)
        for outcome in await asyncio.gather(*cancels, return_exceptions=True):
            if outcome and not isinstance(outcome, NotFound):
                raise outcome

    def watch(self, run: Run, *, events: bool) -> Watcher:
        """For a run that may have moved on since it was read."""
        watcher = self._services.hub.watch(run.thread_id, run.id, events=events)
        watcher.stale = True
        return watcher

    async def cursor_now(self, thread_id: str) -> int:
        """The last event that has happened on a thread."""
        if execution := self._worker.executions.get(thread_id):
            return execution.feed.last
        thread = await self._database.read(queries.thread, thread_id)
        return thread.last_event if thread else 0

    async def result(self, caller: Caller, watcher: Watcher) -> bytes:
        """Wait for the watched run to end, and give its reply."""
        while watcher.result is None:
            if not watcher.stale:
                await watcher.wait()
                continue
            watcher.stale = False
            run = await self._database.read(queries.run, watcher.run_id or "")
            if run is None:
                gone = {"error": "RunDeleted", "message": "The run was rolled back, or its thread was deleted"}
                return wire.dumps({"__error__": gone})
            if run.finished and watcher.result is None:
                return await self._stored_result(caller, run)
        return watcher.result

    def forget(self, thread_id: str) -> None:
        """A stateless run's client has its whole reply, so the thread need not linger."""

        def erase(page: Page) -> None:
            if page.thread and page.thread.hidden:
                lifecycle.erase(page)

        self._tasks.start(_wait_for(self._services.ledger.change(thread_id, erase)))

    async def _admit(self, caller: Caller, admission: Admission, follow: str | None) -> Started:
        if repeat := await self._repeat(caller, admission, follow):
            return repeat
        self._check_room(1)
        thread_id = admission.thread_id
        watcher = self._services.hub.watch(thread_id, admission.run_id, events=follow == "events") if follow else None
        try:
            admitted = await self._worker.admit(thread_id, admission, fresh=admission.stateless, here=bool(follow))
        except BaseException as error:
            if watcher:
                watcher.close()
            if isinstance(error, Refusal | IntegrityError) and (
                repeat := await self._repeat(caller, admission, follow)
            ):
                return repeat  # Its twin arrived at the same moment.
            raise
        return Started(admitted.run, admitted.request, watcher, admitted.cursor)

    def _check_room(self, wanted: int) -> None:
        if (queued := self._worker.queued) + wanted > (limit := self._services.settings.max_queued):
            raise TooBusy(f"{queued} runs are waiting, and the limit is {limit} (max_queued). Try again shortly.")

    async def _prepare(self, caller: Caller, order: Order) -> Admission:
        thread_id, run_id, request = order.thread_id or str(uuid.uuid4()), str(uuid.uuid4()), order.request
        idempotency = _idempotency(caller, order)
        assistant_id = await self._assistant_id(caller, order)
        request.user = caller.user and dict(caller.user)
        if caller.headers:
            request.config["configurable"] = {**request.config.get("configurable", {}), **caller.headers}
        creates = order.create_thread or not order.thread_id
        self._services.check_metadata(request.metadata)
        thread_labels, stamp = await caller.permit_run(thread_id, run_id, assistant_id, request, creates=creates)
        assistant_labels: Labels = frozenset()
        if assistant_id not in self._everyones:
            assistant_labels = await caller.permit("assistants", "read", {"assistant_id": uuid.UUID(assistant_id)})
        if request.webhook is not None:
            check_webhook(self._services.project, request.webhook)
        if request.checkpoint_id:
            visible(await self._database.read(queries.thread, thread_id), thread_id, thread_labels)
            place = Place(request.checkpoint_ns, request.checkpoint_id)
            await self._states.require(thread_id, place)
            if place.ns and request.resumes:
                await self._states.require_latest(thread_id, place)
        return Admission(
            thread_id=thread_id,
            stateless=order.thread_id is None,
            run_id=run_id,
            assistant_id=assistant_id,
            request=request,
            plain_answer=order.plain_answer,
            continues=order.continues,
            thread_labels=thread_labels,
            assistant_labels=assistant_labels,
            new_thread=await self._new_thread(caller, order, thread_id, stamp) if creates else None,
            idempotency=idempotency,
            alongside=order.alongside,
            graph_ids=self._default_ids.keys(),
            secret_keys=self._services.secret_keys,
            max_queued=self._services.settings.max_queued_per_thread,
        )

    async def _assistant_id(self, caller: Caller, order: Order) -> str:
        if order.assistant is None:
            thread = await self._threads.find(caller, order.thread_id or "")
            if not (known := thread.assistant_id or self._default_ids.get(thread.graph_id or "")):
                raise Conflict("The thread has never run, so there is nothing to resume")
            return known
        return self._services.assistant_id(order.assistant)

    async def _new_thread(self, caller: Caller, order: Order, thread_id: str, stamp: Json) -> Thread | Refusal:
        try:
            draft = await self._threads.draft(caller, thread_id, dict(stamp))
        except Forbidden as refusal:
            if order.thread_id or order.keep_thread:
                return refusal
            draft = await self._threads.draft(SERVER, thread_id, stamp)  # It lasts only as long as the run.
        draft.temporary = not (order.thread_id or order.keep_thread)
        return draft

    async def _repeat(self, caller: Caller, admission: Admission, follow: str | None) -> Started | None:
        idempotency = admission.idempotency
        if not idempotency or not (first := await self._database.read(queries.run_with_key, idempotency[0])):
            return None
        if first[1] != idempotency[1]:
            raise Invalid("This Idempotency-Key was already used for a different request")
        run, request = await self.get(caller, None, first[0])
        cursor = await self.cursor_before(run)
        return Started(run, request, self.watch(run, events=follow == "events") if follow else None, cursor)

    async def cursor_before(self, run: Run) -> int:
        """A point in the thread's log that no event of the run precedes."""
        if run.events_after is None:
            cursor = await self.cursor_now(run.thread_id)
            fresh = await self._database.read(queries.run, run.id)
            return cursor if fresh is None or fresh.events_after is None else fresh.events_after
        return run.events_after

    async def _stored_result(self, caller: Caller, run: Run) -> bytes:
        if run.error:
            return wire.dumps({"__error__": run.error})
        thread = await self._database.read(queries.thread, run.thread_id)
        if thread is None or thread.checkpoint_id is None:
            return b"{}"
        moved_on = run.checkpoint_id not in (None, thread.checkpoint_id)
        config = snapshots.config_of(thread, caller, "", run.checkpoint_id if moved_on else None)
        if moved_on and not await self._services.saver.aget_tuple(config):
            config = snapshots.config_of(thread, caller)  # Its checkpoint was pruned.
        try:
            async with self._services.use_graph(run.graph_id, "threads.read", config, user=caller.user) as graph:
                output = snapshots.output_of(graph, (await graph.aget_state(config)).values)
        except NotFound, Unusable:
            saved = await self._services.saver.aget_tuple(config)
            output = snapshots.raw_values(saved) if saved else {}
        asked = [interrupt for task in (run.interrupts or {}).values() for interrupt in task]
        return with_interrupts(wire.dumps(output), wire.dumps(asked) if asked else None)


def _idempotency(caller: Caller, order: Order) -> tuple[bytes, bytes] | None:
    """A key belongs to its user, so nobody can fetch another's run by guessing one."""
    if order.idempotency_key is None:
        return None
    key = [caller.user and caller.user["identity"], order.idempotency_key]
    body = [order.thread_id, order.assistant, msgspec.structs.asdict(order.request)]
    return _digest(key), _digest(body)


def _digest(value: Any) -> bytes:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()


async def _wait_for(future: asyncio.Future[Any]) -> None:
    await future
