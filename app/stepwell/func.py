"""Workflows as ordinary functions: `@entrypoint` makes a graph of one, and `@task` saves the results of its calls."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Generator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from inspect import Parameter, Signature
from typing import Annotated, Any, Protocol, TypedDict, cast, get_args, get_origin, overload

from langchain_core.runnables import RunnableConfig

from stepwell.channels import EphemeralValue
from stepwell.constants import CONF, END, START
from stepwell.engine.action import Action, accepts_injection, is_async, name_of
from stepwell.engine.calls import Calls
from stepwell.engine.keywords import recognised
from stepwell.engine.policies import cache_namespace
from stepwell.engine.program import Node
from stepwell.engine.scope import PREVIOUS, running
from stepwell.engine.state import View
from stepwell.graph.lowering import lower, retry_policies
from stepwell.graph.node import signature_types
from stepwell.graph.state import CompiledStateGraph, StateGraph
from stepwell.hints import known_parameters, parameters
from stepwell.types import CachePolicy, Checkpointer, RetryPolicy, StateUpdate, TimeoutPolicy
lazy from stepwell.cache.base import BaseCache
lazy from stepwell.store.base import BaseStore

__all__ = ["entrypoint", "task"]


Retries = RetryPolicy | Sequence[RetryPolicy] | None
Timeout = float | timedelta | TimeoutPolicy | None

_INPUT, _OUTPUT = "__input__", "__output__"
_Memory = TypedDict(
    "_Memory",
    {"__input__": Annotated[Any, EphemeralValue], "__output__": Annotated[Any, EphemeralValue], "__previous__": Any},
)


class TaskFuture[R](Protocol):
    """Call `result()` in sync code; await it in async code."""

    def result(self) -> R: ...

    def done(self) -> bool: ...

    def __await__(self) -> Generator[Any, None, R]: ...


def _adapt(function: Callable[..., Any], call: Callable[..., Any], then: Callable[[Any], Any]) -> Callable[..., Any]:
    """`then(call(...))`, in a function that is async if `function` is, and that has its name and signature."""

    def adapted(value: Any, **injected: Any) -> Any:
        return then(call(value, **injected))

    async def adapted_async(value: Any, **injected: Any) -> Any:
        return then(await call(value, **injected))

    return functools.wraps(function)(adapted_async if is_async(function) else adapted)


def _task_body(function: Callable[..., Any]) -> Callable[..., Any]:
    """Takes a call's arguments as one value. What a node is given by name fills in for what the call leaves out."""
    declared = known_parameters(function)
    unset = [p for p in declared if p.default is None or p.default is p.empty]
    wanted = [p.name for p in unset if p.name in ("config", "runtime", "store", "writer") and accepts_injection(p)]
    positional = [p.name for p in declared if p.kind <= p.POSITIONAL_OR_KEYWORD] if wanted else []

    def call(given: tuple[Sequence[Any], dict[str, Any]], **injected: Any) -> Any:
        args, kwargs = given
        for name in positional[: len(args)]:
            injected.pop(name, None)
        return function(*args, **(injected | kwargs))

    body: Any = _adapt(function, call, lambda result: result)
    body.__signature__ = Signature([Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in ("given", *wanted)])
    return cast(Callable[..., Any], body)


class TaskFunction[**P, T]:
    def __init__(
        self, function: Callable[..., Any], name: str, retry: Retries, cache: CachePolicy | None, timeout: Timeout
    ) -> None:
        if timeout is not None and not is_async(function):
            raise ValueError(f"Task {name!r} has a timeout, so it must be async: a thread cannot be stopped.")
        functools.update_wrapper(self, function)
        self.func = function
        body = _task_body(function)
        keyed = cache and replace(cache, key_func=lambda call: cache.key_func(*call[0], **call[1]))
        policies = retry_policies(retry)
        self._node = Node(name, Action(body), retry=policies, cache=keyed, timeout=TimeoutPolicy.coerce(timeout)).seal()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> TaskFuture[T]:
        scope = running()
        scope.calls = scope.calls or Calls(scope)
        future: TaskFuture[T] = scope.calls.start(self._node, (args, kwargs))
        return future

    def clear_cache(self, cache: BaseCache) -> None:
        cache.clear([cache_namespace(self._node)])

    async def aclear_cache(self, cache: BaseCache) -> None:
        await cache.aclear([cache_namespace(self._node)])


