"""Lists checkpoints a page at a time."""

from collections.abc import Iterator
from typing import Any

from langchain_core.runnables import RunnableConfig

from stepwell.checkpoint.base import CheckpointMetadata
from stepwell.checkpoint.frame_cache import FrameCache
from stepwell.checkpoint.frames import Envelope, Frame
from stepwell.checkpoint.reading import Stored, assemble
from stepwell.checkpoint.rows import CheckpointRow, Found, Scan, Table
from stepwell.checkpoint.unpacking import Unpacker

FIRST_PAGE = 16
LONGEST_PAGE = 256
PAGE_BYTES = 32 << 20

_OLDEST_SHOWN = "history"
"""A chat page asks for the newest checkpoints after every turn. Each answer builds on the oldest of the one before."""


class History:
    """Call `fetch` and `page` in turn until `done`. The checkpoints of a page share one read of their chain."""

    def __init__(
        self,
        envelope: Envelope,
        cache: FrameCache,
        config: RunnableConfig | None,
        wanted: dict[str, Any] | None,
        before: RunnableConfig | None,
        limit: int | None,
    ) -> None:
        where = (config or {}).get("configurable", {})
        thread_id = str(where["thread_id"]) if "thread_id" in where else None
        before_id = (before or {}).get("configurable", {}).get("checkpoint_id")
        below = (before_id, "", "") if before_id else None
        self._scan = Scan(thread_id, where.get("checkpoint_ns"), where.get("checkpoint_id") or None, below, 0)
        self._envelope = envelope
        self._cache = cache
        self._wanted = wanted or {}
        self._left = limit
        self._page_size = FIRST_PAGE
        self.done = limit is not None and limit <= 0

    def fetch(self, table: Table) -> tuple[list[tuple[Found, Frame]], CheckpointRow | None]:
        """The next page's rows and, unless it is the last, the row that it ends at."""
        size = min(self._page_size, self._left or LONGEST_PAGE)
        scan = self._scan._replace(limit=LONGEST_PAGE if self._wanted else size)
        rows = table.scan(scan)
        last = rows[-1] if len(rows) == scan.limit else None
        ids: dict[tuple[str, str], list[str]] = {}
        for count, row in enumerate(filter(self._may_match, rows), 1):
            ids.setdefault((row.thread_id, row.ns), []).append(row.id)
            if count == size:
                last = row
                break
        fetched = []
        for (thread_id, ns), some in ids.items():
            _, known = self._cache.get(thread_id, (_OLDEST_SHOWN, ns))
            fetched.append((table.find(thread_id, ns, some, known.anchor), known))
        return fetched, last

    def page(self, fetched: list[tuple[Found, Frame]], last: CheckpointRow | None) -> Iterator[Stored]:
        page = [stored for found, known in fetched for stored in assemble(found, self._envelope, known)]
        if page and self._scan.below is None and (oldest := page[0]).frame.slots:
            self._cache.put(
                oldest.row.thread_id, (_OLDEST_SHOWN, oldest.row.ns), oldest.row.id, oldest.frame, read=True
            )
        if last:
            self._scan = self._scan._replace(below=(last.id, last.thread_id, last.ns))
        self.done = last is None
        if page:
            largest = max(stored.frame.size for stored in page)
            self._page_size = max(4, min(LONGEST_PAGE, PAGE_BYTES // (largest + 1)))
        for stored in sorted(page, key=lambda s: (s.row.id, s.row.thread_id, s.row.ns), reverse=True):
            if not self._wanted or self._matches(stored.metadata(Unpacker())):
                if self._left is not None:
                    self._left -= 1
                    self.done = self.done or self._left == 0
                yield stored

    def _may_match(self, row: CheckpointRow) -> bool:
        if not self._wanted:
            return True
        metadata = Unpacker().unpack(self._envelope.record(row.data).metadata)
        return metadata is None or self._matches(metadata)  # Large metadata is in the frame, not in the row.

    def _matches(self, metadata: CheckpointMetadata) -> bool:
        return all(metadata.get(key) == value for key, value in self._wanted.items())
