"""Where a run's chunks go, and the shapes that `stream` gives them."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from stepwell.constants import INTERRUPT
from stepwell.engine.concurrency import Signal
from stepwell.engine.host import Listener, Namespace
from stepwell.engine.state import View
from stepwell.engine.tokens import TokenTap
from stepwell.types import Interrupt

Modes = str | Sequence[str]

_FROM_INSIDE_NODES = frozenset({"custom", "messages", "tools"})


def mode_set(modes: Modes) -> frozenset[str]:
    return frozenset([modes] if isinstance(modes, str) else modes)


class Stream:
    """One listener's subscription to a run."""

    def __init__(
        self,
        listener: Listener,
        modes: Collection[str],
        ns: Namespace,
        *,
        subgraphs: bool = False,
        view: View | None = None,
        typed: bool = False,
    ) -> None:
        self.listener = listener
        self.modes = modes
        self.ns = ns
        """The namespace of the graph that was called."""
        self.subgraphs = subgraphs
        self.view = view
        """The keys to show of that graph, if not all."""
        self.typed = typed
        """Whether values are instances of their schema."""
        self.tap = TokenTap(listener, None if subgraphs else ns) if "messages" in modes else None


class Buffer:
    """Holds chunks, in their final shape, until the consumer of `stream` takes them."""

    def __init__(self, modes: Modes, printed: Modes, subgraphs: bool, version: str, signal: Signal | None) -> None:
        if version not in ("v1", "v2"):
            raise ValueError(f"version must be 'v1' or 'v2', not {version!r}.")
        self.chunks: deque[Any] = deque()
        self.signal = signal
        """Set by each chunk. None if nobody takes them until the run is over."""
        self._kept, self._printed = mode_set(modes), mode_set(printed)
        self.modes = self._kept | self._printed
        self.live = subgraphs or not self.modes.isdisjoint(_FROM_INSIDE_NODES)
        """Whether chunks can arrive while a node is running."""
        self._v2, self._with_mode, self._with_ns = version == "v2", not isinstance(modes, str), subgraphs

    def chunk(self, mode: str, ns: Namespace, data: Any, **extra: Any) -> None:
        if mode in self._printed:
            print(f"[{mode}]", *([f"[graph={ns}]"] if ns else []), data)
        if mode not in self._kept:
            return
        if self._v2:
            data = {"type": mode, "ns": ns, "data": data, **extra}
        elif self._with_ns:
            data = (ns, mode, data) if self._with_mode else (ns, data)
        elif self._with_mode:
            data = (mode, data)
        self.chunks.append(data)
        if self.live and self.signal:
            self.signal.set()

    def values(self, ns: Namespace, values: Any, interrupts: tuple[Interrupt, ...], checkpoint_id: str | None) -> None:
        shown = with_interrupts(values, interrupts) if interrupts and not self._v2 else values
        self.chunk("values", ns, shown, interrupts=interrupts)

    def drain(self) -> Iterator[Any]:
        while self.chunks:
            yield self.chunks.popleft()


def with_interrupts(values: Any, interrupts: Sequence[Interrupt]) -> dict[str, Any]:
    return {**values, INTERRUPT: interrupts} if isinstance(values, dict) else {INTERRUPT: interrupts}
