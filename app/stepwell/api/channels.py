"""The event log as the events of the commands-and-events protocol.

They are derived as they are read. Each is numbered before any filter applies, from nothing but the attempt's own
events, so every connection gives it the same `seq`.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from stepwell.api import sse
from stepwell.api.blocks import Floor, Said
from stepwell.api.frames import whole_state
from stepwell.api.models.commands import Subscription
from stepwell.api.sse import Frame
from stepwell.engine.host import Namespace
from stepwell.runs import wire
from stepwell.runs.events import COUNT_MASK, HOLE, Event, Reference, attempt_start
from stepwell.runs.records import Json
from stepwell.runs.tokens import Token

ROOM = 16
"""The numbers set aside for what one stored event becomes. If it needs more, those after it move up."""
ROOM_TO_CLOSE = 1 << 24
ENDINGS = {"success": "completed", "interrupted": "interrupted"}
CUT_OFF = "The run stopped before the message was complete"


def seq_through(last_event: int, *, finished: bool) -> int:
    """A `seq` beyond all that the log has given so far. An attempt's ending has the highest of its epoch."""
    if not last_event:
        return 0
    return last_event | COUNT_MASK if finished else _first_seq(last_event + 1) - 1


def cursor_for(since: int) -> int:
    """Where to read the log from, to derive everything after a `seq`."""
    return since if since & COUNT_MASK == COUNT_MASK else attempt_start(since)


def _first_seq(seq: int) -> int:
    return attempt_start(seq) + (seq & COUNT_MASK) * ROOM


@dataclass(slots=True)
class _Graph:
    """The root graph, or a subgraph that has started and not ended."""

    ns: Namespace
    children: dict[str, _Graph] = field(default_factory=dict)
    floor: Floor = field(default_factory=Floor)
    values: Event | None = None
    """Held back for a moment, because its checkpoint is reported after it and must be sent before it."""
    interrupted: bool = False


