"""Serves the console. Its files hold no data, so they need no key: the page calls the API like any other client."""

import hashlib
from functools import cache
from pathlib import Path

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route, Router

from stepwell.api.errors import refusal

STATIC = Path(__file__).parent / "static"
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
HEADERS = {
    # Trusted types make the browser refuse to parse any string as markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    """Read once, so that a request's path is only ever a key in a dictionary."""
    return {
        path.relative_to(STATIC).as_posix(): (path.read_bytes(), MEDIA_TYPES[path.suffix])
        for path in STATIC.rglob("*")
        if path.suffix in MEDIA_TYPES
    }


async def _file(request: Request) -> Response:
    name = request.path_params.get("name", "index.html")
    if name not in _files():
        return refusal(404, "The console has no such file")
    content, media_type = _files()[name]
    headers = {**HEADERS, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'}
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=media_type)


async def _page(request: Request) -> Response:
    # The page's links are relative, and a trailing slash would move them all.
    if request.scope["raw_path"].endswith(b"/"):
        return RedirectResponse("../console")
    return await _file(request)


async def _home(request: Request) -> Response:
    return RedirectResponse("console")


home = Router([Route("/", _home)])
routes = Router([Route("/console", _page), Route("/console/{name:path}", _file)])
