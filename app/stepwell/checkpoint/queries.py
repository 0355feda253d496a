"""What can be done to stored threads, as plain functions over a connection."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, Executable

from stepwell.checkpoint import pruning, statements
from stepwell.checkpoint.frames import SEALED
from stepwell.checkpoint.rows import CheckpointRow, Found, Row, RowKey, Scan, WriteRow
from stepwell.db import bulk
from stepwell.db.dialect import insert_new, upsert
from stepwell.db.prepared import Prepared
from stepwell.db.schema.checkpoints import checkpoints, writes

_UNSAFE = re.compile(r"[\\\x00\ud800-\udfff]")


def insert_rows(connection: Connection, rows: Sequence[Row]) -> None:
    """Storing the same rows a second time changes nothing that can be read."""
    bulk.run(connection, bulk.Commit(insertions(rows)))


def insertions(rows: Sequence[Row]) -> list[bulk.Write]:
    names = "".join([column for row in rows for column in row if type(column) is str])
    if _escape(names) is not names:
        rows = [type(row)(*map(_escape, row)) for row in rows]
    return [
        (statements.INSERT_CHECKPOINTS, [row for row in rows if type(row) is CheckpointRow]),
        (statements.INSERT_WRITES, [row for row in rows if type(row) is WriteRow]),
    ]


def delete_threads(connection: Connection, thread_ids: Collection[str]) -> None:
    SqlTable(connection).delete(thread_ids)


def copy_thread(connection: Connection, source: str, target: str) -> None:
    SqlTable(connection).copy(source, target)


def delete_for_runs(connection: Connection, thread_id: str, run_ids: Collection[str]) -> None:
    """Leaves the thread as it would be had these runs written nothing."""
    pruning.delete_for_runs(SqlTable(connection), SEALED, thread_id, set(run_ids))


def keep_latest(connection: Connection, thread_ids: Iterable[str]) -> None:
    for thread_id in thread_ids:
        pruning.keep_latest(SqlTable(connection), SEALED, thread_id)


def stored_bytes(connection: Connection, thread_id: str) -> int:
    """The size of the thread's data, without keys and indexes."""
    sizes = connection.scalars(statements.STORED_BYTES, {"thread": _escape(thread_id)})
    return sum(size or 0 for size in sizes)


def find_latest(connection: Connection, thread_ids: Collection[str]) -> dict[str, Found]:
    """The root graph's latest checkpoint, for each of these threads that has one."""
    parameters = {"threads": _escape_all(set(thread_ids)), "space": "", "known_ns": "", "known_id": ""}
    return _gather(statements.find_latest_of_each(connection.dialect.name).rows(connection, **parameters))


