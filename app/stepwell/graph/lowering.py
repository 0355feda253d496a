"""Turns a builder into the program that the engine runs."""

from collections.abc import Callable
from functools import cache
from typing import Any

from stepwell.constants import END, START
from stepwell.engine.action import Action
from stepwell.engine.program import Join, Node, Program, Router
from stepwell.engine.state import Layout, View
from stepwell.graph.checks import Builder
from stepwell.graph.node import NodeSpec
from stepwell.graph.schema import ROOT, same_reducer
from stepwell.types import RetryPolicy, TimeoutPolicy


def lower(builder: Builder) -> Program:
    layout = builder.schemas.layout()
    view: Callable[[Any], View] = cache(builder.schemas.view)
    state = view(builder.state_schema)
    nodes = {START: Node(START, view=state)}
    for name, spec in builder.nodes.items():
        node = nodes[name] = Node(name, spec.action, view(spec.input_schema), len(nodes))
        if spec.options or builder.node_defaults:
            _configure(node, spec, builder)
        if spec.action.graph is not None:
            node.own_writes = _own_writes(layout, spec.action.graph.program)
    _connect(nodes, builder)
    names = {name: name for name in builder.nodes}
    for source, branches in builder.branches.items():
        nodes[source].routers = [
            Router(
                branch.action,
                view(branch.input_schema) if branch.input_schema else nodes[source].view,
                branch.ends,
                names if branch.ends is None else {label: end for label, end in branch.ends.items() if end != END},
                branch.input_schema is None,
            )
            for branch in branches.values()
        ]
    for node in nodes.values():
        node.seal()
    keys = list(layout.channels)
    shown = (
        View(keys, root=ROOT) if keys == [ROOT] else View(keys, whole=True, build=state.build if state.whole else None)
    )
    root = ROOT if keys == [ROOT] else None
    return Program(
        layout, nodes, view(builder.input_schema), view(builder.output_schema), shown, root, builder.context_schema
    )


def _connect(nodes: dict[str, Node], builder: Builder) -> None:
    edges: dict[str, list[str]] = {}
    for source, target in builder.edges:
        if target != END:
            edges.setdefault(source, []).append(target)
    for source, targets in edges.items():
        nodes[source].edges = sorted(targets)
    for sources, target in sorted(builder.waiting_edges):
        if target != END:
            join = Join(f"join:{'+'.join(sources)}:{target}", frozenset(sources), target)
            nodes[target].joined_by = [*nodes[target].joined_by, join]
            for source in join.sources:
                nodes[source].joins = [*nodes[source].joins, join]


def retry_policies(policy: Any) -> list[RetryPolicy]:
    return [policy] if isinstance(policy, RetryPolicy) else list(policy or ())


def _configure(node: Node, spec: NodeSpec, builder: Builder) -> None:
    defaults: dict[str, Any] = dict(builder.node_defaults)
    options: dict[str, Any] = defaults | {key: value for key, value in spec.options.items() if value is not None}
    node.defer, node.metadata = options.get("defer", False), options.get("metadata")
    node.cache, node.trace = options.get("cache_policy"), options.get("trace_policy")
    node.retry, node.timeout = retry_policies(options.get("retry_policy")), TimeoutPolicy.coerce(options.get("timeout"))
    if node.timeout and spec.action.async_ is None:
        raise ValueError(f"Node {node.name!r} has a timeout, so it must be async: a thread cannot be stopped.")
    if handler := options.get("error_handler"):
        node.handler = Node(f"__error_handler__{node.name}", Action(handler), node.view)
        node.handler.retry = retry_policies(defaults.get("retry_policy"))
        node.handler.seal()


def _own_writes(outer: Layout, inner: Program) -> dict[str, bool]:
    return {
        key: same_reducer(outer.reducers[key], inner.layout.channels[key])
        for key in (inner.output.keys if inner.output.root is None else ())
        if key in outer.reducers and key not in outer.messages
    }
