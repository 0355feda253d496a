"""Who is calling."""

import hmac
from fnmatch import fnmatch

from fastapi import Request

from stepwell.api.handlers import Handlers
from stepwell.registry.project import Project
from stepwell.runs.access import Caller, User
from stepwell.runs.errors import Unauthenticated
from stepwell.runs.records import Json
from stepwell.runs.request import clients_keys
from stepwell.settings import Settings

CREDENTIALS = ("authorization", "proxy-authorization", "x-api-key", "cookie")
"""Passed on to graphs only if the project lists them by their whole name."""


class Authenticator:
    """With both API keys and an auth handler, a request must satisfy both."""

    def __init__(self, project: Project, settings: Settings) -> None:
        self._handlers = Handlers(project, project.auth.path) if project.auth else None
        self._keys = [key.encode() for key in settings.api_keys]
        self._passed = project.http.configurable_headers
        self.required = bool(self._keys or self._handlers)

    async def __call__(self, request: Request) -> Caller:
        if self._keys and not self._has_key(request):
            raise Unauthenticated("Send an API key, as x-api-key or as Authorization: Bearer")
        headers = self._headers(request) if self._passed.includes else {}
        return await self._handlers.caller(request, headers) if self._handlers else Caller(headers)

    def caller_for(self, user: User | None, headers: Json) -> Caller:
        """For work done later in a user's name."""
        return self._handlers.acting_as(user, headers) if self._handlers and user else Caller(headers)

    def _has_key(self, request: Request) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        offered = [request.headers.get("x-api-key", ""), token.strip() if scheme.lower() == "bearer" else ""]
        return any(hmac.compare_digest(given.encode("latin-1"), key) for given in offered for key in self._keys)

    def _headers(self, request: Request) -> Json:
        def listed(name: str, patterns: list[str]) -> bool:
            return any(fnmatch(name, pattern.lower()) for pattern in patterns)

        named = [pattern.lower() for pattern in self._passed.includes]
        return clients_keys(
            {
                name: value
                for name, value in request.headers.items()
                if (name in named if name in CREDENTIALS else listed(name, self._passed.includes))
                and not listed(name, self._passed.excludes)
            }
        )
