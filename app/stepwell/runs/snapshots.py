"""Reading a graph's state, and putting it in the protocol's shapes."""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig

from stepwell.checkpoint.base import CheckpointTuple
from stepwell.checkpoint.ids import created_at
from stepwell.checkpoint.sql import SqlSaver
from stepwell.registry.protocol import Graph
from stepwell.runs import wire
from stepwell.runs.access import Caller
from stepwell.runs.lifecycle import Standing
from stepwell.runs.records import Json, Run, Thread
from stepwell.types import PregelTask, StateSnapshot

ADDRESS = ("thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map")
INTERNAL = ("__", "branch:", "join:")
TRIGGER = "branch:to:"
"""How LangGraph's engine marks a pending node."""


def address(thread_id: str, checkpoint_ns: str = "", checkpoint_id: str | None = None) -> RunnableConfig:
    named = {"checkpoint_id": checkpoint_id} if checkpoint_id else {}
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": checkpoint_ns, **named}}


def config_of(thread: Thread, caller: Caller, checkpoint_ns: str = "", checkpoint_id: str | None = None) -> Any:
    """With the last run's settings, so that a factory builds the graph that it built then."""
    configurable = {**thread.config.get("configurable", {}), **(caller.user.configurable() if caller.user else {})}
    configurable |= {"graph_id": thread.graph_id, "assistant_id": thread.assistant_id}
    return {"configurable": configurable | address(thread.id, checkpoint_ns, checkpoint_id)["configurable"]}


def raw_values(saved: CheckpointTuple) -> Json:
    """What can be shown of a state whose graph is no longer served, or cannot read it."""
    return {key: value for key, value in saved.checkpoint["channel_values"].items() if not key.startswith(INTERNAL)}


def raw_snapshot(saved: CheckpointTuple, thread: Thread) -> StateSnapshot:
    """It has no tasks, which only the graph can describe."""
    checkpoint: Any = saved.checkpoint
    waiting = [task[1] for task in checkpoint.get("tasks", ())]
    waiting += [key.removeprefix(TRIGGER) for key in checkpoint["channel_values"] if key.startswith(TRIGGER)]
    open_now = thread.interrupts.values() if checkpoint["id"] == thread.checkpoint_id else ()
    asked: Any = tuple(interrupt for task in open_now for interrupt in task)
    at = checkpoint.get("ts") or created_at(checkpoint["id"])
    values = raw_values(saved)
    return StateSnapshot(values, tuple(waiting), saved.config, saved.metadata, at, saved.parent_config, (), asked)


def output_of(graph: Graph, values: Any) -> Any:
    """The part of a state that a run returns."""
    keys = graph.output_channels
    if not isinstance(values, dict) or isinstance(keys, str):
        return values
    return {key: values[key] for key in keys if key in values}


async def standing(graph: Graph, thread_id: str) -> Standing:
    state = await graph.aget_state(address(thread_id))
    asked = {task.id: task.interrupts for task in state.tasks if task.interrupts and task.result is None}
    return Standing(state.config["configurable"].get("checkpoint_id"), bool(state.next), wire.plain(asked))


async def steps_used(saver: SqlSaver, run: Run) -> int:
    """How much of its budget a run's earlier attempts took."""
    if run.first_checkpoint_id is None:
        return 0
    first = await saver.aget_tuple(address(run.thread_id, "", run.first_checkpoint_id))
    latest = await saver.aget_tuple(address(run.thread_id))
    if first is None or latest is None:
        return 0
    # Applying the input is not a step, and a resumed run's first checkpoint already follows one.
    lead = {"input": -1, "loop": 1}.get(first.metadata["source"], 0)
    return max(0, latest.metadata["step"] - first.metadata["step"] + lead)


def show(state: StateSnapshot | None) -> Json:
    if state is None or state.metadata is None:
        state = StateSnapshot({}, (), {}, None, None, None, (), ())
    checkpoint, parent = show_checkpoint(state.config), show_checkpoint(state.parent_config)
    return {
        "values": state.values,
        "next": state.next,
        "tasks": [_show_task(task) for task in state.tasks],
        "interrupts": state.interrupts,
        "metadata": {**state.metadata, "thread_id": checkpoint["thread_id"]} if state.metadata and checkpoint else {},
        "created_at": state.created_at,
        "checkpoint": checkpoint,
        "parent_checkpoint": parent,
        "checkpoint_id": checkpoint and checkpoint.get("checkpoint_id"),
        "parent_checkpoint_id": parent and parent.get("checkpoint_id"),
    }


def show_checkpoint(config: Mapping[str, Any] | None) -> Json | None:
    where = (config or {}).get("configurable")
    return {key: where[key] for key in ADDRESS if key in where} if where else None


def _show_task(task: PregelTask) -> Json:
    nested = task.state if isinstance(task.state, tuple) else None
    return {
        "id": task.id,
        "name": task.name,
        "path": task.path,
        "error": task.error if isinstance(task.error, str | None) else repr(task.error),
        "interrupts": task.interrupts,
        "checkpoint": show_checkpoint(task.state) if isinstance(task.state, dict) else None,
        "state": nested and show(nested),
        "result": task.result,
    }
