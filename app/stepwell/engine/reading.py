"""Reads a thread's checkpoints, and shows them as snapshots."""

from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig

from stepwell.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from stepwell.checkpoint.errors import UnloadableClassError
from stepwell.checkpoint.ids import created_at
from stepwell.constants import CONF, START
from stepwell.engine.agenda import Agenda, Task
from stepwell.engine.recorder import address, load_pending
from stepwell.engine.state import State
from stepwell.engine.writes import as_result
from stepwell.errors import UnknownCheckpointError
from stepwell.types import PregelTask, StateSnapshot
lazy from stepwell.engine.pregel import AnyGraph
lazy from stepwell.engine.run import Run


class Reader(NamedTuple):
    saver: BaseCheckpointSaver
    thread_id: str
    blocking: bool

    @classmethod
    def of(cls, run: Run) -> Reader:
        assert run.settings.saver is not None and run.settings.thread_id is not None
        return cls(run.settings.saver, run.settings.thread_id, run.blocking)

    async def get(self, ns: str, checkpoint_id: str | None = None) -> CheckpointTuple | None:
        config = address(self.thread_id, ns, checkpoint_id)
        saved = self.saver.get_tuple(config) if self.blocking else await self.saver.aget_tuple(config)
        if saved is None and checkpoint_id:
            raise UnknownCheckpointError(f"Thread {self.thread_id!r} has no checkpoint {checkpoint_id!r}.")
        return saved

    async def locate(self, ns: str, checkpoint_id: Any) -> tuple[CheckpointTuple | None, bool]:
        """A checkpoint, or the latest, and whether it is in the past."""
        latest = await self.get(ns)
        if not checkpoint_id or (latest and latest.checkpoint["id"] == str(checkpoint_id)):
            return latest, False
        return await self.get(ns, str(checkpoint_id)), True

    async def history(self, ns: str, before: str | None = None, limit: int | None = None) -> list[CheckpointTuple]:
        config, bound = address(self.thread_id, ns), address(self.thread_id, ns, before) if before else None
        if self.blocking:
            return list(self.saver.list(config, before=bound, limit=limit))
        return [saved async for saved in self.saver.alist(config, before=bound, limit=limit)]

    async def snapshot(
        self, graph: AnyGraph, ns: str, checkpoint_id: Any, subgraphs: bool, answered: Any = None
    ) -> StateSnapshot:
        saved = await self.get(ns, checkpoint_id and str(checkpoint_id))
        if saved is None:
            return StateSnapshot({}, (), address(self.thread_id, ns), None, None, None, (), ())
        snapshot, agenda = _snapshot(graph, saved, not checkpoint_id, answered or {})
        if not subgraphs:
            return snapshot
        answers = {task.id: answered or task.answers for task in agenda.tasks}
        tasks = []
        for task in snapshot.tasks:
            if isinstance(task.state, dict):
                inner, inner_ns = graph.subgraph_of(task.name), task.state[CONF]["checkpoint_ns"]
                assert inner is not None
                task = task._replace(state=await self.snapshot(inner, inner_ns, None, True, answers[task.id]))
            tasks.append(task)
        return snapshot._replace(tasks=tuple(tasks))


def require_loadable(saved: CheckpointTuple) -> None:
    if names := getattr(saved, "unloadable", ()):
        raise UnloadableClassError(tuple(names))


def snapshot_of(graph: AnyGraph, saved: CheckpointTuple, pending: bool) -> StateSnapshot:
    return _snapshot(graph, saved, pending, {})[0]


def _snapshot(graph: AnyGraph, saved: CheckpointTuple, pending: bool, answered: Any) -> tuple[StateSnapshot, Agenda]:
    program, checkpoint = graph.program, saved.checkpoint
    state, agenda = State(program.layout, checkpoint["channel_values"]), Agenda(program)
    agenda.load(checkpoint)
    load_pending(agenda, saved, amendments=pending)
    tasks = [task for task in agenda.tasks if not task.settled]
    if len(tasks) > 1:  # Sends first, then the others in the order that their nodes were added.
        tasks.sort(key=lambda task: -1 if task.send else task.node.position)
    values, waiting, failure = state.values, tasks, None
    if pending:
        try:
            values = _with_pending(state, agenda)
            waiting = [task for task in tasks if not task.done] or tasks
        except Exception as error:  # The step failed on these very writes.
            values, failure = state.values, repr(error)
    configurable = saved.config[CONF]
    thread_id, ns = configurable["thread_id"], configurable.get("checkpoint_ns", "")
    parents = saved.metadata.get("parents")
    over = not pending and all(task.saved for task in tasks)
    shown = tuple(_task(graph, task, address(thread_id, ns), pending, answered, failure, over) for task in tasks)
    parent_id = saved.parent_config[CONF]["checkpoint_id"] if saved.parent_config else None
    snapshot = StateSnapshot(
        program.shown.pick(values),
        tuple(task.node.name for task in waiting),
        address(thread_id, ns, checkpoint["id"], parents),
        saved.metadata,
        checkpoint.get("ts") or created_at(checkpoint["id"]),
        address(thread_id, ns, parent_id, parents) if parent_id else None,
        shown,
        tuple(asked for task in shown for asked in task.interrupts),
    )
    return snapshot, agenda


def _with_pending(state: State, agenda: Agenda) -> dict[str, Any]:
    state.apply(agenda.amendments)
    writes = [write for task in agenda.tasks if task.done for write in task.writes]
    return state.preview(state.fold(writes, trial=True)) if writes else state.values


def _task(
    graph: AnyGraph, task: Task, where: RunnableConfig, pending: bool, answered: Any, failure: Any, over: bool
) -> PregelTask:
    """A step that is `over` lists the questions that were asked in it. Any other lists only those still open."""
    finished = task.done or (task.saved and (task.node.name != START or not pending))
    inner_ns = graph.subgraph_ns(task, where[CONF]["checkpoint_ns"])
    return PregelTask(
        task.id,
        task.node.name,
        task.path,
        (failure if task.writes else None) if finished and pending else task.error,
        tuple(task.interrupts) if over else task.open_questions(answered),
        None if inner_ns is None else address(where[CONF]["thread_id"], inner_ns),
        as_result(task.writes, graph.program.shown.root) if finished else None,
    )
