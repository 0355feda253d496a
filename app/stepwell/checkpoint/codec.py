"""A value as bytes that read back with the same type and value."""

from typing import Any

from stepwell.checkpoint.classes import allow_modules, allow_project
from stepwell.checkpoint.envelope import seal, unseal
from stepwell.checkpoint.errors import DamagedDataError, UnloadableClassError, UnstorableValueError
from stepwell.checkpoint.packing import pack
from stepwell.checkpoint.unpacking import Unpacker

__all__ = [
    "DamagedDataError",
    "UnloadableClassError",
    "UnstorableValueError",
    "allow_modules",
    "allow_project",
    "decode",
    "encode",
]


def encode(value: Any) -> bytes:
    """Raises `UnstorableValueError`, a `TypeError`, for what would not come back as it is."""
    return seal(pack(value))


def decode(data: bytes, *, strict: bool = True) -> Any:
    """An instance of a class that cannot be rebuilt raises `UnloadableClassError`, or if not `strict` is plain data."""
    unpacker = Unpacker()
    value = unpacker.unpack(unseal(data))
    if strict and unpacker.unloadable:
        raise UnloadableClassError(unpacker.unloadable)
    return value
