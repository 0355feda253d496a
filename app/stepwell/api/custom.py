"""A project's own application (`http.app`), served together with the API.

Every request passes through that application's middleware. Its router then keeps the requests that are its own,
and hands the rest back.
"""

import json
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.routing import BaseRoute, Match, Mount
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from stepwell.registry.loading import load_object
from stepwell.registry.project import Project, ProjectError
from stepwell.runs.errors import Refusal
from stepwell.runs.records import Json

POLICY_VIOLATION = 1008


def attach(app: FastAPI, project: Project) -> None:
    """Call it once the routes are there, and before adding the middleware that must guard both applications."""
    if (custom := share_lifespan(app, project)) is None:
        return
    app.add_middleware(_Junction, app, custom, project.http.enable_custom_route_auth)
    if isinstance(custom, FastAPI):
        describe = app.openapi
        app.openapi = lambda: _merged(describe(), custom.openapi())  # type: ignore[method-assign]


def share_lifespan(app: FastAPI, project: Project) -> Starlette | None:
    """Load the project's application, if it has one. Graphs may rely on what it opens, so workers need this too."""
    if project.http.app is None:
        return None
    custom, serving = load_object(project, project.http.app), app.router.lifespan_context
    if not isinstance(custom, Starlette):
        raise ProjectError(
            f"http.app: {project.http.app} is a {type(custom).__name__}, not a Starlette or FastAPI app."
        )

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        # Outermost, so that what it opens is there for the first run and the last.
        async with custom.router.lifespan_context(custom) as state, serving(app):
            app.state.shared = state or {}
            yield

    app.router.lifespan_context = lifespan
    return custom


class _Junction:
    """The project's routes come first, then the API's, then the project's mounts, of which one may be at `/`."""

    def __init__(self, inner: ASGIApp, api: FastAPI, custom: Starlette, guarded: bool) -> None:
        self._api, self._custom, self._guarded = api, custom, guarded
        self._answer: Any = api.exception_handlers[Exception]
        self._inner = ServerErrorMiddleware(inner, self._answer)
        self._documents = {getattr(custom, name, None) for name in ("openapi_url", "docs_url")} - {None}
        custom.router.middleware_stack = self._route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._inner(scope, receive, send)
        scope["state"] = {**self._api.state.shared, **scope.get("state", {})}
        return await self._custom(scope, receive, send)

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The API ignores a trailing slash, which may matter to the project's routes.
        slashed = (scope.get("raw_path") or b"").endswith(b"/") and not scope["path"].endswith("/")
        as_sent = scope["path"] + "/" * slashed
        claimed = _matches(self._own_routes(), {**scope, "path": as_sent}, Match.FULL)
        if not claimed and _matches(self._api.routes, scope, Match.FULL, Match.PARTIAL):
            # A copy, because the project's middleware goes on reading `request.app` while the reply is sent.
            await self._inner({**scope, "app": self._api}, receive, send)
        else:
            scope["path"] = as_sent
            refusal = await self._authenticate(scope) if self._guarded else None
            await (refusal or self._custom.router.app)(scope, receive, send)

    def _own_routes(self) -> Iterable[BaseRoute]:
        routes = self._custom.routes
        return (r for r in routes if not isinstance(r, Mount) and getattr(r, "path", None) not in self._documents)

    async def _authenticate(self, scope: Scope) -> Any:
        """The reply that refuses the request, or None once `request.user` is set."""
        request = Request({"method": "GET", **scope, "type": "http", "app": self._api})
        try:
            scope["user"] = (await self._api.state.authenticate(request)).user
        except (Refusal, HTTPException) as error:
            return await self._answer(request, error) if scope["type"] == "http" else WebSocketClose(POLICY_VIOLATION)
        return None


def _matches(routes: Iterable[BaseRoute], scope: Scope, *accepted: Match) -> bool:
    return any(route.matches(scope)[0] in accepted for route in routes)


def _merged(ours: Json, theirs: Json) -> Json:
    """One OpenAPI document. The project's schemas get a prefix, since it may have a `Thread` or an `Item` too."""
    theirs = json.loads(json.dumps(theirs).replace('"#/components/schemas/', '"#/components/schemas/Project'))
    components = theirs.get("components", {})
    components["schemas"] = {f"Project{name}": schema for name, schema in components.get("schemas", {}).items()}
    return ours | {
        "paths": _joined(ours["paths"], theirs.get("paths", {})),
        "components": _joined(ours.get("components", {}), components),
    }


def _joined(ours: Json, theirs: Json) -> Json:
    return {key: {**ours.get(key, {}), **theirs.get(key, {})} for key in ours | theirs}
