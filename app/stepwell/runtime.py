"""What a node is told about the run it is part of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Protocol, Self, cast, runtime_checkable

from stepwell.config import current_scope

if TYPE_CHECKING:
    from stepwell.store.base import BaseStore
else:
    BaseStore = Any  # Pydantic resolves these annotations when a tool takes a Runtime.

__all__ = ["BaseUser", "ExecutionInfo", "RunControl", "Runtime", "ServerInfo", "get_runtime"]


@runtime_checkable
class BaseUser(Protocol):
    """Whoever the server's auth handler said made the request."""

    @property
    def identity(self) -> str: ...

    @property
    def display_name(self) -> str: ...

    @property
    def is_authenticated(self) -> bool: ...

    @property
    def permissions(self) -> Sequence[str]: ...


@dataclass(frozen=True, slots=True)
class ServerInfo:
    assistant_id: str
    graph_id: str
    user: BaseUser | None = None


@dataclass(frozen=True, slots=True)
class ExecutionInfo:
    checkpoint_id: str
    checkpoint_ns: str
    task_id: str
    thread_id: str | None = None
    run_id: str | None = None
    node_attempt: int = 1
    node_first_attempt_time: float | None = None

    def patch(self, **changes: Any) -> Self:
        return replace(self, **changes)


class RunControl:
    """Lets any thread ask a run to stop once its current step is saved."""

    __slots__ = ("drain_reason",)

    def __init__(self) -> None:
        self.drain_reason: str | None = None

    def request_drain(self, reason: str = "shutdown") -> None:
        self.drain_reason = reason

    @property
    def drain_requested(self) -> bool:
        return self.drain_reason is not None


def _ignore(*_: Any) -> None:
    """Stands in for the writer and the heartbeat outside a run."""


@dataclass(frozen=True, kw_only=True)
class Runtime[ContextT = None]:
    """Given to a node, router or handler that has a parameter named `runtime`."""

    context: ContextT = cast("Any", None)  # noqa: RUF009
    store: BaseStore | None = None
    stream_writer: Callable[[Any], None] = _ignore
    heartbeat: Callable[[], None] = _ignore
    """Resets the node's idle timeout."""
    previous: Any = None
    """What an entrypoint last saved on this thread."""
    execution_info: ExecutionInfo | None = None
    server_info: ServerInfo | None = None
    control: RunControl | None = None

    def override(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def merge(self, other: Runtime[ContextT]) -> Self:
        """A copy that takes whatever `other` has set."""
        given = {f.name: value for f in fields(other) if (value := getattr(other, f.name)) is not f.default}
        return replace(self, **given)

    @property
    def drain_requested(self) -> bool:
        return self.drain_reason is not None

    @property
    def drain_reason(self) -> str | None:
        return self.control.drain_reason if self.control else None


def get_runtime[ContextT](context_schema: type[ContextT] | None = None) -> Runtime[ContextT]:
    """The running node's `Runtime`. `context_schema` is there for the type checker."""
    return current_scope().runtime