class SqlTable:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def insert(self, row: Row) -> bool:
        if isinstance(row, WriteRow):
            insert_rows(self._connection, [row])
            return True
        statement = insert_new(self._connection, checkpoints)
        result = self._connection.execute(statement, _parameters(row), execution_options={"preserve_rowcount": True})
        return result.rowcount == 1

    def find(self, thread_id: str, ns: str, ids: Sequence[str] | None, known: RowKey | None) -> Found:
        known_ns, known_id = known or ("", "")
        where = {"thread": thread_id, "space": ns, "known_ns": known_ns, "known_id": known_id}
        dialect = self._connection.dialect.name
        if ids is None:
            rows = self._rows(statements.find_latest(dialect), **where)
        else:
            rows = self._rows(statements.find_by_id(dialect), ids=_escape_all(set(ids)), **where)
        return _gather(rows).get(thread_id) or Found()

    def scan(self, scan: Scan) -> list[CheckpointRow]:
        statement = statements.scan(*(part is not None for part in scan[:4]))
        top = dict(zip(("top_id", "top_thread", "top_ns"), scan.below or (), strict=False))
        rows = self._rows(statement, thread=scan.thread_id, space=scan.ns, wanted=scan.id, most=scan.limit, **top)
        return [*map(_checkpoint_row, rows)]

    def thread(self, thread_id: str) -> list[CheckpointRow]:
        return [*map(_checkpoint_row, self._rows(statements.WHOLE_THREAD, thread=thread_id))]

    def threads_of_runs(self, run_ids: Collection[str]) -> list[str]:
        return [*map(_unescape, self._run(statements.THREADS_OF_RUNS, runs=_escape_all(run_ids)).scalars())]

    def rewrite(self, thread_id: str, removed: Collection[RowKey], replacements: Sequence[CheckpointRow]) -> None:
        ids: dict[str, list[str]] = {}
        for ns, checkpoint_id in removed:
            ids.setdefault(ns, []).append(_escape(checkpoint_id))
        groups = [{"thread": _escape(thread_id), "space": _escape(ns), "ids": some} for ns, some in ids.items()]
        for statement in statements.DELETE_CHECKPOINTS:
            self._connection.execute(statement, groups)
        if replacements:
            replace = upsert(self._connection, checkpoints, CheckpointRow._fields[3:])
            self._connection.execute(replace, [*map(_parameters, replacements)])

    def delete_writes(self, thread_id: str, run_ids: Collection[str]) -> None:
        self._run(statements.DELETE_WRITES_OF_RUNS, thread=thread_id, runs=_escape_all(run_ids))

    def delete(self, thread_ids: Collection[str]) -> None:
        for statement in statements.DELETE_THREADS:
            statement.run(self._connection, [{"threads": _escape_all(thread_ids)}])

    def copy(self, source: str, target: str) -> None:
        into = insert_new(self._connection, checkpoints)
        self._run(into.from_select(CheckpointRow._fields, statements.COPIED_CHECKPOINTS), thread=source, target=target)
        self._run(writes.insert().from_select(WriteRow._fields, statements.COPIED_WRITES), thread=source, target=target)

    def _rows(self, statement: Prepared, **parameters: Any) -> list[tuple[Any, ...]]:
        return statement.rows(self._connection, **{name: _escape(value) for name, value in parameters.items()})

    def _run(self, statement: Executable, **parameters: Any) -> Any:
        return self._connection.execute(statement, {name: _escape(value) for name, value in parameters.items()})


def _gather(results: Iterable[Sequence[Any]]) -> dict[str, Found]:
    threads: dict[str, Found] = {}
    written = []
    for part, *columns, position in results:
        row = _checkpoint_row(columns)
        found = threads.get(row.thread_id) or threads.setdefault(row.thread_id, Found())
        if part == statements.BASE:
            found.bases[row.key] = row
        elif part == statements.HEAD:
            found.heads.append(row)
        elif part == statements.WRITE:
            written.append((position, WriteRow(row.thread_id, row.ns, row.id, row.run_id, row.data)))
        elif row.parent_id:
            found.children[row.parent_id] = row.data
    for _, write in sorted(written):
        threads[write.thread_id].writes.append(write)
    return threads


def _parameters(row: Row) -> dict[str, Any]:
    return dict(zip(row._fields, map(_escape, row), strict=True))


def _checkpoint_row(columns: Iterable[Any]) -> CheckpointRow:
    row = CheckpointRow._make(columns)
    if "\\" in f"{row.thread_id}{row.ns}{row.id}{row.parent_id}{row.run_id}{row.base_id}{row.base_ns}{row.shortcut_id}":
        return CheckpointRow._make(_unescape(column) if isinstance(column, str) else column for column in row)
    return row


def _escape(value: Any) -> Any:
    """An id may be any string, and a text column takes neither NUL nor a lone surrogate."""
    if type(value) is not str or (value.isprintable() and "\\" not in value):
        return value
    return _UNSAFE.sub(lambda match: f"\\{ord(match[0]):04x}", value)


def _escape_all(values: Iterable[str]) -> list[str]:
    return [_escape(str(value)) for value in values]


def _unescape(text: str) -> str:
    start, *escaped = text.split("\\")
    return start + "".join(chr(int(part[:4], 16)) + part[4:] for part in escaped)
