"""Packs a list of models that grows at its end, such as a chat, without packing its old items again.

Packing a model takes a call into Python. Packing only its fields does not, and is enough to see an edit made in place.
"""

from collections.abc import Callable
from operator import attrgetter, is_
from typing import Any

from pydantic import BaseModel

from stepwell.checkpoint.packing import fingerprint, pack

_FIELDS, _EXTRA = attrgetter("__dict__"), attrgetter("__pydantic_extra__")


class ModelList:
    """What one state key held when it was last packed."""

    __slots__ = ("_extra", "_fields", "_models", "_packed")

    def __init__(self) -> None:
        self._start_over()

    def _start_over(self) -> None:
        self._models: list[Any] = []
        self._packed, self._fields, self._extra = bytearray(), bytearray(), bytearray()

    def pack(self, items: list[Any]) -> bytes:
        if not self._is_continued_by(items):
            self._start_over()
        added = items[len(self._models) :]
        packed = _contents(added, pack)
        whole = b"".join([_header(len(items)), self._packed, packed])
        if all(isinstance(item, BaseModel) and item.__pydantic_private__ is None for item in added):
            try:
                fields, extra = _contents([*map(_FIELDS, added)]), _contents([*map(_EXTRA, added)])
            except TypeError:  # A cached property holds something that is not stored.
                return whole
            self._models += added
            self._packed += packed
            self._fields += fields
            self._extra += extra
        return whole

    def _is_continued_by(self, items: list[Any]) -> bool:
        models = self._models
        try:
            return (
                len(items) >= len(models)
                and all(map(is_, models, items, strict=False))
                and self._fields == _contents([*map(_FIELDS, models)])
                and self._extra == _contents([*map(_EXTRA, models)])
            )
        except TypeError:
            return False


def _contents(items: list[Any], packer: Callable[[Any], bytes] = fingerprint) -> memoryview:
    return memoryview(packer(items))[len(_header(len(items))) :]


def _header(length: int) -> bytes:
    if length < 16:
        return bytes([0x90 + length])
    return b"\xdc" + length.to_bytes(2) if length < 1 << 16 else b"\xdd" + length.to_bytes(4)
