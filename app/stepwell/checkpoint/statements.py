"""The SQL behind the savers. Each statement is built once, because building one costs more than running it."""

from functools import cache
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Integer,
    and_,
    bindparam,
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
from stepwell.db.dialect import among
from stepwell.db.prepared import Prepared
from stepwell.db.schema.base import Key
from stepwell.db.schema.checkpoints import checkpoints, each_of, writes

HEAD, BASE, CHILD, WRITE = range(4)
"""What part a row of `find` plays."""

_c, _w = checkpoints.c, writes.c
_thread, _ns = bindparam("thread", type_=Key), bindparam("space", type_=Key)
_NO_POSITION = cast(null(), BigInteger)


def _part(part: int) -> ColumnElement[int]:
    return literal_column(str(part), Integer).label("part")


def _latest(thread: ColumnElement[Any]) -> ColumnElement[bool]:
    other = checkpoints.alias("other").c
    newest = select(other.id).where(other.thread_id == thread, other.ns == _ns, ~other.hidden)
    last_id = newest.order_by(other.id.desc()).limit(literal_column("1")).scalar_subquery()
    return and_(_c.thread_id == thread, _c.ns == _ns, _c.id == last_id)


@cache
def find_latest() -> Prepared:
    return _find(_latest(_thread), children=False)


@cache
def find_latest_of_each(dialect: str) -> Prepared:
    return _find(_latest(each_of(dialect, "threads").c.value), children=False)


@cache
def find_by_id(dialect: str) -> Prepared:
    wanted = each_of(dialect, "ids").c.value
    return _find(and_(_c.thread_id == _thread, _c.ns == _ns, _c.id.in_(select(wanted)), ~_c.hidden), children=True)


def _find(is_head: ColumnElement[bool], *, children: bool) -> Prepared:
    """The heads, their chains of bases and their writes, in one statement so that they come from one commit."""
    heads = select(checkpoints).where(is_head).cte("heads").prefix_with("MATERIALIZED")
    chain = select(_part(HEAD), heads).cte("chain", recursive=True)
    base_ns = func.coalesce(chain.c.base_ns, chain.c.ns)
    known_ns, known_id = bindparam("known_ns", type_=Key), bindparam("known_id", type_=Key)
    # UNION, not UNION ALL: heads share bases, and damaged rows may form a loop.
    chain = chain.union(
        select(_part(BASE), checkpoints).where(
            and_(_c.thread_id == chain.c.thread_id, _c.ns == base_ns, _c.id == chain.c.base_id),
            or_(chain.c.id != known_id, chain.c.ns != known_ns),
            or_(chain.c.base_id != known_id, base_ns != known_ns),
        )
    )
    written = (_w.thread_id, _w.ns, _w.checkpoint_id, null(), _w.run_id, _w.data, null(), null(), null(), _w.position)
    parts = [
        select(chain, _NO_POSITION),
        select(_part(WRITE), *written).where(
            _w.thread_id == heads.c.thread_id, _w.ns == heads.c.ns, _w.checkpoint_id == heads.c.id
        ),
    ]
    if children:
        other = checkpoints.alias("other").c
        later = select(other.id).where(other.thread_id == heads.c.thread_id, other.ns == heads.c.ns)
        next_id = later.where(other.id > heads.c.id).order_by(other.id).limit(literal_column("1")).scalar_subquery()
        is_next = and_(_c.thread_id == heads.c.thread_id, _c.ns == heads.c.ns, _c.id == next_id)
        parts.append(select(_part(CHILD), checkpoints, _NO_POSITION).where(is_next, _c.parent_id == heads.c.id))
    return Prepared(union_all(*parts))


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


INSERT_CHECKPOINTS = Insert(_c, skip_taken=True)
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
