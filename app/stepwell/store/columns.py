"""How namespaces, keys and searchable fields are spelled in SQL. Any string fits, NUL and lone surrogates included."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from hashlib import blake2b
from numbers import Real
from typing import Any
from zlib import crc32

from stepwell.store.items import InvalidNamespaceError, Namespace
from stepwell.store.matching import has_operators

MAX_NAMESPACE_BYTES = 2000
"""Postgres refuses an index entry of about 2,700."""

_END_OF_LABEL = re.compile(rb"\0(?!\xff)")


def pack_text(text: str) -> bytes:
    return str.encode(text, errors="surrogatepass")


def unpack_text(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def pack_namespace(namespace: Namespace) -> bytes:
    """Bytes that sort as the tuples do. A NUL ends each label; one inside a label is followed by 0xFF."""
    return b"".join(pack_text(label).replace(b"\0", b"\0\xff") + b"\0" for label in namespace)


def pack_new_namespace(namespace: Namespace) -> bytes:
    packed = pack_namespace(namespace)
    if len(packed) > MAX_NAMESPACE_BYTES:
        raise InvalidNamespaceError(f"A namespace may take {MAX_NAMESPACE_BYTES} bytes; this one takes {len(packed)}.")
    return packed


def unpack_namespace(data: bytes) -> Namespace:
    return tuple(unpack_text(label.replace(b"\0\xff", b"\0")) for label in _END_OF_LABEL.split(data)[:-1])


def past(prefix: Namespace) -> bytes:
    """Sorts after every namespace under `prefix` and before the next one. No character starts with 0xFF."""
    return pack_namespace(prefix) + b"\xff"


def item_id(namespace: Namespace, key: str) -> str:
    return blake2b(pack_namespace(namespace) + b"\0" + pack_text(key), digest_size=16).hexdigest()


def terms_held(value: Mapping[str, Any]) -> str:
    """A checksum for each string or number in the value's nested dicts, together with its path."""
    return " ".join(_terms(value, 0, is_filter=False))


def terms_wanted(filter: Mapping[str, Any] | None) -> list[str]:
    """Checksums that any value passing `filter` holds. A value may hold them and still fail it."""
    return list(_terms(filter or {}, 0, is_filter=True))


def _terms(fields: Mapping[Any, Any], parent: int, *, is_filter: bool) -> Iterator[str]:
    for name, value in fields.items():
        if not isinstance(name, str):
            continue
        path = crc32(pack_text(name) + b"\xff", parent)
        if is_filter and isinstance(value, Mapping) and has_operators(value):
            value = value.get("$eq")
        elif isinstance(value, Mapping):
            yield from _terms(value, path, is_filter=is_filter)
        if isinstance(value, str):
            yield f"{crc32(pack_text(value), path):08x}"
        elif isinstance(value, Real | Decimal):
            # Equal numbers must agree whatever their type: 1, 1.0 and True; 0.0 and -0.0.
            with suppress(OverflowError, ValueError):
                yield f"{crc32(repr(float(value) + 0.0).encode(), path):08x}"
