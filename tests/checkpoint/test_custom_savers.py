import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver as LangGraphsSaver

from stepwell.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    CheckpointTuple,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from stepwell.checkpoint.direct import DirectJournal
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.types import Command, interrupt
from tests.checkpoint.support import checkpoint, thread, values_of
from tests.engine.graphs import T, questions, saved, wire


def write_two(journal):
    journal.put(checkpoint(a=1, b=1), {}, ["a", "b"])
    journal.put(checkpoint(a=2, b=1), {}, ["a"], [("task", [("a", 2)])])


@pytest.mark.parametrize("flush", [lambda journal: journal.flush(), lambda journal: asyncio.run(journal.aflush())])
def test_an_overridden_put_sees_every_checkpoint(flush):
    seen = []

    class Audited(InMemorySaver):
        def put(self, config, checkpoint, metadata, new_versions):
            seen.append(sorted(new_versions))
            return super().put(config, checkpoint, metadata, new_versions)

    saver = Audited()
    journal = saver.journal(thread())
    write_two(journal)
    assert journal.due
    flush(journal)
    assert seen == [["a", "b"], ["a"]]
    assert [each.pending_writes for each in saver.list(thread())] == [[], [("task", "a", 2)]]


def test_a_saver_that_files_values_by_version_works():
    saver = LangGraphsSaver()
    journal = DirectJournal(saver, thread(), None)
    write_two(journal)
    journal.flush()
    assert [values_of(each) for each in saver.list(thread())] == [{"a": 2, "b": 1}, {"a": 1, "b": 1}]


def test_a_missing_method_is_named():
    class Partial(BaseCheckpointSaver): ...

    with pytest.raises(NotImplementedError, match=r"Partial does not implement prune"):
        asyncio.run(Partial().aprune(["t"]))


class LatestOnly(BaseCheckpointSaver):
    """Keeps one checkpoint as bytes, and a task's writes by their position."""

    latest = None

    def put(self, config, checkpoint, metadata, new_versions):
        self.latest, self.writes = self.serde.dumps_typed([checkpoint, get_checkpoint_metadata(config, metadata)]), {}

    def put_writes(self, config, writes, task_id, task_path=""):
        for index, (channel, value) in enumerate(writes):
            self.writes[task_id, WRITES_IDX_MAP.get(channel, index)] = task_id, channel, value

    def get_tuple(self, config):
        assert get_checkpoint_id(config) is None
        return self.latest and CheckpointTuple(
            config, *self.serde.loads_typed(self.latest), None, list(self.writes.values())
        )


def test_a_saver_written_with_the_base_modules_helpers_pauses_and_resumes():
    graph = saved(wire("^>a ^>b", b=lambda s: {"x": (interrupt(1), interrupt(2))}), LatestOnly())
    graph.invoke({}, {**T, "metadata": {"owner": "ada"}})
    assert graph.get_state(T).metadata["owner"] == "ada"
    assert questions(graph.invoke(Command(resume="one"), T)) == [2]
    assert graph.invoke(Command(resume="two"), T) == {"log": ["a"], "x": ("one", "two")}
