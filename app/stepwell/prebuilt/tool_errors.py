"""Which tool failures go back to the model, and in what words."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import ToolException
from pydantic import ValidationError

from stepwell.errors import GraphBubbleUp, is_invalid_resume
from stepwell.hints import alternatives

ErrorHandling = bool | str | Callable[..., str] | type[Exception] | tuple[type[Exception], ...]


class ToolInvocationError(ToolException):
    """The model called a tool with arguments that do not fit its schema."""

    def __init__(
        self,
        tool_name: str,
        source: ValidationError,
        tool_kwargs: dict[str, Any],
        filtered_errors: Iterable[Mapping[str, Any]] | None = None,
    ) -> None:
        self.tool_name = tool_name
        self.source = source
        self.tool_kwargs = tool_kwargs
        self.filtered_errors = filtered_errors
        # Only the place and the reason: Pydantic's own text quotes the input, injected state included.
        problems = "; ".join(
            f"{'.'.join(map(str, error['loc'])) or 'arguments'}: {error['msg']}"
            for error in filtered_errors or source.errors()
        )
        self.message = f"Error: invalid arguments for {tool_name} ({problems}). Correct them and call it again."
        super().__init__(self.message)


def is_failure(error: Exception) -> bool:
    """A pause, a Command for the parent and a refused answer travel as exceptions too, and must not be handled."""
    return not (isinstance(error, GraphBubbleUp) or is_invalid_resume(error))


def report_invalid_arguments(error: ToolInvocationError) -> str:
    return error.message


class ErrorPolicy:
    """One reading of every form that `handle_tool_errors` and `handle_errors` may take."""

    def __init__(self, handling: ErrorHandling) -> None:
        self.catches: tuple[type[Exception], ...] = (Exception,) if handling is not False else ()
        self.describe: Callable[[Exception], str] = _describe
        if isinstance(handling, str):
            self.describe = lambda _: handling
        elif isinstance(handling, type):
            self.catches = (handling,)
        elif isinstance(handling, tuple):
            self.catches = handling
        elif callable(handling):
            self.catches, self.describe = _annotated_errors(handling), handling
        elif not isinstance(handling, bool):
            raise ValueError(f"Error handling takes a bool, a message, exception classes or a function: {handling!r}.")
        if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in self.catches):
            raise ValueError(f"Only exception classes can be handled, not {self.catches!r}.")


def _describe(error: Exception) -> str:
    if isinstance(error, ToolInvocationError):
        return error.message
    return f"Error: {type(error).__name__}: {error}\nCorrect the call and try again."


def _annotated_errors(handler: Callable[..., str]) -> tuple[type[Exception], ...]:
    """A handler is given the exceptions that its first parameter is annotated with."""
    first = next(iter(inspect.signature(handler, eval_str=True).parameters.values()), None)
    if first is None or first.annotation in (first.empty, Any, object, BaseException):
        return (Exception,)
    return tuple(alternatives(first.annotation))


def error_reply(call: Mapping[str, Any] | ToolCall, content: Any) -> ToolMessage:
    return ToolMessage(content, name=call["name"], tool_call_id=call["id"], status="error")
