"""What every saver does."""

import asyncio
import sys
from dataclasses import dataclass

import pytest
from langchain_core.messages import AIMessage

from stepwell.checkpoint.base import empty_checkpoint
from stepwell.checkpoint.ids import created_at
from stepwell.graph import START, MessagesState, StateGraph
from stepwell.types import Command, interrupt
from tests.checkpoint.support import checkpoint, noise, record, thread, values_of

LARGE = [noise(number, 300) for number in range(20)]


def steps(found):
    return [each.metadata["step"] for each in found]


def test_a_checkpoint_reads_back_as_given(saver):
    assert saver.get_tuple(thread()) is None
    first = saver.put(thread(), empty_checkpoint(), {}, {})
    given = checkpoint(z=(1,), large=LARGE, a=None) | {"tasks": [["id", "node"]]}
    second = saver.put(first, given, {"odd": "\x00\ud83e"}, {})
    found = saver.get_tuple(thread())
    assert found == (second, given | {"ts": created_at(given["id"])}, {"odd": "\x00\ud83e"}, first, [])
    assert list(values_of(found)) == ["z", "large", "a"]
    assert saver.get(first)["channel_values"] == {}
    assert saver.get_tuple(thread(checkpoint_id="none\x00")) is None


def test_a_checkpoint_cannot_be_overwritten(saver):
    given = checkpoint(items=LARGE)
    config = saver.put(thread(), given, {}, {})
    with pytest.raises(ValueError, match="already stored"):
        saver.put(thread(), given | {"channel_values": {"items": LARGE[::-1]}}, {}, {})
    saver.put(config, checkpoint(items=[*LARGE[::-1], 1]), {}, {})
    assert [values_of(each)["items"] for each in saver.list(thread())] == [[*LARGE[::-1], 1], LARGE]


def test_any_string_names_a_thread(saver):
    names = ["", "a\x00b", "a\\0000b", "\ud83e", "naïve 🙂", "'; --", "%"]
    for name in names:
        record(saver, [{"name": name, "large": LARGE}] * 2, thread(name, checkpoint_ns=name))
    assert [values_of(saver.get_tuple(thread(name, checkpoint_ns=name)))["name"] for name in names] == names
    assert {each.config["configurable"]["thread_id"] for each in saver.list(None)} == set(names)
    saver.copy_thread("a\x00b", "\x00")
    saver.prune(names, strategy="delete")
    assert [values_of(each)["name"] for each in saver.list(None)] == ["a\x00b"] * 2


def test_listing_pages_filters_and_limits(saver):
    configs = record(saver, [{"items": [*LARGE, n]} for n in range(300)], kind="root")
    record(saver, [{}, {}], thread(checkpoint_ns="sub"), prompt=LARGE[0] * 9)
    record(saver, [{}], thread("other"))
    assert [values_of(each)["items"][-1] for each in saver.list(thread())] == list(range(300))[::-1]
    assert steps(saver.list(thread(), before=configs[40], limit=30)) == list(range(39, 9, -1))
    assert steps(saver.list(thread(), filter={"step": 3, "kind": "root"})) == [3]
    assert len(steps(saver.list(None, filter={"kind": "root"}, limit=290))) == 290
    assert steps(saver.list({"configurable": {"thread_id": "t"}}, limit=3)) == [1, 0, 299]
    assert steps(saver.list(None, filter={"prompt": LARGE[0] * 9}, limit=1)) == [1]
    assert steps(saver.list(None, filter={"step": 299}, limit=1)) == [299]
    assert steps(saver.list(configs[7])) == [7]
    assert steps(saver.list(thread(), limit=0)) == []


def test_later_writes_replace_earlier_ones_by_kind(saver):
    (config,) = record(saver, [{"items": LARGE}])
    saver.put_writes(config, [("__interrupt__", "first?"), ("__resume__", [1])], "a")
    saver.put_writes(config, [("items", LARGE), ("x", 1)], "b")
    saver.put_writes(config, [("__interrupt__", "second?"), ("__error__", KeyError("k"))], "a")
    saver.put_writes(config, [("items", [*LARGE, 2])], "b")
    assert saver.get_tuple(config).pending_writes == [
        ("a", "__resume__", [1]),
        ("a", "__interrupt__", "second?"),
        ("a", "__error__", "KeyError('k')"),
        ("b", "items", [*LARGE, 2]),
    ]


@pytest.mark.parametrize("items", [[], LARGE], ids=["small", "large"])
def test_results_read_back_as_the_parents_writes(saver, items):
    (parent,) = record(saver, [{"items": items}])
    journal = saver.journal(thread(), saver.get_tuple(parent))
    journal.put_writes("a", [("__resume__", ["yes"])])
    journal.put(checkpoint(items=[*items, 1]), {}, ["items"], [("a", [("items", [*items, 1])])])
    journal.flush()
    writes = [("a", "__resume__", ["yes"]), ("a", "items", [*items, 1])]
    assert [each.pending_writes for each in saver.list(thread())] == [[], writes]
    assert saver.get_tuple(parent).pending_writes == writes


