"""Runs one task: the node's body, then its routers."""

import asyncio
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from langchain_core.runnables import Runnable

from stepwell.constants import END, START
from stepwell.engine import events
from stepwell.engine.action import name_of
from stepwell.engine.agenda import HANDLER, Task, digest
from stepwell.engine.policies import supervise, traced
from stepwell.engine.program import Router, Target
from stepwell.engine.scope import Scope
from stepwell.engine.state import Write
from stepwell.engine.writes import effects_of, targets_of
from stepwell.errors import (
    GraphBubbleUp,
    GraphDrained,
    GraphInterrupt,
    NodeCancelledError,
    NodeError,
    ParentCommand,
    is_invalid_resume,
)
from stepwell.types import Interrupt, Send, TimeoutPolicy
lazy from stepwell.engine.run import Run

Outcome = tuple[list[Write], Any, Any]
"""A task's writes, its `goto` targets and its routers' targets."""

_NO_ID = Interrupt(None).id


async def perform(run: Run, task: Task, blocking: bool) -> bool:
    """Record the outcome on the task, and say whether its siblings should carry on. Needs a context of its own."""
    node = task.node
    scope = Scope(run, task, node, blocking)
    scope.enter()
    try:
        if node.action is None:
            task.routed = await route(scope, task.writes, task.given) if node.routers else ()
        else:
            value = task.send.arg if task.send else node.view.read(run.state.values, run)
            if node.plain and run.plain and not (task.send and task.send.timeout):
                task.writes, task.goto, task.routed = await attempt(scope, value)
            else:
                task.writes, task.goto, task.routed = await _with_policies(scope, value)
    except (Exception, asyncio.CancelledError) as error:
        return _stop(task, _blame(error, node.name, blocking))
    task.done = True
    if run.modes and node.action and not run.root.closed:
        events.task_finished(run, task, cached=scope.cached)
    return True


def _blame(error: BaseException, name: str, blocking: bool) -> BaseException:
    if not isinstance(error, asyncio.CancelledError):
        return error
    current = None if blocking else asyncio.current_task()
    if current and current.cancelling():
        raise error
    blamed = NodeCancelledError(name)
    blamed.__cause__ = error
    return blamed


def _stop(task: Task, error: BaseException) -> bool:
    if isinstance(error, GraphInterrupt):
        # One that was raised by hand has no id yet, and is asked again whatever the answer.
        task.interrupts = [replace(i, id=digest(task.id)) if i.id == _NO_ID else i for i in error.interrupts]
        error = GraphInterrupt(tuple(task.interrupts))
        if repeated := task.answers.keys() & {i.id for i in task.interrupts}:
            task.withdraw(repeated)
    elif not isinstance(error, GraphBubbleUp):
        error.add_note(f"During task with name {task.node.name!r} and id {task.id!r}")
    task.stopped = error
    return isinstance(error, GraphInterrupt | GraphDrained)


async def attempt(scope: Scope, value: Any) -> Outcome:
    run, node, action = scope.run, scope.node, scope.node.action
    assert action is not None
    for tap in run.taps:
        tap.node_started(value)
    writes: list[Write] | None = None
    try:
        if action.graph is not None:
            result, writes = await run.call_subgraph(action.graph, value, scope)
        else:
            result = action.call(value, scope) if scope.blocking else await action.acall(value, scope)
            if type(result) is not dict and Runnable in type(result).__mro__:
                result = result.invoke(value) if scope.blocking else await result.ainvoke(value)
    except BaseException as error:
        if scope.calls:
            await scope.calls.join(error)
        if not isinstance(error, ParentCommand) or error.args[0].graph is not None:
            raise
        result = error.args[0]
    if scope.calls:
        await scope.calls.join(None)
    try:
        writes, goto = (writes, ()) if writes is not None else effects_of(result, run.program, node.name)
    finally:  # Messages that are handed to the parent graph are streamed too.
        for tap in run.taps:
            tap.node_finished(result, run.path, scope.metadata)
    if scope.pushed:
        writes = [*(write for write in scope.pushed if write[0] in run.program.layout.channels), *writes]
    scope.result = result
    return writes, goto, (await route(scope, writes, result) if node.routers else ())


