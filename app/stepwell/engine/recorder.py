"""How a run is written to its journal, and read back from a checkpoint."""

import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from langchain_core.runnables import RunnableConfig

from stepwell.checkpoint.base import Checkpoint, CheckpointMetadata, CheckpointTuple
from stepwell.checkpoint.codec import encode
from stepwell.checkpoint.ids import new_checkpoint_id
from stepwell.checkpoint.journal import Journal, Writes
from stepwell.constants import CONF, ERROR, INTERRUPT, RESUME, START
from stepwell.engine.agenda import Agenda, Task
from stepwell.engine.copying import detach
from stepwell.engine.settings import Settings
from stepwell.engine.state import Layout, State, Write
from stepwell.errors import GraphBubbleUp, GraphInterrupt, is_invalid_resume
from stepwell.types import Send

ROUTES = "__routes__"
"""The write that says a task has finished, and what it chose to run next."""
NO_WRITES = "__no_writes__"
GOTO = "__goto__"
"""Where a Command that is a thread's first input goes, beside START's own edges."""
RETURN = "__return__"
"""The result of a branch, filed under `task id/branch`."""
CALLER = "00000000-0000-0000-0000-000000000000"
"""The task id under which a Command that was given as input files its update."""


def address(thread_id: Any, ns: str, checkpoint_id: str | None = None, parents: Any = None) -> RunnableConfig:
    configurable: dict[str, Any] = {"thread_id": thread_id, "checkpoint_ns": ns}
    if checkpoint_id:
        configurable["checkpoint_id"] = checkpoint_id
        if parents:
            configurable["checkpoint_map"] = {**parents, ns: checkpoint_id}
    return {"configurable": configurable}


def load_pending(agenda: Agenda, saved: CheckpointTuple, amendments: bool) -> None:
    """Give the tasks what they have written since the checkpoint. The state is not touched."""
    pending, channels = saved.pending_writes or (), agenda.program.layout.channels
    if amendments:
        agenda.amendments = [(key, value) for task_id, key, value in pending if task_id == CALLER and key in channels]
    tasks = {task.id: task for task in agenda.tasks}
    for task_id, key, value in pending:
        task = tasks.get(task_id.partition("/")[0] if key == RETURN else task_id)
        if task is None:
            continue
        if key in channels or key == NO_WRITES:
            if not task.saved:
                task.writes, task.saved = [], True
            if key != NO_WRITES:
                cast("list[Write]", task.writes).append((key, value))
        elif key == ROUTES:
            task.finish_with(value)
            task.saved = True
        elif key == GOTO:
            task.goto = value
        elif key == RETURN:
            vars(task).setdefault("returns", {})[task_id.partition("/")[2]] = value
        elif key == INTERRUPT:
            task.interrupts = tuple(value or ())
        elif key == RESUME:
            task.answers = value or {}
        elif key == ERROR:
            task.error = value