def test_an_edit_in_place_is_stored_and_leaves_the_past_alone(saver):
    messages = [AIMessage(text, additional_kwargs={"n": 1}) for text in LARGE]
    journal = saver.journal(thread())
    for value in (1, 1, 1, 1, True, 1.0):
        messages[3].additional_kwargs["n"] = value
        journal.put(checkpoint(messages=messages), {}, ["messages"])
    messages[3].score = 5
    journal.put(checkpoint(messages=messages), {}, ["messages"])
    journal.flush()
    edited = [values_of(each)["messages"][3] for each in saver.list(thread(), limit=4)]
    assert [repr(message.additional_kwargs["n"]) for message in edited] == ["1.0", "1.0", "True", "1"]
    assert [message.model_extra for message in edited] == [{"score": 5}, {}, {}, {}]


def test_a_value_that_cannot_be_stored_names_its_key_and_adds_nothing(saver):
    journal = saver.journal(thread())
    journal.put(checkpoint(fine=1), {}, ["fine"])
    with pytest.raises(TypeError, match=r"'client'.*builtins.object"):
        journal.put(checkpoint(client=[object()]), {}, ["client"])
    with pytest.raises(TypeError, match="'client'"):
        journal.put_writes("a", [("client", object())])
    journal.put(checkpoint(fine=2), {}, ["fine"])
    journal.flush()
    newer, older = saver.list(thread())
    assert newer.parent_config == older.config


@dataclass
class Receipt:
    total: int


def test_a_missing_class_reads_as_plain_data_and_is_named(saver, monkeypatch):
    record(saver, [{"receipt": Receipt(3)}])
    assert saver.get_tuple(thread()).unloadable == ()
    monkeypatch.delattr(sys.modules[__name__], "Receipt")
    found = saver.get_tuple(thread())
    assert (values_of(found), found.unloadable) == ({"receipt": {"total": 3}}, (f"{__name__}.Receipt",))


def test_deleting_a_run_restores_the_state_before_it(saver):
    (paused,) = record(saver, [{"items": LARGE}], thread(run_id="first"))
    saver.put_writes(paused, [("__interrupt__", "go?")], "a")
    before = list(saver.list(thread()))
    journal = saver.journal(thread() | {"metadata": {"run_id": "second"}}, before[0])
    journal.put_writes("a", [("__interrupt__", "again?")])
    journal.put(checkpoint(items=[*LARGE, 1]), {}, ["items"], [("a", [("items", [1])])])
    journal.flush()
    saver.delete_for_runs(["second"])
    assert list(saver.list(thread())) == before


def test_a_graphs_run_can_be_deleted(saver):
    builder = StateGraph(MessagesState).add_node("ask", lambda state: {"messages": [interrupt("?")]})
    graph = builder.add_edge(START, "ask").compile(checkpointer=saver)
    graph.invoke({"messages": LARGE}, thread())
    before = list(graph.get_state_history(thread()))
    graph.invoke(Command(resume="yes"), thread() | {"metadata": {"run_id": "answer"}})
    saver.delete_for_runs(["answer"])
    assert list(graph.get_state_history(thread())) == before


def test_pruning_keeps_a_paused_subgraph_and_drops_a_finished_one(saver):
    journal = saver.journal(thread())
    for task in ("done-task", "open-task"):
        caller = checkpoint(items=[*LARGE, task]) | {"tasks": [task]}
        journal.put(caller, {}, ["items"])
        inner = saver.journal(thread(checkpoint_ns=f"sub:{task}"), None, journal)
        for step in range(3):
            inner.put(checkpoint(items=[*LARGE, task, step]), {"parents": {"": caller["id"]}}, ["items"])
    inner.put_writes("ask", [("__interrupt__", LARGE)])
    journal.put(checkpoint(items=LARGE[5:]) | {"tasks": ["open-task"]}, {"source": "update"}, ["items"])
    journal.flush()
    kept = list(saver.list(None, limit=2))
    saver.prune(["t"])
    assert list(saver.list(None)) == kept


@pytest.mark.parametrize("remove", [lambda saver: saver.delete_thread("t"), lambda saver: saver.prune(["t"])])
def test_a_run_survives_a_removal_under_it(saver, remove):
    journal = saver.journal(thread())
    for changed in (["items"], [], []):
        journal.put(checkpoint(items=LARGE), {}, changed)
    remove(saver)
    journal.put(checkpoint(items=LARGE), {}, [])
    journal.flush()
    assert {tuple(values_of(each)["items"]) for each in saver.list(thread())} == {tuple(LARGE)}


def test_mistakes_are_named(saver):
    with pytest.raises(ValueError, match="thread_id"):
        saver.get_tuple({})
    with pytest.raises(ValueError, match="checkpoint_id"):
        saver.put_writes(thread(), [("x", 1)], "a")
    with pytest.raises(ValueError, match="keep_latest"):
        saver.prune(["t"], strategy="oldest")
    with pytest.raises(TypeError, match="list of ids"):
        saver.prune("thread")


def test_async_runs_share_a_saver(saver):
    async def run(name):
        journal = saver.journal(thread(name))
        for step in range(5):
            journal.put(checkpoint(items=[*LARGE, name, step]), {"step": step}, ["items"])
            await asyncio.sleep(0)
        await journal.aflush()
        return values_of(await saver.aget_tuple(thread(name)))["items"][-2:], steps(
            [each async for each in saver.alist(thread(name))]
        )

    async def main():
        return await asyncio.gather(*(run(str(number)) for number in range(20)))

    assert asyncio.run(main()) == [([str(number), 4], [4, 3, 2, 1, 0]) for number in range(20)]