class _TaskDecorator(Protocol):
    @overload
    def __call__[**P, T](self, function: Callable[P, Awaitable[T]], /) -> TaskFunction[P, T]: ...
    @overload
    def __call__[**P, T](self, function: Callable[P, T], /) -> TaskFunction[P, T]: ...


@overload
def task[**P, T](function: Callable[P, Awaitable[T]], /) -> TaskFunction[P, T]: ...
@overload
def task[**P, T](function: Callable[P, T], /) -> TaskFunction[P, T]: ...
@overload
def task(
    *,
    name: str | None = None,
    retry_policy: Retries = None,
    cache_policy: CachePolicy | None = None,
    timeout: Timeout = None,
) -> _TaskDecorator: ...
def task(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    retry_policy: Retries = None,
    cache_policy: CachePolicy | None = None,
    timeout: Timeout = None,
    **older: Any,
) -> Any:
    """Make calls of a function start at once and return a future.

    Results are saved by the position of the call, so a workflow that resumes does not repeat those that finished.
    """
    retry_policy = retry_policy or recognised(older, ["retry_policy"]).get("retry_policy")

    def decorate(function: Callable[..., Any]) -> TaskFunction[..., Any]:
        return TaskFunction(function, name or name_of(function), retry_policy, cache_policy, timeout)

    return decorate if function is None else decorate(function)


class _Workflow(CompiledStateGraph[Any, Any, Any, Any]):
    async def _edit(self, config: RunnableConfig, steps: Sequence[Sequence[StateUpdate]], blocking: bool) -> Any:
        """An update stands for the function's result."""
        if not config.get(CONF, {}).get("checkpoint_ns"):
            (name,) = self.builder.nodes
            updates = ([StateUpdate(*update) for update in step] for step in steps)
            steps = [[_as_result(update, name) for update in step] for step in updates]
        return await super()._edit(config, steps, blocking)


def _as_result(update: StateUpdate, name: str) -> StateUpdate:
    return StateUpdate(_remember(update.values), name, update.task_id) if update.as_node in (None, name) else update


class entrypoint[ContextT = None]:
    """Turns a function of one argument into a graph. A parameter named `previous` gets the thread's last result."""

    def __init__(
        self,
        checkpointer: Checkpointer = None,
        store: BaseStore | None = None,
        cache: BaseCache | None = None,
        context_schema: type[ContextT] | None = None,
        cache_policy: CachePolicy | None = None,
        retry_policy: Retries = None,
        timeout: Timeout = None,
        **older: Any,
    ) -> None:
        given = recognised(older, ("context_schema", "retry_policy"))
        self.checkpointer, self.store, self.cache = checkpointer, store, cache
        self.context_schema = context_schema or given.get("context_schema")
        self.retry_policy = retry_policy or given.get("retry_policy")
        self.cache_policy, self.timeout = cache_policy, timeout

    @dataclass(frozen=True, kw_only=True)
    class final[T, S]:
        """Return this to give the caller `value`, and the thread's next run `save` as its `previous`."""

        value: T
        save: S

    def __call__(self, function: Callable[..., Any]) -> CompiledStateGraph[Any, ContextT, Any, Any]:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise NotImplementedError("An entrypoint cannot be a generator. Stream with get_stream_writer() instead.")
        if not parameters(function):
            raise ValueError("An entrypoint needs one parameter, for its input.")
        name = name_of(function)
        builder: StateGraph[Any, ContextT, Any, Any] = StateGraph(_Memory, self.context_schema)
        builder.set_node_defaults(retry_policy=self.retry_policy, cache_policy=self.cache_policy, timeout=self.timeout)
        builder.add_node(name, _adapt(function, function, _remember), input_schema=_Memory)
        builder.add_edge(START, name).add_edge(name, END)
        given, result = View([_INPUT], root=_INPUT), View([_OUTPUT], root=_OUTPUT)
        program = replace(lower(builder), input=given, output=result, shown=result)
        program.nodes[name].view = given
        graph = _Workflow(program, checkpointer=self.checkpointer, store=self.store, cache=self.cache)
        graph.builder = graph.shape = builder
        takes, returns = signature_types(function)
        returns = get_args(returns)[0] if get_origin(returns) is entrypoint.final else returns
        builder.input_schema = takes or Any
        builder.state_schema = builder.output_schema = Any if returns in (None, entrypoint.final) else returns
        return graph


def _remember(result: Any) -> dict[str, Any]:
    if isinstance(result, entrypoint.final):
        return {_OUTPUT: result.value, PREVIOUS: result.save}
    return {_OUTPUT: result, PREVIOUS: result}
