"""Functions that make a graph each time the server needs one."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Literal, Self

from langchain_core.runnables import RunnableConfig

from stepwell.hints import parameters
from stepwell.registry.project import ProjectError
from stepwell.store.base import BaseStore

Purpose = Literal["threads.create_run", "threads.update", "threads.read", "assistants.read"]


@dataclass(frozen=True)
class ServerRuntime[ContextT = Any]:
    """Tells a factory who wants the graph, and what for."""

    access_context: Purpose
    user: Any
    store: BaseStore | None
    context: ContextT

    @property
    def execution_runtime(self) -> Self | None:
        """`None` unless the graph is about to run, so that a factory can skip costly set-up for reads."""
        return self if self.access_context == "threads.create_run" else None

    def ensure_user(self) -> Any:
        if self.user is None:
            raise PermissionError("This graph needs an authenticated user, and the request has none.")
        return self.user


class Factory:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._positional: list[str] = []
        self._named: dict[str, str] = {}
        for parameter in parameters(function):
            wanted = self._wanted_by(parameter)
            if wanted and parameter.kind is parameter.POSITIONAL_ONLY:
                self._positional.append(wanted)
            elif wanted:
                self._named[parameter.name] = wanted

    def _wanted_by(self, parameter: inspect.Parameter) -> str | None:
        # Annotations are matched as text: they may be strings that only a type checker can resolve.
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            return None
        if "RunnableConfig" in str(parameter.annotation):
            return "config"
        if "ServerRuntime" in str(parameter.annotation):
            return "runtime"
        if parameter.name in ("config", "runtime"):
            return parameter.name
        if parameter.default is not parameter.empty:
            return None
        if "config" not in (*self._positional, *self._named.values()):
            return "config"
        raise ProjectError(f"A factory takes `config`, `runtime`, both or nothing, so it cannot need `{parameter}`.")

    @asynccontextmanager
    async def make(self, config: RunnableConfig, runtime: ServerRuntime) -> AsyncIterator[Any]:
        given = {"config": config, "runtime": runtime}
        args = [given[wanted] for wanted in self._positional]
        kwargs = {name: given[wanted] for name, wanted in self._named.items()}
        if inspect.iscoroutinefunction(self._function):
            made = self._function(*args, **kwargs)
        else:
            made = await asyncio.to_thread(self._function, *args, **kwargs)
        if inspect.isawaitable(made):
            made = await made
        async with AsyncExitStack() as stack:
            if isinstance(made, AbstractAsyncContextManager):
                made = await stack.enter_async_context(made)
            elif isinstance(made, AbstractContextManager):
                # Entered here, not on a thread, so that the context variables it sets reach the run.
                made = stack.enter_context(made)
            yield made
