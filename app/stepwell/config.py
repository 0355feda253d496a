"""What code inside a node can ask for, at any call depth."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Final, cast

from langchain_core.runnables.config import RunnableConfig, var_child_runnable_config

from stepwell.constants import CONF
lazy from stepwell.types import StreamWriter

if TYPE_CHECKING:
    from stepwell.runtime import Runtime
    from stepwell.store.base import BaseStore

__all__ = ["get_config", "get_store", "get_stream_writer", "is_secret"]


SCOPE: Final = "__stepwell_scope"
"""The `configurable` key that leads from a node's config back to its task."""


class TaskScope(ABC):
    """A running task."""

    @property
    @abstractmethod
    def config(self) -> RunnableConfig: ...

    @property
    @abstractmethod
    def runtime(self) -> Runtime[Any]: ...

    @abstractmethod
    def write(self, chunk: Any) -> None:
        """Send a chunk to the `custom` stream."""

    @abstractmethod
    def ask[T](self, value: Any, check: Callable[[Any], T], response_schema: Any) -> T:
        """Return the checked answer to the task's next question, or pause."""

    def __deepcopy__(self, memo: object) -> TaskScope:
        return self


class LazyConfig(Mapping[str, Any]):
    """Stands in for a task's config in langchain-core's context variable, until a model or a tool reads it."""

    __slots__ = ("scope",)

    def __init__(self, scope: TaskScope) -> None:
        self.scope = scope

    def __getitem__(self, key: str) -> Any:
        return cast("dict[str, Any]", self.scope.config)[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.scope.config)

    def __len__(self) -> int:
        return len(self.scope.config)

    def __bool__(self) -> bool:
        return True

    def copy(self) -> RunnableConfig:
        return self.scope.config.copy()


def find_scope() -> TaskScope | None:
    config: Any = var_child_runnable_config.get()
    if type(config) is LazyConfig:
        return config.scope
    return cast("TaskScope | None", config.get(CONF, {}).get(SCOPE)) if config else None


def current_scope() -> TaskScope:
    scope = find_scope()
    if scope is None:
        raise RuntimeError("This function works only inside a node, task or tool of a running graph.")
    return scope


def get_config() -> RunnableConfig:
    """The config of the running node, or of the Runnable that it is calling."""
    config = var_child_runnable_config.get()
    return config if isinstance(config, dict) else current_scope().config


def get_store() -> "BaseStore":  # noqa: UP037 - or `inspect.signature` would raise
    """The store that the graph was compiled with. Without one it is `None`."""
    return cast("BaseStore", current_scope().runtime.store)


def get_stream_writer() -> StreamWriter:
    """A function that sends its argument to the `custom` stream."""
    return current_scope().write


def is_secret(name: str) -> bool:
    """Whether a `configurable` key's name says that its value must not be stored or shown."""
    return name.lower().endswith(("key", "token", "secret", "password"))
