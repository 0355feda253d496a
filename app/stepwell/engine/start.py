"""How a run begins: which checkpoint it continues from, and what its input does there."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Any

from stepwell.checkpoint.base import CheckpointTuple
from stepwell.constants import CONF, END, INTERRUPT, MISSING, START
from stepwell.engine import events
from stepwell.engine.agenda import BY_COMMAND, BY_EDGE, Agenda, Task
from stepwell.engine.reading import Reader, require_loadable
from stepwell.engine.recorder import Recorder, load_pending
from stepwell.engine.state import State
from stepwell.engine.writes import command_writes, input_writes, targets_of
from stepwell.errors import AmbiguousResumeError, EmptyInputError, UnknownInterruptError
from stepwell.types import Command, Interrupt
lazy from stepwell.engine.run import Run

_INTERRUPT_ID = re.compile("[0-9a-f]{32}")


@dataclass
class Travel:
    """Where in the past a run starts, for its subgraphs to find their places."""

    origin: str | None = None
    """The root's checkpoint, unless that is the latest."""
    pins: dict[str, str] = field(default_factory=dict)
    """By namespace, the checkpoints on the way to the subgraph checkpoint that the config names."""
    target: str = ""
    """The namespace of that subgraph."""
    asked_there: Sequence[Interrupt] = ()
    """What was asked at the subgraph's checkpoint."""
    questions: set[str] = field(default_factory=set)
    """The old interrupts that are being answered anew."""
    visited: set[str] = field(default_factory=set)

    def leads_through(self, task: Task) -> bool:
        parts = self.target.split("|")
        asked_here = any(asked.id in self.questions for asked in task.interrupts)
        return asked_here or f"{task.node.name}:{task.id}" in parts or task.node.name in parts


def is_answer_map(resume: Any) -> bool:
    """Whether a `Command.resume` answers by id, which it does if all of its keys look like ids."""
    if not isinstance(resume, Mapping) or not resume:
        return False
    return all(isinstance(key, str) and _INTERRUPT_ID.fullmatch(key) for key in resume)


async def begin(run: Run, value: Any, own_writes: Mapping[str, bool] | None) -> None:
    """Set up the run's state, agenda and recorder, and record what the input does."""
    saved, past, host = None, False, run.settings.host
    if run.settings.saver is not None:
        saved, past = await (_find_root(run) if run.parent is None else _find_nested(run))
    restore(run, saved, past)
    if run.parent is not None:
        continues = saved is not None and run.agenda.caller in (None, run.call_ns) and not _is_stale(run, saved, past)
    else:
        run_id = run.settings.config["metadata"].get("run_id") or run.settings.run_id
        repeated = saved is not None and run_id is not None and saved.metadata.get("run_id") == str(run_id)
        continues = value is None or (repeated and not past and not isinstance(value, Command))
        # The step that takes the input is not among `steps_used`, but its checkpoint shows that the run got that far.
        advanced = saved is not None and repeated and value is None and saved.metadata["source"] == "loop"
        run.recovering = host is not None and (host.steps_used > 0 or advanced)
    if continues or (isinstance(value, Command) and (saved or value.resume is not MISSING)):
        _continue(run, saved, past, None if continues else value)
        if run.parent is not None and run.agenda.unfinished() == (START,):
            _give_input(run, run.agenda.tasks[0], value)
    else:
        _start_over(run, value, own_writes)
    used = host.steps_used if host and run.parent is None else 0
    at_start = bool(run.agenda.tasks) and run.agenda.tasks[0].node.name == START
    run.stop = run.step + at_start + run.settings.limit.steps - used - 1


def restore(run: Run, saved: CheckpointTuple | None, past: bool) -> None:
    """Put the run at a checkpoint. What Commands wrote after it counts only if it is not in the `past`."""
    settings, parent, layout = run.settings, run.parent, run.program.layout
    run.state = State(layout, saved.checkpoint["channel_values"] if saved else None)
    run.agenda = Agenda(run.program, run.call_ns if parent is not None and settings.saver is None else None)
    run.step = -1
    if saved:
        require_loadable(saved)
        run.step = saved.metadata["step"] + 1
        run.agenda.load(saved.checkpoint)
        load_pending(run.agenda, saved, amendments=not past)
        run.state.apply(run.agenda.amendments)
    if settings.saver is not None:
        parents = parent.run.lineage() if parent is not None else saved.metadata.get("parents", {}) if saved else {}
        run.recorder = Recorder(settings, layout, run.ns, saved, parents, parent.run.recorder if parent else None)


