"""Whether a thread takes a new run, and which questions that run answers."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import Connection

from stepwell.runs import lifecycle, payload
from stepwell.runs.access import allowed
from stepwell.runs.book import Page, Payload
from stepwell.runs.dispatch import Job
from stepwell.runs.errors import Conflict, NotFound, Refusal, StaleAnswer, TooBusy
from stepwell.runs.labels import Labels
from stepwell.runs.lifecycle import Claim
from stepwell.runs.records import Assistant, Json, Run, Thread
from stepwell.runs.request import RunRequest

INTERRUPT_ID = re.compile("[0-9a-f]{32}")


class Admitted(NamedTuple):
    run: Run
    request: RunRequest
    cursor: int
    claim: Claim | None
    """Set if the run starts at once, in the process that admitted it."""
    secret_request: RunRequest


@dataclass(frozen=True, slots=True)
class Admission:
    thread_id: str
    stateless: bool
    run_id: str
    assistant_id: str
    request: RunRequest
    plain_answer: bool
    """The client said that `resume` is one answer, even if it looks like a map of ids."""
    continues: bool
    thread_labels: Labels
    assistant_labels: Labels
    new_thread: Thread | Refusal | None
    """What to do if the thread is missing."""
    idempotency: tuple[bytes, bytes] | None
    alongside: Callable[[Connection], object] | None
    graph_ids: Collection[str]
    secret_keys: frozenset[str]
    max_queued: int

    def __call__(self, page: Page, assistant: Assistant | None, worker_id: str | None) -> Admitted:
        if assistant is None or not allowed(self.assistant_labels, "assistant", assistant.metadata):
            raise NotFound("Assistant", self.assistant_id)
        if assistant.graph_id not in self.graph_ids:
            raise NotFound("Graph", assistant.graph_id)
        thread, earlier = self._thread(page), page.unfinished
        request = self.request.inherit(assistant, thread)
        if request.resumes:
            request.command = {**(request.command or {}), "resume": self._bind(thread, earlier)}
            # It named the latest, and an engine may take a named checkpoint for a replay, which asks again.
            request.checkpoint_id, request.checkpoint_ns, request.checkpoint_map = None, "", None
        elif self.continues and earlier:
            raise Conflict("The thread is busy, so there is nothing to resume")
        elif self.continues and not (thread.paused or request.checkpoint_id):
            raise Conflict("The thread has finished, so there is nothing to resume")
        if earlier and request.multitask_strategy == "reject":
            raise Conflict(f"Thread {page.id!r} is busy, and multitask_strategy is 'reject'")
        if len(earlier) >= self.max_queued and request.multitask_strategy == "enqueue":
            raise TooBusy(f"The thread has {len(earlier)} unfinished runs, the limit (max_queued_per_thread)")
        page.thread = thread
        if earlier and request.multitask_strategy in ("interrupt", "rollback"):
            lifecycle.cancel(page, thread, earlier, request.multitask_strategy)
        public, secrets = payload.split(request, self.secret_keys)
        run = self._enter(page, thread, assistant, public, secrets)
        accepted = run.copy()
        claim = lifecycle.claim(page, worker_id) if worker_id and lifecycle.next_run(page) is run else None
        lifecycle.advance(page, thread)
        return Admitted(accepted, public, thread.last_event, claim, request)

    def _thread(self, page: Page) -> Thread:
        if page.thread is None and self.new_thread is not None:
            if isinstance(self.new_thread, Refusal):
                raise self.new_thread
            return self.new_thread.copy()
        if not page.thread or page.thread.temporary or not allowed(self.thread_labels, "thread", page.thread.metadata):
            raise NotFound("Thread", page.id)
        return page.thread

    def _enter(
        self, page: Page, thread: Thread, assistant: Assistant, request: RunRequest, secrets: bytes | None
    ) -> Run:
        thread.run_count += 1
        thread.assistant_id, thread.graph_id = assistant.id, assistant.graph_id
        names = {"graph_id": assistant.graph_id, "assistant_id": assistant.id}
        if not names.items() <= thread.metadata.items():
            thread.metadata = {**thread.metadata, **names}
        run = Run(self.run_id, page.id, thread.run_count, assistant.id, assistant.graph_id, page.at, page.at)
        run.has_webhook = request.webhook is not None
        if request.command and request.resumes:
            run.answers = list(request.command["resume"])
        if request.after_seconds:
            run.due_at = page.at + timedelta(seconds=request.after_seconds)
            page.jobs.append(Job("run", page.id, request.after_seconds))
        thread.config = request.config
        page.runs.append(run)
        if self.alongside:
            page.extras.append(self.alongside)
        page.payloads[run.id] = Payload(payload.pack(request), secrets, *(self.idempotency or (None, None)))
        return run

    def _bind(self, thread: Thread, earlier: list[Run]) -> Json:
        """The answers by id. From here on, none can reach a question other than the one open now."""
        request, answer = self.request, (self.request.command or {})["resume"]
        if request.checkpoint_id and not request.checkpoint_ns and request.checkpoint_id != thread.checkpoint_id:
            raise StaleAnswer.naming(request.checkpoint_id)
        by_id = not self.plain_answer and isinstance(answer, dict) and any(map(INTERRUPT_ID.fullmatch, answer))
        if earlier and not (by_id and all(run.answers for run in earlier)):
            raise StaleAnswer("The thread is busy with another run, so the question may no longer be open")
        taken = {key for run in earlier for key in run.answers or ()}
        open_ids = {asked["id"] for task in thread.interrupts.values() for asked in task} - taken
        if by_id:
            if stale := sorted(answer.keys() - open_ids):
                raise StaleAnswer(f"Interrupt {stale[0]!r} is not open: it is unknown or already answered")
            return dict(answer)
        if not open_ids:
            raise StaleAnswer("The thread is not waiting for an answer")
        if len(open_ids) > 1:
            raise StaleAnswer(f"{len(open_ids)} interrupts are open. Answer by id: {', '.join(sorted(open_ids))}")
        return {open_ids.pop(): answer}