async def route(scope: Scope, writes: Any, result: Any) -> list[Target]:
    """Ask the node's routers, showing them the step's starting state with this task's writes."""
    run, task, node = scope.run, scope.task, scope.node
    is_input = node.name == START
    if len(run.agenda.tasks) == 1:
        changes = task.changes = run.state.fold(writes, trial=not node.plain, is_input=is_input)
    else:
        changes = run.state.fold(writes, trial=True, is_input=is_input)
    values = run.state.preview(changes)
    targets: list[Target] = []
    for router in node.routers:
        state = router.view.read(values, run)
        if router.sees_result and isinstance(result, Mapping) and type(state) is dict:
            for key in result:
                if key not in state:
                    state = state | {key: result[key]}
        if run.span:
            choice = await _traced_choice(scope, router, state)
        else:
            choice = router.action.call(state, scope) if scope.blocking else await router.action.acall(state, scope)
        if type(choice) is str and (target := router.direct.get(choice)):
            targets.append(target)
        else:
            targets += _targets(run, router, choice, node.name)
    return targets


async def _traced_choice(scope: Scope, router: Router, state: Any) -> Any:
    async def choose(scope: Scope, state: Any) -> Any:
        scope.result = router.action.call(state, scope) if scope.blocking else await router.action.acall(state, scope)
        return scope.result

    outer = scope.result, scope.span
    try:
        return await traced(scope, name_of(router.action.target), state, choose)
    finally:
        scope.result, scope.span = outer
        scope.forget_config()


def _targets(run: Run, router: Router, choice: Any, source: str) -> list[Target]:
    chooser = f"The router {name_of(router.action.target)} of {source!r}"
    labels = targets_of(choice)
    if router.ends is not None:
        try:
            labels = [label if isinstance(label, Send) else router.ends[label] for label in labels]
        except KeyError as error:
            error.add_note(f"{chooser} returned {error}, but its path map has only {list(router.ends)}")
            raise
    if any(label is None for label in labels):
        raise ValueError(f"{chooser} returned None. Return a node's name, a Send, a list of those, or {END!r} (END).")
    return run.program.check_targets(labels, chooser)


async def _with_policies(scope: Scope, value: Any) -> Outcome:
    run, task, node = scope.run, scope.task, scope.node
    host = run.settings.host
    with host.around_task(node.name, run.path, run.step) if host and host.around_task else nullcontext():
        if node.handler and task.returns and HANDLER in task.returns:
            return await _handle(scope, value, Exception(task.returns[HANDLER]))
        if task.send and task.send.timeout:
            node = replace(node, timeout=TimeoutPolicy.coerce(task.send.timeout)).seal()
        try:
            outcome: Outcome = await supervise(scope, node, value, attempt)
        except Exception as error:
            if node.handler is None or isinstance(error, GraphBubbleUp) or is_invalid_resume(error):
                raise
            return await _handle(scope, value, error)
        return outcome


async def _handle(failed: Scope, value: Any, error: Exception) -> Outcome:
    run, task, handler = failed.run, failed.task, failed.node.handler
    assert handler is not None
    scope = Scope(run, task, handler, failed.blocking)
    scope.branch, scope.failure = HANDLER, NodeError(failed.node.name, error)
    task.changes = None
    if run.modes:
        events.handler_started(scope, value, error)
    try:
        outcome: Outcome = await supervise(scope, handler, value, attempt)
    except GraphInterrupt:
        # The answer is for the handler, so on resume the node must not get another try.
        task.returns = {HANDLER: repr(error), **(task.returns or {})}
        raise
    task.handled = True
    return outcome