async def _find_root(run: Run) -> tuple[CheckpointTuple | None, bool]:
    reader, configurable = Reader.of(run), run.settings.config[CONF]
    wanted, ns = configurable.get("checkpoint_id"), configurable.get("checkpoint_ns") or ""
    saved, past = await reader.locate(ns if wanted else "", wanted)
    if saved and wanted and ns:
        travel = Travel(pins={**saved.metadata["parents"], ns: str(wanted)}, target=ns, asked_there=_asked_at(saved))
        inner_past = past
        saved, past = await reader.locate("", None)
        if saved is None or not any(travel.leads_through(task) for task in _tasks_of(run, saved)):
            saved, past = await reader.locate("", travel.pins[""])
        if past or inner_past:
            run.travel = travel
    if saved and past:
        run.travel = run.travel or Travel()
        run.travel.origin = saved.checkpoint["id"]
    return saved, past


def _asked_at(saved: CheckpointTuple) -> list[Interrupt]:
    return [asked for _, key, value in saved.pending_writes or () if key == INTERRUPT for asked in value or ()]


def _tasks_of(run: Run, saved: CheckpointTuple) -> list[Task]:
    agenda = Agenda(run.program)
    agenda.load(saved.checkpoint)
    return agenda.tasks


async def _find_nested(run: Run) -> tuple[CheckpointTuple | None, bool]:
    parent, travel, lasting = run.parent, run.root.travel, run.graph.checkpointer is True
    assert parent is not None
    if not lasting and (parent.starts_afresh or not (parent.task.resumed or parent.retried)):
        return None, False
    if parent.run.recorder and (lasting or parent.retried):
        await parent.run.recorder.flush(run.blocking)
    reader = Reader.of(run)
    if travel and run.ns not in travel.visited:
        travel.visited.add(run.ns)
        if run.ns in travel.pins:
            return (await reader.locate(run.ns, travel.pins[run.ns]))[0], True
        if travel.questions and parent.task.resumed:
            for saved in await reader.history(run.ns):
                if any(asked.id in travel.questions for asked in _asked_at(saved)):
                    return saved, True
        if lasting and travel.origin:
            return next(iter(await reader.history(run.ns, before=travel.origin, limit=1)), None), False
    latest = await reader.get(run.ns)
    if latest and lasting and latest.checkpoint.get("caller") != run.call_ns and parent.task.interrupts:
        # Parallel tasks share this namespace, and another has written to it since this one paused.
        mine = (saved for saved in await reader.history(run.ns) if saved.checkpoint.get("caller") == run.call_ns)
        return next(mine, latest), False
    return (None if latest and not lasting and _is_stale(run, latest, False) else latest), False


def _is_stale(run: Run, saved: CheckpointTuple, past: bool) -> bool:
    """Whether a subgraph's checkpoint was made for its task in a failed attempt, or on a branch since left."""
    assert run.parent is not None
    since = run.parent.run.agenda.since
    return run.parent.starts_afresh or (not past and since is not None and saved.checkpoint["id"] < since)


def _start_over(run: Run, value: Any, own_writes: Mapping[str, bool] | None) -> None:
    agenda, recorder = run.agenda, run.recorder
    if value is None and run.parent is not None and run.program.input.root is None:
        raise EmptyInputError("A subgraph was given no input, and has no saved run to continue.")
    task = agenda.task(START, BY_EDGE)
    _give_input(run, task, value)
    agenda.tasks, agenda.since, agenda.amendments = [task], None, ()
    agenda.deferred = {name: by for name, by in agenda.deferred.items() if name in run.program.nodes}
    if run.parent is not None and run.graph.checkpointer is True:
        agenda.caller = run.call_ns
    if own_writes:
        run.state.start_tracking(own_writes)
    if recorder:
        recorder.checkpoint(run.state, agenda, "input", run.step)
        if run.parent is None and (task.node.routers or task.goto or recorder.due or run.buffer):
            recorder.input(task)
        events.checkpoint(run)
    run.step += 1


def _give_input(run: Run, task: Task, value: Any) -> None:
    """A subgraph's input is not saved, because its parent would give it again."""
    is_root = run.parent is None
    run_id = run.settings.config[CONF].get("run_id") if is_root else None
    if isinstance(value, Command):
        task.writes = command_writes(value, run.program, run_id)
        task.goto = run.program.check_targets(targets_of(value.goto), "The input Command")
    else:
        task.writes, task.given = input_writes(value, run.program, run_id), value
    task.saved = not is_root


