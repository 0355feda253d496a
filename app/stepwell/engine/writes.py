"""Turns what a node returns, or a caller passes in, into writes and routes."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from pydantic import BaseModel

from stepwell.channels.binop import replacement
from stepwell.channels.messages import as_messages, input_message_id
from stepwell.constants import INTERRUPT, MISSING
from stepwell.engine.program import Program, Target
from stepwell.engine.state import Layout, Write
from stepwell.errors import InvalidUpdateError, ParentCommand
from stepwell.types import Command, Overwrite, Send

logger = logging.getLogger("stepwell.engine")


def effects_of(result: Any, program: Program, name: str) -> tuple[list[Write], Sequence[Target]]:
    """The writes and the `goto` targets in what node `name` returned."""
    layout = program.layout
    if type(result) is dict and program.root is None:
        if layout.plain.issuperset(result):
            return [*result.items()], ()
        return _known(result.items(), layout), ()
    several = isinstance(result, list | tuple) and any(isinstance(item, Command) for item in result)
    writes: list[Write] = []
    goto: list[Target] = []
    for item in result if several else [result]:
        if isinstance(item, Send):
            goto += program.check_targets([item], f"Node {name!r}")
        elif not isinstance(item, Command):
            writes += _known(_pairs(item, program, f"Node {name!r} returned"), layout)
        elif item.graph == Command.PARENT:
            raise ParentCommand(item)
        else:
            writes += command_writes(item, program)
            goto += program.check_targets(targets_of(item.goto), f"A Command from node {name!r}")
    return writes, goto


def targets_of(choice: Any) -> Sequence[Any]:
    return [*choice] if isinstance(choice, list | tuple | set | frozenset) else [choice]


def command_writes(command: Command[Any], program: Program, run_id: Any = None) -> list[Write]:
    update = command.update
    if command.graph is not None:
        raise InvalidUpdateError(f"Command(graph={command.graph!r}) names no graph that can be reached from here.")
    if isinstance(update, list | tuple) and all(
        isinstance(pair, tuple | list) and len(pair) == 2 and program.root in (None, pair[0]) for pair in update
    ):
        return _known(update, program.layout, run_id)
    return _known(_pairs(update, program, "A Command's update is"), program.layout, run_id)


def input_writes(value: Any, program: Program, run_id: Any = None) -> list[Write]:
    view = program.input
    if view.root is not None:
        return _known([(view.root, value)], program.layout, run_id)
    pairs = value.items() if type(value) is dict else _pairs(value, program, "The input is", is_input=True)
    return _known(pairs if view.whole else [pair for pair in pairs if pair[0] in view.keys], program.layout, run_id)


def _pairs(update: Any, program: Program, subject: str, is_input: bool = False) -> Iterable[Write]:
    if update is None:
        return ()
    if program.root is not None:
        return [(program.root, update)]
    if isinstance(update, Mapping):
        return update.items()
    if isinstance(update, BaseModel):
        return _model_pairs(update, program.layout)
    _refuse_foreign(update, subject)
    if dataclasses.is_dataclass(update) and not isinstance(update, type):
        return [(member.name, getattr(update, member.name)) for member in dataclasses.fields(update)]
    advice = "" if is_input else ", a Command or None"
    raise InvalidUpdateError(f"{subject} {update!r:.200}. Expected dict, an instance of the state schema{advice}.")


def _refuse_foreign(value: Any, subject: str) -> None:
    """A Command or a pause of LangGraph's would otherwise pass for unknown keys, and be dropped."""
    if type(value).__module__.startswith("langgraph."):
        raise InvalidUpdateError(f"{subject} LangGraph's {type(value).__name__}. Import from stepwell throughout.")


def _model_pairs(model: BaseModel, layout: Layout) -> Iterable[Write]:
    for key, info in type(model).model_fields.items():
        value = getattr(model, key, MISSING)
        if key not in model.model_fields_set:
            if value is MISSING or (value is None and info.default is None):
                continue
            if key in layout.reducers and value == info.get_default(
                call_default_factory=True, validated_data=vars(model)
            ):
                continue
        if key not in layout.managed:
            yield key, value


def _known(pairs: Iterable[Write], layout: Layout, run_id: Any = None) -> list[Write]:
    """The writes to keys that the graph has, with messages converted so that streams and savers see their ids."""
    writes = []
    for key, value in pairs:
        if key in layout.messages:
            writes.append((key, _messages(value, key, run_id)))
        elif key in layout.channels:
            writes.append((key, value))
        elif key in layout.managed:
            logger.warning("Ignored a write to %r, which the engine manages.", key)
        elif key == INTERRUPT and isinstance(value, list) and value:
            _refuse_foreign(value[0], "The update holds")
    return writes


def _messages(write: Any, key: str, run_id: Any) -> Any:
    try:
        id_at = partial(input_message_id, run_id, key) if run_id else None
        if type(write) is list:
            return as_messages(write, id_at)
        if (whole := replacement(write)) is not MISSING:
            return Overwrite(as_messages(whole, id_at)) if isinstance(whole, list) else write
        if write is None:
            raise ValueError("Expected a message or a list of messages, not None.")
        messages = as_messages(write, id_at)
        return messages if isinstance(write, list) else messages[0]
    except Exception as error:
        error.add_note(f"While reading the messages for state key {key!r}")
        raise


def as_update(writes: Sequence[Write], root: str | None) -> Any:
    """Writes as the `updates` stream shows them."""
    if root is not None:
        return next((value for key, value in writes if key == root), None)
    update = dict(writes)
    return (update or None) if len(update) == len(writes) else [{key: value} for key, value in writes]


def as_result(writes: Sequence[Write], root: str | None) -> Any:
    """Writes as a task's `result` shows them."""
    if root is not None:
        return as_update(writes, root)
    grouped: dict[str, list[Any]] = {}
    for key, value in writes:
        grouped.setdefault(key, []).append(value)
    return {key: values[0] if len(values) == 1 else {"$writes": values} for key, values in grouped.items()}
