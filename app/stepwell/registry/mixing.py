"""Finds the parts of one engine in a graph of the other, as a half-changed import line leaves them.

Neither engine would fail on these: it would drop the other's commands and pauses, and report success.
"""

import inspect
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from langchain_core.runnables import Runnable

from stepwell.registry.project import ProjectError

_OWN_TO_AN_ENGINE = ("Command", "Send", "interrupt", "ToolNode", "get_store", "get_stream_writer", "get_runtime")
_GRAPH_MODULES = {"stepwell": "stepwell.engine.pregel", "langgraph": "langgraph.pregel"}


def refuse_mixed_engines(graph: Any) -> None:
    engine = _engine_of_graph(graph)
    if engine is None or "langgraph.types" not in sys.modules:
        return
    other = "langgraph" if engine == "stepwell" else "stepwell"
    for name, node in graph.nodes.items():
        target = getattr(node.action, "target", None) if engine == "stepwell" else node.bound
        if _engine_of_graph(target) == other:
            raise ProjectError(
                f"Node {name!r} is a {other} graph inside a {engine} graph, which could not save or resume it. "
                "Build both with one engine or, if it never pauses, call it from a function."
            )
        refuse_mixed_engines(target)
        used = list(_used_by(target))
        if other in map(_engine_of_graph, used):
            continue  # It calls a graph of the other engine, and may have reason to use that engine's names.
        for part in used:
            label = getattr(part, "__name__", None) if isinstance(part, type | FunctionType) else None
            if label in _OWN_TO_AN_ENGINE and part.__module__.partition(".")[0] == other:
                raise ProjectError(
                    f"Node {name!r} uses {other}'s `{label}` in a {engine} graph. Import it from {engine} too."
                )


def _engine_of_graph(found: Any) -> str | None:
    classes = {engine: getattr(sys.modules.get(module), "Pregel", ()) for engine, module in _GRAPH_MODULES.items()}
    return next((engine for engine, cls in classes.items() if isinstance(found, cls)), None)


def _used_by(target: Any) -> Iterator[Any]:
    """What a node is, and what its function or its tools name directly."""
    if isinstance(target, Runnable):
        yield type(target)
        inner = [getattr(target, name, None) for name in ("func", "afunc", "coroutine")]
        for part in (*inner, *getattr(target, "tools_by_name", {}).values()):
            yield from _used_by(part)
    elif isinstance(function := inspect.unwrap(target), FunctionType):
        yield from (function.__globals__.get(name) for name in function.__code__.co_names)
