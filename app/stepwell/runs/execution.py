"""One attempt at one run."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial

from langchain_core.runnables import RunnableConfig

from stepwell.checkpoint.sql import SqlSaver
from stepwell.db import DatabaseUnavailable
from stepwell.engine.host import Host, RunResult
from stepwell.errors import GraphDrained
from stepwell.registry.events import run_graph
from stepwell.registry.factories import Purpose
from stepwell.registry.protocol import Graph
from stepwell.runs import lifecycle, snapshots, wire
from stepwell.runs.access import User
from stepwell.runs.backlog import Backlog
from stepwell.runs.book import Page
from stepwell.runs.errors import Fenced
from stepwell.runs.feed import Feed, with_interrupts
from stepwell.runs.hub import Watcher
from stepwell.runs.lifecycle import Claim, Ending, Progress, Standing
from stepwell.runs.observing import Observer
from stepwell.runs.records import CancelAction, RunStatus
from stepwell.runs.request import RunRequest
from stepwell.runs.saver import RETRY_SECONDS, AttemptSaver
from stepwell.runs.services import Services
from stepwell.runtime import RunControl, ServerInfo

log = logging.getLogger(__name__)


class Execution:
    def __init__(self, services: Services, claim: Claim, request: RunRequest) -> None:
        self._services, self._request = services, request
        self.run, self._thread = claim.run, claim.thread
        self.control = RunControl()
        self._observer = Observer(self.run, request, services.secret_keys)
        self._backlog = Backlog(self.run.thread_id, self._save, every_step=request.durability == "sync")
        self.feed = Feed(claim, self._backlog, services.hub)
        self._config = request.graph_config(self.run)
        self._user = User(request.user) if request.user is not None else None
        self._scope: asyncio.Timeout | None = None
        self._lost: Exception | None = None
        """Why nothing more can be saved."""
        self._reply: bytes | None = None
        self._stopped = self._overdue = self._cut_off = False
        self._last_stored = claim.thread.last_event

    def cancel(self, action: CancelAction) -> None:
        self.run.cancel = action
        self._stop()

    def abandon(self, reason: Exception) -> None:
        self._lost = self._lost or reason
        self._stop()

    def hand_on(self) -> None:
        """Stop in the middle of a step, and let another process take it from its start."""
        self._stop()

    async def execute(self) -> None:
        self.feed.begin(self._request.stream_mode, self._observer.describe)
        ending = await self._attempt()
        self.feed.close()
        rest = await self._backlog.close()
        try:
            if ending is None and not self.run.cancel:
                await self._save(rest)
                if not self._lost:
                    return await self._commit(partial(lifecycle.release, attempt=self.run, crashed=self._cut_off))
            await self._finish(ending or Ending("interrupted", None), rest)
        except Fenced:
            log.info("Run %s was taken over or deleted, and stops here", self.run.id)
            self._services.hub.changed_elsewhere([self.run.thread_id])

    def _stop(self) -> None:
        self._stopped = True
        self.control.request_drain()  # For a node that swallows the cancellation.
        if self._scope and not self._scope.expired():
            self._scope.reschedule(0)

    def _time_out(self) -> None:
        self._overdue = True
        self._stop()

    async def _attempt(self) -> Ending | None:
        """None if the run is to be handed on."""
        settings = self._services.settings
        if self.run.crashes >= settings.max_crashes:
            message = f"The process running it died {self.run.crashes} times in a row (max_crashes)"
            return Ending("error", None, {"error": "WorkerCrashed", "message": message})
        if self._stopped or self.run.cancel:
            return None
        deadline = asyncio.get_running_loop().call_later(settings.max_run_seconds, self._time_out)
        try:
            async with asyncio.timeout(None) as self._scope:
                with self._observer.attempt():
                    return self._succeed(await self._run_graph())
        except BaseException as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return self._fail(error)
        finally:
            self._scope = None
            deadline.cancel()

    def _fail(self, error: BaseException) -> Ending | None:
        settings = self._services.settings
        if self._overdue:
            message = f"The run took more than {settings.max_run_seconds:g} seconds, the limit (max_run_seconds)"
            return Ending("timeout", None, {"error": "TimeoutError", "message": message})
        if self._stopped or (isinstance(error, GraphDrained) and self.control.drain_requested):
            return None
        if isinstance(error, DatabaseUnavailable) and self.run.crashes + 1 < settings.max_crashes:
            # A node used the store during an outage. Its step is taken again once the database is back.
            self._cut_off = True
            return None
        log.error("Run %s of %r failed", self.run.id, self.run.graph_id, exc_info=error)
        return Ending("error", None, self._observer.describe(error))

    async def _run_graph(self) -> RunResult:
        services, request, run = self._services, self._request, self.run
        saver = AttemptSaver(services, self._backlog, run.id, empty=self._thread.checkpoint_id is None)
        async with self._open("threads.create_run", saver) as graph:
            config, source = self._limited(graph)
            self.feed.output_of, self.feed.outliner.latest = partial(snapshots.output_of, graph), saver.latest
            host = Host(
                self.feed,
                ServerInfo(run.assistant_id, run.graph_id, self._user),
                limit_source=source,
                limit_is_default=request.limit_source is None,
                steps_used=await snapshots.steps_used(saver, run),
                max_tasks=services.settings.max_tasks_per_step,
                secret_keys=services.secret_keys,
                around_task=self._observer.around_task,
                on_checkpoint=self.feed.outliner.note,
            )
            return await run_graph(
                graph,
                None if run.consumed else request.graph_input(),
                config,
                host=host,
                context=services.context_for(run.graph_id, graph, request),
                stream_mode=request.engine_modes(),
                subgraphs=request.subgraphs,
                durability=request.durability,
                control=self.control,
                interrupt_before=request.interrupt_before,
                interrupt_after=request.interrupt_after,
            )

    def _open(self, purpose: Purpose, saver: SqlSaver | None = None) -> AbstractAsyncContextManager[Graph]:
        options = {"user": self._user, "context": self._request.context}
        return self._services.open_graph(self.run.graph_id, purpose, self._config, saver, **options)

    def _limited(self, graph: Graph) -> tuple[RunnableConfig, str | None]:
        """The request's limit beats the assistant's, which beats the graph's, which beats the server's."""
        if self._request.limit_source:
            return self._config, self._request.limit_source
        if default := self._services.default_limit(graph):
            return {**self._config, "recursion_limit": default[0]}, default[1]
        return self._config, None

    def _succeed(self, result: RunResult) -> Ending:
        asked = [interrupt for task in result.interrupts.values() for interrupt in task]
        if self._waiters():
            self._reply = with_interrupts(wire.dumps(result.output), wire.dumps(asked) if asked else None)
        head = self._backlog.heads.get("", self._thread.checkpoint_id)
        return Ending("success", Standing(head, bool(result.next), wire.plain(result.interrupts) if asked else {}))

    async def _finish(self, ending: Ending, rest: Progress) -> None:
        while True:
            attempt = self.run.copy()
            if ending.standing is None or attempt.cancel or self._lost:
                ending = await self._settle(ending, rest, attempt.cancel)
                rest = Progress(rest.number + 1)
            closing = self.feed.end(ending)
            if self._lost:  # The events that could not be saved must not look like a gap.
                closing[0].after = self._last_stored
            last = replace(rest, latest=[*rest.latest, *closing])
            try:
                late = await self._commit(partial(lifecycle.finish, attempt=attempt, progress=last, ending=ending))
            except Exception as error:
                if self._lost or isinstance(error, Fenced):
                    raise
                self._lost = error
                continue
            if late is None:
                break
            self.run.cancel = late
        reply = wire.dumps({"__error__": ending.error}) if ending.error else self._reply
        for watcher in self._waiters():
            watcher.result = reply
            watcher.wake(stale=reply is None)

    def _waiters(self) -> list[Watcher]:
        watchers = self._services.hub.watchers(self.run.thread_id)
        return [watcher for watcher in watchers if watcher.run_id == self.run.id and not watcher.wants_events]

    async def _settle(self, ending: Ending, rest: Progress, cancel: CancelAction | None) -> Ending:
        """After a run that did not end by itself, only the stored state can say what is left to do."""
        await self._save(rest)
        if isinstance(self._lost, Fenced):
            raise self._lost
        if cancel == "rollback":
            await self._commit(partial(lifecycle.undo, attempt=self.run))
        status: RunStatus = "interrupted" if cancel else "error" if self._lost else ending.status
        error = None if cancel else self._observer.describe(self._lost) if self._lost else ending.error
        self._reply = None
        while True:
            try:
                async with self._open("threads.read") as graph:
                    return Ending(status, await snapshots.standing(graph, self.run.thread_id), error)
            except DatabaseUnavailable:
                await asyncio.sleep(RETRY_SECONDS)
            except Exception:
                log.exception("The state of thread %s cannot be read", self.run.thread_id)
                return Ending(status, None, error)

    async def _save(self, progress: Progress) -> None:
        if self._lost or not (progress.rows or progress.last_event):
            return
        try:
            await self._commit(partial(lifecycle.save, attempt=self.run, progress=progress), progress.size)
        except Exception as error:
            self.abandon(error)
        else:
            self._last_stored = progress.last_event or self._last_stored

    async def _commit[T](self, change: Callable[[Page], T], size: int = 0) -> T:
        """An accepted run outlasts any outage."""
        while True:
            try:
                return await self._services.ledger.change(self.run.thread_id, change, size=size, plain=True)
            except DatabaseUnavailable:
                await asyncio.sleep(RETRY_SECONDS)
