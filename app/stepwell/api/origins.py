"""Which pages may call the server.

Without auth, any page that the user opens could otherwise reach a server on their machine, either directly or by
pointing a name of its own at 127.0.0.1.
"""

import ipaddress
import re
from collections.abc import Collection
from fnmatch import fnmatch

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from stepwell.api.errors import refusal
from stepwell.registry.sections import Cors

LOOPBACK = r"https?://(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?"
EXPOSED = ["content-location", "location", "retry-after", "x-pagination-next", "x-pagination-total"]


class OriginGuard:
    def __init__(self, app: ASGIApp, cors: Cors, hosts: Collection[str], authenticated: bool) -> None:
        self._app, self._hosts, self._authenticated = app, [host.lower() for host in hosts], authenticated
        configured = cors.allow_origins is not None or cors.allow_origin_regex is not None
        self._cors = CORSMiddleware(
            app,
            allow_origins=[origin.rstrip("/") for origin in cors.allow_origins or ()],
            allow_origin_regex=cors.allow_origin_regex if configured else LOOPBACK,
            allow_methods=cors.allow_methods or ["*"],
            allow_headers=cors.allow_headers or ["*"],
            allow_credentials=cors.allow_credentials,
            expose_headers=[*EXPOSED, *(cors.expose_headers or ())],
            max_age=cors.max_age,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not self._authenticated and not self._known(host):
            app: ASGIApp = refusal(403, f"Host {host!r:.100} is not allowed. Add it to STEPWELL_ALLOWED_HOSTS.")
        elif origin is None:
            app = self._app
        elif self._trusted(origin, host, headers):
            app = self._cors
        else:
            app = refusal(403, f"Origin {origin!r:.100} is not allowed. Add it to http.cors.allow_origins.")
        return await app(scope, receive, send)

    def _known(self, host: str) -> bool:
        name = re.sub(r":\d*$", "", host).strip("[]")
        return "." not in name or name == "127.0.0.1" or is_address(name) or any(fnmatch(name, h) for h in self._hosts)

    def _trusted(self, origin: str, host: str, headers: Headers) -> bool:
        """A browser adds cookies by itself, but sends a key only after a preflight, which a foreign page fails."""
        keyed = self._authenticated and (
            "x-api-key" in headers or headers.get("authorization", "").startswith("Bearer")
        )
        return keyed or origin.lower().partition("://")[2] == host or self._cors.is_allowed_origin(origin)


def is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
