"""A running task, as the code inside it finds it."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import copy_context
from typing import Any, cast

from langchain_core.runnables.config import RunnableConfig, var_child_runnable_config
from pydantic import TypeAdapter

from stepwell.config import SCOPE, LazyConfig, TaskScope, current_scope, find_scope
from stepwell.constants import CONF, MISSING
from stepwell.engine.agenda import Task, derived_id, digest
from stepwell.engine.batch import Batch
from stepwell.engine.concurrency import finish, in_context
from stepwell.engine.copying import detach
from stepwell.engine.program import Node
from stepwell.engine.state import Write
from stepwell.engine.tracing import Observer, Span, child_callbacks
from stepwell.errors import GraphBubbleUp, GraphInterrupt, NodeError, mark_invalid_resume
from stepwell.runtime import ExecutionInfo, Runtime
from stepwell.types import Interrupt
lazy from stepwell.engine.calls import Calls
lazy from stepwell.engine.run import Run

PREVIOUS = "__previous__"
"""The state key in which an entrypoint keeps its last result."""

_set_config = cast("Callable[[Any], object]", var_child_runnable_config.set)


class Scope(TaskScope):
    """One attempt at a task or at a branch of one. Whatever is costly is built when first asked for."""

    branch = ""
    """The path to this branch from its task. Interrupt ids and subgraph namespaces depend on it."""
    attempt = 1
    retried = False
    """Whether it, or a scope that it is a branch of, is past its first attempt."""
    started_at: float | None = None
    failure: NodeError | None = None
    result: Any = None
    """What the node returned, for its trace."""
    cached = False
    """Whether its result came from the cache."""
    span: Span | None = None
    watch: Observer | None = None
    """Hears of activity, for an idle timeout."""
    beat: Callable[[], None] | None = None
    pushed: Sequence[Write] = ()
    """Writes made from inside the node, beside what it returns."""
    calls: Calls | None = None
    """The `@task` calls that it has started."""
    _asked = _forks = _subgraphs = 0
    _reserved = ""
    _config: RunnableConfig | None = None
    _runtime: Runtime[Any] | None = None
    _trunk: Scope | None = None

    def __init__(self, run: Run, task: Task, node: Node, blocking: bool) -> None:
        self.run = run
        self.task = task
        self.node = node
        self.blocking = blocking

    def enter(self) -> None:
        """Become the current scope of this context."""
        _set_config(LazyConfig(self))

    def again(self, attempt: int) -> Scope:
        scope = Scope(self.run, self.task, self.node, self.blocking)
        scope.branch, scope.failure, scope.attempt = self.branch, self.failure, attempt
        scope.started_at, scope.span, scope._trunk = self.started_at, self.span, self._trunk
        scope.retried = self.retried or attempt > 1
        return scope

    def forks(self, keys: Sequence[str], node: Node | None = None) -> list[Scope]:
        """Scopes for branches that start together. The nth call gives the same ones each time the task runs."""
        self._forks += 1
        scopes = [self.again(self.attempt) for _ in keys]
        for scope, key in zip(scopes, keys, strict=True):
            scope.branch = digest(f"{self.branch}/{self._forks}/{key}")
            scope.node, scope._trunk = node or self.node, self._trunk or self
            scope.watch, scope.beat = self.watch, self.beat
        if len(keys) == 1 and node is None:  # With no sibling to keep apart from, it calls as its parent would.
            scopes[0]._reserved = self.subgraph_ns()
        return scopes

    def push(self, key: str, value: Any) -> None:
        trunk = self._trunk or self
        trunk.pushed = [*trunk.pushed, (key, value)]

    @property
    def id(self) -> str:
        return self.task.id if self.node is self.task.node else derived_id(f"{self.task.id}/{self.branch}")

    @property
    def ns(self) -> str:
        own = f"{self.node.name}:{self.id}"
        return f"{self.run.ns}|{own}" if self.run.ns else own

    def subgraph_ns(self) -> str:
        """The namespace of the next graph that this scope calls."""
        if self._reserved:
            ns, self._reserved = self._reserved, ""
            return ns
        ns = f"{self.run.ns}|{self.task.node.name}:{self.task.id}".removeprefix("|")
        if self.node is not self.task.node:
            ns += f"|{self.node.name}:{self.id}"
        elif self.branch:
            ns += f"|0{int(self.branch[:12], 16)}"
        self._subgraphs += 1
        return ns if self._subgraphs == 1 else f"{ns}|{self._subgraphs - 1}"

    @property
    def root_task(self) -> Task:
        return self.task if self.run.parent is None else self.run.parent.root_task

    @property
    def starts_afresh(self) -> bool:
        """A retry makes its `@task` and subgraph calls anew, unless that would ask an answered question again."""
        return self.retried and not self.root_task.answers

    def metadata(self) -> dict[str, Any]:
        ns = self.ns
        return {
            **self.run.settings.task_metadata(),
            "langgraph_step": self.run.step,
            "langgraph_node": self.node.name,
            "langgraph_triggers": self.task.triggers,
            "langgraph_path": self.task.path,
            "langgraph_checkpoint_ns": ns,
            **({"checkpoint_ns": self.run.ns} if self.run.ns else {}),
            **(self.node.metadata or {}),
        }

    @property
    def config(self) -> RunnableConfig:
        if self._config is None:
            run, base = self.run, self.run.settings.config
            address = {"checkpoint_ns": self.ns, "checkpoint_id": None, "checkpoint_map": run.lineage()}
            observers: list[Observer] = [stream.tap for stream in run.streams if stream.tap]
            callbacks = self.span.child() if self.span else base.get("callbacks")
            config = base | {
                "tags": base["tags"].copy(),
                "metadata": self.metadata(),
                "callbacks": child_callbacks(callbacks, [*observers, self.watch] if self.watch else observers),
                CONF: base[CONF] | address | {SCOPE: self},
            }
            config.pop("run_name", None)
            config.pop("run_id", None)
            self._config = cast("RunnableConfig", config)
        return self._config

    def forget_config(self) -> None:
        """Build it again when it is next needed, since its callbacks follow the span."""
        self._config = None

    @property
    def runtime(self) -> Runtime[Any]:
        if self._runtime is None:
            run, settings = self.run, self.run.settings
            run_id = settings.config.get("run_id") or settings.run_id
            self._runtime = Runtime(
                context=settings.context,
                store=settings.store,
                stream_writer=self.write,
                heartbeat=self.heartbeat,
                previous=run.state.values.get(PREVIOUS),
                execution_info=ExecutionInfo(
                    run.checkpoint_id(),
                    self.ns,
                    self.id,
                    settings.thread_id,
                    None if run_id is None else str(run_id),
                    self.attempt,
                    self.started_at or time.time(),
                ),
                server_info=settings.host.server_info if settings.host else None,
                control=settings.control,
            )
        return self._runtime

    def arguments(self, names: Sequence[str]) -> dict[str, Any]:
        return {name: value for name in names if (value := _ARGUMENTS[name](self)) is not MISSING}

    def heartbeat(self) -> None:
        if self.beat:
            self.beat()
        if self.run.parent is not None:
            self.run.parent.heartbeat()

    def emit(self, mode: str, chunk: Any) -> None:
        if self.watch:
            self.heartbeat()
        if mode in self.run.modes:
            self.run.emit(mode, chunk)

    def write(self, chunk: Any) -> None:
        self.emit("custom", chunk)

    def ask[T](self, value: Any, check: Callable[[Any], T], response_schema: Any) -> T:
        question = digest(f"{self.task.id}/{self.branch}/{self._asked}")
        self._asked += 1
        holder, spare = self.root_task, self.run.root.spare_answer
        if spare and question not in holder.answers:
            holder.answers, holder.answers_changed = {**holder.answers, question: spare.pop()}, True
        if question not in holder.answers:
            if response_schema is not None and not isinstance(response_schema, dict):
                response_schema = TypeAdapter(response_schema).json_schema()
            raise GraphInterrupt((Interrupt(value, question, response_schema=response_schema),))
        try:
            return check(detach(holder.answers[question]))
        except Exception as error:
            holder.withdraw([question])
            mark_invalid_resume(error)
            raise

    def recall(self) -> Any:
        """What this branch returned when its task ran before, or `MISSING`."""
        return (self.task.returns or {}).get(self.branch, MISSING)

    def remember(self, result: Any) -> None:
        vars(self.task).setdefault("returns", {})[self.branch] = result


_ARGUMENTS: dict[str, Callable[[Scope], Any]] = {
    "config": lambda scope: scope.config,
    "runtime": lambda scope: scope.runtime,
    "writer": lambda scope: scope.write,
    "store": lambda scope: scope.run.settings.store,
    "previous": lambda scope: scope.run.state.values.get(PREVIOUS),
    "error": lambda scope: scope.failure or MISSING,
}


def running() -> Scope:
    return cast("Scope", current_scope())


def ask[T](value: Any, *, check: Callable[[Any], T], response_schema: Any = None) -> T:
    """`interrupt`, returning `check(answer)`. If `check` raises, the question stays open."""
    return running().ask(value, check, response_schema)


def read_state() -> Any:
    """The state at the start of this step, even in a node that was sent an argument instead."""
    scope = running()
    return scope.task.node.view.read(scope.run.state.values, scope.run)


def state_keys() -> Collection[str]:
    """The keys that the running graph's nodes may write."""
    return running().run.program.layout.channels.keys()


