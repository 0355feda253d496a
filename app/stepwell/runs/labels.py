"""Searching by metadata.

Each leaf of a record's metadata is hashed, with its path, into a label, and a filter is a set of labels that must
all be there. So one small index serves both databases, and a client's keys and values never become query syntax.
"""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, bindparam, delete, exists, func, select

from stepwell.db import bulk
from stepwell.db.prepared import Prepared
from stepwell.db.schema.runs import labels

Kind = Literal["thread", "assistant", "cron"]
Labels = frozenset[bytes]
Path = tuple[str | None, ...]
"""Keys, with None for "any item of this list"."""

RARE = 2000
PROBED = 8
OWNERS = select(labels.c.owner_id).where(labels.c.label == bindparam("label"))
_COUNT = Prepared(select(func.count()).select_from(OWNERS.limit(RARE).subquery()))
_INSERT = bulk.Insert(labels.c)
_DELETE = Prepared(delete(labels).where(*(column == bindparam(column.name) for column in labels.c)))


def containing(kind: Kind, wanted: Mapping[str, Any] | None) -> Labels:
    """The filter for metadata that has all of `wanted`, at any depth."""
    return frozenset(_label(kind, *leaf) for key, value in (wanted or {}).items() for leaf in _leaves((key,), value))


def equal(kind: Kind, key: str, value: Any) -> Labels:
    """The filter for metadata whose `key` is exactly `value`."""
    return frozenset([_label(kind, (key,), _spell(value))])


def of(kind: Kind, metadata: Mapping[str, Any] | None) -> Labels:
    wholes = (equal(kind, key, value) for key, value in (metadata or {}).items() if isinstance(value, dict | list))
    return containing(kind, metadata).union(*wholes)


class Relabelling:
    """The labels to remove and to add, each with its record's id."""

    def __init__(self) -> None:
        self.removed: list[dict[str, Any]] = []
        self._added: list[tuple[bytes, str]] = []

    def add(self, key: str, old: Labels, new: Labels) -> None:
        self.removed += [{"label": label, "owner_id": key} for label in old - new]
        self._added += [(label, key) for label in new - old]

    @property
    def insertion(self) -> bulk.Write:
        return _INSERT, self._added

    def remove(self, connection: Connection) -> None:
        _DELETE.run(connection, self.removed)


def relabel(connection: Connection, changes: Collection[tuple[str, Labels, Labels]]) -> None:
    """Each change is a record's id, its labels before, and its labels after."""
    relabelling = Relabelling()
    for change in changes:
        relabelling.add(*change)
    relabelling.remove(connection)
    bulk.run(connection, bulk.Commit([relabelling.insertion]))


def rare(connection: Connection, wanted: Labels) -> bytes | None:
    """The label to start from, if one is rare. With only common ones, the sort order's index soon fills a page."""
    counts = ((label, _COUNT.rows(connection, label=label)[0][0]) for label in list(wanted)[:PROBED])
    return next((label for label, count in counts if count < RARE), None)


def conditions(
    owner_id: ColumnElement[str], wanted: Collection[bytes | ColumnElement[bytes]]
) -> list[ColumnElement[bool]]:
    first, rest = list(wanted)[:PROBED], list(wanted)[PROBED:]
    found: list[ColumnElement[bool]] = [
        exists().where(labels.c.label == label, labels.c.owner_id == owner_id) for label in first
    ]
    if rest:
        held = select(func.count()).where(labels.c.label.in_(rest), labels.c.owner_id == owner_id)
        found.append(held.scalar_subquery() == len(rest))
    return found


def _leaves(path: Path, value: Any) -> Iterator[tuple[Path, str]]:
    if isinstance(value, dict):
        yield path, "object"
        for key, item in value.items():
            yield from _leaves((*path, key), item)
    elif isinstance(value, list):
        yield path, "array"
        for item in value:
            yield from _leaves((*path, None), item)
    else:
        yield path, _spell(value)


def _spell(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return json.dumps(value, sort_keys=True) if isinstance(value, dict | list) else json.dumps(value)


@lru_cache(maxsize=256)
def _label(kind: Kind, path: Path, value: str) -> bytes:
    return hashlib.blake2b(json.dumps([kind, path, value]).encode(), digest_size=16).digest()
