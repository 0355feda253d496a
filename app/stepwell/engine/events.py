"""The chunks of the `values`, `updates`, `tasks`, `checkpoints` and `debug` streams."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from stepwell.constants import CONF, INTERRUPT
from stepwell.engine.agenda import HANDLER, Task, derived_id
from stepwell.engine.scope import Scope
from stepwell.engine.state import View, Write
from stepwell.engine.writes import as_result, as_update
from stepwell.errors import GraphBubbleUp, GraphInterrupt
from stepwell.types import Interrupt
lazy from stepwell.engine.run import Run
lazy from stepwell.engine.stream import Stream

CACHED = {"__metadata__": {"cached": True}}
_MODE_OF = {"checkpoint": "checkpoints", "task": "tasks", "task_result": "tasks"}


def _view(run: Run, stream: Stream) -> View:
    """A subgraph shows its callers only its output keys."""
    return stream.view or run.program.shown if stream.ns == run.path else run.output_view


def _is_as_stored(run: Run) -> bool:
    return not run.agenda.amendments and not run.program.layout.untracked


def values(
    run: Run, written: Any = None, interrupts: tuple[Interrupt, ...] = (), state: dict[str, Any] | None = None
) -> None:
    """Show the state, or `state` in its place. Given the `written` keys, only to streams that see one of them."""
    exact = state is None and not interrupts and _is_as_stored(run)
    for stream in run.streams:
        view = _view(run, stream)
        if "values" in stream.modes and (written is None or view.sees(written)):
            picked = view.pick(run.state.values if state is None else state)
            if picked is None and written is None and not interrupts:
                continue
            stored = exact and (view.whole or view is run.program.shown)
            checkpoint_id = run.recorder.stored_id if stored and run.recorder else None
            stream.listener.values(run.path, view.typed(picked) if stream.typed else picked, interrupts, checkpoint_id)


def update(run: Run, name: str, writes: Sequence[Write], cached: bool) -> None:
    for stream in run.streams:
        if "updates" in stream.modes:
            view = _view(run, stream)
            shown = writes if view.whole or view.root else [write for write in writes if write[0] in view.keys]
            chunk = {name: as_update(shown, view.root)}
            stream.listener.chunk("updates", run.path, chunk | CACHED if cached else chunk)


def _report(run: Run, kind: str, step: int, payload: dict[str, Any]) -> None:
    for stream in () if run.root.closed else run.streams:
        shown = payload
        if stream.typed and kind == "checkpoint":
            shown = payload | {"values": run.program.shown.typed(payload["values"])}
        if _MODE_OF[kind] in stream.modes:
            stream.listener.chunk(_MODE_OF[kind], run.path, shown)
        if "debug" in stream.modes:
            entry = {"step": step, "timestamp": datetime.now(UTC).isoformat(), "type": kind, "payload": shown}
            stream.listener.chunk("debug", run.path, entry)


def started(run: Run, id: str, name: str, value: Any, triggers: tuple[str, ...], own: Any = None) -> None:
    payload = {"id": id, "name": name, "input": value, "triggers": triggers}
    metadata = {
        key: item
        for key, item in (run.settings.task_metadata() | (own or {})).items()
        if not key.startswith("langgraph_") and key not in ("thread_id", "checkpoint_ns")
    }
    if tags := run.settings.config["tags"]:
        metadata["tags"] = tags
    _report(run, "task", run.step, payload | {"metadata": metadata} if metadata else payload)


def ended(run: Run, id: str, name: str, result: Any, error: BaseException | None = None) -> None:
    asked = error.interrupts if isinstance(error, GraphInterrupt) else ()
    failure = None if isinstance(error, GraphBubbleUp) else error
    payload = {"id": id, "name": name, "error": failure, "result": result, "interrupts": [_question(i) for i in asked]}
    _report(run, "task_result", run.step, payload)


def _question(asked: Interrupt) -> dict[str, Any]:
    return {"value": asked.value, "id": asked.id, "response_schema": asked.response_schema}


def tasks_started(run: Run, tasks: Sequence[Task]) -> None:
    for task in tasks:
        if task.node.action:
            try:
                value = task.send.arg if task.send else task.node.view.read(run.state.values, run)
            except Exception:  # The task is about to fail on this, with a better message.
                value = task.node.view.pick(run.state.values)
            started(run, task.id, task.node.name, value, task.triggers, task.node.metadata)


def handler_started(scope: Scope, value: Any, error: Exception) -> None:
    if scope.run.reports_tasks:
        ended(scope.run, scope.task.id, scope.task.node.name, {}, error)
        started(scope.run, scope.id, scope.node.name, value, ("__pregel_push",))


def task_finished(run: Run, task: Task, *, replayed: bool = False, cached: bool = False) -> None:
    handler = task.node.handler if task.handled else None
    name = (handler or task.node).name
    if "updates" in run.modes:
        update(run, name, task.writes, replayed or cached)
    if run.reports_tasks and not replayed:
        writes = [write for write in task.writes if write[0] in run.program.shown.keys]
        ended(run, derived_id(f"{task.id}/{HANDLER}") if handler else task.id, name, as_result(writes, None))


def task_stopped(run: Run, task: Task) -> None:
    if isinstance(task.stopped, GraphInterrupt):
        run.emit("updates", {INTERRUPT: task.stopped.interrupts})
        if task.stopped.interrupts:
            values(run, interrupts=task.stopped.interrupts)
    if run.reports_tasks and task.node.action:
        ended(run, task.id, task.node.name, {}, task.stopped)


def checkpoint(run: Run) -> None:
    recorder = run.recorder
    if recorder is None or recorder.id is None or not ("checkpoints" in run.modes or "debug" in run.modes):
        return
    tasks = sorted((task for task in run.agenda.tasks if not task.settled), key=lambda task: task.send is None)
    payload = {
        "config": recorder.config(recorder.id),
        "parent_config": recorder.config(recorder.parent_id) if recorder.parent_id else None,
        "values": run.program.shown.pick(run.state.values),
        "metadata": {key: recorder.metadata[key] for key in ("source", "step", "parents")},
        "next": [task.node.name for task in tasks],
        "tasks": [_planned(run, task) for task in tasks],
    }
    if (host := run.settings.host) and host.on_checkpoint and recorder.stored_id and _is_as_stored(run):
        host.on_checkpoint(run.path, recorder.id, payload["values"])
    _report(run, "checkpoint", recorder.metadata["step"], payload)


def _planned(run: Run, task: Task) -> dict[str, Any]:
    ns = run.graph.subgraph_ns(task, run.ns)
    state = None if ns is None else {CONF: {"thread_id": run.settings.thread_id, "checkpoint_ns": ns}}
    entry: dict[str, Any] = {"id": task.id, "name": task.node.name, "state": state}
    if task.error:
        return entry | {"error": task.error}
    if task.done and task.writes:
        entry["result"] = as_result(task.writes, run.program.shown.root)
    return entry | {"interrupts": tuple(map(_question, task.interrupts))}
