"""Routes that need no credentials."""

from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Request

from stepwell.api.routing import REFUSALS
from stepwell.runs.errors import ShuttingDown
from stepwell.runs.server import Server

health = APIRouter(tags=["System"], responses=REFUSALS)
meta = APIRouter(tags=["System"], responses=REFUSALS)
API_LEVEL = "1.3.6"
"""The LangGraph release whose behaviour the engine follows."""


@health.get("/ok")
async def ok(request: Request, check_db: bool = False) -> dict[str, bool]:
    """Liveness. With `check_db`, readiness: the database answers, and the server is not shutting down."""
    server: Server = request.app.state.server
    if check_db:
        if server.worker.draining:
            raise ShuttingDown("The server is shutting down")
        await server.database.read(lambda connection: connection.exec_driver_sql("SELECT 1").all())
    return {"ok": True}


@meta.get("/info")
async def info() -> dict[str, Any]:
    return _info()


@cache
def _info() -> dict[str, Any]:
    return {
        "version": version("stepwell"),
        "langgraph_py_version": API_LEVEL,
        "flags": {"assistants": True, "crons": True, "langsmith": False},
        "host": {"kind": "self-hosted"},
    }
