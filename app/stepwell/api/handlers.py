"""A project's auth handlers, written with `langgraph_sdk.Auth`."""

import asyncio
import inspect
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from fastapi import HTTPException, Request

from stepwell.hints import parameters
from stepwell.registry.loading import load_object
from stepwell.registry.project import Project, ProjectError
from stepwell.runs import labels, wire
from stepwell.runs.access import Caller, Resource, RunPermit, User
from stepwell.runs.errors import Forbidden, Unauthenticated
from stepwell.runs.labels import Kind, Labels
from stepwell.runs.records import Json
from stepwell.runs.request import RunRequest

KINDS: dict[str, Kind] = {"threads": "thread", "assistants": "assistant", "crons": "cron"}
CHANGEABLE = ("input", "command", "config", "context")
ARGUMENTS: dict[str, Callable[[Request], Any]] = {
    "request": lambda request: request,
    "scope": lambda request: request.scope,
    "path": lambda request: request.scope["path"],
    "method": lambda request: request.method,
    "path_params": lambda request: request.path_params,
    "query_params": lambda request: dict(request.query_params),
    "headers": lambda request: dict(request.scope["headers"]),
    "authorization": lambda request: request.headers.get("authorization"),
}


class Handlers:
    def __init__(self, project: Project, reference: str) -> None:
        auth = load_object(project, reference)
        self._authenticate = getattr(auth, "_authenticate_handler", None)
        if self._authenticate is None:
            raise ProjectError(f"{reference} must be a langgraph_sdk.Auth with an @auth.authenticate function.")
        taken = parameters(self._authenticate)
        if unknown := [p.name for p in taken if p.name not in ARGUMENTS and p.default is p.empty]:
            raise ProjectError(f"{reference}: authenticate takes {unknown[0]!r}. It may take {', '.join(ARGUMENTS)}.")
        self._arguments = {p.name: ARGUMENTS[p.name] for p in taken if p.name in ARGUMENTS}
        self._is_async = inspect.iscoroutinefunction(self._authenticate)
        self._rules = {key: found[-1] for key, found in auth._handlers.items()}
        self._fallback = auth._global_handlers[-1] if auth._global_handlers else None
        self._context, self._refusal = auth.types.AuthContext, auth.exceptions.HTTPException

    async def caller(self, request: Request, headers: Json) -> Caller:
        arguments = {name: read(request) for name, read in self._arguments.items()}
        authenticate: Any = self._authenticate
        with self._refusals(Unauthenticated("The credentials were not accepted")):
            found = await (
                authenticate(**arguments) if self._is_async else asyncio.to_thread(authenticate, **arguments)
            )
        return _Restricted(self, _user(found), headers)

    def acting_as(self, user: User, headers: Json) -> Caller:
        return _Restricted(self, user, headers)

    async def decide(self, user: User, resource: Resource, action: str, value: Json) -> Labels:
        """Only the most specific handler runs."""
        rules = self._rules
        rule = rules.get((resource, action)) or rules.get((resource, "*")) or rules.get(("*", action)) or self._fallback
        if rule is None:
            return frozenset()
        with self._refusals(Forbidden("Forbidden")):
            verdict = await rule(ctx=self._context(user["permissions"], user, resource, action), value=value)
        if verdict is None or verdict is True:
            return frozenset()
        if verdict is False:
            raise Forbidden("Forbidden")
        # The store has no metadata to filter by; its handlers scope it by changing the namespace.
        return _labels(KINDS[resource], verdict) if resource in KINDS else frozenset()

    @contextmanager
    def _refusals(self, failed_assertion: Exception) -> Iterator[None]:
        try:
            yield
        except AssertionError:
            raise failed_assertion from None
        except self._refusal as refusal:
            if refusal.status_code == 403:
                raise Forbidden(str(refusal.detail)) from None
            raise HTTPException(refusal.status_code, refusal.detail, refusal.headers) from None


class _Restricted(Caller):
    user: User

    def __init__(self, handlers: Handlers, user: User, headers: Json) -> None:
        super().__init__(headers)
        self._handlers, self.user = handlers, user

    async def permit(self, resource: Resource, action: str, value: Json) -> Labels:
        return await self._handlers.decide(self.user, resource, action, value)

    async def permit_run(
        self, thread_id: str, run_id: str, assistant_id: str, request: RunRequest, *, creates: bool = False
    ) -> RunPermit:
        given = request.metadata
        value: Json = {
            "thread_id": uuid.UUID(thread_id),
            "run_id": uuid.UUID(run_id),
            "assistant_id": uuid.UUID(assistant_id),
            "if_not_exists": "create" if creates else "reject",
            "status": "pending",
            "metadata": dict(given),
            "multitask_strategy": request.multitask_strategy,
            "prevent_insert_if_inflight": request.multitask_strategy == "reject",
            "after_seconds": request.after_seconds,
            "kwargs": {name: getattr(request, name) for name in CHANGEABLE},
        }
        required = await self.permit("threads", "create_run", value)
        request.metadata = wire.plain(value["metadata"])
        for name in CHANGEABLE:
            setattr(request, name, value["kwargs"].get(name))
        stamp = {
            key: item
            for key, item in request.metadata.items()
            if given.get(key) != item or required & labels.of("thread", {key: item})
        }
        return RunPermit(required, stamp)


def _user(found: Any) -> User:
    if isinstance(found, str):
        fields = {"identity": found}
    elif isinstance(found, Mapping):
        fields = dict(found)
    else:
        fields = {key: value for key, value in getattr(found, "__dict__", {}).items() if not key.startswith("_")}
        known = ("identity", "permissions", "display_name", "is_authenticated")
        fields |= {name: getattr(found, name) for name in known if hasattr(found, name)}
    if fields.get("identity") in (None, "") or not fields.get("is_authenticated", True):
        raise Unauthenticated("The credentials were not accepted")
    fields = wire.plain(fields)
    return User({"permissions": [], "display_name": fields["identity"], "is_authenticated": True, **fields})


def _labels(kind: Kind, verdict: Any) -> Labels:
    """A filter that is not understood must stop the request, or it would let everything through."""
    if not isinstance(verdict, Mapping):
        raise TypeError(f"An auth handler returns None, a bool or a filter, not a {type(verdict).__name__}")
    required: Labels = frozenset()
    for key, wanted in wire.plain(verdict).items():
        operators = wanted if isinstance(wanted, dict) and any(k.startswith("$") for k in wanted) else {"$eq": wanted}
        for operator, operand in operators.items():
            if key.startswith("$") or operator not in ("$eq", "$contains"):
                raise ValueError(f"An auth filter may use $eq and $contains, and {key!r} uses {operator!r}")
            if operator == "$eq":
                required |= labels.equal(kind, key, operand)
            else:
                required |= labels.containing(kind, {key: operand if isinstance(operand, list) else [operand]})
    return required
