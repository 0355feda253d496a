"""stepwell's encoding as a serializer."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from stepwell.checkpoint.codec import DamagedDataError, allow_modules, decode, encode

_FORMAT = "stepwell"

Allowed = Iterable[Sequence[str] | type] | bool | None


class JsonPlusSerializer:
    """An allowed entry is a class or a `(module, name)` pair. Loading may import its module, in the whole process."""

    def __init__(
        self,
        *,
        pickle_fallback: bool = False,
        allowed_json_modules: Allowed = None,
        allowed_msgpack_modules: Allowed = None,
    ) -> None:
        if pickle_fallback:
            message = "pickle_fallback has no effect, since loading a pickle runs code. Such values raise TypeError."
            warnings.warn(message, stacklevel=2)
        for allowed in (allowed_json_modules, allowed_msgpack_modules):
            if isinstance(allowed, Iterable):
                allow_modules(entry.__module__ if isinstance(entry, type) else _module(entry) for entry in allowed)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return _FORMAT, encode(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if data[0] != _FORMAT:
            raise DamagedDataError(f"A stored value is in the format {data[0]!r}, which stepwell does not read.")
        return decode(bytes(data[1]))


def _module(path: Sequence[str]) -> str:
    return path if isinstance(path, str) else ".".join(path[:-1])
