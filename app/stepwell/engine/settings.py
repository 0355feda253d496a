"""What one call of a graph runs with, from its config, its arguments, the graph and the calling node."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.runnables.config import (
    CONFIG_KEYS,
    DEFAULT_RECURSION_LIMIT,
    merge_configs,
    var_child_runnable_config,
)

from stepwell.config import SCOPE, is_secret
from stepwell.constants import CONF
from stepwell.engine.host import Host
from stepwell.engine.tracing import is_traced
from stepwell.runtime import RunControl
from stepwell.types import Durability
lazy from stepwell.checkpoint.base import BaseCheckpointSaver
lazy from stepwell.engine.pregel import AnyGraph
lazy from stepwell.engine.scope import Scope

Config = Mapping[str, Any]

_ADDRESS = frozenset({"thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map"})
_IDENTIFIERS = ("thread_id", "run_id", "assistant_id", "graph_id")
_SCALARS = (str, int, float)
_NO_CONFIG: Config = {}
_FILLED_IN = ("tags", "metadata", "callbacks", "recursion_limit", CONF)
"""The keys, in order, of a config that has passed through a Runnable and so been given langchain-core's own limit."""


class Limit(NamedTuple):
    steps: int
    source: str
    firm: bool = False
    """Whether the caller asked for it, so that it also beats a limit bound to a subgraph."""


def merge(*configs: Config | None) -> dict[str, Any]:
    """Later configs win. Unlike langchain-core's version, this adds no defaults and does not look at the context."""
    merged: dict[str, Any] = {CONF: {}, "metadata": {}, "tags": []}
    for config in configs:
        for key, value in config.items() if config else ():
            if value is None:
                continue
            if key in (CONF, "metadata"):
                merged[key].update(value)
            elif key == "tags":
                merged[key] += [tag for tag in value if tag not in merged[key]]
            elif key == "callbacks" and merged.get(key):
                merged[key] = _both_callbacks(merged[key], value)
            elif key in CONFIG_KEYS:
                merged[key] = value
            else:
                merged[CONF][key] = value
    return merged


def _both_callbacks(first: Any, second: Any) -> Any:
    if isinstance(first, list) and isinstance(second, list):
        return first + [handler for handler in second if handler not in first]
    return merge_configs({"callbacks": first}, {"callbacks": second})["callbacks"]


class Settings:
    """A subgraph that changes none of these shares its parent's."""

    __slots__ = (
        "cache",
        "config",
        "context",
        "control",
        "durability",
        "host",
        "limit",
        "saver",
        "store",
        "thread_id",
        "traced",
    )

    def __init__(
        self,
        graph: AnyGraph,
        config: dict[str, Any],
        limit: Limit,
        outer: Settings | None,
        context: Any = None,
        durability: Durability | None = None,
        control: RunControl | None = None,
        host: Host | None = None,
    ) -> None:
        if durability not in (None, "sync", "async", "exit"):
            raise ValueError(f"durability must be 'sync', 'async' or 'exit', not {durability!r}.")
        config["recursion_limit"] = limit.steps
        self.config, self.limit = config, limit
        self.traced = is_traced(config.get("callbacks"))
        self.saver: BaseCheckpointSaver | None = _saver(graph, outer)
        self.store: Any = outer.store if outer and outer.store is not None else graph.store
        self.cache: Any = outer.cache if outer and outer.cache is not None else graph.cache
        self.control: RunControl | None = control or (outer.control if outer else None)
        self.durability: Durability = durability or (outer.durability if outer else "async")
        self.host: Host | None = outer.host if outer else host
        self.context: Any = outer.context if outer and context is None else _context(graph, context)
        thread_id = config[CONF].get("thread_id")
        if thread_id is None and self.saver is not None:
            raise ValueError('A checkpointer needs a thread: pass config={"configurable": {"thread_id": ...}}.')
        self.thread_id: str | None = None if thread_id is None else str(thread_id)

    @property
    def run_id(self) -> Any:
        return self.config[CONF].get("run_id") or self.config["metadata"].get("run_id")

    def _is_hidden(self, key: str) -> bool:
        return is_secret(key) or (self.host is not None and key in self.host.secret_keys)

    def task_metadata(self) -> dict[str, Any]:
        configurable = self.config[CONF]
        identifiers = {key: configurable[key] for key in _IDENTIFIERS if configurable.get(key) is not None}
        metadata: dict[str, Any] = self.config["metadata"]
        shown = {key: value for key, value in metadata.items() if key not in configurable or not self._is_hidden(key)}
        return identifiers | shown

    def checkpoint_metadata(self) -> dict[str, Any]:
        configurable = self.config[CONF]
        return {
            key: value
            for key, value in (configurable | self.config["metadata"]).items()
            if key not in _ADDRESS
            and isinstance(value, _SCALARS)
            and not key.startswith(("__", "langgraph_"))
            and not (key in configurable and self._is_hidden(key))
        }


