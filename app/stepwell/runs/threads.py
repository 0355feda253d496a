"""What a client can do with threads."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete

from stepwell.checkpoint import queries as checkpoints
from stepwell.checkpoint.rows import Row
from stepwell.db.schema.runs import events
from stepwell.runs import labels, lifecycle, queries, snapshots, thread_search, wire
from stepwell.runs.access import Caller, allowed
from stepwell.runs.book import Page
from stepwell.runs.errors import Conflict, NotFound, Unusable
from stepwell.runs.labels import Labels
from stepwell.runs.records import Json, Thread, TtlStrategy, now
from stepwell.runs.services import Services
from stepwell.runs.showing import SettledValues
from stepwell.runs.thread_search import SortOrder, ThreadFilter

SCAN_PAGE = 200


class Ttl(NamedTuple):
    minutes: float
    strategy: TtlStrategy


class Threads:
    def __init__(self, services: Services) -> None:
        self._services, self._ledger, self._database = services, services.ledger, services.database
        self._settled = SettledValues()

    async def find(self, caller: Caller, thread_id: str, action: str = "read", *, hidden: bool = False) -> Thread:
        """`hidden` lets the thread of a finished stateless run be found, for the sake of that run."""
        required = await caller.permit("threads", "read", {"thread_id": uuid.UUID(thread_id)})
        if action != "read":  # As well, or a project with no handler for this action would open it to everyone.
            required |= await caller.permit("threads", action, {"thread_id": uuid.UUID(thread_id), "metadata": {}})
        return visible(await self._database.read(queries.thread, thread_id), thread_id, required, hidden=hidden)

    async def draft(self, caller: Caller, thread_id: str, metadata: Json, ttl: Ttl | None = None) -> Thread:
        """A thread that the caller may create, not yet stored."""
        value = {"thread_id": uuid.UUID(thread_id), "metadata": metadata, "if_exists": "raise"}
        await caller.permit("threads", "create", value)
        self._services.check_metadata(metadata)
        at, default = now(), self._services.project.checkpointer.ttl
        if ttl is None and default.default_ttl is not None:
            ttl = Ttl(default.default_ttl, default.strategy)
        thread = Thread(thread_id, at, at, at, wire.plain(value["metadata"]))
        thread.ttl_minutes, thread.ttl_strategy = ttl or (None, None)
        return thread

    async def create(
        self, caller: Caller, draft: Thread, *, fresh: bool, reuse: bool, rows: Sequence[Row] = ()
    ) -> Thread:
        """`reuse` gives the thread that already has the id, if there is one. `rows` are its first checkpoints."""
        required = await caller.permit("threads", "read", {"thread_id": uuid.UUID(draft.id)}) if reuse else frozenset()

        def add(page: Page, _: object) -> Thread:
            if page.thread is None:
                page.thread = draft.copy()
                page.rows += rows
                lifecycle.advance(page, page.thread)
            elif not reuse or page.thread.hidden or not allowed(required, "thread", page.thread.metadata):
                raise Conflict(f"Thread {page.id!r} already exists")
            return page.thread.copy()

        return await self._ledger.change_with(draft.id, None, add, fresh=fresh, plain=True)

    async def update(self, caller: Caller, thread_id: str, metadata: Json, ttl: Ttl | None) -> Thread:
        value = {"thread_id": uuid.UUID(thread_id), "metadata": metadata}
        required = await caller.permit("threads", "update", value)

        def merge(page: Page) -> Thread:
            thread = visible(page.thread, page.id, required)
            merged = {**thread.metadata, **wire.plain(value["metadata"])}
            self._services.check_metadata(merged)
            thread.metadata = merged
            if ttl:
                thread.ttl_minutes, thread.ttl_strategy = ttl
            lifecycle.touch(page, thread)
            return thread.copy()

        return await self._ledger.change(thread_id, merge)

    async def delete(self, caller: Caller, thread_id: str, strategy: TtlStrategy = "delete") -> None:
        required = await caller.permit("threads", "delete", {"thread_id": uuid.UUID(thread_id)})
        await self._ledger.change(
            thread_id, lambda page: prune(page, visible(page.thread, page.id, required), strategy)
        )

    async def prune(self, caller: Caller, thread_ids: Sequence[str], strategy: TtlStrategy) -> int:
        """How many were pruned. One that is missing, or too busy to have its history cut, is passed over."""
        deletions = (self.delete(caller, thread_id, strategy) for thread_id in set(thread_ids))
        outcomes = await asyncio.gather(*deletions, return_exceptions=True)
        for outcome in outcomes:
            if outcome and not isinstance(outcome, NotFound | Conflict):
                raise outcome
        return outcomes.count(None)

    async def copy(self, caller: Caller, thread_id: str) -> Thread:
        source = await self.find(caller, thread_id)
        draft = await self.draft(caller, str(uuid.uuid4()), dict(source.metadata))
        kept = ("config", "assistant_id", "graph_id", "checkpoint_id", "paused", "interrupts", "error")

        def duplicate(page: Page, _: object) -> Thread:
            page.thread = replace(draft, **{name: getattr(source, name) for name in kept})
            page.extras.append(partial(checkpoints.copy_thread, source=thread_id, target=page.id))
            lifecycle.advance(page, page.thread)
            return page.thread.copy()

        copy = await self._ledger.change_with(draft.id, None, duplicate, fresh=True, plain=False)
        if source.status != "busy" and source == await self._database.read(queries.thread, thread_id):
            return copy
        # The source was moving, so its record may not describe the checkpoints that were copied.
        config = snapshots.config_of(copy, caller)
        async with self._services.open_graph(graph_of(copy), "threads.read", config, user=caller.user) as graph:
            standing = await snapshots.standing(graph, copy.id)

        def restate(page: Page) -> Thread:
            thread = visible(page.thread, page.id, frozenset())
            lifecycle.stand(page, thread, standing)
            lifecycle.advance(page, thread)
            return thread.copy()

        return await self._ledger.change(copy.id, restate)

    async def search(
        self, caller: Caller, query: Json, sort_by: str, order: SortOrder, limit: int, offset: int
    ) -> list[Thread]:
        """`query` has `metadata`, `values`, `status` and `ids`."""
        wanted = await self._filter(caller, {**query, "limit": limit, "offset": offset})
        if not query["values"]:
            return await self._database.read(thread_search.search_threads, wanted, sort_by, order, limit, offset)
        found = []
        async for thread in self._holding(caller, wanted, query["values"], sort_by, order):
            found.append(thread)
            if len(found) == offset + limit:
                break
        return found[offset:]

    async def count(self, caller: Caller, query: Json) -> int:
        wanted = await self._filter(caller, {**query, "limit": 0, "offset": 0})
        if not query["values"]:
            return await self._database.read(thread_search.count_threads, wanted)
        return sum([1 async for _ in self._holding(caller, wanted, query["values"], "created_at", "asc")])

    async def values(self, caller: Caller, threads: Sequence[Thread]) -> list[Any]:
        """The latest state of each, in a fixed number of queries."""
        known = [self._settled.get(thread) for thread in threads]
        pairs = list(zip(threads, known, strict=True))
        wanted = [thread.id for thread, values in pairs if thread.checkpoint_id and values is None]
        latest = await self._services.saver.aget_latest(wanted) if wanted else {}
        return [await self._values(caller, t, latest[t.id]) if t.id in latest else values for t, values in pairs]

    async def stored_bytes(self, caller: Caller, thread_id: str) -> dict[str, int]:
        await self.find(caller, thread_id)
        return await self._database.read(queries.stored_bytes, thread_id)

    async def _values(self, caller: Caller, thread: Thread, saved: Any) -> Any:
        config = snapshots.config_of(thread, caller)
        try:
            async with self._services.use_graph(graph_of(thread), "threads.read", config, user=caller.user) as graph:
                values = await self._services.registry.values_of(graph, saved)
        except NotFound, Unusable:  # One broken graph must not spoil a whole list.
            return snapshots.raw_values(saved)
        if not self._services.registry.is_factory(graph_of(thread)):  # A factory may show each user something else.
            self._settled.keep(thread, saved, values)
        return values

    async def _filter(self, caller: Caller, query: Json) -> ThreadFilter:
        self._services.check_metadata(query["metadata"])
        self._services.check_metadata(query["values"], "values")
        required = await caller.permit("threads", "search", query)
        return ThreadFilter(
            required | labels.containing("thread", query["metadata"]), query.get("ids"), query["status"]
        )

    async def _holding(
        self, caller: Caller, wanted: ThreadFilter, values: Json, sort_by: str, order: SortOrder
    ) -> AsyncIterator[Thread]:
        """States are not indexed, so each thread that passes the other filters is read."""
        required, offset = labels.containing("thread", values), 0
        while page := await self._database.read(
            thread_search.search_threads, wanted, sort_by, order, SCAN_PAGE, offset
        ):
            offset += len(page)
            for thread, state in zip(page, await self.values(caller, page), strict=True):
                held = {key: state[key] for key in values if key in state} if isinstance(state, dict) else {}
                if required <= labels.containing("thread", wire.plain(held)):
                    yield thread


def visible(thread: Thread | None, thread_id: str, required: Labels, *, hidden: bool = False) -> Thread:
    if thread is None or (thread.hidden and not hidden) or not allowed(required, "thread", thread.metadata):
        raise NotFound("Thread", thread_id)
    return thread


def graph_of(thread: Thread) -> str:
    graph_id = thread.graph_id or thread.metadata.get("graph_id")
    if not isinstance(graph_id, str):
        raise Unusable("The thread has no graph yet. Run one on it, or give it metadata.graph_id.")
    return graph_id


def prune(page: Page, thread: Thread, strategy: TtlStrategy) -> None:
    if strategy == "delete":
        return lifecycle.erase(page)
    if page.unfinished:
        raise Conflict(f"Thread {page.id!r} has a run in progress")
    thread.expires_at = None
    return page.extras.append(partial(_keep_latest, thread=thread))


def _keep_latest(connection: Connection, thread: Thread) -> None:
    checkpoints.keep_latest(connection, [thread.id])
    # Old events refer to the checkpoints that are now gone.
    connection.execute(delete(events).where(events.c.thread_id == thread.id))
