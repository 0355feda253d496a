"""One step of a run: running its tasks together, and the three ways in which it ends."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from stepwell.constants import START
from stepwell.engine import events
from stepwell.engine.agenda import Task
from stepwell.engine.batch import Batch
from stepwell.engine.concurrency import hand_over
from stepwell.engine.perform import perform
from stepwell.engine.scope import combined
from stepwell.engine.stream import Buffer
from stepwell.errors import GraphInterrupt, ParentCommand
from stepwell.types import Command
lazy from stepwell.engine.run import Run


async def run_together(run: Run, tasks: Sequence[Task], buffer: Buffer | None) -> None:
    """Run the tasks, meanwhile saving those that finish early and handing chunks to the stream's consumer."""
    recorder, timeout, unsaved = run.recorder, run.graph.step_timeout or None, list[Task]()
    # With no consumer to serve, the calling thread takes tasks too, so each lane saves its own.
    unattended = run.blocking and buffer is None and not timeout

    async def attend() -> None:
        if recorder and not run.root.closed:
            with suppress(IndexError):  # Other lanes take from the list too.
                while True:
                    recorder.finished(unsaved.pop())
            if recorder.due:
                await recorder.flush(run.blocking)
        if buffer and buffer.chunks:
            await hand_over()

    async def work(task: Task, blocking: bool) -> bool:
        carry_on = await perform(run, task, blocking)
        if task.done:
            unsaved.append(task)
            if unattended and batch.left > 1:
                await attend()
        return carry_on

    batch = Batch(
        tasks,
        work if recorder else partial(perform, run),
        lambda task: task.node.sync and not run.span,
        blocking=run.blocking,
        limit=run.settings.config.get("max_concurrency"),
        signal=buffer.signal if buffer else None,
    )
    await batch.run(None if unattended else attend, timeout)


def complete(run: Run) -> None:
    """Every task has finished: apply their writes, plan the next step and save a checkpoint."""
    state, agenda, finished = run.state, run.agenda, run.agenda.tasks
    first = finished[0]
    is_input = first.node.name == START
    writes = first.writes if len(finished) == 1 else [write for task in finished for write in task.writes]
    try:
        changes = state.fold(writes, is_input=is_input) if first.changes is None else first.changes
        state.commit(changes)
        if state.tracking and not is_input:
            state.track(writes)
        agenda.advance()
        if state.layout.others:
            if not agenda.tasks:
                state.finish()
            if run.output_view.sees(dict(writes)):
                run.shown = state.values.copy()
        elif run.shown is None and run.output_view.sees(changes):
            run.shown = state.values
        if run.recorder:
            run.recorder.checkpoint(state, agenda, "loop", run.step, finished)
    except Exception:
        keep(run, finished)
        raise
    run.step += 1
    if run.resuming:
        run.resuming, run.spare_answer = False, None
    if run.modes:
        if "values" in run.modes and writes:
            events.values(run, dict(writes))
        events.checkpoint(run)


def stop(run: Run, tasks: Sequence[Task]) -> None:
    """Some tasks did not finish: pause the run if they all paused, and otherwise raise."""
    keep(run, tasks)
    error = combined([task.stopped for task in tasks if task.stopped is not None])
    for task in tasks if run.modes else ():
        if task.stopped is not None:
            events.task_stopped(run, task)
    if isinstance(error, ParentCommand) and run.parent is not None:
        command = error.args[0]
        raise ParentCommand(Command(update=command.update, goto=command.goto)) from None
    if not isinstance(error, GraphInterrupt):
        raise error
    run.interrupts = error.interrupts
    if run.interrupts:
        run.shown = run.state.values
    if run.parent is None and (writes := [write for task in run.agenda.tasks if task.done for write in task.writes]):
        run.shown = run.state.preview(run.state.fold(writes, trial=True))
        events.values(run, dict(writes), state=run.shown)


def keep(run: Run, tasks: Sequence[Task]) -> None:
    """Save what there is of a step that will not complete."""
    recorder, refusals = run.recorder, []
    if recorder is None or run.root.closed:
        return
    for task in tasks:
        try:
            recorder.finished(task) if task.done else recorder.stopped(task)
        except TypeError as error:
            task.done, task.stopped, task.returns = False, error, None
            recorder.stopped(task)
            refusals.append(error)
    if refusals:
        raise refusals[0]
