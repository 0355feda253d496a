"""`update_state`: changes a thread as if nodes had returned the given values, without losing pending work."""

from collections.abc import Sequence
from contextvars import copy_context
from typing import Any

from langchain_core.runnables import RunnableConfig

from stepwell.checkpoint.base import CheckpointTuple
from stepwell.constants import CONF, END, START
from stepwell.engine.agenda import BY_COMMAND, BY_EDGE, Agenda, Task
from stepwell.engine.concurrency import in_context
from stepwell.engine.perform import route
from stepwell.engine.program import Node
from stepwell.engine.reading import Reader
from stepwell.engine.recorder import Recorder, load_pending
from stepwell.engine.run import Run
from stepwell.engine.scope import Scope
from stepwell.engine.start import restore
from stepwell.engine.writes import effects_of, input_writes
from stepwell.errors import InvalidUpdateError, TaskNotFound
from stepwell.types import StateUpdate

COPY, INPUT = "__copy__", "__input__"


async def edit(run: Run, checkpoint_id: Any, supersteps: Sequence[Sequence[StateUpdate]]) -> RunnableConfig:
    """Save one checkpoint for each step of updates, and return the config of the last."""
    if not supersteps or not all(supersteps):
        raise ValueError("Give at least one step, and at least one update in each.")
    reader = Reader.of(run)
    saved, past = await reader.locate(run.ns, checkpoint_id)
    config: RunnableConfig = {}
    for index, step in enumerate(supersteps):
        if index:
            saved, past = await reader.get(run.ns, config[CONF]["checkpoint_id"]), False
        config = await _edit_once(run, saved, past, [StateUpdate(*update) for update in step])
    return config


async def _edit_once(run: Run, saved: CheckpointTuple | None, past: bool, updates: list[StateUpdate]) -> RunnableConfig:
    special = next((update for update in updates if update.as_node in (COPY, INPUT, END)), None)
    if special and len(updates) > 1:
        raise InvalidUpdateError(f"An update as {special.as_node!r} must be alone in its step.")
    restore(run, saved, past)
    agenda, recorder, source = run.agenda, run.recorder, "update"
    assert recorder is not None
    run.step = max(run.step, 0)
    run.stop = run.step + run.settings.limit.steps
    asked = {question.id for task in agenda.tasks for question in task.open_questions()}
    if past or (special and special.as_node == COPY):
        _forget_progress(agenda, keep_ids={update.task_id for update in updates})
    if special is None:
        await _update(run, updates)
    elif special.as_node == END:
        _settle(run)
        run.state.apply(effects_of(special.values, run.program, END)[0])
        agenda.tasks, agenda.deferred = [], {}
    elif special.as_node == INPUT:
        _new_input(run, special.values)
        source, run.step = "input", run.step if saved else -1
    else:
        recorder, source = await _sibling_recorder(run, saved), "fork"
    agenda.amendments = ()
    recorder.checkpoint(run.state, agenda, source, run.step)
    recorder.carry(agenda)
    await recorder.flush(run.blocking)
    if not past and (ended := asked - {question.id for task in agenda.tasks for question in task.open_questions()}):
        await _withdraw_from_ancestors(run, recorder, ended)
    assert recorder.id is not None
    if special and special.as_node == COPY and special.values:
        return await edit(run, recorder.id, [special.values])
    return recorder.config(recorder.id)


def _forget_progress(agenda: Agenda, keep_ids: set[str | None]) -> None:
    """An edit in the past starts a branch, on which the step has not run yet."""
    fresh = []
    for task in agenda.tasks:
        if not task.settled and task.node.name != START:
            blank = agenda.task(task.node.name, task.by, task.send)
            blank.id = task.id if task.id in keep_ids else blank.id
            task = blank
        fresh.append(task)
    agenda.arrange(fresh)


async def _sibling_recorder(run: Run, saved: CheckpointTuple | None) -> Recorder:
    if saved is None:
        raise InvalidUpdateError("There is no checkpoint to copy.")
    parent = None
    if saved.parent_config:
        parent = await Reader.of(run).get(run.ns, saved.parent_config[CONF]["checkpoint_id"])
    run.state.changed = set(run.state.stored)
    return Recorder(run.settings, run.program.layout, run.ns, parent, saved.metadata.get("parents", {}))


def _new_input(run: Run, value: Any) -> None:
    task = run.agenda.task(START, BY_EDGE)
    task.writes, task.saved = input_writes(value, run.program), True
    run.agenda.tasks, run.agenda.deferred = [task], {}


def _settle(run: Run) -> None:
    """Put the finished tasks' writes in the state, so that the edit comes after them."""
    for task in run.agenda.tasks:
        if task.done and not task.settled:
            run.state.salvage(task.writes)
            task.writes, task.settled = (), True


