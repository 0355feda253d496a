"""What a graph raises."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal

from stepwell.types import Command, Interrupt


class ErrorCode(Enum):
    GRAPH_RECURSION_LIMIT = "GRAPH_RECURSION_LIMIT"
    INVALID_CONCURRENT_GRAPH_UPDATE = "INVALID_CONCURRENT_GRAPH_UPDATE"
    INVALID_GRAPH_NODE_RETURN_VALUE = "INVALID_GRAPH_NODE_RETURN_VALUE"
    MULTIPLE_SUBGRAPHS = "MULTIPLE_SUBGRAPHS"
    INVALID_CHAT_HISTORY = "INVALID_CHAT_HISTORY"


class GraphRecursionError(RecursionError):
    """The run took `recursion_limit` steps and has more to do. Its finished steps are saved."""


class InvalidUpdateError(Exception):
    """A node, an input or an edit asked for something that the graph cannot do."""


class UnknownNodeError(InvalidUpdateError, ValueError):
    """A route, an edit or a saved thread names a node that the graph does not have."""


class UnknownCheckpointError(ValueError):
    """The config names a checkpoint that the thread does not have."""


class EmptyInputError(Exception):
    """There is no input, and no saved run to continue."""


class EmptyChannelError(Exception):
    """A channel was read before it had a value."""


class TaskNotFound(Exception):
    """An edit names a task that is not pending."""


class UnknownInterruptError(Exception):
    """An answer does not match the open questions. Nothing was written."""

    def __init__(
        self,
        message: str,
        *,
        reason: Literal["not_pending", "empty_map", "ambiguous"] = "not_pending",
        interrupt_ids: Sequence[str] = (),
        pending_ids: Sequence[str] = (),
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.interrupt_ids = tuple(interrupt_ids)
        self.pending_ids = tuple(pending_ids)


class AmbiguousResumeError(UnknownInterruptError, RuntimeError):
    """A plain answer was given while several questions are open."""


class GraphBubbleUp(Exception):
    """Control flow, not failure: never retried, and never given to an error handler."""


class GraphInterrupt(GraphBubbleUp):
    """Carries a pause from `interrupt` to the root graph. Code that catches it must raise it again."""

    def __init__(self, interrupts: Sequence[Interrupt] = ()) -> None:
        super().__init__(interrupts)

    @property
    def interrupts(self) -> tuple[Interrupt, ...]:
        return tuple(self.args[0])


class NodeInterrupt(GraphInterrupt):
    """Raised by a node to pause without waiting for an answer."""

    def __init__(self, value: Any, id: str | None = None) -> None:
        super().__init__([Interrupt(value) if id is None else Interrupt(value, id)])


class ParentCommand(GraphBubbleUp):
    """Carries `Command(graph=Command.PARENT)` out of a subgraph."""

    def __init__(self, command: Command[Any]) -> None:
        super().__init__(command)


class GraphDrained(GraphBubbleUp):
    """The run stopped between steps because its `RunControl` asked. Input `None` continues it."""

    def __init__(self, reason: str = "shutdown") -> None:
        super().__init__(f"Graph drained: {reason}")
        self.reason = reason


@dataclass(frozen=True, slots=True)
class NodeError:
    """What an error handler is told."""

    node: str
    error: BaseException


class NodeCancelledError(Exception):
    """A node raised `CancelledError` although nobody cancelled the run."""

    def __init__(self, node: str, message: str | None = None) -> None:
        super().__init__(message or f"Node {node!r} raised CancelledError, but the run was not cancelled.")
        self.node = node


class NodeTimeoutError(Exception):
    """One attempt at a node ran, or stayed silent, for too long."""

    def __init__(
        self,
        node: str,
        elapsed: float,
        *,
        kind: Literal["run", "idle"],
        idle_timeout: float | None = None,
        run_timeout: float | None = None,
    ) -> None:
        self.node, self.elapsed, self.kind = node, elapsed, kind
        self.idle_timeout, self.run_timeout = idle_timeout, run_timeout
        self.timeout = run_timeout if kind == "run" else idle_timeout
        super().__init__(f"Node {node!r} exceeded its {kind} timeout of {self.timeout}s, after {elapsed:.3f}s.")


def mark_invalid_resume(error: BaseException) -> None:
    vars(error)["_rejected_answer"] = True


def is_invalid_resume(error: BaseException) -> bool:
    """Whether the error says that an answer was rejected, so that its question is still open."""
    return "_rejected_answer" in vars(error)
