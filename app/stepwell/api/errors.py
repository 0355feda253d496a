"""Every error's status, in one place. The body is always `{"detail": "..."}`."""

import logging
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from stepwell.db import DatabaseUnavailable
from stepwell.runs import errors, wire

log = logging.getLogger(__name__)
STATUSES: dict[type[Exception], int] = {
    errors.Unusable: 400,
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.EventsExpired: 410,
    errors.TooLarge: 413,
    errors.Invalid: 422,
    errors.TooBusy: 429,
    errors.ShuttingDown: 503,
}
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
PROBLEMS_SHOWN = 5


def refusal(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    return Response(wire.dumps({"detail": detail}), status, headers or HEADERS.get(status), "application/json")


def install(app: FastAPI) -> None:
    for kind in (*STATUSES, DatabaseUnavailable, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _answer)


async def _answer(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return refusal(422, "; ".join(map(describe_problem, error.errors()[:PROBLEMS_SHOWN])))
    if isinstance(error, HTTPException):
        return refusal(error.status_code, str(error.detail), error.headers)
    if isinstance(error, DatabaseUnavailable):
        log.warning("%s", error)
        return refusal(503, "The database is not available. Try again shortly.")
    for kind, status in STATUSES.items():
        if isinstance(error, kind):
            return refusal(status, str(error))
    return refusal(500, "Internal error. The server's log has the cause.")


def describe_problem(problem: Mapping[str, Any]) -> str:
    """Names the field, and never repeats its value, which may be a secret."""
    where = ".".join(str(part) for part in problem["loc"][1:] or problem["loc"])
    return f"{where:.200}: {problem['msg'].removeprefix('Value error, ')}"
