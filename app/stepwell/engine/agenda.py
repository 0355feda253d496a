"""What a run has yet to do, and how one step leads to the next. No I/O and no user code."""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from stepwell.channels.messages import random_id
from stepwell.checkpoint.codec import encode
from stepwell.engine.program import Node, Program, Target
from stepwell.engine.state import Changes, Write
from stepwell.types import Interrupt, Send, TimeoutPolicy

Choosers = list[str]
"""Why a task is planned: the nodes whose routers chose it, and the two marks below. Never changed in place."""
BY_EDGE: Choosers = [":edge"]
BY_COMMAND: Choosers = [":goto"]

HANDLER = "handler"
"""The branch of a task in which its error handler runs."""

_NOTHING: Mapping[str, Any] = {}


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def derived_id(text: str) -> str:
    """A digest in the shape of a UUID."""
    digits = digest(text)
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def _fingerprint(send: Send) -> bytes:
    return encode([send.node, send.arg])


class Task:
    """One run of one node. Most never leave these defaults, so they are kept on the class."""

    given: Any = None
    """The input or the update that its writes were taken from, if it runs no function."""

    handled = False
    """Whether its error handler finished in its place, so that its edges do not fire."""
    changes: Changes | None = None
    """The effect of its writes, if its router has already worked that out."""

    stopped: BaseException | None = None
    """What ended it early in this run."""
    error: Any = None
    interrupts: Sequence[Interrupt] = ()
    answers: Mapping[str, Any] = _NOTHING
    """By interrupt id, for this task and everything under it. Only a root graph's tasks hold them."""
    answers_changed = False
    returns: dict[str, Any] | None = None
    """The results of its finished branches."""

    resumed = False
    """Whether it came from a checkpoint, so that its subgraphs may have started already."""
    saved = False
    """Whether the journal has its writes."""
    settled = False
    """Whether an edit has put its writes in the state already, so that only its routes are left."""

    def __init__(self, id: str, node: Node, by: Choosers, send: Send | None = None) -> None:
        self.id = id
        self.node = node
        self.by = by
        self.send = send
        self.index = 0
        """Its place among the step's Sends."""
        # Every task sets these. Were they added later, each task of a wide step would need a dict of its own.
        self.done = False
        self.writes: Sequence[Write] = ()
        self.goto: Sequence[Target] = ()
        self.routed: Sequence[Target] = ()

    @property
    def path(self) -> tuple[Any, ...]:
        return ("__pregel_push", self.index, False) if self.send else ("__pregel_pull", self.node.name)

    @property
    def triggers(self) -> tuple[str, ...]:
        if self.send:
            return ("__pregel_push",)
        return (f"branch:to:{self.node.name}", *sorted(join.name for join in self.node.joined_by))

    def open_questions(self, answered: Mapping[str, Any] = _NOTHING) -> tuple[Interrupt, ...]:
        if self.done:
            return ()
        return tuple(i for i in self.interrupts if i.id not in self.answers and i.id not in answered)

    def withdraw(self, questions: Collection[str]) -> None:
        self.answers = {key: answer for key, answer in self.answers.items() if key not in questions}
        self.answers_changed = True

    def routes(self) -> list[Any]:
        return [list(self.goto), list(self.routed), self.handled]

    def finish_with(self, routes: Sequence[Any]) -> None:
        self.goto, self.routed, self.handled = routes
        self.done = True

    def row(self) -> list[Any]:
        row: list[Any] = [self.id, self.node.name, self.by]
        if send := self.send:
            row.append(send.arg)
            if send.timeout is not None:
                row.append(TimeoutPolicy.coerce(send.timeout))
        return row


