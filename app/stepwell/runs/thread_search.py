"""Finding threads. A statement is compiled once for each shape of filter."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, Select, bindparam, func, or_, select

from stepwell.db.dialect import among, looked_up
from stepwell.db.prepared import Prepared
from stepwell.db.schema.runs import threads
from stepwell.runs import labels
from stepwell.runs.labels import Labels
from stepwell.runs.records import Thread

SortOrder = Literal["asc", "desc"]


class ThreadFilter(NamedTuple):
    labels: Labels
    ids: Sequence[str] | None = None
    status: str | None = None

    def parameters(self, connection: Connection) -> dict[str, Any]:
        rare = labels.rare(connection, self.labels)
        common = {f"common_{n}": label for n, label in enumerate(self.labels - {rare})}
        given = {"label": rare, "ids": self.ids, "status": self.status, **common}
        return {name: value for name, value in given.items() if value}


def search_threads(
    connection: Connection, wanted: ThreadFilter, sort_by: str, order: SortOrder, limit: int, offset: int
) -> list[Thread]:
    given = wanted.parameters(connection)
    # A client chooses how many labels there are, and a statement for thousands is too large to keep.
    prepare = _page if len(wanted.labels) <= labels.PROBED else _page.__wrapped__
    page = prepare(connection.dialect.name, tuple(given), "id" if sort_by == "thread_id" else sort_by, order)
    return [Thread(*row) for row in page.rows(connection, **given, limit=limit, offset=offset)]


def count_threads(connection: Connection, wanted: ThreadFilter) -> int:
    given = wanted.parameters(connection)
    query = _matching(connection.dialect.name, tuple(given))
    count: int = connection.execute(query.with_only_columns(func.count()), given).scalar_one()
    return count


def thread_ids(connection: Connection, wanted: ThreadFilter) -> Sequence[str]:
    given = wanted.parameters(connection)
    query = _matching(connection.dialect.name, tuple(given))
    return connection.scalars(query.with_only_columns(query.selected_columns.id), given).all()


@lru_cache
def _page(dialect: str, given: tuple[str, ...], sort_by: str, order: SortOrder) -> Prepared:
    query = _matching(dialect, given).limit(bindparam("limit")).offset(bindparam("offset"))
    names = dict.fromkeys([sort_by, *(["created_at"] if sort_by == "status" else []), "id"])
    return Prepared(query.order_by(*(getattr(query.selected_columns[name], order)() for name in names)))


@cache
def _labelled(dialect: str) -> tuple[Any, Any]:
    """The threads that have a label, and their columns. Given IN, Postgres may walk all the threads."""
    owners = labels.OWNERS.subquery()
    return looked_up(dialect, owners, threads, threads.c.id == owners.c.owner_id)


def _matching(dialect: str, given: tuple[str, ...]) -> Select[*tuple[Any, ...]]:
    source, thread = _labelled(dialect) if "label" in given else (threads, threads.c)
    common: list[Any] = [bindparam(name) for name in given if name.startswith("common_")]
    found = [or_(~thread.temporary, thread.status == "busy"), *labels.conditions(thread.id, common)]
    if "ids" in given:
        found.append(among(thread.id, "ids"))
    if "status" in given:
        found.append(thread.status == bindparam("status"))
    return select(*thread).select_from(source).where(*found)
