"""What a serializer is."""

from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class SerializerProtocol(Protocol):
    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        """The name of a format, and the value in it."""

    def loads_typed(self, data: tuple[str, bytes]) -> Any: ...
