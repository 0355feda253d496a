"""The rows that a thread is stored as, and where they go."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

RowKey = tuple[str, str]
"""A namespace and a checkpoint id, within one thread."""


class CheckpointRow(NamedTuple):
    thread_id: str
    ns: str
    id: str
    parent_id: str | None
    run_id: str | None
    data: bytes
    base_id: str | None = None
    """The row whose large values this one shares or patches."""
    base_ns: str | None = None
    """The base's namespace, if it is another."""
    hidden: bool = False
    """The checkpoint is deleted, and the row is only there as the base of others."""
    shortcut_id: str | None = None
    """An older row of the chain, which this one holds a second patch against. That row may have been removed."""

    @property
    def key(self) -> RowKey:
        return self.ns, self.id

    @property
    def base(self) -> RowKey | None:
        return None if self.base_id is None else (self.ns if self.base_ns is None else self.base_ns, self.base_id)

    def shortcut(self, known: RowKey | None) -> RowKey | None:
        """Unless it would pass over the row whose values the reader has."""
        if not self.shortcut_id or (known and known[0] == self.ns and self.shortcut_id < known[1] < self.id):
            return None
        return self.ns, self.shortcut_id


class WriteRow(NamedTuple):
    """Pending writes of one task. Rows are only ever added, and later ones win."""

    thread_id: str
    ns: str
    checkpoint_id: str
    run_id: str | None
    data: bytes


Row = CheckpointRow | WriteRow


class RowSink(Protocol):
    """Takes rows at once, from any thread, and stores them in order. Once one is lost, none after it may be stored."""

    def add(self, row: Row) -> None: ...

    @property
    def due(self) -> bool:
        """Whether the writer should wait for a flush before it goes on."""

    def flush(self) -> None: ...

    async def aflush(self) -> None: ...


class Collected(list[Row]):
    """A sink whose rows the caller stores."""

    due = False
    add = list.append

    def flush(self) -> None: ...

    async def aflush(self) -> None: ...


@dataclass(slots=True)
class Found:
    """Checkpoints of one namespace, with all that it takes to read them."""

    heads: list[CheckpointRow] = field(default_factory=list)
    bases: dict[RowKey, CheckpointRow] = field(default_factory=dict)
    writes: list[WriteRow] = field(default_factory=list)
    """Oldest first."""
    children: dict[str, bytes] = field(default_factory=dict)
    """By a head's id, the data of the next row if that is its child. It holds the results of the head's tasks."""


class Scan(NamedTuple):
    """Checkpoints from the newest down. What is `None` does not narrow them."""

    thread_id: str | None
    ns: str | None
    id: str | None
    below: tuple[str, str, str] | None
    """Only rows that sort below this id, thread and namespace."""
    limit: int


class Table(Protocol):
    """The rows of a saver, for the length of one read or one transaction."""

    def insert(self, row: Row) -> bool:
        """False if the checkpoint's id is taken."""

    def find(self, thread_id: str, ns: str, ids: Sequence[str] | None, known: RowKey | None) -> Found:
        """These checkpoints, or the latest, and their chains back to the `known` row, by any shortcuts."""

    def scan(self, scan: Scan) -> list[CheckpointRow]: ...

    def thread(self, thread_id: str) -> list[CheckpointRow]:
        """Every row of the thread, hidden ones too."""

    def threads_of_runs(self, run_ids: Collection[str]) -> list[str]: ...

    def rewrite(self, thread_id: str, removed: Collection[RowKey], replacements: Sequence[CheckpointRow]) -> None:
        """Remove checkpoints with their writes, then store rows in place of those with the same key."""

    def delete_writes(self, thread_id: str, run_ids: Collection[str]) -> None: ...

    def delete(self, thread_ids: Collection[str]) -> None: ...

    def copy(self, source: str, target: str) -> None: ...
