"""What a client can do with assistants."""

import uuid
from dataclasses import asdict

from sqlalchemy import select

from stepwell.db.dialect import insert_new
from stepwell.db.schema.assistants import assistants
from stepwell.runs.access import Caller, allowed
from stepwell.runs.errors import NotFound
from stepwell.runs.records import Assistant, now
from stepwell.runs.services import Services


class Assistants:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def find(self, caller: Caller, assistant_id: str, action: str = "read") -> Assistant:
        required = await caller.permit("assistants", action, {"assistant_id": uuid.UUID(assistant_id)})
        query = select(assistants).where(assistants.c.id == assistant_id)
        row = await self._services.database.read(lambda connection: connection.execute(query).first())
        if row is None or not allowed(required, "assistant", row.metadata):
            raise NotFound("Assistant", assistant_id)
        return Assistant(*row)

    async def register_defaults(self) -> None:
        at, described = now(), self._services.registry.descriptions
        rows = [
            asdict(Assistant(key, graph_id, graph_id, described[graph_id], {}, {}, {"created_by": "system"}, 1, at, at))
            for graph_id, key in self._services.default_assistants.items()
        ]
        await self._services.database.write(
            lambda connection: connection.execute(insert_new(connection, assistants), rows)
        )