async def _update(run: Run, updates: list[StateUpdate]) -> None:
    agenda, state = run.agenda, run.state
    _settle(run)
    pending = [task for task in agenda.tasks if not task.done]
    acts = [_act(run, update, pending, several=len(updates) > 1) for update in updates]
    real, agenda.tasks = agenda.tasks, []  # Routers then only preview the writes, as they do beside siblings.
    for act, _ in acts:
        act.routed = await in_context(copy_context(), _route(run, act))
    agenda.tasks = real
    writes = [write for act, _ in acts for write in act.writes]
    is_input = all(act.node.name == START for act, _ in acts)
    ends_step = {task for _, ended in acts for task in ended}.issuperset(pending)
    state.commit(state.fold(writes, is_input=is_input, step=ends_step))
    state.track(writes)
    for act, ended in acts:
        for task in ended:
            task.finish_with(act.routes() if task is ended[0] else [(), (), False])
            task.writes, task.settled = (), True
    if others := [act for act, ended in acts if not ended]:
        _reroute(agenda, others)
    if agenda.tasks and all(task.done for task in agenda.tasks):
        agenda.advance()
    elif not agenda.tasks:
        agenda.release_deferred()


async def _route(run: Run, act: Task) -> Any:
    scope = Scope(run, act, act.node, run.blocking)
    scope.enter()
    return await route(scope, act.writes, act.given) if act.node.routers else ()


def _act(run: Run, update: StateUpdate, pending: list[Task], several: bool) -> tuple[Task, list[Task]]:
    """An update as a finished task, and the pending tasks that it ends."""
    if update.task_id is not None:
        ended = [task for task in pending if task.id == update.task_id and update.as_node in (None, task.node.name)]
        if not ended:
            raise TaskNotFound(f"No pending task has the id {update.task_id!r}. Pending: {[t.id for t in pending]}.")
        node = ended[0].node
    elif update.as_node is not None:
        if update.as_node not in run.program.nodes:
            raise run.program.unknown(update.as_node, "as_node is")
        node = run.program.nodes[update.as_node]
        ended = [task for task in pending if task.node is node]
    elif several:
        raise InvalidUpdateError("Several updates in one step each need an as_node.")
    elif ended := [task for task in pending if task.node.name == START]:
        node = ended[0].node
        run.state.apply(ended[0].writes, is_input=True)
    else:
        node = _last_node(run)
    act = run.agenda.task(node.name, BY_EDGE)
    act.writes, act.goto = effects_of(update.values, run.program, node.name)
    act.given = update.values
    return act, ended


def _last_node(run: Run) -> Node:
    last = run.agenda.last or [START]
    if len(last) > 1:
        raise InvalidUpdateError(f"Ambiguous update: {last} ran together in the last step. Name one with as_node.")
    if last[0] not in run.program.nodes:
        raise run.program.unknown(last[0], "Give an as_node, because the last to run was")
    return run.program.nodes[last[0]]


def _reroute(agenda: Agenda, acts: list[Task]) -> None:
    """Plan the step again from nodes that are not waiting in it. A target that is chosen again keeps its task."""
    acts = [act for act in acts if not _reroute_finished(agenda, act)]
    if not acts:
        return
    names = [act.node.name for act in acts]
    elsewhere = not set(names) <= set(agenda.last)

    def remaining(by: list[str]) -> list[str]:
        return [chooser for chooser in by if (chooser in BY_COMMAND if elsewhere else chooser not in names)]

    before = [task for task in agenda.tasks if not (elsewhere and task.done)]
    for task in agenda.tasks:
        task.by = remaining(task.by)
    agenda.deferred = {name: by for name, old in agenda.deferred.items() if (by := remaining(old))}
    agenda.tasks = [task for task in agenda.tasks if task.by]
    reusable = [task for task in before if not task.by]
    for act in acts:
        edges = [*act.node.edges, *(agenda.joined(act.node) if elsewhere else ())]
        for targets, by in ((act.goto, BY_COMMAND), (edges, BY_EDGE), (act.routed, [act.node.name])):
            agenda.add(targets, by, [task for task in reusable if not task.by])
    # A finished task has had its effect, so what follows it still runs.
    agenda.arrange([*agenda.tasks, *(task for task in reusable if task.done and not task.by)])
    agenda.last = names


def _reroute_finished(agenda: Agenda, act: Task) -> bool:
    """If the node has finished in the unfinished step, decide its routes again there."""
    siblings = [task for task in agenda.tasks if task.done and task.node is act.node]
    if not siblings or act.node.name in agenda.last:
        return False
    for task in siblings:
        task.routed = ()
    siblings[0].goto, siblings[0].routed = [*siblings[0].goto, *act.goto], act.routed
    return True


async def _withdraw_from_ancestors(run: Run, recorder: Recorder, ended: set[str]) -> None:
    """The graphs around a subgraph list its questions too."""
    for ns in recorder.parents:
        saved = await Reader.of(run).get(ns)
        if saved is None:
            continue
        agenda = Agenda(run.program)
        agenda.load(saved.checkpoint)
        load_pending(agenda, saved, amendments=True)
        outer = Recorder(run.settings, run.program.layout, ns, saved, {})
        for task in agenda.tasks:
            if any(question.id in ended for question in task.interrupts):
                task.interrupts = [question for question in task.interrupts if question.id not in ended]
                outer.asked(task)
        await outer.flush(run.blocking)
