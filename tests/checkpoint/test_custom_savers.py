import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver as LangGraphsSaver

from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.direct import DirectJournal
from stepwell.checkpoint.memory import InMemorySaver
from tests.checkpoint.support import checkpoint, thread, values_of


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
