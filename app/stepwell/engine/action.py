"""A user's function or Runnable, with how to call it worked out once."""

import inspect
import warnings
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any, Protocol

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, RunnableParallel, ensure_config

from stepwell.engine.concurrency import in_thread
from stepwell.hints import known_parameters, unaliased
from stepwell.runtime import Runtime
lazy from stepwell.engine.pregel import Pregel

_INJECTED = {
    "config": ("RunnableConfig",),
    "writer": ("StreamWriter", "Callable[[typing.Any], None", "Callable[[Any], None"),
    "store": ("BaseStore", "stepwell.store."),
    "error": ("NodeError",),
    "runtime": None,
    "previous": None,
}
"""The parameters that are filled by name, and what an annotation on each must mention."""


@dataclass(frozen=True, slots=True)
class Dual:
    """A node or router with one function for the sync API and another for the async API."""

    sync: Callable[..., Any]
    async_: Callable[..., Awaitable[Any]]

    @property
    def __name__(self) -> str:
        return self.sync.__name__


def is_async(function: Any) -> bool:
    if type(function) is FunctionType:
        return bool(function.__code__.co_flags & inspect.CO_COROUTINE)
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _is_generator(function: Any) -> bool:
    flags = function.__code__.co_flags if type(function) is FunctionType else 0
    return bool(flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR))


def injected_parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    if type(function) is FunctionType and not function.__dict__:
        code = function.__code__
        if code.co_argcount + code.co_kwonlyargcount < 2:
            return ()
    return tuple(p.name for p in known_parameters(function)[1:] if p.name in _INJECTED and accepts_injection(p))


def accepts_injection(parameter: inspect.Parameter) -> bool:
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        return False
    expected = _INJECTED[parameter.name]
    if expected is None or parameter.annotation is parameter.empty:
        return True
    if any(name in str(unaliased(parameter.annotation)) for name in expected):
        return True
    if parameter.name == "config":
        message = f"A `config` parameter is filled only if it is a RunnableConfig, not {parameter.annotation!r}."
        warnings.warn(message, stacklevel=2)
    return False


class Supplier(Protocol):
    def arguments(self, names: Sequence[str]) -> dict[str, Any]:
        """The values of injected parameters."""


class Standalone:
    """Supplies a node that is called on its own, outside any run."""

    def __init__(self, config: Any) -> None:
        runtime = Runtime[None]()
        self._values = {"config": ensure_config(config), "runtime": runtime, "writer": runtime.stream_writer}

    def arguments(self, names: Sequence[str]) -> dict[str, Any]:
        return {name: self._values.get(name) for name in names}


class Action:
    __slots__ = ("_async_wants", "_sync_wants", "async_", "graph", "sync", "target")

    def __init__(self, target: Any) -> None:
        self.target = target
        self.graph: Pregel[Any, Any, Any, Any] | None = None
        """The target, if it is a compiled graph."""
        self.sync: Callable[..., Any] | None
        self.async_: Callable[..., Awaitable[Any]] | None
        if _is_generator(target):
            target = RunnableLambda(target)
        elif isinstance(target, dict):
            target = RunnableParallel(target)
        if type(target) is not FunctionType and isinstance(target, Runnable):
            self.sync, self.async_ = target.invoke, target.ainvoke
            self._sync_wants = self._async_wants = tuple[str, ...](["config"])
            return
        if isinstance(target, Dual):
            self.sync, self.async_ = target.sync, target.async_
        elif callable(target):
            self.sync, self.async_ = (None, target) if is_async(target) else (target, None)
        else:
            raise TypeError(f"Expected a function or a Runnable, not {target!r}.")
        self._sync_wants = injected_parameters(self.sync) if self.sync else ()
        self._async_wants = injected_parameters(self.async_) if self.async_ else ()

    @property
    def runnable(self) -> Runnable[Any, Any]:
        """The target, to be called outside any run, as a unit test might."""
        if isinstance(self.target, Runnable):
            return self.target

        async def acall(value: Any, config: RunnableConfig) -> Any:
            return await self.acall(value, Standalone(config))

        return RunnableLambda(lambda value, config: self.call(value, Standalone(config)), acall, name_of(self.target))

    def call(self, value: Any, scope: Supplier) -> Any:
        if self.sync is None:
            raise TypeError(f"{name_of(self.target)!r} is an async function, so use ainvoke or astream.")
        if self._sync_wants:
            return self.sync(value, **scope.arguments(self._sync_wants))
        return self.sync(value)

    def acall(self, value: Any, scope: Supplier) -> Awaitable[Any]:
        if self.async_ is None:
            return in_thread(self.call, value, scope)
        if self._async_wants:
            return self.async_(value, **scope.arguments(self._async_wants))
        return self.async_(value)


def name_of(target: Any) -> str:
    if isinstance(target, Runnable):
        return target.get_name()
    name: str = getattr(getattr(target, "func", target), "__name__", type(target).__name__)
    return name


def referents(target: Any) -> Iterator[Any]:
    """The objects that a node visibly depends on, among which there may be a graph that it calls."""
    if isinstance(target, Dual):
        yield from (target.sync, target.async_)
    elif isinstance(target, Runnable):
        yield from getattr(target, "steps", ())
        yield from (getattr(target, name, None) for name in ("bound", "func", "afunc"))
    elif hasattr(target, "func"):
        yield from (target.func, *getattr(target, "args", ()), *getattr(target, "keywords", {}).values())
    elif callable(target):
        yield from _named_by(target if isinstance(target, FunctionType | MethodType) else target.__call__)


def _named_by(function: Any) -> Iterator[Any]:
    owner = getattr(function, "__self__", None)
    function = inspect.unwrap(getattr(function, "__func__", function))
    if not isinstance(function, FunctionType):
        return
    names = function.__code__.co_names
    found = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:  # Not assigned yet.
            continue
    for holder in (owner, *found):
        if isinstance(holder, Runnable):
            yield holder
        elif isinstance(attributes := getattr(holder, "__dict__", None), dict):
            yield from (value for name in names if isinstance(value := attributes.get(name), Runnable))
