"""A run's request as it is stored: the public part for good, and its secrets until the run is over.

A thread's runs often repeat something large, such as their assistant's prompt or a document. So each large value is a
part with a row of its own, which the thread's requests share.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from hashlib import sha256
from operator import getitem
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, delete, exists, select, tuple_

from stepwell.checkpoint import codec
from stepwell.checkpoint.envelope import seal
from stepwell.checkpoint.packing import pack as pack_value
from stepwell.db.dialect import among
from stepwell.db.prepared import Prepared
from stepwell.db.schema.runs import request_parts, requests, runs
from stepwell.registry.secrets import without_secrets
from stepwell.runs.records import Json
from stepwell.runs.request import RunRequest

PART_BYTES = 2048
DEEPEST_PART = 3
MOST_KEYS = 64
"""A larger dict is one part."""
STORED = (requests.c.thread_id, requests.c.data, requests.c.digests)
"""The columns that `read` takes."""

_parts = request_parts.c
_PARTS = Prepared(select(_parts.digest, _parts.data).where(among(_parts.thread_id, "ids"), among(_parts.digest, "of")))
_doomed = select(runs.c.thread_id, runs.c.number).where(among(runs.c.id, "ids"))
_IS_DOOMED = tuple_(requests.c.thread_id, requests.c.number).in_(_doomed)
_uses = exists().where(requests.c.thread_id == _parts.thread_id, requests.c.digests.contains(_parts.digest))
_DELETE = [
    Prepared(
        delete(request_parts).where(
            _parts.thread_id.in_(_doomed.with_only_columns(runs.c.thread_id)),
            _uses.where(_IS_DOOMED),
            ~_uses.where(~_IS_DOOMED),
        )
    ),
    Prepared(delete(requests).where(_IS_DOOMED)),
]


class Packed(NamedTuple):
    data: bytes
    parts: Mapping[str, bytes]
    """By digest."""

    @property
    def digests(self) -> str | None:
        return " ".join(self.parts) or None

    def unpack(self, secrets: bytes | None = None) -> RunRequest:
        fields, places = codec.decode(self.data)
        for *path, key, digest in places:
            # A part is missing only if its run was deleted between two reads.
            reduce(getitem, path, fields)[key] = codec.decode(self.parts[digest]) if digest in self.parts else None
        return RunRequest(**{**fields, **(codec.decode(secrets) if secrets else {})})


def split(request: RunRequest, listed: Collection[str]) -> tuple[RunRequest, bytes | None]:
    """The request without its secrets, and those packed."""
    public: Json = {name: without_secrets(getattr(request, name), listed) for name in ("config", "context")}
    public["user"] = None
    secrets = {name: getattr(request, name) for name, value in public.items() if value != getattr(request, name)}
    return (msgspec.structs.replace(request, **public), codec.encode(secrets)) if secrets else (request, None)


def pack(request: RunRequest) -> Packed:
    places: list[list[str]] = []
    parts: dict[str, bytes] = {}

    def without_parts(value: Any, path: list[str]) -> Any:
        if len(packed := pack_value(value)) < PART_BYTES:
            return value
        if type(value) is dict and len(value) <= MOST_KEYS and len(path) < DEEPEST_PART:
            return {key: without_parts(member, [*path, key]) for key, member in value.items()}
        digest = sha256(packed).hexdigest()[:32]
        parts[digest] = seal(packed)
        places.append([*path, digest])
        return None

    return Packed(codec.encode([without_parts(request.given(), []), places]), parts)


def read(connection: Connection, rows: Sequence[Sequence[Any]]) -> list[Packed]:
    """From rows that end with the `STORED` columns, in at most one more query."""
    digests = {digest for row in rows if row[-1] for digest in row[-1].split()}
    parts = dict(_PARTS.rows(connection, ids={row[-3] for row in rows}, of=digests)) if digests else {}
    return [Packed(row[-2], parts) for row in rows]


def delete_of_runs(connection: Connection, run_ids: Sequence[str]) -> None:
    for statement in _DELETE:
        statement.run(connection, [{"ids": run_ids}])
