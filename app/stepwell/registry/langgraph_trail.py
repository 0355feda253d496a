"""What a run on LangGraph's engine has read from its saver and written to it.

The trail knows where the run stands without asking the database. It also closes two gaps in how LangGraph
keeps answers. LangGraph stores an answer only when its task ends, so a crash would lose it: the trail stores it
with the run's first rows. And it goes on listing a question whose answer was taken, if the task then failed or is
an enclosing one, so a repeat would answer the next question: the trail closes it when the answer is stored.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata, CheckpointTuple
from langgraph.types import Interrupt

from stepwell.checkpoint.sql import SqlSaver
from stepwell.engine.host import Host
from stepwell.errors import InvalidUpdateError, UnknownCheckpointError
from stepwell.registry.langgraph_edits import INTERRUPT, RESUME, with_answers
from stepwell.registry.langgraph_saver import LangGraphSaver
from stepwell.registry.langgraph_types import address_of
from stepwell.registry.secrets import Redactor

ERROR = "__error__"
SENDS = "__pregel_tasks"
ANSWERS_TASK = "answers"
"""No task has this id, so LangGraph passes over what is stored under it."""


class TaskWrites(NamedTuple):
    config: RunnableConfig
    writes: Sequence[tuple[str, Any]]
    task_id: str


@dataclass(slots=True)
class Head:
    """The latest checkpoint of one namespace."""

    saved: CheckpointTuple
    writes: dict[str, list[tuple[str, Any]]] = field(default_factory=dict)
    """By task."""

    def add(self, task_id: str, writes: Sequence[tuple[str, Any]]) -> None:
        replaced = {ERROR, INTERRUPT, RESUME}.intersection(channel for channel, _ in writes)
        kept = [write for write in self.writes.get(task_id, ()) if write[0] not in replaced]
        self.writes[task_id] = [*kept, *writes]

    def latest(self, task_id: str, channel: str) -> Any:
        return dict(self.writes.get(task_id, ())).get(channel, ())

    def questions(self) -> dict[str, Sequence[Interrupt]]:
        """By task, for the tasks that have not finished."""
        waiting = (task for task, writes in self.writes.items() if not _finished(writes))
        return {task: asked for task in waiting if (asked := self.latest(task, INTERRUPT))}

    def is_written(self, key: str) -> bool:
        return any(channel == key for writes in self.writes.values() for channel, _ in writes)

    def with_writes(self) -> CheckpointTuple:
        pending = [(task, *write) for task, writes in self.writes.items() for write in writes]
        return self.saved._replace(pending_writes=pending)

    @classmethod
    def of(cls, saved: CheckpointTuple) -> Head:
        head = cls(saved)
        for task_id, channel, value in saved.pending_writes or ():
            head.writes.setdefault(task_id, []).append((channel, value))
        return head

    def unused_answers(self, run_id: str | None) -> dict[str, Any]:
        """What an earlier attempt at this run was given, for the questions that are still open."""
        kept_by, answers = self.latest(ANSWERS_TASK, RESUME) or (None, {})
        still_open = {each.id for asked in self.questions().values() for each in asked}
        return {key: answer for key, answer in answers.items() if key in still_open and kept_by == run_id}


class Trail(LangGraphSaver):
    """The saver of one run."""

    def __init__(self, saver: SqlSaver, host: Host, run_id: str | None, redactor: Redactor) -> None:
        super().__init__(saver, strict=True, secret_keys=host.secret_keys)
        self.heads: dict[str, Head] = {}
        self.answers: dict[str, Any] = {}
        """Those that the run was given, and no task has stored yet."""
        self.recall = False
        """Whether reads of the root graph are answered from memory."""
        self._run_id, self._max_tasks, self._redactor = run_id, host.max_tasks, redactor
        self._kept = False

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        where = config["configurable"]
        ns = where.get("checkpoint_ns", "")
        if self.recall and not ns:
            return self.heads[ns].with_writes()
        if found := await super().aget_tuple(config):
            self.heads[ns] = Head.of(found)
        elif not ns and (checkpoint_id := where.get("checkpoint_id")):
            raise UnknownCheckpointError(f"The thread has no checkpoint {checkpoint_id!r}.")
        return with_answers(found, self.answers) if found and self.answers else found

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        sends = len(checkpoint["channel_values"].get(SENDS, ()))
        if self._max_tasks is not None and sends > self._max_tasks:
            raise InvalidUpdateError(f"A step would have {sends} tasks, which is over the limit of {self._max_tasks}.")
        stored = await super().aput(config, checkpoint, metadata, new_versions)
        self.heads[stored["configurable"]["checkpoint_ns"]] = Head(CheckpointTuple(stored, checkpoint, metadata))
        return stored

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        if self._redactor.secrets and isinstance(error := dict(writes).get(ERROR), BaseException):
            self._redactor.scrub(error)
        store = super().aput_writes
        if companions := self._note(config, writes, task_id):
            # Side by side, all the rows reach the sink before any of them waits for a commit.
            await asyncio.gather(store(config, writes, task_id, task_path), *(store(*each) for each in companions))
        else:
            await store(config, writes, task_id, task_path)

    def _note(self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str) -> list[TaskWrites]:
        """Take note of a task's writes, and return what must be stored together with them."""
        where = config["configurable"]
        head = self.heads.get(where.get("checkpoint_ns", ""))
        if head is None or head.saved.checkpoint["id"] != where["checkpoint_id"]:
            return []
        used = self._used_answers(head, task_id, writes) if self.answers else set()
        head.add(task_id, writes)
        return [*self._close_questions(used), *self._keep_answers()] if self.answers else []

    def _keep_answers(self) -> list[TaskWrites]:
        if self._kept or not self.answers:
            return []
        self._kept = True
        write = (RESUME, [self._run_id, self.answers])
        return [TaskWrites(address_of(self.heads[""].saved.config), [write], ANSWERS_TASK)]

    def _used_answers(self, head: Head, task_id: str, writes: Sequence[tuple[str, Any]]) -> set[str]:
        answered = self.answers.keys() & {each.id for each in head.latest(task_id, INTERRUPT)}
        new = dict(writes)
        if INTERRUPT in new:
            return answered - {each.id for each in new[INTERRUPT]}
        took_one = len(new.get(RESUME, ())) > len(head.latest(task_id, RESUME))
        return answered if took_one or _finished(writes) else set()

    def _close_questions(self, used: set[str]) -> list[TaskWrites]:
        closing = []
        for head in self.heads.values() if used else ():
            for task_id, asked in head.questions().items():
                if len(left := tuple(each for each in asked if each.id not in used)) < len(asked):
                    head.add(task_id, [(INTERRUPT, left)])
                    closing.append(TaskWrites(address_of(head.saved.config), [(INTERRUPT, left)], task_id))
        self.answers = {key: answer for key, answer in self.answers.items() if key not in used}
        return closing


def _finished(writes: Sequence[tuple[str, Any]]) -> bool:
    return any(channel not in (ERROR, INTERRUPT, RESUME) for channel, _ in writes)
