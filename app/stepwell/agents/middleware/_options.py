"""Constructor arguments that several kinds of middleware share."""

from collections.abc import Callable, Iterable
from typing import Any, get_args

from langchain_core.tools import BaseTool

from stepwell.prebuilt.tool_errors import is_failure

ErrorFilter = tuple[type[Exception], ...] | Callable[[Exception], bool]


def selects(error_filter: ErrorFilter, error: Exception) -> bool:
    if not is_failure(error):
        return False
    return isinstance(error, error_filter) if isinstance(error_filter, (tuple, type)) else error_filter(error)


def tool_names(tools: Iterable[BaseTool | str] | None) -> frozenset[str] | None:
    return None if tools is None else frozenset(tool if isinstance(tool, str) else tool.name for tool in tools)


def check_choice(name: str, value: Any, choices: Any) -> None:
    """`choices` is a `Literal`."""
    if value not in get_args(choices):
        raise ValueError(f"{name} must be one of {list(get_args(choices))}, not {value!r}.")


def check_not_negative(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and value < 0:
            raise ValueError(f"{name} must be >= 0, not {value}.")


def check_limits(thread_limit: int | None, run_limit: int | None) -> None:
    if thread_limit is None and run_limit is None:
        raise ValueError("At least one limit is needed: give thread_limit, run_limit or both.")
    check_not_negative(thread_limit=thread_limit, run_limit=run_limit)


def limits_reached(thread_count: int, run_count: int, thread_limit: int | None, run_limit: int | None) -> str:
    """Names the limits that allow no further call. Empty if there are none."""
    scopes = (("thread", thread_count, thread_limit), ("run", run_count, run_limit))
    return " and ".join(
        f"{scope} limit of {limit}" for scope, count, limit in scopes if limit is not None and count >= limit
    )
