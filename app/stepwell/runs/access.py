"""Who is asking, and what they may touch. Every operation on a resource takes a `Caller` and asks it."""

from typing import Any, Literal, NamedTuple

from stepwell.runs import labels
from stepwell.runs.labels import Kind, Labels
from stepwell.runs.records import Json
lazy from stepwell.runs.request import RunRequest

Resource = Literal["threads", "assistants", "crons", "store"]


class User(dict[str, Any]):
    """What an auth handler said of a user, by key or by attribute."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def configurable(self) -> Json:
        return {
            "user_id": self["identity"],
            "langgraph_auth_user": self,
            "langgraph_auth_user_id": self["identity"],
            "langgraph_auth_permissions": self.get("permissions", []),
        }


class RunPermit(NamedTuple):
    thread_labels: Labels
    stamp: Json
    """The metadata that a handler added or asks for, which a thread made for the run gets too."""


class Caller:
    """May do anything. A project's auth handlers make callers that may do less."""

    user: User | None = None

    def __init__(self, headers: Json | None = None) -> None:
        self.headers = headers or {}
        """The request's headers that the project passes on to graphs."""

    async def permit(self, resource: Resource, action: str, value: Json) -> Labels:
        """Raise `Forbidden`, or give the labels that a record must have. Changes made to `value` take effect."""
        return frozenset()

    async def permit_run(
        self, thread_id: str, run_id: str, assistant_id: str, request: RunRequest, *, creates: bool = False
    ) -> RunPermit:
        """Like `permit`, and it may change `request`. `creates` says that a missing thread would be made."""
        return RunPermit(frozenset(), {})


SERVER = Caller()


def allowed(required: Labels, kind: Kind, metadata: Json) -> bool:
    return not required or required <= labels.of(kind, metadata)
