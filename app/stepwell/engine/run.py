"""One call of one graph: plan a step, run its tasks, apply their writes, save, and again."""

import asyncio
from collections.abc import Collection, Sequence
from contextvars import copy_context
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from stepwell.checkpoint.ids import new_checkpoint_id
from stepwell.constants import INTERRUPT, START
from stepwell.engine import events
from stepwell.engine.agenda import Agenda, Task
from stepwell.engine.batch import Batch
from stepwell.engine.concurrency import finish, hand_over, in_context, in_thread
from stepwell.engine.host import Namespace
from stepwell.engine.perform import perform
from stepwell.engine.recorder import Recorder
from stepwell.engine.scope import Scope, combined
from stepwell.engine.settings import Settings, resolve
from stepwell.engine.start import Travel, begin
from stepwell.engine.state import Changes, State, View, Write
from stepwell.engine.stream import Buffer, Stream
from stepwell.engine.tokens import TokenTap
from stepwell.engine.tracing import Span
from stepwell.errors import GraphDrained, GraphInterrupt, GraphRecursionError, InvalidUpdateError, ParentCommand
from stepwell.types import Command, Interrupt

if TYPE_CHECKING:
    from stepwell.engine.pregel import AnyGraph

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
    spare_answer: list[Any] | None = None
    """An answer given when no question was open. The first question of the first step takes it."""
    travel: Travel | None = None
    turn_began = 0.0

    def __init__(self, graph: "AnyGraph", settings: Settings, parent: Scope | None, blocking: bool) -> None:
        self.graph, self.program, self.settings = graph, graph.program, settings
        self.parent, self.blocking = parent, blocking
        self.before, self.after = graph.interrupt_before_nodes, graph.interrupt_after_nodes
        self.output_view: View = graph.program.output
        self.plain = not settings.traced and not (settings.host and settings.host.around_task)
        self.root: Run = self
        self.call_ns = self.ns = ""
        self.path: Namespace = ()
        if parent is not None:
            self.root = parent.run.root
            self.call_ns = self.ns = parent.subgraph_ns()
            if graph.checkpointer is True:
                self.ns = lasting_ns(self.ns)
            self.path = tuple(self.ns.split("|"))
            for stream in parent.run.streams:
                if stream.subgraphs:
                    self.subscribe(stream)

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
        agenda, recorder, root = self.agenda, self.recorder, self.root
        buffer = self.buffer if self.buffer and self.buffer.signal else None
        while tasks := agenda.tasks:
            if self._stops_before(tasks):
                return
            pending = [task for task in tasks if not task.done] if self.resuming else tasks
            if self.reports_tasks:
                events.tasks_started(self, pending)
            if recorder and recorder.due:
                await recorder.flush(self.blocking)
            if buffer and buffer.chunks:
                await hand_over()
            if not self.blocking and monotonic() - root.turn_began > _TURN_SECONDS:
                await self._take_turns()
            try:
                if len(pending) != 1 or (buffer and buffer.live and pending[0].node.name != START):
                    await self._run_together(pending, buffer)
                elif self.blocking:
                    copy_context().run(finish, perform(self, pending[0], True))
                elif pending[0].node.sync and not self.span:
                    await in_thread(finish, perform(self, pending[0], True))
                else:
                    await in_context(copy_context(), perform(self, pending[0], False))
            except BaseException:
                self._keep(pending)
                raise
            if root.closed:  # This is a subgraph on a thread that its cancelled run has left behind.
                raise asyncio.CancelledError
            for task in pending:
                if not task.done:
                    return self._stop_within(pending)
            self._complete_step()
            if self.after and self._matches(self.after, agenda.last):
                return self._pause_at_breakpoint()
        return None

    async def _take_turns(self) -> None:
        if self.root.turn_began:
            await asyncio.sleep(0)
        self.root.turn_began = monotonic()

    @staticmethod
    def _matches(breakpoints: Collection[str], names: Sequence[str]) -> bool:
        return any(name != START and (name in breakpoints or "*" in breakpoints) for name in names)

    def _stops_before(self, tasks: Sequence[Task]) -> bool:
        settings = self.settings
        if self.before or self.after:
            recovering = self.resuming and settings.host is not None and settings.host.steps_used > 0
            if recovering and not any(task.answers or task.done for task in tasks):
                self.resuming = False
            if not self.resuming and (
                self._matches(self.before, self.agenda.unfinished())
                or (recovering and self._matches(self.after, self.agenda.last))
            ):
                self._pause_at_breakpoint()
                return True
            self.resuming |= recovering
        if settings.control and settings.control.drain_reason is not None and tasks[0].node.name != START:
            raise GraphDrained(settings.control.drain_reason)
        if self.step > self.stop and tasks[0].node.name != START:
            names = list(dict.fromkeys(self.agenda.unfinished()))
            raise GraphRecursionError(
                f"Recursion limit of {settings.limit.steps} reached (set by {settings.limit.source}) with "
                f"{', '.join(map(repr, names))} still to run. If the graph needs more steps, raise recursion_limit."
            )
        if settings.host and settings.host.max_tasks and len(tasks) > settings.host.max_tasks:
            raise InvalidUpdateError(
                f"A step has {len(tasks)} tasks, and the most allowed is {settings.host.max_tasks}."
            )
        return False

    def _pause_at_breakpoint(self) -> None:
        self.interrupts = ()
        self.emit("updates", {INTERRUPT: ()})

    async def _run_together(self, tasks: Sequence[Task], buffer: Buffer | None) -> None:
        recorder, unsaved = self.recorder, list[Task]()

        def save() -> None:
            while recorder and unsaved and not self.root.closed:
                try:
                    task = unsaved.pop()
                except IndexError:  # Another lane took it.
                    return
                recorder.finished(task)

        async def attend() -> None:
            save()
            if recorder and recorder.due:
                await recorder.flush(self.blocking)
            if buffer and buffer.chunks:
                await hand_over()

        async def work(task: Task, blocking: bool) -> bool:
            carry_on = await perform(self, task, blocking)
            if task.done:
                unsaved.append(task)
                if unattended and batch.left > 1:
                    await attend()
            return carry_on

        # With no consumer to serve, the calling thread takes tasks too, so each lane saves its own.
        unattended = self.blocking and buffer is None
        batch = Batch(
            tasks,
            work if recorder else partial(perform, self),
            lambda task: task.node.sync and not self.span,
            blocking=self.blocking,
            limit=self.settings.config.get("max_concurrency"),
            signal=buffer.signal if buffer else None,
        )
        if tasks:
            await batch.run(None if unattended else attend)

    def _keep(self, tasks: Sequence[Task]) -> None:
        """Save what there is of a step that will not complete."""
        if self.recorder is None or self.root.closed:
            return
        refusals = []
        for task in tasks:
            try:
                self.recorder.finished(task) if task.done else self.recorder.stopped(task)
            except TypeError as error:
                task.done, task.stopped, task.returns = False, error, None
                self.recorder.stopped(task)
                refusals.append(error)
        if refusals:
            raise refusals[0]

    def _stop_within(self, tasks: Sequence[Task]) -> None:
        self._keep(tasks)
        stopped = [task for task in tasks if task.stopped is not None]
        error = combined([task.stopped for task in stopped if task.stopped is not None])
        for task in stopped:
            if isinstance(task.stopped, GraphInterrupt):
                task.interrupts = task.stopped.interrupts
            if self.modes:
                events.task_stopped(self, task)
        if isinstance(error, ParentCommand) and self.parent is not None:
            command = error.args[0]
            raise ParentCommand(Command(update=command.update, goto=command.goto)) from None
        if not isinstance(error, GraphInterrupt):
            raise error
        self.interrupts = error.interrupts
        writes = [write for task in self.agenda.tasks if task.done for write in task.writes]
        self.shown = self.state.values if self.interrupts else self.shown
        if writes:
            self.shown = self.state.preview(self.state.fold(writes, trial=True))
            events.values(self, dict(writes), state=self.shown)

    def _complete_step(self) -> None:
        state, agenda, finished = self.state, self.agenda, self.agenda.tasks
        first = finished[0]
        is_input = first.node.name == START
        writes = first.writes if len(finished) == 1 else [write for task in finished for write in task.writes]
        try:
            changes = state.fold(writes, is_input=is_input) if first.changes is None else first.changes
            self._show(changes, writes)
            state.commit(changes)
            if state.tracking and not is_input:
                state.track(writes)
            agenda.advance()
            if not agenda.tasks and state.layout.others:
                state.finish()
            if self.recorder:
                self.recorder.checkpoint(state, agenda, "loop", self.step, finished)
        except Exception:
            agenda.tasks = finished
            self._keep(finished)
            raise
        self.step += 1
        self.resuming, self.spare_answer = False, self.spare_answer if is_input else None
        if self.modes:
            if "values" in self.modes and writes:
                events.values(self, dict(writes))
            events.checkpoint(self)

    def _show(self, changes: Changes, writes: Sequence[Write]) -> None:
        """Keep `shown` at the last step that wrote an output key."""
        if self.state.layout.others:
            if self.output_view.sees(dict(writes)):
                self.shown = self.state.preview(changes)
        elif self.shown is None and self.output_view.sees(changes):
            self.shown = self.state.values

    async def call_subgraph(self, graph: "AnyGraph", value: Any, scope: Scope) -> tuple[Any, list[Write] | None]:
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
    """A namespace without its task ids and call numbers."""
    return "|".join(part.partition(":")[0] for part in ns.split("|") if not part.isdigit())