def remaining_steps() -> int:
    run = running().run
    return run.stop - run.step


def emit(mode: str, chunk: Any) -> None:
    """Send a chunk to whoever is streaming `mode`, if anybody."""
    scope = find_scope()
    if isinstance(scope, Scope):
        scope.emit(mode, chunk)


def combined(errors: Sequence[BaseException]) -> BaseException:
    """The one error to raise for concurrent work: a failure beats a hand-off, which beats the pauses, all in one."""
    others = [error for error in errors if not isinstance(error, GraphInterrupt)]
    if others:
        return min(others, key=lambda error: isinstance(error, GraphBubbleUp))
    questions = {i.id: i for error in errors if isinstance(error, GraphInterrupt) for i in error.interrupts}
    return GraphInterrupt(tuple(questions.values()))


def run_branches[T](calls: Mapping[str, Callable[[], T]]) -> dict[str, T]:
    """Make the calls concurrently, inside the current task if there is one.

    Each key has its own interrupt ids and subgraph namespaces. If the task pauses or fails, the results so far are
    saved, and their calls are not made again.
    """
    return finish(_branches(calls, blocking=True))


async def arun_branches(calls: Mapping[str, Callable[[], Any]]) -> dict[str, Any]:
    """`run_branches`, for calls that return awaitables."""
    return await _branches(calls, blocking=False)


