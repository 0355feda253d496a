"""The store in a database, SQLite or Postgres."""

import asyncio
import logging

from stepwell.db import Database, DatabaseError
from stepwell.store import reads, writes
from stepwell.store.backend import Backend, Batch, now
from stepwell.store.base import IndexConfig, TTLConfig
from stepwell.store.items import PutOp, Result

logger = logging.getLogger(__name__)

SWEEP_MINUTES = 5


class SqlStore(Backend):
    """Searches list the most recently written items first. The tables are created on first use."""

    def __init__(self, database: Database, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None) -> None:
        super().__init__(index=index, ttl=ttl)
        self.database = database

    def sweep_ttl(self) -> int:
        """Delete the expired items, and return how many there were."""
        return self.database.portal.call(self.asweep_ttl())

    async def asweep_ttl(self) -> int:
        await self.database.migrate()
        total = 0
        while swept := await self.database.write(writes.sweep):
            total += swept
        return total

    async def keep_sweeping(self, minutes: float | None = None) -> None:
        """Sweep at every interval until cancelled."""
        minutes = minutes or (self.ttl_config or {}).get("sweep_interval_minutes") or SWEEP_MINUTES
        while True:
            await asyncio.sleep(minutes * 60)
            try:
                await self.asweep_ttl()
            except DatabaseError as error:
                logger.warning("Expired store items stay until the next sweep: %s", error)

    def _apply(self, batch: Batch) -> list[Result]:
        return self.database.portal.call(self._aapply(batch))

    async def _aapply(self, batch: Batch) -> list[Result]:
        changes = writes.changes_of(batch)
        await self.database.migrate()
        results: list[Result] = [None] * len(batch)
        to_refresh: list[str] = []
        if not all(isinstance(op, PutOp) for op, _ in batch):
            results, to_refresh = await self.database.read(reads.read, batch, now() if self._omits_expired else 0)
        if changes or to_refresh:
            await self.database.write(writes.write, changes, to_refresh)
        return results
