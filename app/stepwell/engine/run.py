"""One call of one graph: plan a step, run its tasks, apply their writes, save, and again."""

import asyncio
from collections.abc import Collection, Sequence
from contextvars import copy_context
from time import monotonic
from typing import Any

from stepwell.checkpoint.ids import new_checkpoint_id
from stepwell.constants import INTERRUPT, START
from stepwell.engine import events, step
from stepwell.engine.agenda import Agenda, Task
from stepwell.engine.concurrency import finish, hand_over, in_context, in_thread
from stepwell.engine.host import Namespace
from stepwell.engine.perform import perform
from stepwell.engine.recorder import Recorder
from stepwell.engine.scope import Scope
from stepwell.engine.settings import Settings, resolve
from stepwell.engine.start import Travel, begin
from stepwell.engine.state import State, View, Write
from stepwell.engine.stream import Buffer, Stream
from stepwell.engine.tokens import TokenTap
from stepwell.engine.tracing import Span
from stepwell.errors import GraphDrained, GraphInterrupt, GraphRecursionError, InvalidUpdateError
from stepwell.types import Interrupt
lazy from stepwell.engine.pregel import AnyGraph

_TURN_SECONDS = 0.002
"""How long a run whose nodes never suspend may keep the event loop to itself."""


class Run:
    state: State
    agenda: Agenda
    step = stop = 0
    """The number of the coming step, and of the last that the limit allows."""
    recorder: Recorder | None = None
    buffer: Buffer | None = None
    span: Span | None = None

    streams: tuple[Stream, ...] = ()
    modes: Collection[str] = ()
    taps: Sequence[TokenTap] = ()
    reports_tasks = False

    resuming = False
    """Whether the coming step was reached by an earlier call, and so is past its breakpoints."""
    interrupts: tuple[Interrupt, ...] | None = None
    """The questions that the run ended on, which are none at a breakpoint. None if it did not pause."""
    shown: dict[str, Any] | None = None
    """The values that the result is taken from. None until an output key is written."""

    # These are read on the root.
    closed = False
    recovering = False
    """Whether an earlier attempt at this same run reached the first step, so that its breakpoints still hold."""
    spare_answer: list[Any] | None = None
    """An answer given when no question was open. The first question of the first step takes it."""
    travel: Travel | None = None
    turn_began = 0.0

    def __init__(self, graph: AnyGraph, settings: Settings, parent: Scope | None, blocking: bool) -> None:
        self.graph, self.program = graph, graph.program
        self.settings: Settings = settings
        self.parent, self.blocking = parent, blocking
        self.before, self.after = graph.interrupt_before_nodes, graph.interrupt_after_nodes
        self.output_view: View = graph.program.output
        self.plain = not settings.traced and not (settings.host and settings.host.around_task)
        self._root: Run | None = None
        self.call_ns = self.ns = ""
        self.path: Namespace = ()
        if parent is not None:
            self._root = parent.run.root
            self.call_ns = self.ns = parent.subgraph_ns()
            if graph.checkpointer is True:
                self.ns = lasting_ns(self.ns)
            self.path = tuple(self.ns.split("|"))
            for stream in parent.run.streams:
                if stream.subgraphs:
                    self.subscribe(stream)

    @property
    def root(self) -> Run:
        return self._root or self  # Not stored, as a cycle would keep the state alive until the next collection.

    def subscribe(self, stream: Stream) -> None:
        self.streams += (stream,)
        self.modes = {*self.modes, *stream.modes}
        self.reports_tasks = "tasks" in self.modes or "debug" in self.modes
        if stream.tap:
            self.taps = [*self.taps, stream.tap]

    def emit(self, mode: str, chunk: Any) -> None:
        if not self.root.closed:
            for stream in self.streams:
                if mode in stream.modes:
                    stream.listener.chunk(mode, self.path, chunk)

    def checkpoint_id(self) -> str:
        return (self.recorder and self.recorder.id) or new_checkpoint_id()

    def lineage(self) -> dict[str, str]:
        """The current checkpoint of this graph and of each around it."""
        recorder = self.recorder
        return {**recorder.parents, self.ns: recorder.id} if recorder and recorder.id else {}

    def output(self) -> Any:
        return None if self.shown is None else self.output_view.pick(self.shown)

    async def execute(self, value: Any, own_writes: Any = None) -> None:
        """Run until the graph ends, pauses or fails, and leave all of it saved."""
        self._check_wanted()
        if self.settings.traced:
            name = self.settings.config.get("run_name") or self.graph.get_name()
            self.span = await Span.start(self.settings.config, name, value, self.blocking)
        try:
            try:
                await begin(self, value, own_writes)
                await self._loop()
            except BaseException as error:
                await self._close(deliver=isinstance(error, Exception))
                raise
            await self._close(deliver=True)
            if self.interrupts is not None and self.parent is not None:
                raise GraphInterrupt(self.interrupts)
        except BaseException as error:
            if self.span:
                await self.span.fail(error)
            raise
        if self.span:
            await self.span.end(self.output())

    async def _close(self, deliver: bool) -> None:
        abandoned = self.root.closed
        if self.parent is None:
            self.closed = True
        if self.recorder and not abandoned:
            self.recorder.release()
            if self.parent is None or self.recorder.inner.due:
                await self.recorder.flush(self.blocking)
        if deliver and self.buffer and self.buffer.signal and self.buffer.chunks:
            await hand_over()

    async def _loop(self) -> None:
        agenda, recorder, root, timed = self.agenda, self.recorder, self.root, self.graph.step_timeout
        buffer = self.buffer if self.buffer and self.buffer.signal else None
        while tasks := agenda.tasks:
            if self._pauses_before(tasks):
                return
            pending = [task for task in tasks if not task.done] if self.resuming else tasks
            if self.reports_tasks:
                events.tasks_started(self, pending)
            if recorder and recorder.due:
                await recorder.flush(self.blocking)
            if buffer and buffer.chunks:
                await hand_over()
            if not self.blocking and monotonic() - root.turn_began > _TURN_SECONDS:
                await root.take_turns()
            try:
                if len(pending) != 1 or timed or (buffer and buffer.live and pending[0].node.name != START):
                    await step.run_together(self, pending, buffer)
                elif self.blocking:
                    copy_context().run(finish, perform(self, pending[0], True))
                elif pending[0].node.sync and not self.span:
                    await in_thread(finish, perform(self, pending[0], True))
                    root.turn_began = monotonic()
                else:
                    await in_context(copy_context(), perform(self, pending[0], False))
            except BaseException:
                step.keep(self, pending)
                raise
            self._check_wanted()
            for task in pending:
                if not task.done:
                    step.stop(self, pending)
                    return
            step.complete(self)
            if self.after and self._pauses_at(self.after, agenda.last):
                return

    async def take_turns(self) -> None:
        if self.turn_began:
            await asyncio.sleep(0)
        self.turn_began = monotonic()

    def _check_wanted(self) -> None:
        """A thread cannot be stopped, so a subgraph on one may outlive the run that called it."""
        if self._root and self._root.closed:
            raise asyncio.CancelledError

    def _pauses_at(self, breakpoints: Collection[str], names: Sequence[str]) -> bool:
        if not any(name != START and (name in breakpoints or "*" in breakpoints) for name in names):
            return False
        self.interrupts = ()
        if self.parent is None:  # A subgraph's pause is announced as that of the task that called it.
            self.emit("updates", {INTERRUPT: ()})
        return True

    def _pauses_before(self, tasks: Sequence[Task]) -> bool:
        """Whether a breakpoint holds the coming step. Raises if something else forbids it."""
        if tasks[0].node.name == START:
            return False
        settings, host = self.settings, self.settings.host
        recovering = self.resuming and self.root.recovering
        if recovering and self._pauses_at(self.after, self.agenda.last):
            return True
        if self.before and (recovering or not self.resuming) and self._pauses_at(self.before, self.agenda.unfinished()):
            return True
        if settings.control and settings.control.drain_reason is not None:
            raise GraphDrained(settings.control.drain_reason)
        if self.step > self.stop:
            names = ", ".join(map(repr, dict.fromkeys(self.agenda.unfinished())))
            raise GraphRecursionError(
                f"Recursion limit of {settings.limit.steps} reached (set by {settings.limit.source}) with "
                f"{names} still to run. If the graph needs more steps, raise recursion_limit."
            )
        if host and host.max_tasks and len(tasks) > host.max_tasks:
            raise InvalidUpdateError(f"A step has {len(tasks)} tasks, and the most allowed is {host.max_tasks}.")
        return False

    async def call_subgraph(self, graph: AnyGraph, value: Any, scope: Scope) -> tuple[Any, list[Write] | None]:
        """Run a graph that is a node. Gives its output and, if they differ from that, its writes to this graph."""
        settings = self.settings
        if graph.has_settings or settings.traced or scope.node.metadata or scope.watch:
            config, limit, _ = resolve(graph, None)
            settings = Settings(graph, config, limit, settings)
        run = Run(graph, settings, scope, scope.blocking)
        await run.execute(value, scope.node.own_writes)
        output = run.output()
        if not scope.node.own_writes or not isinstance(output, dict):
            return output, None
        return output, [write for write in run.state.own_writes(output) if write[0] in self.program.layout.channels]


def lasting_ns(ns: str) -> str:
    """A namespace without the parts that differ from one task to the next: ids, and branches, which start with 0."""
    return "|".join(part.partition(":")[0] for part in ns.split("|") if ":" in part or not part.startswith("0"))
