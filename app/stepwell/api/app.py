"""The ASGI application."""

from importlib.metadata import version

from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from stepwell.api import console, custom, errors
from stepwell.api.auth import Authenticator
from stepwell.api.origins import OriginGuard
from stepwell.api.routes import assistants, crons, metrics, runs, states, store, system, thread_streams, threads
from stepwell.registry.project import Project
from stepwell.runs.server import Server
from stepwell.settings import Settings


def create_app(project: Project, settings: Settings | None = None) -> FastAPI:
    """Its lifespan opens the database and starts the worker."""
    http, meta = project.http, not project.http.disable_meta
    app = _without_routes(project, settings or Settings(), documented=meta)
    groups = [
        (runs.routes, not http.disable_runs),
        (threads.routes, not http.disable_threads),
        (states.routes, not http.disable_threads),
        (thread_streams.routes, not (http.disable_threads or http.disable_runs)),
        (assistants.routes, not http.disable_assistants),
        (crons.routes, not http.disable_runs),
        (store.routes, not http.disable_store),
        (console.routes, not http.disable_ui),
        (console.home, not (http.disable_ui or http.app)),  # A project's own app may mount a site there.
        (system.health, True),
        (system.meta, meta),
        (metrics.routes, meta),
    ]
    for routes, enabled in groups:
        if enabled:
            app.router.routes += routes.routes
    custom.attach(app, project)
    app.add_middleware(_TidyPath, prefix=http.mount_prefix)
    app.add_middleware(OriginGuard, http.cors, app.state.server.settings.allowed_hosts, app.state.authenticate.required)
    return app


def create_worker_app(project: Project, settings: Settings) -> FastAPI:
    """For a process that executes runs, and answers only probes and scrapes."""
    app = _without_routes(project, settings, documented=False)
    app.router.routes += [*system.health.routes, *metrics.routes.routes]
    custom.share_lifespan(app, project)
    return app


def _without_routes(project: Project, settings: Settings, *, documented: bool) -> FastAPI:
    server, authenticate = Server(project, settings), Authenticator(project, settings)
    server.chores.crons.caller_for = authenticate.caller_for
    app = FastAPI(
        title="stepwell",
        version=version("stepwell"),
        lifespan=lambda _: server.running(),
        openapi_url="/openapi.json" if documented else None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.server, app.state.authenticate = server, authenticate
    errors.install(app)
    return app


class _TidyPath:
    """Drops a trailing slash, because a redirect would lose a POST's body in some clients, and applies the prefix."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app, self._prefix = app, prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            root, path = scope.get("root_path", ""), scope["path"]
            if self._prefix and f"{path}/".startswith(f"{root}{self._prefix}/"):
                root = scope["root_path"] = root + self._prefix
            elif self._prefix and path != f"{root}/ok":
                return await errors.refusal(404, f"The API is served under {self._prefix}")(scope, receive, send)
            if path.endswith("/") and len(path) > len(root) + 1:
                scope["path"] = path.rstrip("/")
        return await self._app(scope, receive, send)