class Agenda:
    """The tasks of the coming step: those chosen by name in the order of their names, then the Sends."""

    since: str | None = None
    """The fork at which these tasks were started over. What their subgraphs saved before it is another branch's."""
    caller: str | None = None
    """For a subgraph that remembers between calls, the call that this run of it belongs to."""
    amendments: Sequence[Write] = ()
    """What Commands given as input wrote since the checkpoint."""

    def __init__(self, program: Program, seed: str | None = None) -> None:
        """With a `seed`, task ids are the same each time, as the questions of an unsaved subgraph need."""
        self.program = program
        self.tasks: list[Task] = []
        self.joins: dict[str, list[str]] = {}
        self.deferred: dict[str, Choosers] = {}
        self.last: list[str] = []
        """The nodes of the step before."""
        self._prefix = (random_id() if seed is None else derived_id(seed))[:24]
        self._count = 10**11  # Twelve digits, without the cost of padding.

    def task(self, name: str, by: Choosers, send: Send | None = None) -> Task:
        self._count += 1
        return Task(f"{self._prefix}{self._count}", self.program.nodes.get(name) or self.program.node(name), by, send)

    def advance(self) -> None:
        """Replace the tasks, all finished, with the ones that follow them."""
        chosen: dict[str, Choosers] = {}
        sends: list[Task] = []
        last: list[str] = []
        for task in self.tasks:
            node = task.node
            repeat = last and last[-1] == node.name
            if not repeat:
                last.append(node.name)
            if task.goto:
                self.choose(task.goto, BY_COMMAND, chosen, sends)
            if task.routed:
                self.choose(task.routed, [node.name], chosen, sends)
            if not task.handled:
                if node.edges:
                    self.choose(node.edges, BY_EDGE, chosen, sends)
                if node.joins:
                    self.choose(list(self.joined(node)), BY_EDGE, chosen, sends)
        self.last = last if len(last) < 3 else list(dict.fromkeys(last))
        self.since, self.amendments = None, ()
        self.schedule(chosen, sends)

    def choose(self, targets: Sequence[Target], by: Choosers, chosen: dict[str, Choosers], sends: list[Task]) -> None:
        for target in targets:
            if isinstance(target, Send):
                sends.append(self.task(target.node, by, target))
            elif target not in chosen:
                chosen[target] = by
            elif by[0] not in chosen[target]:
                chosen[target] = chosen[target] + by

    def joined(self, node: Node) -> Iterator[str]:
        for join in node.joins:
            seen = self.joins.setdefault(join.name, [])
            if node.name not in seen:
                seen.append(node.name)
            if len(seen) >= len(join.sources):
                yield join.target

    def schedule(self, chosen: dict[str, Choosers], sends: list[Task]) -> None:
        tasks = []
        for name in sorted(chosen) if len(chosen) > 1 else chosen:
            task = self.task(name, chosen[name])
            if task.node.joined_by:
                self._rearm(task.node)
            if task.node.defer:
                self.deferred[name] = sorted({*self.deferred.get(name, ()), *task.by})
            else:
                tasks.append(task)
        self.tasks = tasks
        if sends:
            self.arrange(tasks + sends)
        elif self.deferred and not tasks:
            self.release_deferred()

    def _rearm(self, node: Node) -> None:
        for join in node.joined_by:
            if len(self.joins.get(join.name, ())) >= len(join.sources):
                del self.joins[join.name]

    def release_deferred(self) -> None:
        self.tasks = [self.task(name, by) for name, by in sorted(self.deferred.items())]
        self.deferred = {}

    def arrange(self, tasks: Sequence[Task]) -> None:
        sends = [task for task in tasks if task.send]
        for index, task in enumerate(sends):
            task.index = index
        self.tasks = sorted((task for task in tasks if not task.send), key=lambda task: task.node.name) + sends

    def add(self, targets: Sequence[Target], by: Choosers, reusable: Sequence[Task] = ()) -> None:
        """Plan more tasks in the coming step. One that is planned already, or is `reusable`, keeps its identity."""
        named = {task.node.name: task for task in (*reusable, *self.tasks) if not task.send}
        spare: dict[bytes, list[Task]] = {}
        for task in reversed(reusable):
            if task.send:
                spare.setdefault(_fingerprint(task.send), []).append(task)
        tasks = dict.fromkeys(self.tasks)
        for target in targets:
            if isinstance(target, Send):
                same = spare and spare.get(_fingerprint(target))
                task = same.pop() if same else self.task(target.node, by, target)
            elif target not in named and self.program.node(target).defer:
                self.deferred[target] = sorted({*self.deferred.get(target, ()), *by})
                continue
            else:
                task = named.setdefault(target, self.task(target, by))
            self._rearm(task.node)
            task.by = sorted({*task.by, *by})
            tasks[task] = None
        self.arrange(list(tasks))

    def renew(self) -> None:
        """Give the unfinished tasks new identities, so that they ask their questions and run their subgraphs afresh."""
        for task in self.tasks:
            if not task.done:
                task.id, task.resumed = self.task(task.node.name, task.by).id, False

    def unfinished(self) -> tuple[str, ...]:
        return tuple(task.node.name for task in self.tasks if not task.done)

    def check_nodes(self) -> None:
        """Fail if the graph has lost a node that this agenda needs."""
        targets = (target for task in self.tasks for target in (task.node.name, *task.goto, *task.routed))
        for target in (*targets, *self.deferred):
            name = target.node if isinstance(target, Send) else target
            if name not in self.program.nodes:
                raise self.program.unknown(name, "The thread is waiting on")

    def dump(self, checkpoint: dict[str, Any]) -> None:
        """Add to a checkpoint what `load` needs."""
        checkpoint["tasks"] = [task.row() for task in self.tasks]
        checkpoint["last"] = self.last
        if self.joins:
            checkpoint["joins"] = {name: seen.copy() for name, seen in self.joins.items()}
        if self.deferred:
            checkpoint["deferred"] = self.deferred.copy()
        if self.since:
            checkpoint["since"] = self.since
        if self.caller:
            checkpoint["caller"] = self.caller

    def load(self, checkpoint: Mapping[str, Any]) -> None:
        tasks = []
        settled = checkpoint.get("settled", _NOTHING)
        for id, name, by, *send in checkpoint.get("tasks", ()):
            task = Task(id, self.program.node(name), by)
            task.resumed = True
            if send:
                task.send = Send(name, send[0], timeout=send[1] if len(send) > 1 else None)
            if id in settled:
                task.finish_with(settled[id])
                task.settled = task.saved = True
            tasks.append(task)
        self.arrange(tasks)
        self.last = checkpoint.get("last", [])
        self.joins = checkpoint.get("joins", {})
        self.deferred = checkpoint.get("deferred", {})
        self.since, self.caller = checkpoint.get("since"), checkpoint.get("caller")
