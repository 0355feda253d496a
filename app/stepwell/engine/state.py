"""A graph's keys, their values during a run, and how writes change them."""

import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from stepwell.channels import BaseChannel, BinaryOperatorAggregate, LastValue, UntrackedValue
from stepwell.channels.base import conflict
from stepwell.channels.binop import add_all, replacement
from stepwell.channels.messages import is_add_messages
from stepwell.constants import MISSING
from stepwell.engine.copying import detach
from stepwell.managed.base import ManagedValue, Scratchpad
from stepwell.types import Overwrite

Write = tuple[str, Any]
Changes = dict[str, Any]
"""New values by key. For a key among `Layout.others`, the updated channel."""

OWN = "__own__:"
"""Prefixes the stored keys in which a subgraph remembers what it wrote, for its parent."""


class Layout:
    """The keys of a graph, sorted by how they take writes."""

    def __init__(
        self,
        channels: Mapping[str, BaseChannel],
        managed: Iterable[str] = (),
        defaults: Mapping[str, Callable[[], Any]] | None = None,
    ) -> None:
        self.channels = dict(channels)
        self.managed = frozenset(managed)
        self.defaults = defaults or {}
        """How to make the declared default of each reducer key that has one."""
        self.plain = frozenset(key for key, channel in channels.items() if type(channel) is LastValue)
        self.reducers = {
            key: channel
            for key, channel in channels.items()
            if isinstance(channel, BinaryOperatorAggregate) and type(channel).update is BinaryOperatorAggregate.update
        }
        self.others = {key: c for key, c in channels.items() if key not in self.plain and key not in self.reducers}
        self.messages = frozenset(key for key, channel in self.reducers.items() if is_add_messages(channel.operator))
        self.untracked = frozenset(key for key, channel in channels.items() if isinstance(channel, UntrackedValue))


@dataclass(frozen=True, slots=True)
class View:
    """The part of the state that one schema sees."""

    keys: Sequence[str] = ()
    root: str | None = None
    """The key that is seen bare, in place of a dict."""
    whole: bool = False
    """Whether `keys` are all of the graph's, in order."""
    managed: Mapping[str, type[ManagedValue[Any]]] = field(default_factory=dict)
    build: Callable[[dict[str, Any]], Any] | None = None
    """Makes the model or dataclass."""

    def pick(self, values: dict[str, Any]) -> Any:
        if self.root is not None:
            return values.get(self.root)
        return values.copy() if self.whole else {key: values[key] for key in self.keys if key in values}

    def sees(self, keys: Collection[str]) -> bool:
        return bool(keys) if self.whole else any(key in keys for key in self.keys)

    def typed(self, picked: Any) -> Any:
        """Picked values as an instance of the schema, if it has instances and they make one."""
        with suppress(TypeError, ValueError):
            return self.build(picked) if self.build and picked is not None else picked
        return picked

    def read(self, values: dict[str, Any], scratchpad: Scratchpad) -> Any:
        """What a node or router is given."""
        picked = values.copy() if self.whole else self.pick(values)
        if self.managed:
            for key, manager in self.managed.items():
                picked[key] = manager.get(scratchpad)
        return self.build(picked) if self.build else picked


