"""A running server, apart from HTTP."""

import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from stepwell.db import open_database
from stepwell.db.lock import sole_server
from stepwell.db.roster import signed
from stepwell.registry.graphs import Registry
from stepwell.registry.loading import load_object
from stepwell.registry.project import Project, is_file, split_reference
from stepwell.runs import metrics
from stepwell.runs.assistants import Assistants
from stepwell.runs.chores import Chores
from stepwell.runs.cluster import Cluster
from stepwell.runs.dispatch import MOST_AT_ONCE, Handler
from stepwell.runs.hub import Hub
from stepwell.runs.ledger import Ledger
from stepwell.runs.recovery import Reconciler
from stepwell.runs.runs import Runs
from stepwell.runs.services import Services
from stepwell.runs.states import States
from stepwell.runs.tasks import Tasks
from stepwell.runs.threads import Threads
from stepwell.runs.worker import Worker
from stepwell.settings import Settings
from stepwell.store.sql import SqlStore

DEFAULT_DATABASE = Path(".stepwell/stepwell.db")


def database_url(settings: Settings) -> str:
    if settings.database_url:
        return settings.database_url
    DEFAULT_DATABASE.parent.mkdir(mode=0o700, exist_ok=True)
    return f"sqlite:///{DEFAULT_DATABASE}"


class Server:
    """Making one loads the project's graphs. It touches the database only once it is `running`."""

    def __init__(self, project: Project, settings: Settings) -> None:
        self.project, self.settings = project, settings
        registry = Registry(project)
        name = str(uuid.uuid4())
        self.database = database = open_database(signed(database_url(settings), name), pool_size=settings.pool_size)
        self.cluster = Cluster(database, settings.lease_seconds)
        self.dispatcher = self.cluster.dispatcher
        self.store = SqlStore(database, **_store_options(project))
        self.ledger, self.hub = Ledger(database, self.dispatcher), Hub(database)
        self.services = services = Services(settings, project, registry, database, self.store, self.ledger, self.hub)
        self.tasks = Tasks()
        self.worker = Worker(name, services, self.dispatcher.wake)
        self.ledger.observers += [self.hub.committed, self.cluster.committed, metrics.committed]
        self.assistants = Assistants(services)
        self.threads = Threads(services)
        self.states = States(services, self.threads)
        self.runs = Runs(services, self.threads, self.states, self.assistants, self.worker, self.tasks)
        self.chores = Chores(services, self.dispatcher, self.assistants, self.threads, self.runs)
        self.handlers: dict[str, Handler] = {"run": self.worker.deliver, **self.chores.handlers}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.enter_context(sole_server(self.database))
            stack.push_async_callback(self.database.close)
            await self.database.migrate()
            await self.assistants.register_defaults()
            reconciler = Reconciler(self.services, self.worker, self.dispatcher)
            await stack.enter_async_context(self.cluster.joined(self.worker.id, reconciler))
            stack.push_async_callback(self.ledger.drain)
            await stack.enter_async_context(self.tasks)
            stack.push_async_callback(self.drain)
            await reconciler.start(self.tasks)
            self.tasks.start(self.dispatcher.serve(self.handlers, self._room))
            self.tasks.start(self.store.keep_sweeping())
            self.tasks.repeat(self._measure, 1)
            self.chores.start(self.tasks)
            yield

    async def drain(self) -> None:
        """Stop taking work and hand on what is here. Requests are still answered, and their runs queued."""
        if not self.worker.draining:
            await self.worker.drain()
            self.cluster.retire()

    async def _measure(self) -> None:
        metrics.STREAMS.set(self.hub.open_streams)

    def _room(self, kind: str) -> int:
        return self.worker.room if kind == "run" or self.worker.draining else MOST_AT_ONCE


def _store_options(project: Project) -> dict[str, Any]:
    options: dict[str, Any] = {"ttl": project.store.ttl.model_dump(exclude_none=True)}
    if index := project.store.index:
        source, _ = split_reference(index.embed)
        embed = load_object(project, index.embed) if is_file(source) or "." in source else index.embed
        options["index"] = {**index.model_dump(exclude_none=True), "embed": embed}
    return options
