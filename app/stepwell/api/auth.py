"""Who is calling."""

import hmac
from fnmatch import fnmatch

from fastapi import Request

from stepwell.registry.project import Project, ProjectError
from stepwell.runs.access import SERVER, Caller
from stepwell.runs.errors import Unauthenticated
from stepwell.runs.records import Json
from stepwell.runs.request import clients_keys
from stepwell.settings import Settings

CREDENTIALS = ("authorization", "x-api-key", "cookie")


class Authenticator:
    def __init__(self, project: Project, settings: Settings) -> None:
        if project.auth:
            raise ProjectError("stepwell does not act on 'auth' yet, so it would protect nothing.")
        self._keys = [key.encode() for key in settings.api_keys]
        self._passed = project.http.configurable_headers
        self.required = bool(self._keys)

    async def __call__(self, request: Request) -> Caller:
        if self._keys and not self._has_key(request):
            raise Unauthenticated("Send an API key, as x-api-key or as Authorization: Bearer")
        return Caller(self._headers(request)) if self._passed.includes else SERVER

    def _has_key(self, request: Request) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        offered = [request.headers.get("x-api-key", ""), token.strip() if scheme.lower() == "bearer" else ""]
        return any(hmac.compare_digest(given.encode("latin-1"), key) for given in offered for key in self._keys)

    def _headers(self, request: Request) -> Json:
        def listed(name: str, patterns: list[str]) -> bool:
            return any(fnmatch(name, pattern.lower()) for pattern in patterns)

        return clients_keys(
            {
                name: value
                for name, value in request.headers.items()
                if listed(name, self._passed.includes) and not listed(name, self._passed.excludes)
            }
        )
