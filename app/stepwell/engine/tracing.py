"""Reports a graph and its nodes to callbacks and tracers. A run that has none never comes here."""

from collections.abc import AsyncIterator, Mapping
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler, CallbackManager
from langchain_core.runnables.config import get_async_callback_manager_for_config, get_callback_manager_for_config
from langchain_core.tracers._streaming import _StreamingCallbackHandler
from langchain_core.tracers.context import _configure_hooks, tracing_v2_callback_var
from langsmith.utils import tracing_is_enabled

from stepwell.errors import GraphBubbleUp

_UNTRACED_RUN = UUID(int=0)


class Observer(BaseCallbackHandler):
    """A handler that the engine itself gives to a node's models and tools."""

    run_inline = True


def is_traced(callbacks: Any) -> bool:
    if callbacks and not all(isinstance(handler, Observer) for handler in getattr(callbacks, "handlers", callbacks)):
        return True
    for variable, *_ in _configure_hooks:
        if variable.get() is not None:
            return True
    return tracing_v2_callback_var.get() is not None or bool(tracing_is_enabled())


def child_callbacks(callbacks: Any, handlers: list[Observer]) -> Any:
    """What a node's models and tools report to. `dispatch_custom_event` raises unless it names a parent run."""
    if callbacks is None or isinstance(callbacks, list):
        listening = list(dict.fromkeys([*(callbacks or ()), *handlers]))
        return CallbackManager(listening, listening.copy(), _UNTRACED_RUN)
    if not handlers:
        return callbacks
    manager = callbacks.copy()
    for handler in handlers:
        manager.add_handler(handler, inherit=True)
    return manager


class Span:
    """One chain run."""

    def __init__(self, manager: Any, blocking: bool) -> None:
        self._manager = manager
        self._blocking = blocking

    @classmethod
    async def start(cls, config: Mapping[str, Any], name: str, inputs: Any, blocking: bool) -> Span:
        configure: Any = get_callback_manager_for_config if blocking else get_async_callback_manager_for_config
        started = configure(config).on_chain_start(None, inputs, name=name, run_id=config.get("run_id"))
        return cls(started if blocking else await started, blocking)

    def child(self, tag: str | None = None) -> Any:
        return self._manager.get_child(tag)

    async def stream(self, output: Any) -> None:
        """Show the output to `astream_events` as the run's one chunk."""

        async def once() -> AsyncIterator[Any]:
            yield output

        for handler in () if self._blocking else self._manager.handlers:
            if isinstance(handler, _StreamingCallbackHandler):
                async for _ in handler.tap_output_aiter(self._manager.run_id, once()):
                    pass

    async def end(self, output: Any) -> None:
        await self._settle(self._manager.on_chain_end(output))

    async def fail(self, error: BaseException) -> None:
        """A pause or a hand-off to the parent is not a failure."""
        if isinstance(error, GraphBubbleUp):
            await self.end(None)
        else:
            await self._settle(self._manager.on_chain_error(error))

    async def _settle(self, call: Any) -> None:
        if not self._blocking:
            await call
