"""What a client can do with a thread's state: read it, read its history, and edit it."""

import logging
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from typing import NamedTuple

from langchain_core.runnables import RunnableConfig

from stepwell.checkpoint.base import CheckpointTuple
from stepwell.checkpoint.rows import Row
from stepwell.registry.protocol import Graph
from stepwell.runs import lifecycle, snapshots
from stepwell.runs.access import Caller
from stepwell.runs.book import Page
from stepwell.runs.errors import Conflict, NotFound, Refusal, StaleAnswer, Unusable
from stepwell.runs.feed import record_edit
from stepwell.runs.lifecycle import Standing
from stepwell.runs.records import Json, Thread
from stepwell.runs.saver import DraftSaver
from stepwell.runs.services import Services
from stepwell.runs.threads import Threads, graph_of, visible
from stepwell.types import StateSnapshot, StateUpdate

log = logging.getLogger(__name__)
EDIT_TRIES = 10


class Place(NamedTuple):
    """A checkpoint of a thread; by default the root graph's latest."""

    ns: str = ""
    checkpoint_id: str | None = None


class _Edit(NamedTuple):
    written: RunnableConfig
    rows: Sequence[Row]
    standing: Standing


class States:
    def __init__(self, services: Services, threads: Threads) -> None:
        self._services, self._threads = services, threads

    async def get(self, caller: Caller, thread_id: str, place: Place, *, subgraphs: bool) -> StateSnapshot | None:
        thread = await self._threads.find(caller, thread_id)
        if thread.checkpoint_id is None and place.checkpoint_id is None:
            return None
        config = snapshots.config_of(thread, caller, *place)
        try:
            async with self._open(caller, thread, config) as graph:
                state = await graph.aget_state(config, subgraphs=subgraphs)
        except (NotFound, Unusable) as problem:
            saved = await self._services.saver.aget_tuple(config)
            [state] = _as_stored([saved] if saved else [], thread, place, problem)
        if place.checkpoint_id and state.metadata is None:
            raise NotFound("Checkpoint", place.checkpoint_id)
        return state

    async def history(
        self, caller: Caller, thread_id: str, place: Place, limit: int, before: str | None, metadata: Json | None
    ) -> list[StateSnapshot]:
        thread = await self._threads.find(caller, thread_id)
        if thread.checkpoint_id is None:
            return []
        config = snapshots.config_of(thread, caller, *place)
        cursor = snapshots.address(thread_id, place.ns, before) if before else None
        # It is shown in each state's metadata, and stored in none.
        wanted = {key: value for key, value in (metadata or {}).items() if (key, value) != ("thread_id", thread_id)}
        options: Json = {"filter": wanted or None, "before": cursor, "limit": limit}
        try:
            async with self._open(caller, thread, config) as graph:
                return [state async for state in graph.aget_state_history(config, **options)]
        except (NotFound, Unusable) as problem:
            found = [saved async for saved in self._services.saver.alist(config, **options)]
            return _as_stored(found, thread, place, problem) if found or any(place) else []

    async def require(self, thread_id: str, place: Place) -> None:
        if place.checkpoint_id and not await self._services.saver.aget_tuple(snapshots.address(thread_id, *place)):
            raise NotFound("Checkpoint", place.checkpoint_id)

    async def require_latest(self, thread_id: str, place: Place) -> None:
        latest = await self._services.saver.aget_tuple(snapshots.address(thread_id, place.ns))
        if latest is None or latest.checkpoint["id"] != place.checkpoint_id:
            raise StaleAnswer.naming(place.checkpoint_id)

    async def update(self, caller: Caller, thread_id: str, place: Place, update: StateUpdate) -> RunnableConfig:
        """Reducers are users' code and may be slow, so they run outside the lock, and again if the thread moved."""
        for _ in range(EDIT_TRIES):
            thread = await self._threads.find(caller, thread_id, "update")
            if thread.status == "busy":
                raise Conflict("The thread has a run in progress. Wait for it or cancel it, then update the state.")
            await self.require(thread_id, place)
            edit = await self._edit(caller, thread, place, lambda graph, config: graph.aupdate_state(config, *update))
            if await self._services.ledger.change(thread_id, _Commit(thread, edit)):
                return edit.written
        raise Conflict("The thread keeps changing. Try again.")

    async def create_seeded(
        self, caller: Caller, draft: Thread, steps: Sequence[Sequence[StateUpdate]], *, reuse: bool
    ) -> Thread:
        # Under an id of its own, so that it cannot start from the state of a thread that has the wanted one.
        scratch = replace(draft, id=str(uuid.uuid4()))
        edit = await self._edit(caller, scratch, Place(), lambda graph, config: graph.abulk_update_state(config, steps))
        draft.graph_id = graph_of(draft)
        draft.checkpoint_id, draft.paused, draft.interrupts = edit.standing
        rows = [row._replace(thread_id=draft.id) for row in edit.rows]
        return await self._threads.create(caller, draft, fresh=False, reuse=reuse, rows=rows)

    def _open(self, caller: Caller, thread: Thread, config: RunnableConfig) -> AbstractAsyncContextManager[Graph]:
        return self._services.use_graph(graph_of(thread), "threads.read", config, user=caller.user)

    async def _edit(
        self,
        caller: Caller,
        thread: Thread,
        place: Place,
        apply: Callable[[Graph, RunnableConfig], Awaitable[RunnableConfig]],
    ) -> _Edit:
        config, saver = snapshots.config_of(thread, caller, *place), DraftSaver(self._services)
        async with self._services.use_graph(
            graph_of(thread), "threads.update", config, saver, user=caller.user
        ) as graph:
            written = await apply(graph, config)
            return _Edit(written, saver.rows, await snapshots.standing(graph, thread.id))


def _as_stored(found: list[CheckpointTuple], thread: Thread, place: Place, problem: Refusal) -> list[StateSnapshot]:
    """Whatever has become of its graph, a thread's data can be read."""
    if not found:
        raise NotFound("Checkpoint", place.checkpoint_id) if place.checkpoint_id else NotFound("Subgraph", place.ns)
    log.warning("Thread %s is shown as stored, because its graph cannot read it: %s", thread.id, problem)
    return [snapshots.raw_snapshot(saved, thread) for saved in found]


@dataclass(frozen=True, slots=True)
class _Commit:
    seen: Thread
    edit: _Edit

    def __call__(self, page: Page) -> bool:
        thread = visible(page.thread, page.id, frozenset())
        if page.unfinished or (thread.created_at, thread.epoch) != (self.seen.created_at, self.seen.epoch):
            return False
        thread.epoch += 1
        thread.graph_id, thread.error = graph_of(self.seen), None
        page.rows += self.edit.rows
        lifecycle.stand(page, thread, self.edit.standing)
        record_edit(page, thread)
        lifecycle.advance(page, thread)
        return True
