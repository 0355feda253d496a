"""A compiled graph, and the ways to run it."""

import asyncio
import copy
import functools
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, Unpack, overload

from langchain_core.runnables import Runnable, RunnableConfig

from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.engine.concurrency import Signal, finish, until_hand_over
from stepwell.engine.host import Host, RunResult
from stepwell.engine.keywords import recognised
from stepwell.engine.program import Node, Program
from stepwell.engine.run import Run
from stepwell.engine.settings import Settings, keeping_limit, merge, resolve
from stepwell.engine.state import View
from stepwell.engine.stream import Buffer, Modes, Stream, mode_set, with_interrupts
from stepwell.engine.threads import ThreadAccess
from stepwell.runtime import RunControl
from stepwell.types import All, Checkpointer, Command, Durability, GraphOutput, StreamMode, StreamPart
lazy from stepwell.cache.base import BaseCache
lazy from stepwell.store.base import BaseStore

type AnyGraph = Pregel[Any, Any, Any, Any]
type Input[T] = T | Mapping[str, Any] | Command[Any] | None
type Breakpoints = All | Sequence[str] | None


class Options[ContextT = None](TypedDict, total=False):
    """The keyword arguments of `invoke` and `stream`."""

    context: ContextT | Mapping[str, Any] | None
    stream_mode: StreamMode | Sequence[StreamMode] | None
    print_mode: StreamMode | Sequence[StreamMode]
    output_keys: str | Sequence[str] | None
    interrupt_before: Breakpoints
    interrupt_after: Breakpoints
    durability: Durability | None
    control: RunControl | None
    subgraphs: bool
    debug: bool | None


_OPTIONS = frozenset(Options.__annotations__)


def _keeping_limit[T](method: Callable[..., T]) -> Callable[..., T]:
    @functools.wraps(method)
    def call(self: Any, *args: Any, config: Any = None, **kwargs: Any) -> T:
        return method(self, *args[:1], config=keeping_limit(args[1] if len(args) > 1 else config), **kwargs)

    return call


