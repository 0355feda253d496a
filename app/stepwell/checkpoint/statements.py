"""The SQL behind the savers. Each statement is built once, because building one costs more than running it."""

from functools import cache
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Integer,
    Select,
    and_,
    bindparam,
    case,
    cast,
    delete,
    func,
    literal_column,
    null,
    or_,
    select,
    tuple_,
    union,
    union_all,
)

from stepwell.db.bulk import Insert
from stepwell.db.dialect import among, looked_up
from stepwell.db.prepared import Prepared
from stepwell.db.schema.base import Key
from stepwell.db.schema.checkpoints import checkpoints, each_of, writes

HEAD, BASE, CHILD, WRITE = range(4)
"""What part a row of `find` plays."""

_c, _other, _w = checkpoints.c, checkpoints.alias("other").c, writes.c
_thread, _ns = bindparam("thread", type_=Key), bindparam("space", type_=Key)
_known_ns, _known_id = bindparam("known_ns", type_=Key), bindparam("known_id", type_=Key)
_NO_POSITION = cast(null(), BigInteger)


def _part(part: int) -> ColumnElement[int]:
    return literal_column(str(part), Integer).label("part")


def _at(thread: Any, ns: Any, checkpoint_id: Any) -> ColumnElement[bool]:
    return and_(_c.thread_id == thread, _c.ns == ns, _c.id == checkpoint_id)


def _first(*conditions: ColumnElement[bool], by: ColumnElement[Any]) -> ColumnElement[str]:
    ids = select(_other.id).where(*conditions).correlate_except(_other.id.table)
    return ids.order_by(by).limit(literal_column("1")).scalar_subquery()


def _latest(thread: ColumnElement[Any]) -> ColumnElement[bool]:
    return _at(thread, _ns, _first(_other.thread_id == thread, _other.ns == _ns, ~_other.hidden, by=_other.id.desc()))


@cache
def find_latest(dialect: str) -> Prepared:
    return _find(dialect, select(checkpoints).where(_latest(_thread)), children=False)


@cache
def find_latest_of_each(dialect: str) -> Prepared:
    wanted = each_of(dialect, "threads")
    joined, row = looked_up(dialect, wanted, checkpoints, _latest(wanted.c.value))
    return _find(dialect, select(*row).select_from(joined), children=False)


@cache
def find_by_id(dialect: str) -> Prepared:
    wanted = each_of(dialect, "ids")
    joined, row = looked_up(dialect, wanted, checkpoints, _at(_thread, _ns, wanted.c.value))
    return _find(dialect, select(*row).select_from(joined).where(~row.hidden), children=True)


def _find(dialect: str, wanted: Select[Any], *, children: bool) -> Prepared:
    """The heads, their chains of bases and their writes, in one statement so that they come from one commit."""
    heads = wanted.cte("heads").prefix_with("MATERIALIZED")
    # Keys only, since UNION copies and compares its rows. Not UNION ALL: heads share bases, and damage may form a loop.
    chain = _links(heads.c).cte("chain", recursive=True)
    joined, row = looked_up(dialect, chain, checkpoints, _at(*chain.c))
    chain = chain.union(_links(row).select_from(joined))
    joined, row = looked_up(dialect, chain, checkpoints, _at(*chain.c))
    parts = [
        select(_part(HEAD), heads, _NO_POSITION),
        select(_part(BASE), *row, _NO_POSITION).select_from(joined).where(_is_news(chain.c)),
    ]
    head = heads.c
    of_head = and_(_w.thread_id == head.thread_id, _w.ns == head.ns, _w.checkpoint_id == head.id)
    joined, row = looked_up(dialect, heads, writes, of_head)
    written = (row.thread_id, row.ns, row.checkpoint_id, null(), row.run_id, row.data, null(), null(), null(), null())
    parts.append(select(_part(WRITE), *written, row.position).select_from(joined))
    if children:
        next_id = _first(_other.thread_id == head.thread_id, _other.ns == head.ns, _other.id > head.id, by=_other.id)
        joined, row = looked_up(dialect, heads, checkpoints, _at(head.thread_id, head.ns, next_id))
        parts.append(select(_part(CHILD), *row, _NO_POSITION).select_from(joined).where(row.parent_id == head.id))
    return Prepared(union_all(*parts))


def _is_news(row: Any) -> ColumnElement[bool]:
    return or_(row.id != _known_id, row.ns != _known_ns)


def _links(row: Any) -> Select[Any]:
    """The key of the next row to read: what `CheckpointRow.shortcut` gives if that row is there, or else the base."""
    target = _first(_other.thread_id == row.thread_id, _other.ns == row.ns, _other.id == row.shortcut_id, by=_other.id)
    passes_known = and_(row.ns == _known_ns, row.shortcut_id < _known_id, _known_id < row.id)
    link = case((or_(row.shortcut_id.is_(None), passes_known), row.base_id), else_=func.coalesce(target, row.base_id))
    return select(row.thread_id, func.coalesce(row.base_ns, row.ns).label("ns"), link.label("id")).where(_is_news(row))


@cache
def scan(by_thread: bool, by_ns: bool, by_id: bool, below: bool) -> Prepared:
    top = [bindparam(name, type_=Key) for name in ("top_id", "top_thread", "top_ns")]
    conditions = [
        (by_thread, _c.thread_id == _thread),
        (by_ns, _c.ns == _ns),
        (by_id, _c.id == bindparam("wanted")),
        (below, and_(_c.id <= top[0], tuple_(_c.id, _c.thread_id, _c.ns) < tuple_(*top))),
    ]
    rows = select(checkpoints).where(~_c.hidden, *(condition for applies, condition in conditions if applies))
    return Prepared(rows.order_by(_c.id.desc(), _c.thread_id.desc(), _c.ns.desc()).limit(bindparam("most")))


INSERT_CHECKPOINTS = Insert(
    _c, skip_taken=True, shared={"thread_id", "ns", "run_id", "base_ns", "hidden", "shortcut_id"}
)
INSERT_WRITES = Insert(list(_w)[1:])
WHOLE_THREAD = Prepared(select(checkpoints).where(_c.thread_id == _thread))
THREADS_OF_RUNS = union(*(select(t.c.thread_id).where(among(t.c.run_id, "runs")) for t in (checkpoints, writes)))
STORED_BYTES = union_all(
    *(select(func.sum(func.length(t.c.data))).where(t.c.thread_id == _thread) for t in (checkpoints, writes))
)

DELETE_THREADS = [Prepared(delete(t).where(among(t.c.thread_id, "threads"))) for t in (checkpoints, writes)]
DELETE_CHECKPOINTS = [
    delete(t).where(t.c.thread_id == _thread, t.c.ns == _ns, among(checkpoint_id, "ids"))
    for t, checkpoint_id in ((checkpoints, _c.id), (writes, _w.checkpoint_id))
]
DELETE_WRITES_OF_RUNS = delete(writes).where(_w.thread_id == _thread, among(_w.run_id, "runs"))

_target = bindparam("target", type_=Key)
COPIED_CHECKPOINTS = select(_target, *list(_c)[1:]).where(_c.thread_id == _thread)
COPIED_WRITES = select(_target, *list(_w)[2:]).where(_w.thread_id == _thread).order_by(_w.position)
