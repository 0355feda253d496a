"""What a server asks of a run beyond the public API, through `CompiledStateGraph.arun`."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from stepwell.runtime import ServerInfo
from stepwell.types import Interrupt

Namespace = tuple[str, ...]


class Listener(Protocol):
    """Gets a run's stream as it happens, from whichever thread produced it. Nothing is buffered or copied."""

    def chunk(self, mode: str, ns: Namespace, data: Any) -> None:
        """A chunk of any mode but `values`."""

    def values(self, ns: Namespace, values: Any, interrupts: tuple[Interrupt, ...], checkpoint_id: str | None) -> None:
        """The whole state. `checkpoint_id` names a checkpoint already in the journal that holds exactly this."""


@dataclass(frozen=True, slots=True)
class Host:
    listener: Listener
    server_info: ServerInfo | None = None
    limit_source: str | None = None
    """Who set `recursion_limit`, such as "the request", for the error message."""
    limit_is_default: bool = False
    """Whether nobody asked for this limit, so that a subgraph with a limit of its own keeps it."""
    steps_used: int = 0
    """Steps that earlier attempts took from the root graph's budget."""
    max_tasks: int | None = None
    """The most tasks that one step may have."""
    secret_keys: frozenset[str] = frozenset()
    """`configurable` keys to keep out of metadata, beside those whose names give them away."""
    around_task: Callable[[str, Namespace, int], AbstractContextManager[object]] | None = None
    """Entered around each task, in its context, with the node, the namespace and the step."""
    on_checkpoint: Callable[[Namespace, str, Any], object] | None = None
    """Before a checkpoint is reported, given its values and the id of one in the journal that holds exactly those."""


class RunResult(NamedTuple):
    output: Any
    """What `invoke` returns, without `__interrupt__`."""
    next: tuple[str, ...]
    interrupts: Mapping[str, tuple[Interrupt, ...]]
    """The open questions, by the id of the root graph's task."""
