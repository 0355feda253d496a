"""A graph's shape as langchain-core's `Graph`, which renders Mermaid and JSON."""

from typing import Any

from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.runnables.graph import Edge, Graph, Node

from stepwell.constants import END, START
from stepwell.graph.checks import Builder, Link, links
lazy from stepwell.graph.compiled import CompiledStateGraph


def draw(graph: CompiledStateGraph[Any, Any, Any, Any], xray: int | bool) -> Graph:
    builder, drawing = graph.shape, Graph()
    drawing.nodes[START] = Node(START, START, _placeholder(START), None)
    for name, spec in builder.nodes.items():
        target = spec.action.target
        data = target if isinstance(target, Runnable) else _placeholder(name)
        drawing.nodes[name] = Node(name, name, data, _metadata(graph, name) or None)
    drawing.edges = _edges(builder)
    if any(edge.target == END for edge in drawing.edges):
        drawing.nodes[END] = Node(END, END, None, None)
    for name, inner in graph.get_subgraphs() if xray else ():
        _open(drawing, name, inner.get_graph(xray=xray if xray is True else xray - 1))  # type: ignore[call-arg]
    return drawing


def _placeholder(name: str) -> Runnable[Any, Any]:
    return RunnableLambda(lambda state: state, name=name)


def _metadata(graph: CompiledStateGraph[Any, Any, Any, Any], name: str) -> dict[str, Any]:
    node = graph.nodes[name]
    metadata = dict(node.metadata or {})
    if node.defer:
        metadata["defer"] = True
    breakpoints = {"before": graph.interrupt_before_nodes, "after": graph.interrupt_after_nodes}
    if sides := [side for side, names in breakpoints.items() if name in names or "*" in names]:
        metadata["__interrupt"] = ",".join(sides)
    return metadata


def _edges(builder: Builder) -> list[Edge]:
    found = list(links(builder))
    left = {link.source for link in found}
    entered = {link.target for link in found}
    found += [Link(name, END) for name in builder.nodes if name not in left and name in entered]
    edges: dict[tuple[str, str], Edge] = {}
    for source, target, label, conditional in found:
        edges.setdefault((source, target), Edge(source, target, None if label == target else label, conditional))
    return [edges[pair] for pair in sorted(edges)]


def _open(drawing: Graph, name: str, inner: Graph) -> None:
    """Put a subgraph's nodes in place of the node that runs it."""
    inner.trim_first_node()
    inner.trim_last_node()
    first, last = inner.first_node(), inner.last_node()
    if first is None or last is None:
        return
    del drawing.nodes[name]
    for key, node in inner.nodes.items():
        drawing.nodes[f"{name}:{key}"] = node.copy(id=f"{name}:{key}")
    entrance, way_out = f"{name}:{first.id}", f"{name}:{last.id}"
    drawing.edges = [
        edge.copy(source=way_out if edge.source == name else None, target=entrance if edge.target == name else None)
        for edge in drawing.edges
    ] + [edge.copy(source=f"{name}:{edge.source}", target=f"{name}:{edge.target}") for edge in inner.edges]
