"""Removes checkpoints so that those that stay read as they did."""

from collections.abc import Collection, Iterator

from stepwell.checkpoint.base import CheckpointMetadata
from stepwell.checkpoint.delta import squash
from stepwell.checkpoint.frames import CHECKPOINT_SLOT, NIL, Chains, Envelope, Record, dump
from stepwell.checkpoint.reading import Stored
from stepwell.checkpoint.rows import CheckpointRow, RowKey, Table
from stepwell.checkpoint.unpacking import Unpacker

_DELTA_CHANNELS = "counters_since_delta_snapshot"


def delete_for_runs(table: Table, envelope: Envelope, thread_id: str, run_ids: Collection[str]) -> None:
    table.delete_writes(thread_id, run_ids)
    thread = _Thread(table, envelope, thread_id)
    thread.keep({key for key, row in thread.visible.items() if row.run_id not in run_ids})


def keep_latest(table: Table, envelope: Envelope, thread_id: str) -> None:
    """Keeps the latest checkpoint of the graph and of each subgraph that may go on, with what it takes to load them."""
    thread = _Thread(table, envelope, thread_id)
    latest = {ns: row for (ns, _), row in sorted(thread.visible.items())}
    heads: dict[str, Stored] = {}
    for ns in sorted(latest, key=len):
        if _may_go_on(thread, latest[ns], heads):
            heads[ns] = thread.read(latest[ns])
    thread.keep({row.key for head in heads.values() for row in _needed_ancestry(thread, head)})


def _may_go_on(thread: _Thread, row: CheckpointRow, heads: dict[str, Stored]) -> bool:
    """A namespace that names a task is of use only while that task is pending."""
    segments = [segment for segment in row.ns.split("|") if ":" in segment]
    parents = thread.metadata(row).get("parents") if segments else None
    if not parents:
        return True
    caller_ns = max(parents, key=len)
    caller = heads.get(caller_ns)
    if caller is None:
        return False
    # An edit of the caller's state makes a new checkpoint that still lists the task.
    listed = caller.frame.slots.get(CHECKPOINT_SLOT) or bytes(caller.record.checkpoint)
    return parents[caller_ns] == caller.row.id or segments[-1].rpartition(":")[2].encode() in listed


def _needed_ancestry(thread: _Thread, head: Stored) -> Iterator[CheckpointRow]:
    """A LangGraph delta channel is rebuilt from its last snapshot and the writes of every checkpoint since."""
    written = head.outline(Unpacker()).get("channel_versions", {}).keys()
    ancestry = [head.row]
    while written and (parent := thread.visible.get((head.row.ns, ancestry[-1].parent_id or ""))):
        if parent.id >= ancestry[-1].id:
            break
        ancestry.append(parent)
    described = [head.metadata(Unpacker()), *filter(None, map(thread.small_metadata, ancestry))]
    unsettled = written & {key for metadata in described for key in metadata.get(_DELTA_CHANNELS) or ()}
    for row in ancestry:
        yield row
        if not (unsettled := unsettled - thread.keys_with_values(row)):
            return


class _Thread:
    def __init__(self, table: Table, envelope: Envelope, thread_id: str) -> None:
        self._table, self._envelope, self._id = table, envelope, thread_id
        self._rows = {row.key: row for row in table.thread(thread_id)}
        self.visible = {key: row for key, row in self._rows.items() if not row.hidden}

    def read(self, row: CheckpointRow) -> Stored:
        record = self._envelope.record(row.data)
        frame = Chains(self._rows, self._envelope).frame(row, record)
        return Stored(row, record, frame, [], None, self._envelope)

    def small_metadata(self, row: CheckpointRow) -> CheckpointMetadata | None:
        metadata: CheckpointMetadata | None = Unpacker().unpack(self._envelope.record(row.data).metadata)
        return metadata

    def metadata(self, row: CheckpointRow) -> CheckpointMetadata:
        return self.small_metadata(row) or self.read(row).metadata(Unpacker())

    def keys_with_values(self, row: CheckpointRow) -> set[str]:
        inline = Unpacker().unpack(self._envelope.record(row.data).checkpoint)
        return set((inline or self.read(row).outline(Unpacker()))["channel_values"])

    def keep(self, kept: set[RowKey]) -> None:
        if not self._rows.keys() - kept:
            return
        # A kept row's anchor stays under its own id, because a run in progress may be about to name it as its base.
        retained = kept | {self._anchor(self._rows[key]) for key in kept} | {None}
        rows = [row for key, row in self._rows.items() if key in retained]
        replacements = [new for row in rows if (new := self._rebased(row, kept, retained))]
        self._table.rewrite(self._id, self._rows.keys() - kept, replacements)

    def _anchor(self, row: CheckpointRow) -> RowKey | None:
        return row.base if row.base and self._envelope.record(row.data).sizes is None else row.key

    def _rebased(self, row: CheckpointRow, kept: set[RowKey], retained: set[RowKey | None]) -> CheckpointRow | None:
        """The row without what refers to removed ones, if it has to change."""
        orphaned = row.parent_id is not None and (row.ns, row.parent_id) not in kept
        if row.key in kept and row.base in retained and not orphaned:
            return None
        record = self._envelope.record(row.data)
        record.shortcut, row = None, row._replace(shortcut_id=None)
        if row.base not in retained:
            chain = Chains(self._rows, self._envelope).back_to(row, retained)
            delta = squash([link.delta for link in chain])
            record.delta = {name: pieces for name, pieces in delta.items() if name in (record.sizes or ())}
            base_ns, base_id = chain[0].onto or (row.ns, None)
            row = row._replace(base_id=base_id, base_ns=None if base_ns == row.ns else base_ns)
        if row.key not in kept:
            record = Record(NIL, NIL, NIL, None, record.sizes, record.delta, record.weight)
            row = row._replace(hidden=True, parent_id=None, run_id=None)
        elif orphaned:
            record.results, record.large_results = NIL, None
        return row._replace(data=self._envelope.close(dump(record)))