def _continue(run: Run, saved: CheckpointTuple | None, past: bool, command: Command[Any] | None) -> None:
    agenda, travel = run.agenda, run.root.travel
    resume = command.resume if command else MISSING
    if saved is None and resume is not MISSING and run.recorder is None:
        raise RuntimeError("Command(resume=...) needs a checkpointer, to find the paused run in.")
    if saved is None:
        raise EmptyInputError("This thread has no saved run to continue. Start one by passing input.")
    ends = command is not None and command.goto in (END, [END], (END,))
    if not ends or resume is not MISSING:
        agenda.check_nodes()
    forks = past or (travel is not None and run.parent is None)
    if travel and forks:
        _turn_back(run, travel, resume)
    answered = _bind_answers(run, resume) if resume is not MISSING and run.parent is None else []
    amended = command is not None and _amend(run, command, ends and resume is MISSING)
    # An update to a step in progress is one of its pending writes. Any other change needs a checkpoint to show it.
    replans = amended and command is not None and (bool(command.goto) or not agenda.tasks)
    _record(run, "fork" if forks else "update" if replans else None, answered, amended)
    run.resuming, run.shown = True, run.state.values
    if run.modes:
        events.values(run)
        events.checkpoint(run)
        for task in agenda.tasks:
            if task.done and not task.settled and task.node.action:
                events.task_finished(run, task, replayed=True)


def _turn_back(run: Run, travel: Travel, resume: Any) -> None:
    """Forget what happened after a checkpoint in the past.

    To go back into a task, to an old question or a subgraph's checkpoint, the step keeps its ids and its finished
    tasks. Otherwise all of it is done afresh.
    """
    agenda = run.agenda
    if run.parent is None and resume is not MISSING:
        if travel.target:  # The root lists only the last thing that the subgraph asked.
            for task in filter(travel.leads_through, agenda.tasks):
                task.interrupts = travel.asked_there
        old = travel.asked_there if travel.target else [asked for task in agenda.tasks for asked in task.interrupts]
        travel.questions = {asked.id for asked in old}
    replays_here = travel.target == run.ns != "" and not travel.questions
    goes_inside = not replays_here and any(map(travel.leads_through, agenda.tasks))
    for task in agenda.tasks:
        if task.settled or (goes_inside and task.done and not travel.leads_through(task)):
            continue
        task.done, task.error, task.returns = False, None, None
        if task.node.name != START:
            task.writes, task.goto, task.routed, task.handled, task.saved = (), (), (), False, False
        if goes_inside and travel.questions:
            task.withdraw(list(dropwhile(lambda id: id not in travel.questions, task.answers)))  # And all since.
        else:
            task.interrupts, task.answers = (), {}
    if not goes_inside:
        agenda.renew()


def _bind_answers(run: Run, resume: Any) -> list[Task]:
    """Give each answer to the task that is waiting for it, and return those tasks."""
    waiting = {asked.id: task for task in run.agenda.tasks for asked in task.open_questions()}
    if is_answer_map(resume) or (isinstance(resume, Mapping) and not waiting.keys().isdisjoint(resume)):
        if unknown := [key for key in resume if key not in waiting]:
            raise UnknownInterruptError(
                f"Interrupt {unknown[0]!r} is not open; it may have been answered. Open: {list(waiting)}.",
                interrupt_ids=unknown,
                pending_ids=list(waiting),
            )
        answers = resume
    elif len(waiting) > 1:
        raise AmbiguousResumeError(
            f"There are multiple pending interrupts, {list(waiting)}. Answer by id: Command(resume={{id: value}}).",
            reason="ambiguous",
            pending_ids=list(waiting),
        )
    else:
        answers = dict.fromkeys(waiting, resume)
        if not waiting and resume is not None and len(run.agenda.unfinished()) == 1:
            run.spare_answer = [resume]
    for key, answer in answers.items():
        waiting[key].answers = {**waiting[key].answers, key: answer}
    return list(dict.fromkeys(waiting[key] for key in answers))


def _amend(run: Run, command: Command[Any], ends: bool) -> bool:
    """Apply a Command's update and `goto`, and say whether it had either."""
    agenda, state = run.agenda, run.state
    targets = run.program.check_targets(targets_of(command.goto), "The input Command")
    writes = command_writes(command, run.program, run.settings.config[CONF].get("run_id"))
    if ends:
        state.salvage([write for task in agenda.tasks if task.done for write in task.writes])
        agenda.tasks, agenda.deferred = [], {}
    state.apply(writes)
    agenda.add(targets, BY_COMMAND)
    if not agenda.tasks:
        agenda.release_deferred()
    agenda.amendments = [*agenda.amendments, *writes]
    return bool(writes or targets or ends)


def _record(run: Run, source: str | None, answered: list[Task], amended: bool) -> None:
    recorder, agenda = run.recorder, run.agenda
    assert recorder is not None
    if source:
        agenda.amendments = ()
        recorder.checkpoint(run.state, agenda, source, run.step)
        recorder.carry(agenda)
        run.step += 1
        return
    if amended:
        recorder.amended(agenda)
    for task in answered:
        recorder.answered(task)
