"""What happens to every request before its route: it is authenticated, and its body is read within the limits."""

import json
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from stepwell.api.models.common import Error, Paging
from stepwell.runs import wire
from stepwell.runs.access import Caller
from stepwell.runs.errors import Invalid, TooLarge
from stepwell.runs.records import Json
from stepwell.runs.server import Server

JSON_TYPE = (b"content-type", b"application/json")
_ERROR = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}}
REFUSALS: dict[int | str, Any] = {
    400: {"model": Error},
    **dict.fromkeys((401, 403, 404, 409, 413, 422, 429, 503), _ERROR),
}
"""Only one names the model, because FastAPI builds a validator for each that does, on every route."""


class Call(Request):
    """An authenticated request."""

    server: Server
    caller: Caller
    _json: Any

    async def read_json(self) -> None:
        """Whatever its content type: `curl -d` does not say that it sends JSON."""
        settings, chunks = self.server.settings, list[bytes]()
        size = int(self.headers.get("content-length", 0))
        if size <= settings.max_body_bytes:
            size = 0
            async for chunk in self.stream():
                chunks.append(chunk)
                if (size := size + len(chunk)) > settings.max_body_bytes:
                    break
        if size > settings.max_body_bytes:
            raise TooLarge(f"The body is larger than {settings.max_body_bytes} bytes, the limit (max_body_bytes)")
        self._body = body if (body := b"".join(chunks)) and not body.isspace() else b"{}"
        self._json = _parse(self._body, settings.max_json_depth)
        if isinstance(self._json, list):
            self.batch(self._json)
        if self.headers.get("content-type") != "application/json":
            self.scope["headers"] = [JSON_TYPE, *(pair for pair in self.scope["headers"] if pair[0] != JSON_TYPE[0])]
            del self._headers

    def page_size(self, limit: int) -> int:
        if limit > (most := self.server.settings.max_page_size):
            raise Invalid(f"limit must be at most {most} (max_page_size)")
        return limit

    def batch(self, items: Sequence[object]) -> None:
        if len(items) > (most := self.server.settings.max_batch_size):
            raise Invalid(f"A request may name at most {most} items (max_batch_size)")

    def query_list(self, *names: str) -> list[str]:
        """Clients send a list as repeated keys, joined by commas, or as a JSON array."""
        words = (word for name in names for value in self.query_params.getlist(name) for word in value.split(","))
        return [item for word in words if (item := word.strip('[]" '))]


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            call = Call(request.scope, request.receive)
            state = request.app.state
            call.server, call.caller = state.server, await state.authenticate(call)
            if self.body_field:
                await call.read_json()
            return await handle(call)

        return guarded


def router(tag: str) -> APIRouter:
    return APIRouter(route_class=_Route, tags=[tag], responses=REFUSALS)


def reply(value: Any, headers: Mapping[str, str] | None = None, status: int = 200) -> Response:
    """Encoded directly. A route's `response_model` documents this, and the tests hold the two together."""
    return Response(wire.dumps(value), status, headers, "application/json")


def no_content() -> Response:
    return Response(status_code=204)


def page(rows: Sequence[Json], paging: Paging, select: Iterable[str] | None = None) -> Response:
    """`rows` is up to one more than was asked for, which tells whether there is a next page."""
    headers = {"X-Pagination-Total": str(paging.offset + len(rows))}
    if len(rows) > paging.limit:
        headers["X-Pagination-Next"] = str(paging.offset + paging.limit)
    return reply([selected(row, select) for row in rows[: paging.limit]], headers)


def selected(row: Json, select: Iterable[str] | None) -> Json:
    return {key: row[key] for key in select} if select else row


def _parse(body: bytes, max_depth: int) -> Any:
    """With the standard parser, which alone keeps huge integers and lone surrogates."""
    too_deep = Invalid(f"The body is nested more than {max_depth} levels deep, the limit (max_json_depth)")
    try:
        value = json.loads(body)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Invalid(f"The body is not JSON: {error}") from None
    if body.count(b"{") + body.count(b"[") > max_depth:
        level = [value]
        for _ in range(max_depth + 1):
            if not (containers := [item for item in level if isinstance(item, dict | list)]):
                return value
            level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
        raise too_deep
    return value
