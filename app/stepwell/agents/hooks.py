"""Finding the hooks that middleware defines, and turning them into nodes and wrappers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from stepwell.agents.middleware.base import AgentMiddleware, Middleware
from stepwell.config import get_config
from stepwell.engine.concurrency import in_thread
from stepwell.hints import parameters
from stepwell.prebuilt.calling import Caller
from stepwell.prebuilt.tool_node import ToolCallRequest
from stepwell.runtime import Runtime
from stepwell.types import Command

_BY_NAME: dict[str, Callable[[Runtime[Any]], Any]] = {
    "runtime": lambda runtime: runtime,
    "config": lambda _: get_config(),
    "store": lambda runtime: runtime.store,
    "writer": lambda runtime: runtime.stream_writer,
}


@dataclass(frozen=True)
class Hook:
    """One hook of one middleware. A form that the middleware does not define is None."""

    name: str
    middleware: Middleware
    sync: Callable[..., Any] | None
    async_: Callable[..., Any] | None

    @property
    def jumps(self) -> list[str]:
        declared = (getattr(form, "__can_jump_to__", ()) for form in (self.sync, self.async_))
        return list(dict.fromkeys(target for targets in declared for target in targets))

    def form_for(self, caller: Caller) -> Callable[..., Any] | None:
        if caller.blocking and self.sync is None:
            raise TypeError(f"{self.name} is async only. Use ainvoke or astream, or give it a sync form too.")
        return self.sync if caller.blocking else self.async_


def find_hooks(middleware: Sequence[Middleware], hook: str) -> list[Hook]:
    def defined(each: Middleware, name: str) -> Any:
        method = getattr(each, name)
        return None if getattr(method, "__func__", None) is getattr(AgentMiddleware, name) else method

    hooks = (Hook(f"{each.name}.{hook}", each, defined(each, hook), defined(each, f"a{hook}")) for each in middleware)
    return [found for found in hooks if found.sync or found.async_]


async def call_wrapper(caller: Caller, hook: Hook, request: Any, handler: Callable[..., Any]) -> Any:
    """Run a `wrap_*` hook around logic. The base class's async form carries a sync hook to a thread."""
    wrapper = hook.form_for(caller) or getattr(hook.middleware, f"a{hook.name.rpartition('.')[2]}")
    return await caller.handle(wrapper, request, caller.expose(handler))


async def wrap_tool(hooks: Sequence[Hook], caller: Caller, request: ToolCallRequest, run: Callable[..., Any]) -> Any:
    """Take a tool call through every wrapper, the first outermost."""
    if not hooks:
        return await caller.handle(run, request)
    return await call_wrapper(caller, hooks[0], request, lambda inner: wrap_tool(hooks[1:], caller, inner, run))


class HookNode:
    """A hook that runs as a node."""

    def __init__(self, hook: Hook, *, on_skipping_model: Mapping[str, Any]) -> None:
        self._hook = hook
        self._jumps = hook.jumps
        self._on_skipping_model = on_skipping_model
        self._parameters = {form: _parameters(form) for form in (hook.sync, hook.async_) if form}

    async def __call__(self, caller: Caller, state: Any, runtime: Runtime[Any]) -> Any:
        native = self._hook.form_for(caller)
        form = native or self._hook.sync
        assert form is not None
        positional, named = self._parameters[form]
        args = (state, runtime) if positional else (state,)
        call = partial(form, *args, **{name: _BY_NAME[name](runtime) for name in named})
        if native:
            update = await caller.handle(call)
        else:
            update = call() if hasattr(form, "__never_blocks__") else await in_thread(call)
        if check_jump(update, self._jumps, self._hook.name) and isinstance(update, Mapping):
            return {**self._on_skipping_model, **update}
        return update


def _parameters(form: Callable[..., Any]) -> tuple[bool, list[str]]:
    """Whether the runtime comes second under some other name, and what is asked for by name."""
    names = [parameter.name for parameter in parameters(form)[1:]]
    return bool(names) and names[0] not in _BY_NAME, [name for name in names if name in _BY_NAME]


def check_jump(update: Any, declared: Collection[str], source: str) -> str | None:
    """The jump that an update asks for, which must have been declared."""
    values = update.update if isinstance(update, Command) else update
    target: str | None = values.get("jump_to") if isinstance(values, Mapping) else None
    if target is not None and target not in declared:
        raise ValueError(
            f"{source} asked for jump_to={target!r}, but its can_jump_to is {list(declared)}. "
            "Declare the jump with can_jump_to=[...] in the hook's decorator or in @hook_config."
        )
    return target