class Channels:
    def __init__(self, subscription: Subscription, since: int) -> None:
        self._subscription, self._since = subscription, since
        self._seq = 0
        self._frames: list[Frame] = []
        self._run_id, self._milliseconds = "", 0
        self._root = _Graph(())
        self._asked_in: dict[str, Namespace] = {}
        self._has_checkpoints = False
        self._error = ""
        self._handlers: dict[str, Callable[[_Graph, Event], None]] = {
            "start": self._start,
            "values": self._values,
            "checkpoints": self._checkpoint,
            "messages": self._token,
            "tasks": self._task,
            "updates": self._update,
            "custom": self._custom,
            "tools": lambda graph, event: self._emit("tools", graph.ns, event.data),
            "asked": self._asked,
            "error": self._failure,
            "end": self._end,
            "edit": lambda _, event: self._stored_state(json.loads(event.data)),
        }

    def of(self, batch: Sequence[Event]) -> Iterator[Frame]:
        for event in batch:
            if event.mode == "expired":
                self._root = _Graph(())
                continue
            if event.mode == "start":
                self._close_attempt()
            self._seq = max(self._seq, _first_seq(event.seq) - 1)
            self._run_id, self._milliseconds = event.run_id, event.milliseconds
            graph = self._graph_at(event.ns)
            if graph.values and event.mode != "checkpoints":
                self._release(graph)
            if handle := self._handlers.get(event.mode):
                handle(graph, event)
            if self._frames:
                yield from self._frames
                self._frames.clear()

    def _emit(
        self,
        method: str,
        ns: Namespace,
        data: bytes | Json,
        reference: Reference | None = None,
        *,
        channel: str = "",
        node: str | None = None,
    ) -> None:
        self._seq = seq = self._seq + 1
        if seq <= self._since or not self._subscription.wants(channel or method, ns):
            return
        params: Json = {"namespace": ns, "timestamp": self._milliseconds}
        if node is not None:
            params["node"] = node
        # The JavaScript client tells which run a lifecycle event belongs to from an id of this form.
        envelope = {"type": "event", "event_id": f"synth:{self._run_id}:{seq}", "seq": seq, "method": method}
        head = b'%b%b,"data":' % (sse.opening(method), wire.dumps(envelope | {"params": params})[:-2])
        data = data if isinstance(data, bytes) else wire.dumps(data)
        self._frames.append(sse.frame(head, data, reference, b"}}\nid: %d\n\n" % seq))

    def _graph_at(self, ns: Namespace) -> _Graph:
        graph = self._root
        for segment in ns:
            if segment not in graph.children:
                self._release(graph)
                graph.children[segment] = child = _Graph((*graph.ns, segment))
                self._lifecycle(child, "started")
            graph = graph.children[segment]
        return graph

    def _lifecycle(self, graph: _Graph, status: str, error: str = "") -> None:
        # A node's later calls to subgraphs are numbered below its own segment.
        name = next((segment for segment in reversed(graph.ns) if not segment.isdigit()), graph.ns[0])
        data = {"event": status, "graph_name": name.partition(":")[0]}
        self._emit("lifecycle", graph.ns, data | {"error": error} if status == "failed" else data)

    def _close_within(self, graph: _Graph, status: str, error: str) -> None:
        """End a graph's messages and subgraphs, as its step or its run has ended."""
        self._release(graph)
        self._say(graph, graph.floor.close(None if status == "completed" else error or CUT_OFF))
        for segment in list(graph.children):
            self._close(graph.children.pop(segment), status, error)

    def _close(self, graph: _Graph, status: str, error: str) -> None:
        status = "interrupted" if graph.interrupted else status
        self._close_within(graph, status, error)
        self._lifecycle(graph, status, error)

    def _close_attempt(self) -> None:
        """End what a dead process left open, with numbers beyond any that it gave out."""
        self._seq = max(self._seq, (self._seq | COUNT_MASK) - ROOM_TO_CLOSE)
        self._close_within(self._root, "interrupted", "")
        self._asked_in, self._error = {}, ""

    def _start(self, graph: _Graph, event: Event) -> None:
        start = json.loads(event.data)
        self._has_checkpoints = {"checkpoints", "tasks"} <= set(start["modes"])
        self._emit("lifecycle", (), {"event": "running", "graph_name": start["graph_id"]})
        if start["answers"] and start["attempt"] == 1:
            self._emit("input.answered", (), {"interrupt_ids": start["answers"]}, channel="input")

    def _failure(self, graph: _Graph, event: Event) -> None:
        error = json.loads(event.data)
        self._error = error["message"] or error["error"]

    def _end(self, graph: _Graph, event: Event) -> None:
        end = json.loads(event.data)
        status = ENDINGS.get(end["status"], "failed")
        status = "interrupted" if status == "completed" and end["paused"] else status
        self._close_within(graph, status, self._error)
        if end["rolled_back"]:
            self._stored_state(end)
        # Only now that the pause is stored can an answer be taken.
        for asked in (asked for task in end["interrupts"].values() for asked in task):
            request = {**asked, "interrupt_id": asked["id"], "payload": asked["value"]}
            del request["id"]
            self._emit("input.requested", self._asked_in.get(asked["id"], ()), request, channel="input")
        self._seq = max(self._seq, (event.seq | COUNT_MASK) - 1)
        data = {"event": status, "graph_name": end["graph_id"]}
        self._emit("lifecycle", (), data | {"error": self._error} if status == "failed" else data)

    def _stored_state(self, where: Json) -> None:
        self._emit("values", (), *((HOLE, whole_state(where)) if where["checkpoint_id"] else (b"{}", None)))

    def _asked(self, graph: _Graph, event: Event) -> None:
        graph.interrupted = True
        for key in json.loads(event.data):
            self._asked_in.setdefault(key, graph.ns)  # The innermost graph reports it first.

    def _values(self, graph: _Graph, event: Event) -> None:
        self._close_within(graph, "completed", "")
        graph.values = event
        if not self._has_checkpoints:
            self._release(graph)

    def _release(self, graph: _Graph) -> None:
        if held := graph.values:
            graph.values = None
            self._emit("values", graph.ns, held.data, held.reference)

    def _checkpoint(self, graph: _Graph, event: Event) -> None:
        report = json.loads(event.data)
        data = {"id": _id_in(report["config"]), **{key: report["metadata"][key] for key in ("step", "source")}}
        if parent_id := _id_in(report["parent_config"]):
            data["parent_id"] = parent_id
        self._emit("checkpoints", graph.ns, data)
        self._release(graph)

    def _token(self, graph: _Graph, event: Event) -> None:
        self._say(graph, graph.floor.add(Token(event.data)))

    def _say(self, graph: _Graph, said: Iterator[Said]) -> None:
        for node, data in said:
            self._emit("messages", graph.ns, data, node=node)

    def _task(self, graph: _Graph, event: Event) -> None:
        task = json.loads(event.data)
        if "result" in task:
            # A subgraph with a memory of its own has no task id in its namespace.
            child = graph.children.pop(f"{task['name']}:{task['id']}", None) or graph.children.pop(task["name"], None)
            if child:
                error = task["error"]
                status = "interrupted" if task["interrupts"] else "failed" if error else "completed"
                self._close(child, status, error["message"] if isinstance(error, dict) else error or "")
        self._emit("tasks", graph.ns, event.data, event.reference)

    def _update(self, graph: _Graph, event: Event) -> None:
        for node, values in json.loads(event.data).items():
            if node == "__interrupt__":
                graph.interrupted = True
            elif event.reference:  # Then it is the only member, and its data must keep its holes.
                old, new = (wire.dumps(start)[:-2] for start in ({node: 0}, {"node": node, "values": 0}))
                self._emit(
                    "updates", graph.ns, new + event.data[len(old) :], event.reference.moved(len(new) - len(old))
                )
            elif node != "__metadata__":
                self._emit("updates", graph.ns, {"node": node, "values": {} if values is None else values})

    def _custom(self, graph: _Graph, event: Event) -> None:
        chunk = json.loads(event.data) if b'"payload"' in event.data else None
        if isinstance(chunk, dict) and chunk.keys() == {"name", "payload"} and isinstance(chunk["name"], str):
            self._emit("custom", graph.ns, event.data, channel=f"custom:{chunk['name']}")
        else:
            self._emit("custom", graph.ns, b'{"payload":%b}' % event.data)


def _id_in(config: Any) -> str | None:
    return config["configurable"].get("checkpoint_id") if config else None
