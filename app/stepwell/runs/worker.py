"""The runs that this process is executing."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection, select

from stepwell.db.dialect import among
from stepwell.db.prepared import Prepared
from stepwell.db.schema.runs import OF_RUN, runs
from stepwell.runs import lifecycle, payload
from stepwell.runs.admission import Admission, Admitted
from stepwell.runs.book import Page
from stepwell.runs.dispatch import Job
from stepwell.runs.errors import Fenced, Refusal
from stepwell.runs.execution import Execution
from stepwell.runs.lifecycle import Claim
from stepwell.runs.request import RunRequest
from stepwell.runs.services import Services
from stepwell.runs.tally import Tally
from stepwell.runs.tasks import Tasks

EARLY_SECONDS = 1.0
"""By how much a timer may go off early, since the database's clock is not this process's."""
TRIAL_RETRY_SECONDS = 0.5
HAND_ON_SECONDS = 3.0
_REQUESTS = Prepared(select(runs.c.id, runs.c.secrets, *payload.STORED).where(OF_RUN, among(runs.c.id, "ids")))


@dataclass(slots=True)
class _Ticket:
    """A queued run that was claimed. Its request is read in the same transaction, so nothing can fail in between."""

    claim: Claim
    request: payload.Packed | None = None
    secrets: bytes | None = None


class _Suspect(Refusal):
    """The thread's next run must wait for a trial."""


class Worker:
    def __init__(self, name: str, services: Services, on_room: Callable[[], None]) -> None:
        self.id = name
        self.executions: dict[str, Execution] = {}
        """By thread id."""
        self.draining = False
        self.waiting = Tally()
        """The runs that are queued, in all processes."""
        self._services, self._on_room = services, on_room
        self._tasks = Tasks()
        self._taken = 0
        self._unread: list[_Ticket] = []
        self._trials = _Trials()
        services.ledger.observers.append(self._committed)

    @property
    def room(self) -> int:
        return 0 if self.draining else self._services.settings.max_running - self._taken

    @property
    def queued(self) -> int:
        return self.waiting.value

    def admit(self, thread_id: str, admission: Admission, *, fresh: bool, here: bool) -> asyncio.Future[Admitted]:
        """Commit a new run. With `here`, it starts in this process if its thread is free and there is room."""
        here = here and self.room > 0
        self._taken += here
        self.waiting.begin(not here)
        apply = partial(admission, worker_id=self.id if here else None)
        committed = self._services.ledger.change_with(thread_id, admission.assistant_id, apply, fresh=fresh, plain=here)

        def begin(_: object) -> None:
            admitted = None if committed.exception() else committed.result()
            self.waiting.end(bool(admitted and not admitted.claim) - (not here))
            if admitted and admitted.claim:
                self._start(admitted.claim, admitted.secret_request)
            if here:
                self._vacate()

        # A run that was claimed must start even if its caller has gone.
        committed.add_done_callback(begin)
        return asyncio.shield(committed)

    async def deliver(self, job: Job) -> float | None:
        """Start the thread's next run, if it has one."""
        try:
            return await self._take(job.key, suspects=False)
        except _Suspect:
            if not self._trials.open(job.key):
                return TRIAL_RETRY_SECONDS
        try:
            return await self._take(job.key, suspects=True)
        finally:
            if job.key not in self.executions:
                self._trials.close(job.key, acquitted=False)

    async def drain(self) -> None:
        """Let the steps in flight finish, and hand their runs on. A step that takes too long is cut short."""
        self.draining = True
        for execution in self.executions.values():
            execution.control.request_drain()
        await self._emptied(self._services.settings.drain_seconds)
        for execution in self.executions.values():
            execution.hand_on()
        await self._emptied(HAND_ON_SECONDS)
        await self._tasks.cancel()

    async def _emptied(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._taken:
                    await asyncio.sleep(0.01)

    async def _take(self, thread_id: str, *, suspects: bool) -> float | None:
        if self.room <= 0:
            return 0
        self._taken += 1
        self.waiting.begin(0)
        ticket = None
        try:
            ticket = await self._services.ledger.change(thread_id, partial(self._claim, suspects=suspects))
            if not isinstance(ticket, _Ticket):
                return ticket
            if ticket.request:
                self._start(ticket.claim, ticket.request.unpack(ticket.secrets))
            return None
        finally:
            self.waiting.end(-isinstance(ticket, _Ticket))
            self._vacate()

    def _claim(self, page: Page, *, suspects: bool) -> _Ticket | float | None:
        run = lifecycle.next_run(page)
        if run and not suspects and lifecycle.is_suspect(run, self._services.settings.max_crashes):
            raise _Suspect
        if claim := lifecycle.claim(page, self.id):
            self._unread.append(ticket := _Ticket(claim))
            page.extras.append(self._read_requests)
            return ticket
        waits = [(run.due_at - page.at).total_seconds() for run in page.unfinished if run.due_at]
        return min((wait for wait in waits if 0 < wait < EARLY_SECONDS), default=None)

    def _read_requests(self, connection: Connection) -> None:
        """The first call in a transaction serves all its claims."""
        tickets, self._unread = {ticket.claim.run.id: ticket for ticket in self._unread}, []
        rows = _REQUESTS.rows(connection, ids=tickets) if tickets else []
        for (run_id, secrets, *_), request in zip(rows, payload.read(connection, rows), strict=True):
            tickets[run_id].request, tickets[run_id].secrets = request, secrets

    def _start(self, claim: Claim, request: RunRequest) -> None:
        execution = Execution(self._services, claim, request)
        if earlier := self.executions.get(claim.run.thread_id):
            earlier.abandon(Fenced("A later attempt holds the thread"))
        self.executions[claim.run.thread_id] = execution
        # A cancel or a delete may have shared the claim's transaction, before there was anything here to tell.
        self._committed([claim.page])
        if self.draining:
            execution.control.request_drain()
        self._taken += 1
        self._tasks.start(self._execute(execution))

    async def _execute(self, execution: Execution) -> None:
        thread_id = execution.run.thread_id
        try:
            await execution.execute()
        finally:
            if self.executions.get(thread_id) is execution:
                del self.executions[thread_id]
            self._trials.close(thread_id, acquitted=True)
            self._vacate()

    def _vacate(self) -> None:
        self._taken -= 1
        if self.room == 1:
            self._on_room()

    def _committed(self, pages: Sequence[Page]) -> None:
        for page in pages:
            if execution := self.executions.get(page.id):
                if page.erased:
                    execution.abandon(Fenced("The thread was deleted"))
                for run in page.runs:
                    if run.id == execution.run.id and not run.finished:
                        if run.cancel:
                            execution.cancel(run.cancel)
                        if not run.crashes:
                            self._trials.close(page.id, acquitted=True)


class _Trials:
    """Runs that one more crash would end. Most are only the neighbours of the run that causes the crashes.

    So that the next crash has one suspect, they start one at a time, and one more for each that gets through a step.
    """

    def __init__(self) -> None:
        self._threads: set[str] = set()
        self._most = 1

    def open(self, thread_id: str) -> bool:
        if len(self._threads) >= self._most or thread_id in self._threads:
            return False
        self._threads.add(thread_id)
        return True

    def close(self, thread_id: str, *, acquitted: bool) -> None:
        if thread_id in self._threads:
            self._threads.remove(thread_id)
            self._most += acquitted
