"""Commands on their way into LangGraph's engine, and what it reports on the way out."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from langgraph import errors as their_errors
from langgraph import types as theirs
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel

from stepwell import errors
from stepwell.constants import MISSING
from stepwell.types import Command, Interrupt, PregelTask, Send, StateSnapshot

ADDRESS = ("thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map")

type AnyPregel = Pregel[Any, Any, Any, Any]


def with_saver(pregel: AnyPregel, saver: BaseCheckpointSaver[Any]) -> AnyPregel:
    twin = copy.copy(pregel)
    twin.checkpointer = saver
    return twin


def without_validation(pregel: AnyPregel) -> AnyPregel:
    """To list a pending task LangGraph builds its input, so one invalid value would hide a state and bar its repair."""
    twin = copy.copy(pregel)
    twin.nodes = dict(pregel.nodes)
    for name, node in pregel.nodes.items():
        if node.mapper or node.subgraphs:
            node = twin.nodes[name] = copy.copy(node)
            node.mapper = None
            node.subgraphs = [without_validation(g) if isinstance(g, Pregel) else g for g in node.subgraphs]
    return twin


def their_input(given: Any) -> Any:
    if not isinstance(given, Command):
        return given
    goto = [theirs.Send(to.node, to.arg) if isinstance(to, Send) else to for to in targets_of(given)]
    resume = None if given.resume is MISSING else given.resume
    return theirs.Command(update=update_pairs(given) or None, resume=resume, goto=goto)


def targets_of(command: Command[Any]) -> list[Any]:
    return [command.goto] if isinstance(command.goto, str | Send) else list(command.goto)


def update_pairs(command: Command[Any]) -> list[tuple[str, Any]]:
    """Over HTTP an update is an object, or pairs that have become lists."""
    pairs = command.update.items() if isinstance(command.update, Mapping) else command.update or ()
    return [(key, value) for key, value in pairs]


def our_interrupts(asked: Iterable[Any]) -> tuple[Interrupt, ...]:
    return tuple(Interrupt(each.value, each.id, response_schema=each.response_schema) for each in asked)


def our_snapshot(state: theirs.StateSnapshot) -> StateSnapshot:
    tasks = tuple(
        PregelTask._make(task)._replace(
            interrupts=our_interrupts(task.interrupts),
            state=our_snapshot(task.state) if isinstance(task.state, theirs.StateSnapshot) else task.state,
        )
        for task in state.tasks
    )
    snapshot = StateSnapshot._make(state)
    return snapshot._replace(tasks=tasks, interrupts=our_interrupts(state.interrupts))


def address_of(config: Any) -> Any:
    """Only the keys that say which checkpoint is meant. The rest of a run's config may be secret."""
    return config and {"configurable": {k: v for k, v in config["configurable"].items() if k in ADDRESS}}


@contextmanager
def our_errors() -> Iterator[None]:
    """The errors that the server acts on."""
    try:
        yield
    except their_errors.GraphDrained as error:
        raise errors.GraphDrained(error.reason) from error
    except their_errors.InvalidUpdateError as error:
        raise errors.InvalidUpdateError(*error.args) from error
