"""A run's request as it is stored: the public part for good, and its secrets until the run is over."""

from collections.abc import Collection

import msgspec

from stepwell.checkpoint import codec
from stepwell.registry.secrets import without_secrets
from stepwell.runs.records import Json
from stepwell.runs.request import RunRequest


def split(request: RunRequest, listed: Collection[str]) -> tuple[RunRequest, Json | None]:
    public: Json = {name: without_secrets(getattr(request, name), listed) for name in ("config", "context")}
    public["user"] = None
    secrets = {name: getattr(request, name) for name, value in public.items() if value != getattr(request, name)}
    return (msgspec.structs.replace(request, **public), secrets) if secrets else (request, None)


def pack(fields: Json) -> bytes:
    return codec.encode(fields)


def unpack(request: bytes, secrets: bytes | None = None) -> RunRequest:
    return RunRequest(**{**codec.decode(request), **(codec.decode(secrets) if secrets else {})})
