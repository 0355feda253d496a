"""What a client can do with assistants."""

import uuid
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import fields, replace
from typing import Any

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from stepwell.db.dialect import insert_new
from stepwell.db.schema.assistants import assistants, versions
from stepwell.db.schema.chores import crons
from stepwell.registry.protocol import Graph
from stepwell.runs import labels, schedules, wire
from stepwell.runs.access import Caller, allowed
from stepwell.runs.errors import Conflict, NotFound
from stepwell.runs.labels import Labels
from stepwell.runs.listing import Listing, Window
from stepwell.runs.records import Assistant, Json, now
from stepwell.runs.request import clients_keys
from stepwell.runs.services import ASSISTANTS, Services
from stepwell.runs.threads import SCAN_PAGE, Threads
from stepwell.runs.write_only import with_secrets_kept

VERSIONED = ("graph_id", "name", "description", "config", "context", "metadata")
_BY_ID = select(assistants).where(assistants.c.id == bindparam("id"))
_VERSIONS = select(versions, versions.c.created_at.label("updated_at")).where(versions.c.id == bindparam("id"))
_HIGHEST = select(func.max(versions.c.version)).where(versions.c.id == bindparam("id"))


class Assistants:
    """An assistant is named by its id. A graph's own assistant also answers to the graph's."""

    def __init__(self, services: Services) -> None:
        self._services, self._database = services, services.database
        self._retired: set[str] = set()
        """The assistants of graphs that have left the config. They are hidden, and come back with their graphs."""

    async def register_defaults(self) -> None:
        served = self._services.registry.descriptions
        used = await self._database.write(_register, served)
        self._retired = {_default_id(graph_id) for graph_id in used if graph_id not in served}

    async def find(self, caller: Caller, name: str) -> Assistant:
        """A graph's own assistant has no owner, and whoever may run it may read it."""
        key = self._id(name)
        required = await caller.permit("assistants", "read", {"assistant_id": uuid.UUID(key), "metadata": {}})
        if key in self._services.default_assistants.values():
            required = frozenset()
        return await self._database.read(_load, key, required, lock=False)

    async def create(self, caller: Caller, key: str, given: Json, *, reuse: bool) -> Assistant:
        """`given` has the `VERSIONED` fields. `reuse` gives the assistant that already has the id, if there is one."""
        value = {**given, "assistant_id": uuid.UUID(key), "if_exists": "do_nothing" if reuse else "raise"}
        await caller.permit("assistants", "create", value)
        at = now()
        draft = Assistant(key, **self._checked(value), version=1, created_at=at, updated_at=at)
        if await self._database.write(_add, draft):
            return draft
        taken = Conflict(f"Assistant {key!r} already exists")
        if not reuse:
            raise taken
        try:
            return await self.find(caller, key)
        except NotFound:
            raise taken from None

    async def update(self, caller: Caller, name: str, given: Json) -> Assistant:
        """Makes a version. Metadata is merged, and the other fields that are given are replaced."""
        key = self._id(name)
        value = {"metadata": {}, **given, "assistant_id": uuid.UUID(key)}
        required = await caller.permit("assistants", "update", value)
        changes = self._checked(value)

        def revise(connection: Connection) -> Assistant:
            old = _load(connection, key, required)
            new = replace(old, **with_secrets_kept(changes, _row(old), self._services.secret_keys), updated_at=now())
            if new.graph_id != old.graph_id:
                _refuse_default(old, "be moved to another graph")
            new.metadata = {**old.metadata, **changes["metadata"]}
            self._services.check_metadata(new.metadata)
            new.version = connection.execute(_HIGHEST, {"id": key}).scalar_one() + 1
            _add_version(connection, new)
            return _replace(connection, old, new)

        return await self._database.write(revise)

    async def restore(self, caller: Caller, name: str, version: int) -> Assistant:
        key = self._id(name)
        value = {"assistant_id": uuid.UUID(key), "version": version, "metadata": {}}
        required = await caller.permit("assistants", "update", value)

        def go_back(connection: Connection) -> Assistant:
            old = _load(connection, key, required)
            row = connection.execute(_VERSIONS.where(versions.c.version == version), {"id": key}).first()
            if row is None:
                raise NotFound("Version", str(version))
            return _replace(connection, old, replace(Assistant(*row), created_at=old.created_at, updated_at=now()))

        return await self._database.write(go_back)

    async def versions(self, caller: Caller, name: str, metadata: Json, limit: int, offset: int) -> list[Assistant]:
        """Newest first."""
        key, wanted = (await self.find(caller, name)).id, labels.containing("assistant", metadata)
        return await self._database.read(_versions, key, wanted, limit, offset)

    async def delete(self, caller: Caller, name: str, threads: Threads | None = None) -> None:
        """Its versions and crons go with it. So do those of `threads` that it ran on last."""
        key = self._id(name)
        required = await caller.permit("assistants", "delete", {"assistant_id": uuid.UUID(key)})
        _refuse_default(await self._database.read(_load, key, required, lock=False), "be deleted")
        # Threads go first, so that a request that fails halfway can be repeated.
        if threads:
            await _delete_threads(caller, threads, key)
        await self._database.write(_erase, key, required)

    async def search(self, caller: Caller, query: Json, window: Window) -> list[Assistant]:
        """`query` has `metadata`, `graph_id` and `name`."""
        listing = await self._listing(caller, {**query, "limit": window.limit, "offset": window.offset})
        return [Assistant(*row) for row in await self._database.read(listing.page, window)]

    async def count(self, caller: Caller, query: Json) -> int:
        return await self._database.read((await self._listing(caller, {**query, "limit": 0, "offset": 0})).total)

    def open_graph(self, caller: Caller, assistant: Assistant) -> AbstractAsyncContextManager[Graph]:
        """A factory builds it from the assistant's settings, as it would for a run."""
        configurable = {**clients_keys(assistant.context), **assistant.config.get("configurable", {})}
        configurable |= {"graph_id": assistant.graph_id, "assistant_id": assistant.id}
        configurable |= caller.headers | (caller.user.configurable() if caller.user else {})
        config: Any = {**assistant.config, "configurable": configurable}
        return self._services.use_graph(assistant.graph_id, "assistants.read", config, user=caller.user)

    def _id(self, name: str) -> str:
        if (key := self._services.assistant_id(name)) in self._retired:
            raise NotFound("Assistant", key)
        return key

    def _checked(self, value: Json) -> Json:
        if "graph_id" in value and value["graph_id"] not in self._services.default_assistants:
            raise NotFound("Graph", value["graph_id"])
        self._services.check_metadata(value["metadata"])
        return {name: value[name] for name in VERSIONED if name in value} | {"metadata": wire.plain(value["metadata"])}

    async def _listing(self, caller: Caller, query: Json) -> Listing:
        self._services.check_metadata(query["metadata"])
        required = await caller.permit("assistants", "search", query)
        conditions: list[Any] = [assistants.c.id.not_in(self._retired)] if self._retired else []
        if query["graph_id"]:
            conditions.append(assistants.c.graph_id == query["graph_id"])
        if query["name"]:
            conditions.append(assistants.c.name.icontains(query["name"], autoescape=True))
        return Listing(assistants, required | labels.containing("assistant", query["metadata"]), conditions)


