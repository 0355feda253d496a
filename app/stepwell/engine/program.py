"""A compiled graph as the loop sees it: everything that can be worked out before a run."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, RunnablePassthrough

from stepwell.constants import END, START
from stepwell.engine.action import Action
from stepwell.engine.state import Layout, View
from stepwell.errors import UnknownNodeError
from stepwell.types import CachePolicy, RetryPolicy, Send, TimeoutPolicy, TracePolicy

Target = str | Send


@dataclass(frozen=True, slots=True)
class Router:
    action: Action
    view: View
    ends: Mapping[Hashable, str] | None
    """From the labels that it returns to node names."""
    direct: Mapping[Any, str]
    """The labels that lead to a node, and so need no further check."""
    sees_result: bool
    """Whether it declares no schema, and so is also shown the other keys of the dict that its node returned."""


@dataclass(frozen=True, slots=True)
class Join:
    name: str
    sources: frozenset[str]
    target: str


@dataclass(slots=True, eq=False)
class Node:
    name: str
    action: Action | None = None
    """None for START, and for a node that a saved thread names but the graph no longer has."""
    view: View = field(default_factory=View)
    position: int = 0
    edges: Sequence[str] = ()
    routers: Sequence[Router] = ()
    joins: Sequence[Join] = ()
    """The joins that wait for this node."""
    joined_by: Sequence[Join] = ()
    defer: bool = False
    metadata: Mapping[str, Any] | None = None
    retry: Sequence[RetryPolicy] = ()
    timeout: TimeoutPolicy | None = None
    cache: CachePolicy | None = None
    trace: TracePolicy | None = None
    handler: Node | None = None
    own_writes: Mapping[str, bool] | None = None
    """For a subgraph, this graph's reducer keys that it returns, and whether it has the same reducer for each."""
    plain: bool = field(init=False)
    """Whether it has no policies."""
    sync: bool = field(init=False)
    """Whether it is plain, and has no async code in it or in its routers."""

    def seal(self) -> Node:
        self.plain = not (self.retry or self.timeout or self.cache or self.handler)
        actions = [router.action for router in self.routers]
        if self.action:
            actions.append(self.action)
        self.sync = self.plain and bool(actions) and not any(action.async_ for action in actions)
        return self

    @property
    def bound(self) -> Runnable[Any, Any]:
        """The node's own function, without its edges or policies."""
        return self.action.runnable if self.action else RunnablePassthrough()

    def invoke(self, input: Any, config: RunnableConfig | None = None) -> Any:
        return self.bound.invoke(input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None) -> Any:
        return await self.bound.ainvoke(input, config)


@dataclass(frozen=True, slots=True)
class Program:
    layout: Layout
    nodes: Mapping[str, Node]
    """START among them."""
    input: View
    output: View
    shown: View
    """What `get_state` and the `values` stream show."""
    root: str | None = None
    """The one key that takes whatever a node returns, when the state is a single value."""
    context_schema: Callable[..., Any] | None = None

    def node(self, name: str) -> Node:
        """The node of that name, or a stand-in that keeps a saved thread readable."""
        return self.nodes.get(name) or Node(name).seal()

    def check_targets(self, targets: Sequence[Any], chooser: str) -> list[Target]:
        """The targets other than END, each known to exist."""
        checked = []
        for target in targets:
            name = target.node if isinstance(target, Send) else target
            if isinstance(name, str) and name in self.nodes and name != START:
                checked.append(target)
            elif not isinstance(target, str) or target != END:
                raise self.unknown(name, f"{chooser} chose")
        return checked

    def unknown(self, name: Any, prefix: str) -> UnknownNodeError:
        known = [repr(other) for other in self.nodes if other != START]
        listed = ", ".join(known[:20]) + (", ..." if len(known) > 20 else "")
        return UnknownNodeError(f"{prefix} {name!r}, which is not a node of this graph. Its nodes are {listed}.")
