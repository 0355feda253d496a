"""The runs that this process is executing."""

import asyncio
import uuid
from collections.abc import Sequence
from functools import partial

from stepwell.db import DatabaseUnavailable
from stepwell.runs import lifecycle, queries
from stepwell.runs.admission import Admission, Admitted
from stepwell.runs.dispatch import Job
from stepwell.runs.errors import Fenced
from stepwell.runs.execution import Execution
from stepwell.runs.ledger import Page
from stepwell.runs.lifecycle import Claim
from stepwell.runs.request import RunRequest
from stepwell.runs.services import Services
from stepwell.runs.tasks import Tasks

ROOM_SECONDS = 1.0
"""How long a full process keeps a job before it lets another have it."""


class Worker:
    def __init__(self, services: Services) -> None:
        self.id = str(uuid.uuid4())
        self.executions: dict[str, Execution] = {}
        """By thread id."""
        self.draining = False
        self._services = services
        self._tasks = Tasks()
        self._taken = 0
        self._freed = asyncio.Event()
        services.ledger.observers.append(self._committed)

    @property
    def has_room(self) -> bool:
        return not self.draining and self._taken < self._services.settings.max_running

    def admit(self, thread_id: str, admission: Admission, *, fresh: bool, here: bool) -> asyncio.Future[Admitted]:
        """Commit a new run. With `here`, it starts in this process if its thread is free and there is room."""
        here = here and self.has_room
        self._taken += here
        apply = partial(admission, worker_id=self.id if here else None)
        committed = self._services.ledger.change_with(thread_id, admission.assistant_id, apply, fresh=fresh)

        def begin(_: object) -> None:
            self._taken -= here
            if not committed.exception() and (claim := (admitted := committed.result()).claim):
                self._start(claim, admitted.secret_request)

        # A run that was claimed must start even if its caller has gone.
        committed.add_done_callback(begin)
        return asyncio.shield(committed)

    def _start(self, claim: Claim, request: RunRequest) -> None:
        execution = Execution(self._services, claim, request)
        if earlier := self.executions.get(claim.run.thread_id):
            earlier.abandon(Fenced("A later attempt holds the thread"))
        self.executions[claim.run.thread_id] = execution
        if self.draining:
            execution.control.request_drain()
        self._taken += 1
        self._tasks.start(self._execute(execution))

    async def deliver(self, job: Job) -> float | None:
        """Start the thread's next run, if it has one."""
        while not self.has_room:
            self._freed.clear()
            try:
                await asyncio.wait_for(self._freed.wait(), ROOM_SECONDS)
            except TimeoutError:
                return 0
        self._taken += 1
        try:
            claim = await self._services.ledger.change(job.key, self._claim)
            if isinstance(claim, float):
                return claim
            if claim and (request := await self._services.database.read(queries.secret_request, claim.run.id)):
                self._start(claim, request)
        except DatabaseUnavailable:
            return ROOM_SECONDS
        finally:
            self._taken -= 1
        return None

    async def drain(self) -> None:
        """Let the steps in flight finish, and hand their runs on."""
        self.draining = True
        for execution in self.executions.values():
            execution.control.request_drain()
        await self._tasks.wait(self._services.settings.drain_seconds)
        await self._tasks.cancel()

    def _claim(self, page: Page) -> Claim | float | None:
        if claim := lifecycle.claim(page, self.id):
            return claim
        # A timer may go off a moment early by this process's clock.
        waits = [(run.due_at - page.at).total_seconds() for run in page.unfinished if run.due_at]
        return min((wait for wait in waits if 0 < wait < ROOM_SECONDS), default=None)

    async def _execute(self, execution: Execution) -> None:
        try:
            await execution.execute()
        finally:
            if self.executions.get(execution.run.thread_id) is execution:
                del self.executions[execution.run.thread_id]
            self._taken -= 1
            self._freed.set()

    def _committed(self, pages: Sequence[Page]) -> None:
        for page in pages:
            if execution := self.executions.get(page.id):
                if page.erased:
                    execution.abandon(Fenced("The thread was deleted"))
                for run in page.runs:
                    if run.id == execution.run.id and run.cancel and not run.finished:
                        execution.cancel(run.cancel)