async def _branches(calls: Mapping[str, Callable[[], Any]], blocking: bool) -> dict[str, Any]:
    trunk, config = cast("Scope | None", find_scope()), var_child_runnable_config.get()
    scopes = dict(zip(calls, trunk.forks(list(calls)), strict=True)) if trunk is not None else {}
    results = {key: result for key, scope in scopes.items() if (result := scope.recall()) is not MISSING}
    errors: dict[str, Exception] = {}

    async def work(key: str, blocking: bool) -> bool:
        scope = scopes.get(key)
        if scope is not None:
            _set_config(
                config | {CONF: config[CONF] | {SCOPE: scope}} if isinstance(config, dict) else LazyConfig(scope)
            )
        try:
            results[key] = calls[key]() if blocking else await calls[key]()
        except Exception as error:
            errors[key] = error
            return isinstance(error, GraphBubbleUp)
        if scope is not None:
            scope.remember(results[key])
        return True

    limit = trunk.run.settings.config.get("max_concurrency") if trunk is not None else None
    pending = [key for key in calls if key not in results]
    if len(pending) == 1:
        await in_context(copy_context(), work(pending[0], blocking))
    elif pending:
        await Batch(pending, work, lambda _: False, blocking=blocking, limit=limit).run()
    if errors:
        raise combined([errors[key] for key in calls if key in errors])
    return {key: results[key] for key in calls}