class Pregel[StateT = Any, ContextT = None, InputT = StateT, OutputT = StateT](ThreadAccess, Runnable[Any, Any]):
    """What `StateGraph.compile` and `@entrypoint` make."""

    stream_mode: StreamMode = "updates"
    """The default for `stream`."""
    step_timeout: float | None = None
    """Seconds after which a step fails the run with `TimeoutError`."""

    def __init__(
        self,
        program: Program,
        *,
        checkpointer: Checkpointer = None,
        store: BaseStore | None = None,
        cache: BaseCache | None = None,
        interrupt_before: Breakpoints = None,
        interrupt_after: Breakpoints = None,
        debug: bool = False,
        name: str | None = None,
    ) -> None:
        if not isinstance(checkpointer, BaseCheckpointSaver | bool | None):
            raise TypeError(
                "checkpointer must be a saver from stepwell.checkpoint, True, False or None, "
                f"not {type(checkpointer).__module__}.{type(checkpointer).__name__}."
            )
        super().__init__(program, checkpointer, store, cache)
        self.name, self.debug = name or "LangGraph", debug
        self.interrupt_before_nodes = self._breakpoints(interrupt_before)
        self.interrupt_after_nodes = self._breakpoints(interrupt_after)

    def _breakpoints(self, names: Breakpoints) -> Sequence[str]:
        listed = [names] if isinstance(names, str) else list(names or ())
        for name in listed:
            if name != "*" and name not in self.program.nodes:
                raise self.program.unknown(name, "A breakpoint is set at")
        return listed

    @property
    def nodes(self) -> Mapping[str, Node]:
        return self.program.nodes

    @property
    def output_channels(self) -> str | list[str]:
        """The keys that `invoke` returns, or the one key whose bare value it returns."""
        return self.program.output.root or list(self.program.output.keys)

    @property
    def stream_channels(self) -> str | list[str]:
        """The same for `get_state` and the `values` stream."""
        return self.program.shown.root or list(self.program.shown.keys)

    @property
    def has_settings(self) -> bool:
        """Whether, as a subgraph, it may run with anything other than its parent's settings."""
        return bool(self.config) or self.checkpointer is False or self.store is not None or self.cache is not None

    def copy(self, update: Mapping[str, Any] | None = None) -> Self:
        """The same graph with some attributes replaced, such as `checkpointer` or `store`."""
        twin = copy.copy(self)
        vars(twin).update(update or {})
        return twin

    def with_config(self, config: RunnableConfig | None = None, **kwargs: Any) -> Self:
        merged = merge(self.config, config, kwargs)
        return self.copy({"config": {key: value for key, value in merged.items() if value not in ({}, [])}})

    def _prepare(self, config: Any, options: Mapping[str, Any], blocking: bool, host: Host | None = None) -> Run:
        merged, limit, parent = resolve(self, config, host)
        outer = parent.run.settings if parent is not None else None
        if not options:
            return Run(self, Settings(self, merged, limit, outer, host=host), parent, blocking)
        get = recognised(options, _OPTIONS).get
        settings = Settings(self, merged, limit, outer, get("context"), get("durability"), get("control"), host)
        run = Run(self, settings, parent, blocking)
        run.before = self._breakpoints(get("interrupt_before")) or run.before
        run.after = self._breakpoints(get("interrupt_after")) or run.after
        if (keys := get("output_keys")) is not None:
            run.output_view = View([keys], root=keys) if isinstance(keys, str) else View(keys)
        return run

    def _listen(
        self, run: Run, modes: Modes, options: Mapping[str, Any], version: str, signal: Signal | None
    ) -> Buffer:
        debug = self.debug if options.get("debug") is None else options["debug"]
        printed = ["updates", "values"] if debug else options.get("print_mode", ())
        subgraphs = options.get("subgraphs", False)
        buffer = run.buffer = Buffer(modes, printed, subgraphs, version, signal)
        view = run.output_view if signal is None or options.get("output_keys") is not None else None
        run.subscribe(Stream(buffer, buffer.modes, run.path, subgraphs=subgraphs, view=view, typed=version == "v2"))
        return buffer

    async def _invoke(self, value: Any, config: Any, version: str, options: Mapping[str, Any], blocking: bool) -> Any:
        run = self._prepare(config, options, blocking)
        modes = options.get("stream_mode") or "values"
        if modes != "values":
            buffer = self._listen(run, modes, options, version, None)
            await run.execute(value)
            return list(buffer.chunks)
        if self.debug or version != "v1" or options.get("print_mode") or options.get("debug"):
            self._listen(run, (), options, version, None)
        await run.execute(value)
        if version == "v2":
            return GraphOutput(run.output_view.typed(run.output()), run.interrupts or ())
        return with_interrupts(run.output(), list(run.interrupts)) if run.interrupts else run.output()

    @overload  # type: ignore[override]
    def invoke(
        self,
        input: Input[InputT],
        config: RunnableConfig | None = None,
        *,
        version: Literal["v1"] = "v1",
        **options: Unpack[Options[ContextT]],
    ) -> dict[str, Any] | Any: ...
    @overload
    def invoke(
        self,
        input: Input[InputT],
        config: RunnableConfig | None = None,
        *,
        version: Literal["v2"],
        **options: Unpack[Options[ContextT]],
    ) -> GraphOutput[OutputT]: ...
    def invoke(self, input: Any, config: RunnableConfig | None = None, *, version: str = "v1", **options: Any) -> Any:
        """Run to the end or to a pause, and return the output keys.

        The input is new state, a `Command`, or `None` to continue the thread. After `interrupt`, the result also
        has the open questions under `"__interrupt__"`. With a `stream_mode`, it is the list of chunks.
        """
        return finish(self._invoke(input, config, version, options, True))

    @overload  # type: ignore[override]
    async def ainvoke(
        self,
        input: Input[InputT],
        config: RunnableConfig | None = None,
        *,
        version: Literal["v1"] = "v1",
        **options: Unpack[Options[ContextT]],
    ) -> dict[str, Any] | Any: ...
    @overload
    async def ainvoke(
        self,
        input: Input[InputT],
        config: RunnableConfig | None = None,
        *,
        version: Literal["v2"],
        **options: Unpack[Options[ContextT]],
    ) -> GraphOutput[OutputT]: ...
    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, *, version: str = "v1", **options: Any
    ) -> Any:
        return await self._invoke(input, config, version, options, False)

    def _stream(
        self, value: Any, config: Any, version: str, options: Mapping[str, Any], blocking: bool
    ) -> tuple[Any, Buffer]:
        run = self._prepare(config, options, blocking)
        modes = options.get("stream_mode") or self.stream_mode
        buffer = self._listen(run, modes, options, version, Signal(blocking))
        return run.execute(value), buffer

    @overload  # type: ignore[override]
    def stream(
        self,
        input: Input[InputT],
        config: RunnableConfig | None = None,
        *,
        version: Literal["v1"] = "v1",
        **options: Unpack[Options[ContextT]],
    ) -> Iterator[Any]: ...
    @overload
    def stream(
        self,
        input: Input[InputT],
        config: RunnableConfig | None = None,
        *,
        version: Literal["v2"],
        **options: Unpack[Options[ContextT]],
    ) -> Iterator[StreamPart[StateT]]: ...
    def stream(
        self, input: Any, config: RunnableConfig | None = None, *, version: str = "v1", **options: Any
    ) -> Iterator[Any]:
        """Run, yielding chunks. A step starts only when the consumer wants more; closing the iterator ends the run."""
        work, buffer = self._stream(input, config, version, options, True)
        while finish(until_hand_over(work)):
            try:
                yield from buffer.drain()
            except BaseException:
                finish(_abandon(work))
                raise

    @overload  # type: ignore[override]
    def astream(
        self,
        input: Input[InputT],
        config: RunnableConfig | None = None,
        *,
        version: Literal["v1"] = "v1",
        **options: Unpack[Options[ContextT]],
    ) -> AsyncIterator[Any]: ...
    @overload
    def astream(
        self,
        input: Input[InputT],
        config: RunnableConfig | None = None,
        *,
        version: Literal["v2"],
        **options: Unpack[Options[ContextT]],
    ) -> AsyncIterator[StreamPart[StateT]]: ...
    async def astream(
        self, input: Any, config: RunnableConfig | None = None, *, version: str = "v1", **options: Any
    ) -> AsyncIterator[Any]:
        work, buffer = self._stream(input, config, version, options, False)
        while await until_hand_over(work):
            try:
                while buffer.chunks:
                    yield buffer.chunks.popleft()
            except BaseException:
                await _abandon(work)
                raise

    if not TYPE_CHECKING:  # The signatures are Runnable's.
        batch, abatch = _keeping_limit(Runnable.batch), _keeping_limit(Runnable.abatch)
        batch_as_completed = _keeping_limit(Runnable.batch_as_completed)
        abatch_as_completed = _keeping_limit(Runnable.abatch_as_completed)
        astream_events = _keeping_limit(Runnable.astream_events)

    async def arun(
        self, input: Any, config: RunnableConfig, *, host: Host, **options: Unpack[Options[Any]]
    ) -> RunResult:
        """Run for a server: chunks go straight to its listener, and nothing waits for a consumer."""
        run = self._prepare(config, options, False, host)
        if modes := mode_set(options.get("stream_mode") or ()):
            run.subscribe(Stream(host.listener, modes, (), subgraphs=options.get("subgraphs", False)))
        await run.execute(input)
        questions = {task.id: asked for task in run.agenda.tasks if (asked := task.open_questions())}
        return RunResult(run.output(), run.agenda.unfinished(), questions)


class _Closed(asyncio.CancelledError):
    """The consumer of a stream has gone."""


async def _abandon(work: Any) -> None:
    try:
        await until_hand_over(work, _Closed())
    except _Closed:
        return
