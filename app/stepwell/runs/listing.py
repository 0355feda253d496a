"""Pages and counts of a table whose records have labels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, func, select

from stepwell.runs import labels
from stepwell.runs.labels import Labels
from stepwell.runs.thread_search import SortOrder


class Window(NamedTuple):
    sort_by: str
    order: SortOrder
    limit: int
    offset: int


class Listing(NamedTuple):
    table: Table
    labels: Labels
    conditions: list[ColumnElement[bool]]

    def page(self, connection: Connection, window: Window) -> Sequence[Any]:
        columns = [self.table.c[name] for name in dict.fromkeys([window.sort_by, "id"])]
        # The two databases disagree on where NULL sorts.
        keys = [getattr(c, window.order)().nulls_last() if c.nullable else getattr(c, window.order)() for c in columns]
        query = select(self.table).where(*self._where(connection)).order_by(*keys)
        return connection.execute(query.limit(window.limit).offset(window.offset)).all()

    def total(self, connection: Connection) -> int:
        query = select(func.count()).select_from(self.table).where(*self._where(connection))
        return connection.execute(query).scalar_one()

    def _where(self, connection: Connection) -> list[ColumnElement[bool]]:
        key, rare = self.table.c.id, labels.rare(connection, self.labels)
        start = [key.in_(labels.OWNERS.params(label=rare))] if rare else []
        return [*self.conditions, *start, *labels.conditions(key, self.labels - {rare})]