class Recorder:
    """One run's way into its journal. Branches call it from their own threads."""

    def __init__(
        self,
        settings: Settings,
        layout: Layout,
        ns: str,
        start: CheckpointTuple | None,
        parents: Mapping[str, str],
        enclosing: Recorder | None = None,
    ) -> None:
        assert settings.saver is not None
        self.id: str | None = start.checkpoint["id"] if start else None
        self.parent_id: str | None = None
        if start and start.parent_config:
            self.parent_id = start.parent_config[CONF]["checkpoint_id"]
        self.metadata: CheckpointMetadata = start.metadata if start else {}
        self.parents = parents
        self._common = settings.checkpoint_metadata()
        self._thread_id, self._ns, self._untracked = settings.thread_id, ns, layout.untracked
        self._lock = threading.Lock()
        self._filed: set[tuple[str, str]] = set()
        config: RunnableConfig = {**address(self._thread_id, ns), "metadata": self._common}
        self.inner: Journal = settings.saver.journal(config, start, enclosing.inner if enclosing else None)
        self._held = Held(self.inner) if settings.durability == "exit" else None
        self._journal: Journal | Held = self._held or self.inner
        self._every_step = settings.durability == "sync"

    @property
    def due(self) -> bool:
        return self._every_step or self._journal.due

    @property
    def stored_id(self) -> str | None:
        return None if self._held else self.id

    def config(self, checkpoint_id: str) -> RunnableConfig:
        return address(self._thread_id, self._ns, checkpoint_id, self.parents)

    async def flush(self, blocking: bool) -> None:
        self.inner.flush() if blocking else await self.inner.aflush()

    def release(self) -> None:
        """Hand over whatever was held back until the end of the run."""
        if self._held:
            self._held.release()

    def checkpoint(self, state: State, agenda: Agenda, source: str, step: int, finished: Sequence[Task] = ()) -> None:
        """Add a checkpoint. `finished` are the tasks of the step that it concludes."""
        checkpoint: Checkpoint = {"v": 1, "id": new_checkpoint_id(self.id), "channel_values": state.stored}
        if source == "fork":
            agenda.since = checkpoint["id"]
        agenda.dump(checkpoint)
        if source != "loop" and (settled := {t.id: self._routes(t) for t in agenda.tasks if t.settled}):
            checkpoint["settled"] = settled
        if self._untracked:
            checkpoint["tasks"] = [[self._tracked(part) for part in row] for row in checkpoint["tasks"]]
        metadata = {**self._common, "source": source, "step": step, "parents": self.parents}
        results = [(task.id, self._writes(task) or [(NO_WRITES, None)]) for task in finished if not task.saved]
        try:
            self._journal.put(checkpoint, metadata, state.changed, results)
        except TypeError as error:
            suspects = [task for task in finished if not _storable([self._writes(task), self._routes(task)])]
            culprits = " and ".join(dict.fromkeys(map(_who, suspects or finished))) or "the update"
            raise TypeError(f"{error} It came from {culprits}.") from error
        self.parent_id, self.id, self.metadata = self.id, checkpoint["id"], metadata
        state.changed = set()

    def _writes(self, task: Task) -> Sequence[Write]:
        return [write for write in task.writes if write[0] not in self._untracked] if self._untracked else task.writes

    def _tracked(self, value: Any) -> Any:
        """A Send, or its argument, without the keys that are never saved."""
        if isinstance(value, Send):
            return replace(value, arg=self._tracked(value.arg))
        return {k: v for k, v in value.items() if k not in self._untracked} if type(value) is dict else value

    def _routes(self, task: Task) -> list[Any]:
        goto, routed, handled = task.routes()
        if self._untracked:
            goto, routed = [self._tracked(target) for target in goto], [self._tracked(target) for target in routed]
        return [goto, routed, handled]

    def _put(self, task_id: str, writes: Writes, who: str) -> None:
        try:
            with self._lock:
                self._journal.put_writes(task_id, writes)
        except TypeError as error:
            raise TypeError(f"{error} It came from {who}.") from error

    def finished(self, task: Task) -> None:
        """Keep a task's outcome, in case its step does not complete."""
        if not task.saved:
            self._put(task.id, [*self._writes(task), (ROUTES, self._routes(task))], _who(task))
            task.saved = True

    def input(self, task: Task) -> None:
        """Keep the input while the routers of START run."""
        writes = [*(self._writes(task) or [(NO_WRITES, None)]), *([(GOTO, list(task.goto))] if task.goto else [])]
        self._put(task.id, writes, _who(task))
        task.saved = True

    def stopped(self, task: Task) -> None:
        """Keep what is known of a task that paused, failed or was cancelled."""
        error, writes = task.stopped, list[Write]()
        if isinstance(error, GraphInterrupt):
            writes += [(INTERRUPT, list(error.interrupts)), *([(ERROR, None)] if task.error else [])]
        elif error is not None and not isinstance(error, GraphBubbleUp) and not is_invalid_resume(error):
            writes.append((ERROR, repr(error)))
        if task.answers_changed:
            writes.append((RESUME, dict(task.answers)))
        if writes:
            self._put(task.id, writes, _who(task))
        for branch in list(task.returns or ()):
            self.returned(task, branch)

    def returned(self, task: Task, branch: str, *, anew: bool = False) -> None:
        if task.returns and (anew or (task.id, branch) not in self._filed):
            self._filed.add((task.id, branch))
            self._put(f"{task.id}/{branch}", [(RETURN, task.returns[branch])], _who(task))

    def answered(self, task: Task) -> None:
        self._put(task.id, [(RESUME, dict(task.answers))], "the Command")

    def asked(self, task: Task) -> None:
        self._put(task.id, [(INTERRUPT, list(task.interrupts))], _who(task))

    def amended(self, agenda: Agenda) -> None:
        self._put(CALLER, [write for write in agenda.amendments if write[0] not in self._untracked], "the Command")

    def carry(self, agenda: Agenda) -> None:
        """Repeat under a new checkpoint what its tasks had recorded under the one before."""
        self._filed.clear()
        for task in agenda.tasks:
            if task.done:
                task.saved = task.settled
                self.finished(task)
                continue
            if task.node.name == START and task.saved:
                self.input(task)
            if task.interrupts:
                self.asked(task)
            if task.answers:
                self.answered(task)
            for branch in task.returns or ():
                self.returned(task, branch)


def _who(task: Task) -> str:
    return "the input" if task.node.name == START else f"node {task.node.name!r}"


def _storable(value: Any) -> bool:
    try:
        encode(value)
    except TypeError:
        return False
    return True


class Held:
    """A journal that passes on only the last checkpoint and its writes, for `durability="exit"`.

    It holds copies, since a later step may change the values in place and then pause or fail.
    """

    due = False

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._last: tuple[Checkpoint, CheckpointMetadata] | None = None
        self._changed: set[str] = set()
        self._writes: list[tuple[str, Writes]] = []

    def put(
        self, checkpoint: Checkpoint, metadata: CheckpointMetadata, changed: Collection[str], results: Any = ()
    ) -> None:
        if self._last is None:  # These belong to the checkpoint that the run started from.
            self.release()
        held = self._last[0]["channel_values"] if self._last else {}
        values = {
            key: held[key] if key in held and key not in changed else detach(value)
            for key, value in checkpoint["channel_values"].items()
        }
        self._last = {**checkpoint, "channel_values": values, "tasks": detach(checkpoint["tasks"])}, metadata
        self._writes = []
        self._changed.update(changed)

    def put_writes(self, task_id: str, writes: Writes) -> None:
        self._writes.append((task_id, detach(writes)))

    def release(self) -> None:
        last, writes, self._last, self._writes = self._last, self._writes, None, []
        if last:
            self._journal.put(*last, self._changed)
        for task_id, task_writes in writes:
            self._journal.put_writes(task_id, task_writes)