def resolve(
    graph: AnyGraph, given: Config | None, host: Host | None = None
) -> tuple[dict[str, Any], Limit, Scope | None]:
    """The config of a call, its step limit, and the task that it is a subgraph of, if any."""
    given = given or _NO_CONFIG
    ambient: Config = _NO_CONFIG if host else var_child_runnable_config.get() or _NO_CONFIG
    if ambient is not _NO_CONFIG:
        dropped = {"run_name", "run_id", "callbacks" if given.get("callbacks") else None}
        ambient = {key: value for key, value in ambient.items() if key not in dropped}
    config = merge(ambient, graph.config, given)
    parent: Scope | None = config[CONF].get(SCOPE)
    if parent is not None and _has_own_thread(graph, given, parent):
        config[CONF], parent = merge(graph.config, given)[CONF], None
        # With the run's id, a second call in the same run would count as a repeat.
        for key in (SCOPE, "checkpoint_ns", "checkpoint_map", "run_id"):
            config[CONF].pop(key, None)
        config["metadata"].pop("run_id", None)
    return config, _limit(graph, given if "recursion_limit" in given else ambient, parent, host), parent


def _has_own_thread(graph: AnyGraph, given: Config, parent: Scope) -> bool:
    """Whether a graph that is called inside a node was pointed at a thread in its own checkpointer."""
    if isinstance(graph.checkpointer, bool | None):
        return False
    configurable = merge(graph.config, given)[CONF]
    if configurable.get("thread_id") is None:
        return False
    return SCOPE not in configurable or str(configurable["thread_id"]) != parent.run.settings.thread_id


def _has_filled_in_limit(config: Config) -> bool:
    return config.get("recursion_limit") is DEFAULT_RECURSION_LIMIT and tuple(config)[: len(_FILLED_IN)] == _FILLED_IN


class _Asked(int):
    """A limit that equals langchain-core's default, but is not it."""


def keeping_limit(config: Any) -> Any:
    """A config, or a list of them, whose limit can be told from a default after langchain-core has added those."""
    if isinstance(config, Sequence):
        return [*map(keeping_limit, config)]
    if not config or config.get("recursion_limit") != DEFAULT_RECURSION_LIMIT or _has_filled_in_limit(config):
        return config
    return {**config, "recursion_limit": _Asked(DEFAULT_RECURSION_LIMIT)}


def _limit(graph: AnyGraph, config: Config, parent: Scope | None, host: Host | None) -> Limit:
    asked = config.get("recursion_limit")
    inherited = parent.run.settings.limit if parent is not None else None
    filled_in = not host and _has_filled_in_limit(config)
    bound = graph.config.get("recursion_limit") if graph.config else None
    if asked is not None and not filled_in and not (inherited and asked == inherited.steps):
        limit = Limit(asked, (host and host.limit_source) or "the call's config", not (host and host.limit_is_default))
    elif inherited and (inherited.firm or bound is None):
        return inherited
    elif bound is not None:
        limit = Limit(bound, "the graph's config")
    else:
        return _DEFAULT_LIMIT
    if isinstance(limit.steps, float | _Asked) and limit.steps % 1 == 0:
        limit = limit._replace(steps=int(limit.steps))
    if type(limit.steps) is not int or limit.steps < 1:
        raise ValueError(f"recursion_limit must be an integer of at least 1, not {limit.steps!r}.")
    return limit


def _default_limit() -> Limit:
    name = "STEPWELL_RECURSION_LIMIT"
    if not (text := os.environ.get(name)):
        return Limit(25, "default")
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"{name} must be an integer of at least 1, not {text!r}.")
    return Limit(int(text), name)


_DEFAULT_LIMIT = _default_limit()


def _saver(graph: AnyGraph, outer: Settings | None) -> BaseCheckpointSaver | None:
    if graph.checkpointer is False:
        return None
    if outer:
        return outer.saver
    if graph.checkpointer is True:
        raise RuntimeError("checkpointer=True is for subgraphs. Give a root graph a saver, such as InMemorySaver().")
    return graph.checkpointer


def _context(graph: AnyGraph, context: Any) -> Any:
    schema: Any = graph.program.context_schema
    if isinstance(context, Mapping) and (dataclasses.is_dataclass(schema) or hasattr(schema, "model_fields")):
        return schema(**context)
    return context
