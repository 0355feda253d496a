"""`stepwell draw`."""

from typing import Annotated
lazy import asyncio

import typer
lazy from langchain_core.runnables.graph import Graph as Drawing

from stepwell.cli.common import AsJson, Failure, OneGraph, choose_graph, print_json, prints_aside
from stepwell.cli.serve import Config
lazy from stepwell.cli.process import one_message
lazy from stepwell.registry.graphs import Registry
lazy from stepwell.registry.loading import describe_failure
lazy from stepwell.store.memory import InMemoryStore


def draw(
    graph: OneGraph = None,
    xray: Annotated[bool, typer.Option("--xray", help="Draw the insides of subgraphs too.")] = False,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Print a graph as a Mermaid diagram."""
    with one_message(), prints_aside():
        graph_id, project, _ = choose_graph(graph, config)
        drawing = asyncio.run(_drawing(Registry(project), graph_id, xray))
    if as_json:
        edges = [{"source": e.source, "target": e.target, "conditional": e.conditional} for e in drawing.edges]
        print_json({"nodes": list(drawing.nodes), "edges": edges})
    else:
        typer.echo(drawing.draw_mermaid().rstrip())


async def _drawing(registry: Registry, graph_id: str, xray: bool) -> Drawing:
    try:
        async with registry.open(graph_id, store=InMemoryStore()) as graph:
            return await graph.aget_graph(xray=xray)
    except Exception as error:
        raise Failure(f"Cannot draw {graph_id!r}: {describe_failure(error)}") from error
