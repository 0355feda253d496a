"""The values that graphs and their callers exchange."""

import pickle
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import timedelta
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    NotRequired,
    TypedDict,
    overload,
)

from langchain_core.messages import AnyMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.runnables import RunnableConfig
from pydantic import TypeAdapter

from stepwell.config import current_scope
from stepwell.constants import MISSING

if TYPE_CHECKING:
    from stepwell.checkpoint.base import BaseCheckpointSaver


All = Literal["*"]
type Checkpointer = BaseCheckpointSaver | bool | None
"""A saver; or, for a subgraph, None to use its parent's, True to also remember between calls, False to save nothing."""
Durability = Literal["sync", "async", "exit"]
StreamMode = Literal["values", "updates", "messages", "custom", "tasks", "checkpoints", "debug", "tools"]
StreamWriter = Callable[[Any], None]


def default_retry_on(error: Exception) -> bool:
    """Retry what may pass by itself: lost connections, HTTP 5xx and anything not known to be a bug."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(status, int) and type(error).__module__.partition(".")[0] in ("httpx", "requests"):
        return status >= 500
    bugs = (ValueError, TypeError, ArithmeticError, ImportError, LookupError, NameError, SyntaxError, RuntimeError)
    lasting = (*bugs, ReferenceError, StopIteration, StopAsyncIteration, OSError)
    return isinstance(error, ConnectionError) or not isinstance(error, lasting)


class RetryPolicy(NamedTuple):
    initial_interval: float = 0.5
    backoff_factor: float = 2.0
    max_interval: float = 128.0
    max_attempts: int = 3
    """Counts the first attempt."""
    jitter: bool = True
    """Adds up to a second to each wait."""
    retry_on: type[Exception] | Sequence[type[Exception]] | Callable[[Exception], bool] = default_retry_on


@dataclass(frozen=True, slots=True, kw_only=True)
class TimeoutPolicy:
    """Limits on one attempt at an async node."""

    run_timeout: float | timedelta | None = None
    idle_timeout: float | timedelta | None = None
    refresh_on: Literal["auto", "heartbeat"] = "auto"
    """What resets the idle clock: only `runtime.heartbeat()`, or also stream chunks and model or tool activity."""

    def __post_init__(self) -> None:
        limits = [limit for limit in self.seconds() if limit is not None]
        if not limits or min(limits) <= 0:
            raise ValueError("A timeout needs a run_timeout or an idle_timeout, greater than 0.")
        if self.refresh_on not in ("auto", "heartbeat"):
            raise ValueError(f"refresh_on must be 'auto' or 'heartbeat', not {self.refresh_on!r}.")

    def seconds(self) -> list[float | None]:
        """The run limit and the idle limit."""
        return [t.total_seconds() if isinstance(t, timedelta) else t for t in (self.run_timeout, self.idle_timeout)]

    @classmethod
    def coerce(cls, timeout: float | timedelta | TimeoutPolicy | None) -> TimeoutPolicy | None:
        return timeout if timeout is None or isinstance(timeout, TimeoutPolicy) else cls(run_timeout=timeout)


def default_cache_key(*args: Any, **kwargs: Any) -> bytes:
    """The arguments as bytes, whatever the order of their dict keys. The bytes are hashed, never loaded."""

    def ordered(value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict, sorted(((key, ordered(item)) for key, item in value.items()), key=lambda pair: repr(pair[0]))
        if isinstance(value, list | tuple):
            return type(value).__name__, [ordered(item) for item in value]
        if isinstance(value, set | frozenset):
            return set, sorted(map(repr, value))
        if hasattr(value, "__dict__") and not callable(value):
            return type(value).__qualname__, ordered(vars(value))
        return pickle.dumps(value)

    return repr(ordered((args, kwargs))).encode()


@dataclass(frozen=True, slots=True, kw_only=True)
class CachePolicy:
    key_func: Callable[..., str | bytes] = default_cache_key
    ttl: int | None = None
    """Seconds. None keeps an entry for ever."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TracePolicy:
    """Changes what callbacks and traces are shown of a node. The node itself is unaffected."""

    process_inputs: Callable[[Any], Any] | None = None
    process_outputs: Callable[[Any], Any] | None = None


def omit_payload(_value: Any) -> dict[str, Any]:
    """A `TracePolicy` processor that shows nothing."""
    return {}


@dataclass(slots=True, unsafe_hash=True)
class Send:
    """Runs `node` in the next step, with `arg` in place of the state."""

    node: str
    arg: Any
    timeout: float | timedelta | TimeoutPolicy | None = field(default=None, kw_only=True, repr=False)


