"""Why a request is refused. Nothing was written when one of these is raised."""


class Refusal(Exception):
    """The message is meant for the client."""


class NotFound(Refusal):
    def __init__(self, kind: str, name: str) -> None:
        super().__init__(f"{kind} {name!r} not found")


class Conflict(Refusal):
    """The request does not fit what the thread is doing now."""


class StaleAnswer(Conflict):
    """The question that was answered is not open."""

    @classmethod
    def naming(cls, checkpoint_id: str | None) -> StaleAnswer:
        return cls(f"Checkpoint {checkpoint_id!r} is not the latest. To answer differently, run from it first.")


class Invalid(Refusal):
    """The request could never succeed as it is written."""


class Unusable(Refusal):
    """The request is well formed, and the graph or the thread's state cannot take it."""


class TooLarge(Refusal):
    pass


class TooBusy(Refusal):
    pass


class Unauthenticated(Refusal):
    pass


class Forbidden(Refusal):
    pass


class ShuttingDown(Refusal):
    pass


class Fenced(Refusal):
    """The attempt no longer holds its thread."""


class EventsExpired(Refusal):
    """Events that the client has not seen are no longer stored."""
