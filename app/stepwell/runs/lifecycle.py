"""The life of a run, as changes to its thread's page. `records.TRANSITIONS` lists the legal moves.

    admit -> pending -> claim -> running -> save, save, ... -> finish
                 ^------------- release ------'

A run that is cancelled before it ever ran ends at once. Any other is only marked, and the process that holds it,
or claims it next, stops it and reports how it left the thread.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from stepwell.checkpoint import queries as checkpoints
from stepwell.checkpoint.rows import CheckpointRow, Row
from stepwell.runs import events
from stepwell.runs.book import Page
from stepwell.runs.dispatch import Job
from stepwell.runs.errors import Fenced
from stepwell.runs.records import CancelAction, Json, Run, RunStatus, Thread

LINGER = timedelta(minutes=5)
"""How long a stateless run's result can still be fetched."""


class Claim(NamedTuple):
    """Copies of a run and its thread as an attempt begins."""

    run: Run
    thread: Thread
    page: Page
    """Not a copy: later changes in the claim's transaction show here."""


@dataclass(frozen=True, slots=True)
class Progress:
    number: int
    rows: Sequence[Row] = ()
    spooled: Sequence[events.Batch] = ()
    latest: Sequence[events.Event] = ()
    """The events after those that were spooled. Left unpacked, so that a run's last events can share their row."""

    @property
    def size(self) -> int:
        return sum(len(part.data) for parts in (self.rows, self.spooled, self.latest) for part in parts)

    @property
    def last_event(self) -> int | None:
        return self.latest[-1].seq if self.latest else self.spooled[-1].last if self.spooled else None

    def batches(self) -> Sequence[events.Batch]:
        return [*self.spooled, events.pack(self.latest)] if self.latest else self.spooled


class Standing(NamedTuple):
    """Where a thread's latest checkpoint leaves it."""

    checkpoint_id: str | None
    paused: bool
    interrupts: dict[str, list[Json]]


class Ending(NamedTuple):
    status: RunStatus
    standing: Standing | None
    """None if the state could not be read, or was not touched."""
    error: Json | None = None


def next_run(page: Page) -> Run | None:
    """A run that has begun keeps its place; a delayed one joins the line when it is due."""
    waiting = page.unfinished
    if any(run.status == "running" for run in waiting):
        return None
    run = next((run for run in waiting if run.attempt), None)
    return run or next((run for run in waiting if run.due_at is None or run.due_at <= page.at), None)


def is_suspect(run: Run, max_crashes: int) -> bool:
    """Whether it has been in a dying process so often that one more time would end it."""
    return 0 < run.crashes == max_crashes - 1 and not run.cancel


def claim(page: Page, worker_id: str) -> Claim | None:
    thread, run = page.thread, next_run(page)
    if thread is None or run is None:
        return None
    run.move("running", page.at)
    run.worker_id, run.attempt, run.saves = worker_id, run.attempt + 1, 0
    if run.events_after is None:
        run.events_after = thread.last_event
    thread.epoch += 1
    return Claim(run.copy(), thread.copy(), page)


def save(page: Page, attempt: Run, progress: Progress) -> None:
    thread, run = _held(page, attempt)
    if progress.number <= run.saves:
        return
    run.saves = progress.number
    page.rows += progress.rows
    run.consumed = run.consumed or any(not row.ns for row in progress.rows)
    if roots := [row.id for row in progress.rows if isinstance(row, CheckpointRow) and not row.ns]:
        run.first_checkpoint_id = run.first_checkpoint_id or roots[0]
        run.crashes = 0
        thread.checkpoint_id = roots[-1]
    for batch in progress.batches():
        page.events.append((run.id, batch))
        thread.last_event = run.last_event = batch.last


def undo(page: Page, attempt: Run) -> None:
    """Remove what a run wrote to the checkpoints."""
    _held(page, attempt)
    page.extras.append(partial(checkpoints.delete_for_runs, thread_id=page.id, run_ids=[attempt.id]))


def finish(page: Page, attempt: Run, progress: Progress, ending: Ending) -> CancelAction | None:
    """If a cancel has arrived that `ending` takes no account of, nothing is done and the cancel is returned."""
    thread, run = _held(page, attempt)
    if run.cancel != attempt.cancel:
        return run.cancel
    save(page, attempt, progress)
    run.move(ending.status, page.at)
    if ending.standing:
        stand(page, thread, ending.standing)
        run.interrupts = ending.standing.interrupts or None
    run.error, run.checkpoint_id, run.worker_id = ending.error, thread.checkpoint_id, None
    if run.cancel == "rollback":
        page.erased_runs.append(run.id)
    else:
        thread.error = ending.error
    advance(page, thread)
    return None


def release(page: Page, attempt: Run, *, crashed: bool) -> None:
    """Put a running run back at the head of the line."""
    thread, run = _held(page, attempt)
    run.move("pending", page.at)
    run.worker_id = None
    run.crashes += crashed
    advance(page, thread)


def cancel(page: Page, thread: Thread, runs: Sequence[Run], action: CancelAction) -> None:
    for run in runs:
        run.cancel = "rollback" if run.cancel == "rollback" else action
        if not run.attempt:
            run.move("interrupted", page.at)
            if action == "rollback":
                page.erased_runs.append(run.id)
    advance(page, thread)


def erase(page: Page) -> None:
    page.thread, page.erased = None, True
    for pending in (page.runs, page.rows, page.events, page.jobs, page.extras):
        pending.clear()


def stand(page: Page, thread: Thread, standing: Standing) -> None:
    thread.checkpoint_id, thread.paused, thread.interrupts = standing
    thread.state_updated_at = page.at


def advance(page: Page, thread: Thread) -> None:
    """Bring the thread up to date with its runs, and call for the next."""
    waiting = page.unfinished
    thread.status = "busy" if waiting else "error" if thread.error else "interrupted" if thread.paused else "idle"
    touch(page, thread)
    if waiting and next_run(page) and (job := Job("run", page.id)) not in page.jobs:
        page.jobs.append(job)


def touch(page: Page, thread: Thread) -> None:
    thread.updated_at = page.at
    if thread.status == "busy":
        thread.expires_at = None
    elif thread.temporary:
        thread.expires_at = page.at + LINGER
    elif thread.ttl_minutes is not None:
        thread.expires_at = page.at + timedelta(minutes=thread.ttl_minutes)


def _held(page: Page, attempt: Run) -> tuple[Thread, Run]:
    for run in page.runs:
        if page.thread and (run.id, run.attempt, run.status) == (attempt.id, attempt.attempt, "running"):
            return page.thread, run
    raise Fenced(f"Attempt {attempt.attempt} of run {attempt.id} no longer holds its thread")
