"""Fills the holes in stored events from the checkpoints that they refer to."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from itertools import groupby
from typing import Any

from stepwell.checkpoint.base import CheckpointTuple
from stepwell.checkpoint.frames import Frame, spell
from stepwell.checkpoint.unpacking import Unpacker
from stepwell.engine.pregel import Pregel
from stepwell.registry.protocol import Graph
from stepwell.runs import queries, snapshots, wire
from stepwell.runs.access import Caller
from stepwell.runs.errors import NotFound
from stepwell.runs.events import PAGE_BYTES, Reference, fill
from stepwell.runs.reading import patiently
from stepwell.runs.services import Services

MOST_AT_ONCE = 128
Holed = tuple[bytes, Reference]


class Recall:
    """For one reader. It loads many checkpoints a query, and fewer as it finds that they are large."""

    def __init__(self, services: Services, caller: Caller, thread_id: str) -> None:
        self._services, self._caller, self._thread_id = services, caller, thread_id
        self._at_once = 4

    async def filled(self, wanted: Sequence[Holed]) -> AsyncGenerator[bytes | None]:
        """Each one's data in turn, or None if its checkpoint has been rolled back or pruned."""
        for _, group in groupby(wanted, lambda each: (each[1].graph_id, each[1].checkpoint_ns)):
            rest = list(group)
            while rest:
                page, rest = rest[: self._at_once], rest[self._at_once :]
                found = await patiently(partial(self._page, page))
                largest = max(len(data or b" ") for data in found)
                self._at_once = max(1, min(PAGE_BYTES // largest, self._at_once * 4, MOST_AT_ONCE))
                for data in found:
                    yield data

    async def _page(self, page: Sequence[Holed]) -> list[bytes | None]:
        services, first = self._services, page[0][1]
        ids = sorted({reference.checkpoint_id for _, reference in page})
        thread = await services.database.read(queries.thread, self._thread_id)
        found = await services.saver.aget_many(self._thread_id, first.checkpoint_ns, ids)
        frames = {saved.checkpoint["id"]: saved.frame for saved in found}
        named = {ref.checkpoint_id for _, ref in page if not all(isinstance(filler, list) for _, filler in ref.holes)}
        states: dict[str, dict[str | None, Any]] = {}
        if thread and (found := [saved for saved in found if saved.checkpoint["id"] in named]):
            config, graph = snapshots.config_of(thread, self._caller), None
            async with AsyncExitStack() as stack:
                with suppress(NotFound):  # It is no longer served.
                    opening = services.open_graph(first.graph_id, "threads.read", config, user=self._caller.user)
                    graph = await stack.enter_async_context(opening)
                for saved in found:
                    states[saved.checkpoint["id"]] = await _values(graph, saved, first.checkpoint_ns)
        return [
            _fill(data, ref, states.get(ref.checkpoint_id, {}), frames.get(ref.checkpoint_id)) for data, ref in page
        ]


async def _values(graph: Graph | None, saved: CheckpointTuple, ns: str) -> dict[str | None, Any]:
    """A checkpoint's values by key, with the whole state under None."""
    raw = whole = snapshots.raw_values(saved)
    # A graph that a node calls cannot be found from the root, and its stored values have to serve.
    with suppress(LookupError, ValueError):
        if isinstance(graph, Pregel):
            whole = graph.values_of(saved)
        elif graph:
            whole = (await graph.aget_state(saved.config)).values
    members: dict[Any, Any] = {**raw, **whole} if isinstance(whole, dict) else raw
    return {**members, None: snapshots.output_of(graph, whole) if graph and not ns else whole}


def _fill(data: bytes, reference: Reference, values: dict[str | None, Any], frame: Frame | None) -> bytes | None:
    fillings = []
    for _, filler in reference.holes:
        if isinstance(filler, list) and frame:
            fillings.append(wire.dumps(Unpacker().unpack(spell(filler, frame))))
        elif not isinstance(filler, list) and filler in values:
            fillings.append(wire.dumps(values[filler]))
        else:
            return None
    return fill(data, reference, fillings)
