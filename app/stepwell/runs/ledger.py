"""The one writer of threads and runs.

A change is a function over one thread's `Page`, free of I/O. The ledger locks the threads of every waiting change,
applies the changes in order and saves what differs, in one transaction with a fixed number of statements.

A run's commits follow one another closely, so the ledger remembers how it left each thread. It applies those changes
to what it remembers, and saves them in one statement that does nothing unless every thread still has the stamp that
it was left with. If one has not, it starts over with the locks.
"""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection
from sqlalchemy.exc import IntegrityError

from stepwell.db import Batcher, Database
from stepwell.recent import Recent
from stepwell.runs.book import Book, Encoded, Entry, Page, Sources
from stepwell.runs.dispatch import Dispatcher
from stepwell.runs.errors import Refusal
from stepwell.runs.records import Assistant

REMEMBERED_BYTES = 8 << 20
ROW_OVERHEAD = 1000


class _Change(NamedTuple):
    thread_id: str
    apply: Callable[[Page, Assistant | None], Any]
    assistant_id: str | None
    fresh: bool
    plain: bool


class _Outcome(NamedTuple):
    results: list[Any]
    book: Book


class Ledger:
    def __init__(self, database: Database, dispatcher: Dispatcher) -> None:
        self._database, self._dispatcher = database, dispatcher
        self._batcher: Batcher[_Change, Any] = Batcher(self._commit)
        self._threads: Recent[str, Entry] = Recent(REMEMBERED_BYTES)
        self._assistants: Recent[str, Encoded] = Recent(REMEMBERED_BYTES)
        self.observers: list[Callable[[Sequence[Page]], None]] = []
        """Told of each commit, before those who asked for it."""
        self.companions: list[Callable[[Connection, Sequence[Page]], None]] = []
        """Keep other tables in step, inside each transaction that erases a thread or saves a run with a webhook."""

    def change[T](
        self, thread_id: str, apply: Callable[[Page], T], *, size: int = 0, plain: bool = False
    ) -> asyncio.Future[T]:
        """`apply` may be called more than once, on another thread. It must raise any `Refusal` before it changes.

        `plain` is a hint that it seldom deletes, or adds jobs or extras, and so may be saved without a transaction.
        """
        return self._batcher.submit(_Change(thread_id, lambda page, _: apply(page), None, False, plain), size)

    def change_with[T](
        self,
        thread_id: str,
        assistant_id: str | None,
        apply: Callable[[Page, Assistant | None], T],
        *,
        fresh: bool,
        plain: bool,
    ) -> asyncio.Future[T]:
        """Also reads an assistant. `fresh` says that the server just made the thread id up, so it need not look."""
        return self._batcher.submit(_Change(thread_id, apply, assistant_id, fresh, plain))

    async def drain(self) -> None:
        await self._batcher.drain()

    async def _commit(self, changes: Sequence[_Change]) -> list[Any]:
        try:
            results, book = await self._from_memory(changes) or await self._database.write(self._transact, changes)
        except IntegrityError:
            # Another process made the same thread first. This time it is there to be locked.
            results, book = await self._database.write(self._transact, changes)
        self._remember(book, changes)
        pages = list(book.pages.values())
        if jobs := [job for page in pages for job in page.jobs]:
            self._dispatcher.committed(jobs)
        for observer in self.observers:
            observer(pages)
        return results

    async def _from_memory(self, changes: Sequence[_Change]) -> _Outcome | None:
        if (sources := self._recall(changes)) is None:
            return None
        try:
            outcome = self._apply(changes, sources)
        except Exception:  # It may come of a page that is out of date. If not, it is raised again under the locks.
            return None
        # The conditions cover refusals too, which are as good as the pages that they came from.
        saved = outcome.book.is_plain and await self._database.write_if(outcome.book.commit(sources.conditions()))
        return outcome if saved else None

    def _transact(self, connection: Connection, changes: Sequence[_Change]) -> _Outcome:
        thread_ids = {change.thread_id for change in changes if not change.fresh}
        assistant_ids = {change.assistant_id for change in changes if change.assistant_id}
        outcome = self._apply(changes, Sources.locked(connection, thread_ids, assistant_ids))
        outcome.book.save(connection)
        pages = list(outcome.book.pages.values())
        if jobs := [job for page in pages for job in page.jobs]:
            self._dispatcher.offer(connection, jobs)
        for companion in self.companions:
            companion(connection, pages)
        return outcome

    def _apply(self, changes: Sequence[_Change], sources: Sources) -> _Outcome:
        book, results = Book(self._database.dialect, [change.thread_id for change in changes], sources), list[Any]()
        for change in changes:
            try:
                results.append(change.apply(book.pages[change.thread_id], book.assistant(change.assistant_id)))
            except Refusal as refusal:
                results.append(refusal)
        book.close()
        return _Outcome(results, book)

    def _recall(self, changes: Sequence[_Change]) -> Sources | None:
        sources = Sources({}, {})
        for thread_id, _, assistant_id, fresh, plain in changes:
            entry = self._threads.get(thread_id)
            assistant = self._assistants.get(assistant_id) if assistant_id else None
            if not plain or not (fresh or entry) or (assistant_id and not assistant):
                return None
            if entry:
                sources.threads[thread_id] = entry
            if assistant:
                sources.assistants[assistant[0]] = assistant
        return sources

    def _remember(self, book: Book, changes: Sequence[_Change]) -> None:
        for key in book.pages:
            if entry := book.after.get(key):
                self._threads.put(key, entry, _size([entry.thread, *entry.runs.values()]))
            else:
                self._threads.forget(key)
        for key in {change.assistant_id for change in changes if change.assistant_id}:
            if row := book.before.assistants.get(key):
                self._assistants.put(key, row, _size([row]))
            else:
                self._assistants.forget(key)


def _size(rows: Iterable[Encoded]) -> int:
    return sum([ROW_OVERHEAD + sum([len(value) for value in row if type(value) is bytes]) for row in rows])
