"""The parts that every operation on threads and runs shares."""

import uuid
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import RunnableConfig

from stepwell.checkpoint.sql import SqlSaver
from stepwell.db import Database, DatabaseError
from stepwell.registry.factories import Purpose
from stepwell.registry.graphs import Registry
from stepwell.registry.project import Project
from stepwell.registry.protocol import Graph
from stepwell.registry.secrets import Redactor
from stepwell.runs import wire
from stepwell.runs.errors import Invalid, NotFound, Refusal, Unusable
from stepwell.runs.hub import Hub
from stepwell.runs.ledger import Ledger
from stepwell.runs.records import Json
from stepwell.runs.request import RunRequest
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
    _context_schemas: dict[str, Json | None] = field(default_factory=dict)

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

    @asynccontextmanager
    async def use_graph(
        self, graph_id: str, purpose: Purpose, config: RunnableConfig, saver: SqlSaver | None = None, **factory: Any
    ) -> AsyncIterator[Graph]:
        """For a request, outside any run: a failure of the project's own code is `Unusable`."""
        try:
            async with self.open_graph(graph_id, purpose, config, saver, **factory) as graph:
                yield graph
        except DatabaseError, Refusal:
            raise
        except Exception as error:
            message = "{error}: {message}".format_map(wire.describe(error))
            raise Unusable(Redactor([config], self.secret_keys).text(message)) from error

    def check_metadata(self, metadata: Json | None, name: str = "metadata") -> None:
        if metadata and len(wire.dumps(metadata)) > (limit := self.settings.max_metadata_bytes):
            raise Invalid(f"{name} is larger than {limit} bytes, the limit (max_metadata_bytes)")

    def default_limit(self, graph: Graph) -> tuple[int, str] | None:
        """The step limit of a run that names none, and its source. LangGraph's engine has a default of its own."""
        if limit := (graph.config or {}).get("recursion_limit"):
            return limit, "the graph"
        limits = self.project.recursion_limit
        if self.registry.is_native(graph) or "default" in limits.model_fields_set:
            return limits.default, "the server's default"
        return None

    def context_for(self, graph_id: str, graph: Graph, request: RunRequest) -> Any:
        """The keys that the graph declares. If it needs none of them, it gets its defaults."""
        if not isinstance(request.context, dict | None):
            return request.context
        if graph_id not in self._context_schemas or self.registry.is_factory(graph_id):
            self._context_schemas[graph_id] = schemas_of_context(graph)
        given = {**request.config.get("configurable", {}), **(request.context or {})}
        schema = self._context_schemas[graph_id]
        if not schema or "properties" not in schema:
            return given or None
        context = {key: value for key, value in given.items() if key in schema["properties"]}
        return context if context or not schema.get("required") else None


def schemas_of_context(graph: Graph) -> dict[str, Any] | None:
    try:
        return graph.get_context_jsonschema()
    except TypeError, RuntimeError:
        return None  # A context may hold types that JSON Schema cannot describe.