@dataclass(frozen=True, kw_only=True, repr=False)
class Command[N: Hashable = Any](ToolOutputMixin):
    """From a node: update the state and choose what runs next. As input: also answer a paused thread."""

    PARENT: ClassVar[Literal["__parent__"]] = "__parent__"

    graph: str | None = None
    update: Any = None
    resume: Any = MISSING
    """Any value, `None` too, or a dict from interrupt ids to values."""
    goto: Send | Sequence[Send | N] | N = ()

    def __repr__(self) -> str:
        given = (f"{f.name}={value!r}" for f in fields(self) if (value := getattr(self, f.name)) is not f.default)
        return f"Command({', '.join(given)})"


@dataclass(slots=True)
class Overwrite:
    """Replaces the value of a reducer key, and beats every other write of its step."""

    value: Any
    type: Literal["__overwrite__"] = "__overwrite__"


@dataclass(slots=True)
class Interrupt:
    """A question that a run is paused on."""

    value: Any
    id: str = "placeholder-id"
    response_schema: dict[str, Any] | None = field(default=None, kw_only=True)


@overload
def interrupt[T](value: Any, *, response_schema: type[T]) -> T: ...
@overload
def interrupt(value: Any, *, response_schema: Any = None) -> Any: ...
def interrupt(value: Any, *, response_schema: Any = None) -> Any:
    """Pause the run with a question. On `Command(resume=...)` the node starts again, and this returns the answer.

    A type given as `response_schema` is published and enforced; a dict of JSON Schema is only published.
    """
    if response_schema is None or isinstance(response_schema, dict):
        return current_scope().ask(value, lambda answer: answer, response_schema)
    return current_scope().ask(value, TypeAdapter(response_schema).validate_python, response_schema)


class StateUpdate(NamedTuple):
    values: Any
    as_node: str | None = None
    task_id: str | None = None


class PregelTask(NamedTuple):
    id: str
    name: str
    path: tuple[Any, ...]
    error: Any = None
    interrupts: tuple[Interrupt, ...] = ()
    state: RunnableConfig | StateSnapshot | None = None
    result: Any = None


class StateSnapshot(NamedTuple):
    """A thread at one checkpoint. `next` and `tasks` describe the step after it."""

    values: Any
    next: tuple[str, ...]
    config: RunnableConfig
    metadata: dict[str, Any] | None
    created_at: str | None
    parent_config: RunnableConfig | None
    tasks: tuple[PregelTask, ...]
    interrupts: tuple[Interrupt, ...]


@dataclass(frozen=True)
class GraphOutput[T = Any]:
    """What `invoke(version="v2")` returns."""

    value: T
    interrupts: tuple[Interrupt, ...] = ()


class TaskPayload(TypedDict):
    id: str
    name: str
    input: Any
    triggers: tuple[str, ...]
    metadata: NotRequired[dict[str, Any]]


class TaskResultPayload(TypedDict):
    id: str
    name: str
    error: Any
    result: dict[str, Any]
    interrupts: list[dict[str, Any]]


class CheckpointPayload[T = Any](TypedDict):
    config: RunnableConfig
    parent_config: RunnableConfig | None
    values: T
    metadata: dict[str, Any]
    next: list[str]
    tasks: list[dict[str, Any]]


class DebugPayload(TypedDict):
    step: int
    timestamp: str
    type: Literal["checkpoint", "task", "task_result"]
    payload: Any


class _Part(TypedDict):
    ns: tuple[str, ...]


class ValuesStreamPart[T = Any](_Part):
    type: Literal["values"]
    data: T
    interrupts: tuple[Interrupt, ...]


class UpdatesStreamPart(_Part):
    type: Literal["updates"]
    data: dict[str, Any]


class MessagesStreamPart(_Part):
    type: Literal["messages"]
    data: tuple[AnyMessage, dict[str, Any]]


class CustomStreamPart(_Part):
    type: Literal["custom"]
    data: Any


class TasksStreamPart(_Part):
    type: Literal["tasks"]
    data: TaskPayload | TaskResultPayload


class CheckpointStreamPart[T = Any](_Part):
    type: Literal["checkpoints"]
    data: CheckpointPayload[T]


class DebugStreamPart(_Part):
    type: Literal["debug"]
    data: DebugPayload


class ToolsStreamPart(_Part):
    type: Literal["tools"]
    data: dict[str, Any]


type StreamPart[T = Any] = (
    ValuesStreamPart[T]
    | UpdatesStreamPart
    | MessagesStreamPart
    | CustomStreamPart
    | TasksStreamPart
    | CheckpointStreamPart[T]
    | DebugStreamPart
    | ToolsStreamPart
)
"""A chunk of `stream(version="v2")`. Testing its `type` narrows its `data`."""
