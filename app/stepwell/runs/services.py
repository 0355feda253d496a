"""The parts that every operation on threads and runs shares."""

import uuid
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import RunnableConfig

from stepwell.checkpoint.sql import SqlSaver
from stepwell.db import Database
from stepwell.registry.factories import Purpose
from stepwell.registry.graphs import Registry
from stepwell.registry.project import Project
from stepwell.registry.protocol import Graph
from stepwell.runs import wire
from stepwell.runs.errors import Invalid, NotFound
from stepwell.runs.hub import Hub
from stepwell.runs.ledger import Ledger
from stepwell.runs.records import Json
from stepwell.runs.showing import ShowingSaver
from stepwell.settings import Settings
from stepwell.store.base import BaseStore

ASSISTANTS = uuid.UUID("6ba7b821-9dad-11d1-80b4-00c04fd430c8")
"""The namespace that other servers of this protocol use too, so that clients' stored ids keep working."""


@dataclass(slots=True)
class Services:
    settings: Settings
    project: Project
    registry: Registry
    database: Database
    store: BaseStore
    ledger: Ledger
    hub: Hub
    saver: SqlSaver = field(init=False)
    """For reading. Whatever writes checkpoints does so through the ledger."""
    secret_keys: frozenset[str] = field(init=False)
    default_assistants: dict[str, str] = field(init=False)
    """Each graph's own assistant's id, by graph id."""
    _context_keys: dict[str, frozenset[str] | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.saver = ShowingSaver(self.database)
        self.secret_keys = frozenset([*self.project.secrets, "authorization", "proxy-authorization", "cookie"])
        self.default_assistants = {name: str(uuid.uuid5(ASSISTANTS, name)) for name in self.registry.descriptions}

    def assistant_id(self, name: str) -> str:
        """From an assistant's id, or a graph's."""
        try:
            return self.default_assistants.get(name) or str(uuid.UUID(name))
        except ValueError:
            graphs = ", ".join(self.default_assistants)
            raise Invalid(f"{name!r:.80} is neither an assistant's id nor one of the graphs: {graphs}") from None

    def open_graph(
        self, graph_id: str, purpose: Purpose, config: RunnableConfig, saver: SqlSaver | None = None, **factory: Any
    ) -> AbstractAsyncContextManager[Graph]:
        if graph_id not in self.registry.descriptions:
            raise NotFound("Graph", graph_id)
        saver = saver or self.saver
        return self.registry.open(graph_id, saver=saver, store=self.store, config=config, purpose=purpose, **factory)

    def check_metadata(self, metadata: Json) -> None:
        if metadata and len(wire.dumps(metadata)) > (limit := self.settings.max_metadata_bytes):
            raise Invalid(f"metadata is larger than {limit} bytes, the limit (max_metadata_bytes)")

    def default_limit(self, graph: Graph) -> tuple[int, str] | None:
        """The step limit of a run that names none, and its source. LangGraph's engine has a default of its own."""
        if limit := (graph.config or {}).get("recursion_limit"):
            return limit, "the graph"
        limits = self.project.recursion_limit
        if self.registry.is_native(graph) or "default" in limits.model_fields_set:
            return limits.default, "the server's default"
        return None

    def context_keys(self, graph_id: str, graph: Graph) -> frozenset[str] | None:
        if graph_id not in self._context_keys or self.registry.is_factory(graph_id):
            declared = (schemas_of_context(graph) or {}).get("properties")
            self._context_keys[graph_id] = frozenset(declared) if declared else None
        return self._context_keys[graph_id]


def schemas_of_context(graph: Graph) -> dict[str, Any] | None:
    try:
        return graph.get_context_jsonschema()
    except (TypeError, RuntimeError):
        return None  # A context may hold types that JSON Schema cannot describe.
