"""Names that mean something to the engine."""

from enum import Enum
from typing import Final

START: Final = "__start__"
"""The source of a graph's first edges."""
END: Final = "__end__"
"""The target that schedules nothing."""

TAG_NOSTREAM: Final = "nostream"
"""Keeps a model call out of the `messages` stream."""
TAG_HIDDEN: Final = "langsmith:hidden"
"""Hides a call in LangSmith, and keeps it out of the `messages` stream."""

CONF: Final = "configurable"

# The channels under which a task that did not finish is recorded.
ERROR: Final = "__error__"
INTERRUPT: Final = "__interrupt__"
RESUME: Final = "__resume__"


class Missing(Enum):
    """No value at all, where `None` is a value."""

    MISSING = "missing"

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "MISSING"


MISSING: Final = Missing.MISSING
