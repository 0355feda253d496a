"""How one run of one graph writes to a saver."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol

lazy from stepwell.checkpoint.base import Checkpoint, CheckpointMetadata

Writes = Sequence[tuple[str, Any]]
"""A task's (channel, value) pairs, in order."""


class Journal(Protocol):
    """Takes a run's checkpoints at once, and stores them behind the run.

    A saver opens one with `journal(config, start, enclosing)`: `start` is the tuple that the run continues from,
    and `enclosing` is the journal of the graph that called this one, whose state a subgraph need not store again.
    """

    @property
    def due(self) -> bool:
        """Whether the run must flush before any more user code runs."""

    def put(
        self,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        changed: Collection[str],
        results: Sequence[tuple[str, Writes]] = (),
    ) -> None:
        """Add a child of the previous checkpoint.

        `changed` names the keys of `channel_values` that were written since. `results` holds, by task id, the writes
        of the previous checkpoint's tasks that `put_writes` was not given; they read back as its pending writes.
        A value that cannot be stored raises `TypeError`, and nothing is added.
        """

    def put_writes(self, task_id: str, writes: Writes) -> None:
        """Add pending writes to the latest checkpoint.

        They replace what the task has under `__error__`, `__interrupt__` or `__resume__`, channel by channel.
        Its other writes are replaced as a whole, if there are new ones.
        """

    def flush(self) -> None:
        """Wait until everything added is stored."""

    async def aflush(self) -> None: ...
