"""A count that is kept in memory, because asking the database at each request would cost too much."""

from collections.abc import Awaitable


class Tally:
    """Follows this process's own changes exactly, and learns of the others' through `correct`."""

    def __init__(self) -> None:
        self.value = self._begun = self._ended = 0

    def begin(self, expected: int) -> None:
        """A commit is under way that may change the count by one."""
        self._begun += 1
        self.value += expected

    def end(self, unexpected: int) -> None:
        self._ended += 1
        self.value += unexpected

    async def correct(self, counting: Awaitable[int]) -> None:
        """The database's count may or may not include the commits that overlapped it."""
        ended = self._ended
        counted = await counting
        doubt = self._begun - ended
        self.value = max(0, counted - doubt, min(self.value, counted + doubt))
