"""What the server needs of a graph, whichever engine runs it."""

import logging
from collections.abc import AsyncIterator, Sequence
from typing import Any, Protocol

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.graph import Graph as Drawing

from stepwell.engine.host import Host, RunResult
from stepwell.runtime import RunControl
from stepwell.types import All, Durability, StateSnapshot, StateUpdate, StreamMode

log = logging.getLogger(__name__)


class Graph(Protocol):
    @property
    def config(self) -> RunnableConfig | None: ...

    @property
    def output_channels(self) -> str | Sequence[str]:
        """The keys of the output schema, or the one key that is the whole output."""

    async def arun(
        self,
        input: Any,
        config: RunnableConfig,
        *,
        host: Host,
        context: Any = None,
        stream_mode: Sequence[StreamMode] = (),
        subgraphs: bool = False,
        durability: Durability | None = None,
        control: RunControl | None = None,
        interrupt_before: All | Sequence[str] | None = None,
        interrupt_after: All | Sequence[str] | None = None,
    ) -> RunResult: ...

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot: ...

    def aget_state_history(
        self,
        config: RunnableConfig,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[StateSnapshot]: ...

    async def aupdate_state(
        self, config: RunnableConfig, values: Any, as_node: str | None = None, task_id: str | None = None
    ) -> RunnableConfig: ...

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig: ...

    async def aget_graph(self, config: RunnableConfig | None = None, *, xray: int | bool = False) -> Drawing: ...

    def aget_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> AsyncIterator[tuple[str, Graph]]: ...

    def get_input_jsonschema(self) -> dict[str, Any]: ...

    def get_output_jsonschema(self) -> dict[str, Any]: ...

    def get_state_jsonschema(self) -> dict[str, Any]: ...

    def get_context_jsonschema(self) -> dict[str, Any] | None: ...


def schemas(graph: Graph) -> dict[str, dict[str, Any] | None]:
    """The five schemas that clients ask for. `context` and `configurable` mirror each other, so they share one."""
    found = {f"{kind}_schema": _schema(graph, kind) for kind in ("input", "output", "state", "context")}
    return found | {"config_schema": found["context_schema"]}


def _schema(graph: Graph, kind: str) -> dict[str, Any] | None:
    try:
        schema: dict[str, Any] | None = getattr(graph, f"get_{kind}_jsonschema")()
    except Exception as error:  # A graph's types are free to be ones that JSON Schema cannot describe.
        log.debug("The graph has no %s schema: %r", kind, error)
        return None
    return schema
