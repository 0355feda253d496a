"""Keeps a question open across an edit of the state, on LangGraph's engine.

An edit gives every pending task a new id. LangGraph then lists no question, and would drop an answer to the old one.
So the question is stored again under the new task, and its answer is later put where that task looks for it.
"""

from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import StateSnapshot

from stepwell.registry.langgraph_saver import LangGraphSaver

INTERRUPT, RESUME = "__interrupt__", "__resume__"
MOVED_TASK = "moved"
"""No task has this id, so LangGraph passes over what is stored under it."""


async def move_questions(saver: LangGraphSaver, old: StateSnapshot, new: StateSnapshot, as_nodes: set[Any]) -> None:
    # A subgraph starts afresh under its new task, so its first question need not be the one that was open.
    asking = {t.path: t for t in old.tasks if t.interrupts and t.name in old.next and not t.state}
    moves = [(asking[t.path], t) for t in new.tasks if t.path in asking and t.name not in as_nodes]
    moves = [(was, task) for was, task in moves if was.name == task.name and not task.interrupts]
    if not moves:
        return
    earlier = _answers_by_task(await saver.aget_tuple(old.config))
    for was, task in moves:
        writes = [(INTERRUPT, was.interrupts), (RESUME, earlier.get(was.id, []))]
        await saver.aput_writes(new.config, writes, task.id)
    moved = {was.interrupts[0].id: task.id for was, task in moves}
    await saver.aput_writes(new.config, [(RESUME, moved)], MOVED_TASK)


def with_answers(saved: CheckpointTuple, answers: dict[str, Any]) -> CheckpointTuple:
    """As if each task whose question was moved had already been given its answer."""
    earlier = _answers_by_task(saved)
    moved = earlier.get(MOVED_TASK, {})
    given = {moved[key]: [*earlier.get(moved[key], ()), answers[key]] for key in answers.keys() & moved.keys()}
    others = [write for write in saved.pending_writes or () if write[1] != RESUME or write[0] not in given]
    return saved._replace(pending_writes=[*others, *((task, RESUME, each) for task, each in given.items())])


def _answers_by_task(saved: CheckpointTuple | None) -> dict[str, Any]:
    writes = saved.pending_writes if saved else None
    return {task: value for task, channel, value in writes or () if channel == RESUME}