class State:
    __slots__ = ("changed", "layout", "stored", "tracking", "values")

    def __init__(self, layout: Layout, saved: Mapping[str, Any] | None = None) -> None:
        self.layout = layout
        self.stored: dict[str, Any] = {}
        """What a checkpoint holds: only keys that were written."""
        self.changed: set[str] = set()
        """The stored keys written since the last checkpoint."""
        self.values: dict[str, Any] = {}
        """What nodes see, in the order of the schema."""
        self.tracking = False
        if saved:
            self.stored = {key: value for key, value in saved.items() if key in layout.channels or key.startswith(OWN)}
            self.tracking = any(key.startswith(OWN) for key in self.stored)
        elif len(layout.plain) == len(layout.channels):
            return
        for key in layout.channels:
            if (value := self._initial(key)) is not MISSING:
                self.values[key] = value

    def _initial(self, key: str) -> Any:
        layout, stored = self.layout, self.stored.get(key, MISSING)
        if key in layout.others:
            channel = layout.others[key].from_checkpoint(stored)
            return channel.get() if channel.is_available() else MISSING
        if stored is MISSING and key in layout.reducers:
            return layout.defaults[key]() if key in layout.defaults else layout.reducers[key].empty()
        return stored

    def fold(
        self, writes: Iterable[Write], *, trial: bool = False, is_input: bool = False, step: bool = True
    ) -> Changes:
        """What the writes would change.

        A `trial` may be thrown away, so reducers that work in place get copies. Short-lived keys expire only at
        the end of a `step`.
        """
        layout = self.layout
        changes: Changes = {}
        batches: dict[str, list[Any]] = {}
        for key, value in writes:
            if key not in layout.plain:
                batches.setdefault(key, []).append(value)
            elif key in changes:
                raise conflict(key)
            else:
                changes[key] = value
        if step and layout.others:
            batches = {key: [] for key in layout.others if key in self.stored} | batches
        for key, batch in batches.items():
            try:
                self._fold_key(changes, key, batch, trial, is_input)
            except Exception as error:
                error.add_note(f"While applying the writes to state key {key!r}")
                raise
        return changes

    def _fold_key(self, changes: Changes, key: str, batch: list[Any], trial: bool, is_input: bool) -> None:
        if reducer := self.layout.reducers.get(key):
            replaces_default = is_input and key not in self.stored
            old = reducer.empty() if replaces_default else self.values.get(key, MISSING)
            if trial and not reducer.pure:
                old, batch = detach(old), detach(batch)
            changes[key] = reducer.fold(old, batch)
            return
        stored = self.stored.get(key, MISSING)
        channel = self.layout.others[key].from_checkpoint(detach(stored) if trial else stored)
        if channel.update(batch):
            changes[key] = channel

    def preview(self, changes: Changes) -> dict[str, Any]:
        values = self.values | changes
        for key in self.layout.others:
            if key in changes:
                if changes[key].is_available():
                    values[key] = changes[key].get()
                else:
                    del values[key]
        return values

    def commit(self, changes: Changes) -> None:
        count = len(self.values)
        self.stored.update(changes)
        self.changed.update(changes)
        if self.layout.others and (channels := self.layout.others.keys() & changes):
            self.values, count = self.preview(changes), -1
            for key in channels:
                self.stored[key] = changes[key].checkpoint()
                if self.stored[key] is MISSING:
                    del self.stored[key]
                    self.changed.discard(key)
        else:
            self.values.update(changes)
        if len(self.values) != count and len(self.values) > 1:
            for key in self.layout.channels:
                if key in self.values:
                    self.values[key] = self.values.pop(key)

    def apply(self, writes: Sequence[Write], *, is_input: bool = False) -> None:
        """Take writes from outside a step, one after another."""
        for write in writes:
            self.commit(self.fold([write], trial=True, is_input=is_input, step=False))
        if not is_input:
            self.track(writes)

    def salvage(self, writes: Sequence[Write]) -> None:
        """Take whichever of a failed step's writes can be taken."""
        for write in writes:
            with suppress(Exception):
                self.apply([write])

    def finish(self) -> None:
        """Tell the channels that the run has nothing left to do."""
        channels = {
            key: c.from_checkpoint(self.stored[key]) for key, c in self.layout.others.items() if key in self.stored
        }
        self.commit({key: channel for key, channel in channels.items() if channel.finish()})

    def start_tracking(self, keys: Mapping[str, bool]) -> None:
        """Remember from now on each write to the keys that map to True, and whether the others were written."""
        self.tracking = True
        for key, keep in keys.items():
            self.stored[OWN + key] = [] if keep else False
            self.changed.add(OWN + key)

    def track(self, writes: Iterable[Write]) -> None:
        if not self.tracking:
            return
        for key, value in writes:
            own = self.stored.get(OWN + key, True)
            if own is False:
                self.stored[OWN + key] = True
            elif own is True:
                continue
            else:
                own.append(value)
            self.changed.add(OWN + key)

    def own_writes(self, output: Mapping[str, Any]) -> list[Write]:
        """A subgraph's output as writes to its parent, without what the parent gave it."""
        writes: list[Write] = []
        for key, value in output.items():
            own = self.stored.get(OWN + key, True)
            if own is True:
                writes.append((key, value))
            elif not own:
                continue
            elif any(replacement(write) is not MISSING for write in own):
                writes.append((key, Overwrite(value)))
            elif self.layout.reducers[key].operator is operator.add:
                writes.append((key, add_all(own[0], own[1:])))
            else:
                writes.extend((key, write) for write in own)
        return writes
