"""A run's request as it is stored: the public part for good, and its secrets until the run is over.

A thread's runs often repeat something large, such as their assistant's prompt or a document. So each large value is a
part with a row of its own, which the thread's requests share. A list is several, for clients that resend a chat.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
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
            holder, part = reduce(getitem, path, fields), codec.decode(self.parts[digest])
            holder[key] = part if holder[key] is None else holder[key] + part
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
        for part in map(pack_value, _slices(value)) if type(value) is list else [packed]:
            digest = sha256(part).hexdigest()[:32]
            parts[digest] = seal(part)
            places.append([*path, digest])
        return None

    return Packed(codec.encode([without_parts(request.given(), []), places]), parts)


def _slices(items: list[Any]) -> Iterator[list[Any]]:
    """One for each bit of the length, so that a list shares its longest ones with those that it grows into."""
    start = 0
    while start < len(items):
        end = start + (1 << (len(items) - start).bit_length() - 1)
        yield items[start:end]
        start = end


def read(connection: Connection, rows: Sequence[Sequence[Any]]) -> list[Packed | None]:
    """From rows that end with the `STORED` columns, in at most one more query. None if deleted in between."""
    stored = [(thread_id, data, (digests or "").split()) for *_, thread_id, data, digests in rows]
    thread_ids, wanted = {each[0] for each in stored}, {digest for *_, digests in stored for digest in digests}
    parts = dict(_PARTS.rows(connection, ids=thread_ids, of=wanted)) if wanted else {}
    return [Packed(data, parts) if parts.keys() >= set(digests) else None for _, data, digests in stored]


def delete_of_runs(connection: Connection, run_ids: Sequence[str]) -> None:
    for statement in _DELETE:
        statement.run(connection, [{"ids": run_ids}])
