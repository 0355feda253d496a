"""The `events` stream mode: what LangChain's `astream_events` reports of a run, on either engine."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from stepwell.engine.host import Host, RunResult
from stepwell.registry.protocol import Graph


async def run_graph(
    graph: Graph, input: Any, config: RunnableConfig, *, host: Host, stream_mode: Sequence[Any] = (), **options: Any
) -> RunResult:
    """`graph.arun`, with "events" among the modes that it takes."""
    if "events" not in stream_mode:
        return await graph.arun(input, config, host=host, stream_mode=stream_mode, **options)
    modes = [mode for mode in stream_mode if mode != "events"]
    observed = _Observed(partial(graph.arun, host=host, stream_mode=modes, **options), config)
    events: Any = observed.astream_events(input, version="v2")
    async with aclosing(events):
        async for event in events:
            host.listener.chunk("events", (), event)
    return observed.result


class _Observed(Runnable[Any, Any]):
    """Passes the callbacks of `astream_events` to a run, and reports nothing of its own."""

    result: RunResult

    def __init__(self, run: Callable[[Any, RunnableConfig], Awaitable[RunResult]], config: RunnableConfig) -> None:
        self._run, self._config = run, config

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        raise TypeError("A served graph runs only under the async API.")

    async def astream(self, input: Any, config: Any = None, **kwargs: Any) -> AsyncIterator[Any]:
        observers: Any = {"callbacks": config["callbacks"], "run_id": config["run_id"]}
        self.result = await self._run(input, self._config | observers)
        yield self.result.output
