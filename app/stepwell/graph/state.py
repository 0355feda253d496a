"""The graph builder."""

import copy
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self, Unpack

from stepwell.constants import END, ERROR, INTERRUPT, RESUME, START
from stepwell.engine.action import Action, name_of
from stepwell.engine.keywords import recognised
from stepwell.engine.pregel import Breakpoints, Pregel
from stepwell.graph.checks import check, check_strictly
from stepwell.graph.compiled import CompiledStateGraph
from stepwell.graph.lowering import lower
from stepwell.graph.node import (
    BranchSpec,
    NodeDefaults,
    NodeOptions,
    NodeSpec,
    StateNode,
    command_targets,
    declared,
    router_labels,
)
from stepwell.graph.schema import Schemas
from stepwell.types import Checkpointer
lazy from stepwell.cache.base import BaseCache
lazy from stepwell.store.base import BaseStore

__all__ = ["END", "START", "CompiledStateGraph", "StateGraph"]

PathMap = Mapping[Any, str] | Sequence[str] | None

_RESERVED = frozenset({START, END, ERROR, INTERRUPT, RESUME})


class StateGraph[StateT = Any, ContextT = None, InputT = StateT, OutputT = StateT]:
    """Nodes that read a shared state and return updates to it, and the edges that say which run next."""

    def __init__(
        self,
        state_schema: type[StateT],
        context_schema: type[ContextT] | None = None,
        *,
        input_schema: type[InputT] | None = None,
        output_schema: type[OutputT] | None = None,
        **older: type[Any] | None,
    ) -> None:
        given = recognised(older, ("context_schema", "input_schema", "output_schema"))
        self.state_schema = state_schema
        self.context_schema: type[ContextT] | None = context_schema or given.get("context_schema")
        self.input_schema: Any = input_schema or given.get("input_schema") or state_schema
        self.output_schema: Any = output_schema or given.get("output_schema") or state_schema
        self.nodes: dict[str, NodeSpec] = {}
        self.edges: set[tuple[str, str]] = set()
        self.waiting_edges: set[tuple[tuple[str, ...], str]] = set()
        self.branches: defaultdict[str, dict[str, BranchSpec]] = defaultdict(dict)
        self.node_defaults: NodeDefaults = {}
        self.schemas = Schemas()
        for schema in (state_schema, self.input_schema, self.output_schema):
            self.schemas.add(schema)
            if schema is not state_schema and (managed := self.schemas.managed_in(schema)):
                raise ValueError(f"An input or output schema cannot have the managed key {managed[0]!r}.")
        if reserved := _RESERVED & self.schemas.channels.keys():
            raise ValueError(f"The state key {min(reserved)!r} is reserved. Choose another name.")

    @property
    def channels(self) -> Mapping[str, Any]:
        return self.schemas.channels

    def add_node(self, node: str | StateNode, action: StateNode | None = None, **options: Unpack[NodeOptions]) -> Self:
        """Add a function, a Runnable or a compiled graph, under the given name or its own."""
        name, target = (node, action) if isinstance(node, str) else (name_of(node), node)
        if options:
            options = recognised(options, NodeOptions.__optional_keys__)
        if target is None:
            raise ValueError(f"Node {name!r} needs something to run: add_node({name!r}, function).")
        if name in self.nodes:
            raise ValueError(f"Node {name!r} is already present. Give the second one another name.")
        if name in _RESERVED or ":" in name or "|" in name:
            raise ValueError(f"{name!r} cannot name a node: START, END and the characters ':' and '|' are reserved.")
        spec = NodeSpec(Action(target), self.state_schema, options)
        if Pregel in type(target).__mro__:
            spec.action.graph = target  # type: ignore[assignment]
        annotated, returns = declared(target)
        spec.input_schema = options.get("input_schema") or annotated or self.state_schema
        self.schemas.add(spec.input_schema)
        if ends := options.get("destinations") or (returns and command_targets(returns)):
            spec.ends = ends if isinstance(ends, Mapping) else dict.fromkeys(ends)
        self.nodes[name] = spec
        return self

    def set_node_defaults(self, **defaults: Unpack[NodeDefaults]) -> Self:
        """Give these options to every node of this graph that lacks them."""
        self.node_defaults.update(recognised(defaults, NodeDefaults.__optional_keys__))
        return self

    def add_edge(self, start_key: str | Sequence[str], end_key: str) -> Self:
        """Run `end_key` after `start_key`. Given several starts, it waits for all of them."""
        sources = [start_key] if isinstance(start_key, str) else start_key
        if END in sources or end_key == START:
            raise ValueError("An edge cannot leave END or enter START.")
        if isinstance(start_key, str):
            self.edges.add((start_key, end_key))
            return self
        for name in (*sources, end_key):
            if name not in self.nodes and name != END:
                raise ValueError(f"Add node {name!r} before the join that names it.")
        self.waiting_edges.add((tuple(sources), end_key))
        return self

    def add_conditional_edges(self, source: str, path: StateNode, path_map: PathMap = None) -> Self:
        """After `source`, run whatever `path(state)` returns: names, Sends or END, or labels of `path_map`."""
        action = Action(path)
        schema, returns = declared(path)
        labels = path_map if path_map is not None else router_labels(returns) or None
        ends: Mapping[Hashable, str] | None = None
        if labels is not None:
            ends = dict(labels) if isinstance(labels, Mapping) else {label: label for label in labels}
        if schema is not None:
            self.schemas.add(schema)
        branches, name = self.branches[source], name_of(path)
        branches[f"{name}_{len(branches)}" if name in branches else name] = BranchSpec(action, schema, ends)
        return self

    def add_sequence(self, nodes: Sequence[StateNode | tuple[str, StateNode]]) -> Self:
        """Add nodes, with an edge from each to the next."""
        if not nodes:
            raise ValueError("A sequence needs at least one node.")
        previous = None
        for node in nodes:
            name, target = node if isinstance(node, tuple) else (name_of(node), node)
            self.add_node(name, target)
            if previous is not None:
                self.add_edge(previous, name)
            previous = name
        return self

    def set_entry_point(self, key: str) -> Self:
        return self.add_edge(START, key)

    def set_conditional_entry_point(self, path: StateNode, path_map: PathMap = None) -> Self:
        return self.add_conditional_edges(START, path, path_map)

    def set_finish_point(self, key: str) -> Self:
        return self.add_edge(key, END)

    def validate(self) -> Self:
        check(self)
        return self

    def compile(
        self,
        checkpointer: Checkpointer = None,
        *,
        cache: BaseCache | None = None,
        store: BaseStore | None = None,
        interrupt_before: Breakpoints = None,
        interrupt_after: Breakpoints = None,
        debug: bool = False,
        name: str | None = None,
        strict: bool = False,
    ) -> CompiledStateGraph[StateT, ContextT, InputT, OutputT]:
        """Check the graph and make it runnable. `strict` also rejects unreachable nodes and dead ends."""
        check(self)
        if strict:
            check_strictly(self)
        graph = CompiledStateGraph[StateT, ContextT, InputT, OutputT](
            lower(self),
            checkpointer=checkpointer,
            cache=cache,
            store=store,
            interrupt_before=interrupt_before,
            interrupt_after=interrupt_after,
            debug=debug,
            name=name,
        )
        graph.builder, graph.shape = self, self._frozen()
        return graph

    def _frozen(self) -> Self:
        twin = copy.copy(self)
        twin.nodes, twin.edges, twin.waiting_edges = self.nodes.copy(), self.edges.copy(), self.waiting_edges.copy()
        twin.branches = defaultdict(dict, {source: branches.copy() for source, branches in self.branches.items()})
        return twin
