"""Nodes and routers as the builder holds them, and what their annotations declare."""

import inspect
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from types import FunctionType
from typing import Any, Concatenate, Literal, TypedDict, get_args, get_origin

from langchain_core.runnables import Runnable

from stepwell.engine.action import Action, Dual
from stepwell.graph.schema import has_fields
from stepwell.hints import alternatives, parameters, unaliased
from stepwell.types import CachePolicy, Command, RetryPolicy, TimeoutPolicy, TracePolicy

__all__ = ["BranchSpec", "Dual", "NodeDefaults", "NodeOptions", "NodeSpec", "StateNode"]

type StateNode = Callable[[Any], Any] | Callable[Concatenate[Any, ...], Any] | Runnable[Any, Any] | Dual


class NodeDefaults(TypedDict, total=False):
    retry_policy: RetryPolicy | Sequence[RetryPolicy] | None
    cache_policy: CachePolicy | None
    error_handler: StateNode | None
    timeout: float | timedelta | TimeoutPolicy | None


class NodeOptions(NodeDefaults, total=False):
    defer: bool
    """Once chosen, wait until no other work remains."""
    metadata: dict[str, Any] | None
    input_schema: type[Any] | None
    destinations: Mapping[str, str] | Sequence[str] | None
    """Where its Commands may go, for checking and drawing. A dict gives each edge a label."""
    trace_policy: TracePolicy | None


@dataclass(slots=True)
class NodeSpec:
    action: Action
    input_schema: Any
    options: NodeOptions
    ends: Mapping[str, str | None] = field(default_factory=dict)
    """Its declared Command targets, with their labels."""

    @property
    def runnable(self) -> Runnable[Any, Any]:
        return self.action.runnable

    @property
    def metadata(self) -> dict[str, Any] | None:
        return self.options.get("metadata")

    @property
    def retry_policy(self) -> RetryPolicy | Sequence[RetryPolicy] | None:
        return self.options.get("retry_policy")


@dataclass(slots=True)
class BranchSpec:
    action: Action
    input_schema: Any
    ends: Mapping[Hashable, str] | None
    """None if it may go anywhere."""


def declared(target: Any) -> tuple[Any, Any]:
    """The state schema on a function's first parameter, and its return annotation. Either may be None."""
    takes, returns = signature_types(target)
    return (takes if takes is not None and has_fields(takes) else None), returns


def signature_types(target: Any) -> tuple[Any, Any]:
    function: Any = target
    if type(target) is not FunctionType:
        if isinstance(target, Runnable | dict):
            return None, None
        function = target.sync if isinstance(target, Dual) else getattr(target, "func", target)
        function = function if inspect.isroutine(function) else function.__call__
    annotations = get_annotations(function, format=Format.FORWARDREF)
    if not annotations:
        return None, None
    first = next((p.name for p in parameters(target.sync if isinstance(target, Dual) else target)), "")
    return _evaluate(annotations.get(first), function), _evaluate(annotations.get("return"), function)


def _evaluate(annotation: Any, function: Any) -> Any:
    """Each annotation is resolved alone, since another may name something imported only for type checking."""
    try:
        if isinstance(annotation, str):
            annotation = eval(annotation, getattr(inspect.unwrap(function), "__globals__", {}))
        return None if isinstance(annotation, ForwardRef) else unaliased(annotation)
    except NameError, ImportError, AttributeError, TypeError, SyntaxError:
        return None


def literals(annotation: Any) -> list[Any]:
    return [value for part in alternatives(annotation) if get_origin(part) is Literal for value in get_args(part)]


def command_targets(annotation: Any) -> list[str]:
    """The names in `Command[Literal[...]]`, alone or in a union."""
    commands = [part for part in alternatives(annotation) if get_origin(part) is Command]
    return [name for command in commands for name in literals(get_args(command)[0])]


def router_labels(annotation: Any) -> list[Any]:
    """The labels of a router that is declared to return nothing but literals."""
    return literals(annotation) if all(get_origin(part) is Literal for part in alternatives(annotation)) else []
