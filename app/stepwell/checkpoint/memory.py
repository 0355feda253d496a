"""Threads that last as long as the process."""

import threading
from bisect import bisect_right, insort
from collections.abc import Callable, Collection, Coroutine, Iterator, Sequence
from heapq import merge
from itertools import islice
from typing import Any, Self

from stepwell.checkpoint.compact import CompactSaver, require_own_encoding
from stepwell.checkpoint.frame_cache import FrameCache
from stepwell.checkpoint.frames import BARE
from stepwell.checkpoint.rows import CheckpointRow, Found, Row, RowKey, RowSink, Scan, Table, WriteRow
from stepwell.checkpoint.serde.base import SerializerProtocol


class InMemorySaver(CompactSaver):
    """Keeps values as bytes, like the SQL savers, so a graph behaves the same on all of them."""

    _envelope = BARE

    def __init__(self, *, serde: SerializerProtocol | None = None) -> None:
        require_own_encoding(serde)
        super().__init__(FrameCache())
        self._table = _MemoryTable()

    @property
    def storage(self) -> dict[str, Any]:
        """The threads by id. What each one holds is private."""
        return self._table.threads

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None: ...

    async def _read[T](self, operation: Callable[[Table], T]) -> T:
        with self._table.lock:
            return operation(self._table)

    _write = _read

    def _wait[T](self, work: Coroutine[Any, Any, T]) -> T:
        try:
            work.send(None)
        except StopIteration as finished:
            result: T = finished.value
            return result
        raise AssertionError("nothing in memory has to be waited for")

    def _open_sink(self) -> RowSink:
        return self._table


MemorySaver = InMemorySaver


class _Namespace:
    __slots__ = ("ids", "rows", "writes")

    def __init__(self) -> None:
        self.rows: dict[str, CheckpointRow] = {}
        self.ids: list[str] = []
        """Of the rows that are not hidden, in order."""
        self.writes: dict[str, list[WriteRow]] = {}

    def newest_first(self, scan: Scan) -> Iterator[CheckpointRow]:
        end = bisect_right(self.ids, scan.below[0]) if scan.below else len(self.ids)
        rows = (self.rows[self.ids[index]] for index in range(end - 1, -1, -1))
        return (row for row in rows if scan.id in (None, row.id) and (not scan.below or _order(row) < scan.below))


def _order(row: CheckpointRow) -> tuple[str, str, str]:
    return row.id, row.thread_id, row.ns


def _row_at(spaces: dict[str, _Namespace], key: RowKey) -> CheckpointRow | None:
    return spaces[key[0]].rows.get(key[1]) if key[0] in spaces else None


def _link(spaces: dict[str, _Namespace], row: CheckpointRow, known: RowKey | None) -> RowKey | None:
    """The next row to read, if there is any."""
    shortcut = row.shortcut(known)
    link = shortcut if shortcut and _row_at(spaces, shortcut) else row.base
    return None if link == known else link


class _MemoryTable:
    """Is its own sink, since a row is stored as soon as it is added."""

    due = False

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.threads: dict[str, dict[str, _Namespace]] = {}

    def add(self, row: Row) -> None:
        with self.lock:
            self.insert(row)

    def flush(self) -> None: ...

    async def aflush(self) -> None: ...

    def insert(self, row: Row) -> bool:
        try:
            space = self.threads[row[0]][row[1]]
        except KeyError:
            space = self.threads.setdefault(row.thread_id, {})[row.ns] = _Namespace()
        if isinstance(row, WriteRow):
            space.writes.setdefault(row.checkpoint_id, []).append(row)
            return True
        if space.rows.setdefault(row.id, row) is not row:
            return False
        if row.hidden:
            return True
        if space.ids and row.id < space.ids[-1]:
            insort(space.ids, row.id)
        else:
            space.ids.append(row.id)
        return True

    def find(self, thread_id: str, ns: str, ids: Sequence[str] | None, known: RowKey | None) -> Found:
        found = Found()
        spaces = self.threads.get(thread_id)
        if not spaces or not (space := spaces.get(ns)):
            return found
        for row in map(space.rows.get, space.ids[-1:] if ids is None else ids):
            if row is None or row.hidden:
                continue
            found.heads.append(row)
            found.writes += space.writes.get(row.id, ())
            following = bisect_right(space.ids, row.id)
            if following < len(space.ids) and (child := space.rows[space.ids[following]]).parent_id == row.id:
                found.children[row.id] = child.data
            while row and row.key != known and (link := _link(spaces, row, known)) and link not in found.bases:
                if row := _row_at(spaces, link):
                    found.bases[link] = row
        return found

    def scan(self, scan: Scan) -> list[CheckpointRow]:
        threads = self.threads.values() if scan.thread_id is None else [self.threads.get(scan.thread_id, {})]
        spaces = [space for thread in threads for ns, space in thread.items() if scan.ns in (None, ns)]
        rows = merge(*(space.newest_first(scan) for space in spaces), key=_order, reverse=True)
        return list(islice(rows, scan.limit))

    def thread(self, thread_id: str) -> list[CheckpointRow]:
        return [row for space in self._spaces(thread_id) for row in space.rows.values()]

    def rows(self, thread_id: str) -> list[Row]:
        writes = [row for space in self._spaces(thread_id) for rows in space.writes.values() for row in rows]
        return [*self.thread(thread_id), *writes]

    def threads_of_runs(self, run_ids: Collection[str]) -> list[str]:
        return [thread for thread in self.threads if any(row.run_id in run_ids for row in self.rows(thread))]

    def rewrite(self, thread_id: str, removed: Collection[RowKey], replacements: Sequence[CheckpointRow]) -> None:
        spaces = self.threads[thread_id]
        for ns, checkpoint_id in removed:
            del spaces[ns].rows[checkpoint_id]
            spaces[ns].writes.pop(checkpoint_id, None)
        for row in replacements:
            spaces[row.ns].rows[row.id] = row
        for ns, space in list(spaces.items()):
            space.ids = sorted(row.id for row in space.rows.values() if not row.hidden)
            if not space.rows:
                del spaces[ns]

    def delete_writes(self, thread_id: str, run_ids: Collection[str]) -> None:
        for space in self._spaces(thread_id):
            for rows in space.writes.values():
                rows[:] = [row for row in rows if row.run_id not in run_ids]

    def delete(self, thread_ids: Collection[str]) -> None:
        for thread_id in thread_ids:
            self.threads.pop(thread_id, None)

    def copy(self, source: str, target: str) -> None:
        for row in self.rows(source):
            self.insert(row._replace(thread_id=target))

    def _spaces(self, thread_id: str) -> Collection[_Namespace]:
        return self.threads.get(thread_id, {}).values()
