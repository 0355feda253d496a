"""Tool arguments that come from the run and never from the model."""

from annotationlib import Format
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, Self, cast, get_args, get_origin, get_type_hints

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg
from langchain_core.tools.base import _DirectlyInjectedToolArg, get_all_basemodel_annotations
from pydantic_core import CoreSchema, core_schema

from stepwell.engine.scope import emit
from stepwell.hints import alternatives
from stepwell.runtime import ExecutionInfo, Runtime, ServerInfo
from stepwell.store.base import BaseStore
from stepwell.types import StreamWriter


class InjectedState(InjectedToolArg):
    """Marks a parameter that receives the graph's state, or the one key that `field` names."""

    def __init__(self, field: str | None = None) -> None:
        self.field = field


class InjectedStore(InjectedToolArg):
    """Marks a parameter that receives the graph's store."""


@dataclass
class ToolRuntime[ContextT = None, StateT = dict[str, Any]](_DirectlyInjectedToolArg):
    """What a tool may know about the run. A parameter of this type receives one."""

    state: StateT
    context: ContextT
    config: RunnableConfig
    stream_writer: StreamWriter
    tool_call_id: str | None
    store: BaseStore | None
    tools: list[BaseTool] = field(default_factory=list)
    execution_info: ExecutionInfo | None = None
    server_info: ServerInfo | None = None

    @classmethod
    def of(
        cls,
        run: Runtime[Any],
        state: Any,
        config: RunnableConfig,
        tool_call_id: str | None,
        tools: Iterable[BaseTool] = (),
    ) -> Self:
        """The view from one tool call of a node's runtime."""
        return cls(
            state=state,
            context=run.context,
            config=config,
            stream_writer=run.stream_writer,
            tool_call_id=tool_call_id,
            store=run.store,
            tools=list(tools),
            execution_info=run.execution_info,
            server_info=run.server_info,
        )

    def emit_output_delta(self, delta: Any) -> None:
        """Send part of this call's output to the `tools` stream."""
        emit("tools", {"event": "tool-output-delta", "tool_call_id": self.tool_call_id, "delta": delta})

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> CoreSchema:
        # A tool validates and dumps its arguments on every call, which would walk the whole state.
        return core_schema.any_schema(serialization=core_schema.plain_serializer_function_ser_schema(lambda _: None))


_Supplier = Callable[[ToolRuntime[Any, Any]], Any]
_ABSENT = sentinel("_ABSENT")


class Injections:
    """The parameters of one tool that are hidden from the model, and how to fill them."""

    def __init__(self, tool: BaseTool) -> None:
        self.tool_name = tool.name
        self.hidden: set[str] = set()
        self.takes_state = False
        self._suppliers: dict[str, _Supplier] = {}
        for name, hint in _parameters(tool).items():
            for marker in _markers(hint):
                self._add(name, marker)
        for name, spec in getattr(tool.args_schema, "model_fields", {}).items():
            if name in self.hidden and isinstance(spec.validation_alias, str):
                self.hidden.add(spec.validation_alias)

    def values(self, runtime: ToolRuntime[Any, Any]) -> dict[str, Any]:
        supplied = ((name, supply(runtime)) for name, supply in self._suppliers.items())
        return {name: value for name, value in supplied if value is not _ABSENT}

    def _add(self, name: str, marker: Any) -> None:
        kind = marker if isinstance(marker, type) else type(marker)
        if not issubclass(kind, (InjectedToolArg, _DirectlyInjectedToolArg)):
            return
        self.hidden.add(name)
        if _is_a(kind, InjectedState):
            self.takes_state = True
            key = getattr(marker, "field", None)
            self._suppliers[name] = lambda runtime: _state_value(runtime.state, key)
        elif _is_a(kind, InjectedStore):
            self._suppliers[name] = self._store
        elif _is_a(kind, ToolRuntime):
            runtime_class = _runtime_class(cast(type, kind))
            self._suppliers[name] = lambda runtime: runtime_class(**vars(runtime))

    def _store(self, runtime: ToolRuntime[Any, Any]) -> BaseStore:
        if runtime.store is None:
            raise ValueError(f"Tool {self.tool_name!r} takes InjectedStore, but the graph was compiled with no store.")
        return runtime.store


def _state_value(state: Any, key: str | None) -> Any:
    """A key that was never written is left out, so that the parameter's default applies."""
    if key is None:
        return state
    if isinstance(state, list):
        state = {"messages": state}
    return state.get(key, _ABSENT) if isinstance(state, Mapping) else getattr(state, key, _ABSENT)


def _parameters(tool: BaseTool) -> dict[str, Any]:
    """An explicit `args_schema` may leave out parameters that the function takes, so look at both."""
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
    try:
        hints = get_type_hints(function, include_extras=True, format=Format.FORWARDREF)
    except TypeError:  # A partial.
        hints = {}
    if isinstance(tool.args_schema, type):
        for name, hint in get_all_basemodel_annotations(tool.args_schema).items():
            hints[name] = Annotated[hint, *_markers(hints[name])] if name in hints else hint
    hints.pop("return", None)
    return hints


def _markers(hint: Any) -> Iterator[Any]:
    """The classes and `Annotated` metadata of a hint, looking inside `X | None`."""
    for member in alternatives(hint):
        if get_origin(member) is Annotated:
            inner, *metadata = get_args(member)
            yield from _markers(inner)
            yield from metadata
        else:
            yield get_origin(member) or member


def _is_a(kind: type, ours: type) -> bool:
    """`langchain.tools` exports LangGraph's markers. Knowing them by name saves importing either package."""
    return any(
        base is ours or (base.__name__ == ours.__name__ and base.__module__.startswith("langgraph."))
        for base in kind.__mro__
    )


@cache
def _runtime_class(declared: type) -> type:
    """A class that passes the tool's own validation and still streams through this engine."""
    return declared if issubclass(declared, ToolRuntime) else type("ToolRuntime", (ToolRuntime, declared), {})
