"""What `stepwell check` looks for: in the project's code, and in the threads that are waiting to run it."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from stepwell.checkpoint.base import CheckpointTuple
from stepwell.checkpoint.sql import SqlSaver
from stepwell.cli.storage import is_set_up, open_existing, pages_of_threads
from stepwell.db import Database, DatabaseError
from stepwell.db.schema.runs import threads
from stepwell.registry.graphs import Registry
from stepwell.registry.loading import describe_failure, load_object
from stepwell.registry.project import Project, ProjectError
from stepwell.registry.protocol import Graph
from stepwell.runs import snapshots
from stepwell.runs.access import SERVER
from stepwell.runs.records import Thread
from stepwell.runs.server import DEFAULT_DATABASE
from stepwell.settings import Settings
from stepwell.store.memory import InMemoryStore


@dataclass(frozen=True)
class Stranded:
    thread_id: str
    graph_id: str
    reason: str


@dataclass
class Findings:
    graphs: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    database: str | None = None
    paused_threads: int = 0
    stranded: list[Stranded] = field(default_factory=list)


async def examine(project: Project, settings: Settings) -> Findings:
    found = Findings(ignored=project.ignored)
    registries = {}
    for graph_id, entry in project.graphs.items():
        try:  # One at a time, so that every broken graph is reported.
            registries[graph_id] = Registry(project.model_copy(update={"graphs": {graph_id: entry}}))
        except ProjectError as error:
            found.errors.append(str(error))
        else:
            found.graphs.append(graph_id)
            found.warnings += [warning async for warning in _warnings(registries[graph_id], graph_id)]
    for key, reference in {"auth.path": project.auth and project.auth.path, "http.app": project.http.app}.items():
        try:
            if reference:
                load_object(project, reference)
        except ProjectError as error:
            found.errors.append(f"{key}: {error}")
    if not found.errors and (settings.database_url or DEFAULT_DATABASE.exists()):
        async with open_existing(settings) as database:
            found.database = database.name
            if await is_set_up(database):
                await _find_stranded(database, registries, found)
    return found


async def _warnings(registry: Registry, graph_id: str) -> AsyncIterator[str]:
    try:
        async with registry.open(graph_id, store=InMemoryStore()) as root:
            graphs = {graph_id: root} | {f"{graph_id}|{n}": g async for n, g in root.aget_subgraphs(recurse=True)}
    except Exception as error:
        yield f"The factory of {graph_id!r} fails outside a run: {describe_failure(error)}"
        return
    for name, graph in graphs.items():
        unreachable, dead_ends = registry.flaws_of(graph)
        for node in unreachable:
            yield f"In {name!r}, nothing leads to {node!r}."
        for node in dead_ends:
            yield f"In {name!r}, no path leads from {node!r} to END."


async def _find_stranded(database: Database, registries: dict[str, Registry], found: Findings) -> None:
    saver = SqlSaver(database)
    async for page in pages_of_threads(database, threads.c.paused):
        found.paused_threads += len(page)
        latest = await saver.aget_latest([thread.id for thread in page])
        for thread in page:
            graph_id, saved = thread.graph_id or thread.metadata.get("graph_id", ""), latest.get(thread.id)
            if graph_id not in registries:
                found.stranded.append(Stranded(thread.id, graph_id, "that graph is no longer served."))
            elif saved and (reason := await _obstacle(registries[graph_id], graph_id, saver, thread, saved)):
                found.stranded.append(Stranded(thread.id, graph_id, reason))


async def _obstacle(
    registry: Registry, graph_id: str, saver: SqlSaver, thread: Thread, saved: CheckpointTuple
) -> str | None:
    config = snapshots.config_of(thread, SERVER)
    opened = registry.open(graph_id, saver=saver, store=InMemoryStore(), config=config, purpose="threads.read")
    try:
        async with opened as graph:
            return await _obstacle_in(registry, graph, graph, saver, saved)
    except DatabaseError:
        raise
    except Exception as error:
        return f"its state cannot be read. {describe_failure(error)}"


async def _obstacle_in(
    registry: Registry, root: Graph, graph: Graph, saver: SqlSaver, saved: CheckpointTuple
) -> str | None:
    if saved.unloadable:
        return f"its state holds {', '.join(saved.unloadable)}, which cannot be rebuilt."
    if registry.is_native(root) == ("channel_versions" in saved.checkpoint):
        return "it was paused on the other engine."
    where = saved.config["configurable"]
    if missing := registry.missing_nodes(graph, saved):
        path = "".join(f"{part.partition(':')[0]}|" for part in where["checkpoint_ns"].split("|") if part)
        return f"it is waiting in {', '.join(repr(path + name) for name in missing)}, which the graph no longer has."
    if not (inner := {name: subgraph async for name, subgraph in graph.aget_subgraphs()}):
        return None
    for task in (await root.aget_state(snapshots.address(where["thread_id"], where["checkpoint_ns"]))).tasks:
        nested = isinstance(task.state, dict) and task.result is None and await saver.aget_tuple(task.state)
        if nested and (reason := await _obstacle_in(registry, root, inner[task.name], saver, nested)):
            return reason
    return None
