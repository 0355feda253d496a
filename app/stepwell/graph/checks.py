"""Mistakes in a graph's shape that can be found before it runs."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from stepwell.constants import END, START
from stepwell.errors import UnknownNodeError
lazy from stepwell.graph.state import StateGraph

type Builder = StateGraph[Any, Any, Any, Any]


class Link(NamedTuple):
    source: str
    target: str
    label: Any = None
    conditional: bool = False


class Flaws(NamedTuple):
    unreachable: list[str]
    dead_ends: list[str]
    """Nodes from which no declared path leads to END."""


def links(builder: Builder) -> Iterator[Link]:
    """Every way from one node to another that the graph declares."""
    yield from (Link(source, target) for source, target in builder.edges)
    yield from (Link(source, target) for sources, target in builder.waiting_edges for source in sources)
    for source, branches in builder.branches.items():
        for branch in branches.values():
            yield from (Link(source, target, label, True) for label, target in (branch.ends or {}).items())
    for source, spec in builder.nodes.items():
        if spec.ends:
            yield from (Link(source, target, label, True) for target, label in spec.ends.items())


def _open_ended(builder: Builder) -> list[str]:
    """The nodes with a router that does not say where it may go."""
    return [name for name, branches in builder.branches.items() if any(b.ends is None for b in branches.values())]


def check(builder: Builder) -> None:
    sources = {source for source, _ in builder.edges} | builder.branches.keys()
    if unknown := sources - builder.nodes.keys() - {START}:
        raise UnknownNodeError(f"An edge leaves {min(unknown)!r}, which is not a node. Add it with add_node.")
    if START not in sources:
        raise ValueError("The graph must have an entrypoint: add an edge from START to its first node.")
    for source, target, _, _ in links(builder):
        if target not in builder.nodes and target != END:
            raise UnknownNodeError(f"{source!r} leads to {target!r}, which is not a node. Add it with add_node.")


def find_flaws(builder: Builder) -> Flaws:
    """A router with no path map or `Literal` return type is trusted to reach everything."""
    forward: defaultdict[str, list[str]] = defaultdict(list)
    backward: defaultdict[str, list[str]] = defaultdict(list)
    for source, target, _, _ in links(builder):
        forward[source].append(target)
        backward[target].append(source)
    for source in _open_ended(builder):
        forward[source] += builder.nodes
        backward[END].append(source)
    reached, ending = _reachable(START, forward), _reachable(END, backward)
    return Flaws([n for n in builder.nodes if n not in reached], [n for n in builder.nodes if n not in ending])


def _reachable(origin: str, neighbours: defaultdict[str, list[str]]) -> set[str]:
    seen, frontier = {origin}, [origin]
    while frontier:
        fresh = set(neighbours[frontier.pop()]) - seen
        seen |= fresh
        frontier += fresh
    return seen


def check_strictly(builder: Builder) -> None:
    unreachable, dead_ends = find_flaws(builder)
    problems = [f"Nothing leads to {unreachable}."] if unreachable else []
    problems += [f"No path leads from {dead_ends} to END."] if dead_ends else []
    if problems:
        raise ValueError(f"{' '.join(problems)} Add edges, or declare Command targets with `destinations`.")