def _default_id(graph_id: str) -> str:
    return str(uuid.uuid5(ASSISTANTS, graph_id))


def _refuse_default(assistant: Assistant, action: str) -> None:
    if assistant.id == _default_id(assistant.graph_id):
        raise Conflict(f"This is the assistant of graph {assistant.graph_id!r} itself, so it cannot {action}")


def _row(assistant: Assistant) -> Json:
    return {field.name: getattr(assistant, field.name) for field in fields(assistant)}


def _load(connection: Connection, key: str, required: Labels, *, lock: bool = True) -> Assistant:
    row = connection.execute(_BY_ID.with_for_update() if lock else _BY_ID, {"id": key}).first()
    if row is None or not allowed(required, "assistant", row.metadata):
        raise NotFound("Assistant", key)
    return Assistant(*row)


def _add(connection: Connection, assistant: Assistant) -> bool:
    if not connection.execute(insert_new(connection, assistants).returning(assistants.c.id), _row(assistant)).first():
        return False
    _add_version(connection, assistant)
    labels.relabel(connection, [(assistant.id, frozenset(), labels.of("assistant", assistant.metadata))])
    return True


def _add_version(connection: Connection, assistant: Assistant) -> None:
    row = _row(assistant)
    row["created_at"] = row.pop("updated_at")
    connection.execute(insert(versions), row)


def _replace(connection: Connection, old: Assistant, new: Assistant) -> Assistant:
    connection.execute(update(assistants).where(assistants.c.id == old.id), _row(new))
    labels.relabel(connection, [(old.id, labels.of("assistant", old.metadata), labels.of("assistant", new.metadata))])
    return new


def _erase(connection: Connection, key: str, required: Labels) -> None:
    old = _load(connection, key, required)
    for table in (assistants, versions):
        connection.execute(delete(table).where(table.c.id == key))
    labels.relabel(connection, [(key, labels.of("assistant", old.metadata), frozenset())])
    schedules.erase(connection, crons.c.assistant_id, [key])


def _versions(connection: Connection, key: str, wanted: Labels, limit: int, offset: int) -> list[Assistant]:
    query = _VERSIONS.order_by(versions.c.version.desc())
    if not wanted:
        return [Assistant(*row) for row in connection.execute(query.limit(limit).offset(offset), {"id": key})]
    rows = connection.execute(query, {"id": key})
    return [Assistant(*row) for row in rows if allowed(wanted, "assistant", row.metadata)][offset : offset + limit]


def _register(connection: Connection, descriptions: Mapping[str, str | None]) -> list[str]:
    """Version 1 of a graph's own assistant follows the config. Gives every graph that has an assistant."""
    at = now()
    # In one order everywhere, so that processes that start together cannot deadlock.
    for graph_id, description in sorted(descriptions.items()):
        key, metadata = _default_id(graph_id), {"created_by": "system"}
        if not _add(connection, Assistant(key, graph_id, graph_id, description, {}, {}, metadata, 1, at, at)):
            for table in (assistants, versions):
                outdated = (table.c.id == key, table.c.version == 1, table.c.description.is_distinct_from(description))
                connection.execute(update(table).where(*outdated).values(description=description))
    return list(connection.scalars(select(assistants.c.graph_id).distinct()))


async def _delete_threads(caller: Caller, threads: Threads, assistant_id: str) -> None:
    query, spared = {"metadata": {"assistant_id": assistant_id}, "values": None, "status": None, "ids": None}, 0
    while page := await threads.search(caller, query, "created_at", "asc", SCAN_PAGE, spared):
        spared += len(page) - await threads.prune(caller, [thread.id for thread in page], "delete")
