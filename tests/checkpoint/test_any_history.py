"""Any sequence of edits, forks and removals reads back exactly."""

import copy
import random
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage

from stepwell.checkpoint import frames, recorder
from stepwell.checkpoint.delta import diff, join, squash
from stepwell.checkpoint.frame_cache import FrameCache
from tests.checkpoint.support import checkpoint, noise, thread, values_of


def splice(rng, items, new):
    start = rng.choice([0, len(items), rng.randint(0, len(items))])
    end = min(len(items), start + rng.choice([0, 0, 1, 3, len(items) // 2]))
    return items[:start] + rng.choice([new, new, items[end : end + 200], items[:0]]) + items[end:]


@given(st.integers(), st.sampled_from([b"a", b"ab", bytes(range(256))]))
def test_deltas_spell_their_strings_alone_and_squashed(seed, alphabet):
    rng = random.Random(seed)
    first = slots = {name: bytes(rng.choices(alphabet, k=rng.choice([6, 300, 20_000]))) for name in (b"x", b"y")}
    deltas = []
    for _ in range(rng.randint(1, 12)):
        name, new = rng.choice([b"x", b"y"]), slots[rng.choice([b"x", b"y"])]
        for _ in range(rng.randint(0, 5)):
            new = splice(rng, new, bytes(rng.choices(alphabet, k=rng.choice([1, 5, 500]))))
        deltas.append({name: diff(new, slots, name)})
        assert join(deltas[-1][name], slots) == new
        slots = slots | {name: new}
    assert first | {name: join(pieces, first) for name, pieces in squash(deltas).items()} == slots


def edit(rng, state):
    """Changes the state, often in place, and gives the keys that changed."""
    text = noise(rng.random(), rng.choice([3, 200, 3000]))
    key = rng.choice(["chat", "chat", "files", "text", "count", "echo"])
    if key == "chat" and state.get(key) and rng.random() < 0.3:
        rng.choice(state[key]).additional_kwargs[text[:3]] = [text]
    elif key == "chat":
        state[key] = splice(rng, state.get(key, []), [AIMessage(text[:n]) for n in range(rng.choice([1, 18]))])
    elif key == "files":
        state.setdefault(key, {})[rng.randint(0, 9)] = text
    elif key == "text":
        state[key] = splice(rng, state.get(key, ""), text)
    else:
        state[key] = rng.random() if key == "count" else copy.deepcopy(state.get(rng.choice(["chat", "text"])))
    if rng.random() < 0.1:
        del state[rng.choice(list(state))]
    return [key]


def run(rng, saver, config, expected, enclosing=None, state=None):
    """Journals a few steps from the checkpoint that `config` names, some of them with a subgraph."""
    start = saver.get_tuple(config)
    state = values_of(start) if start else copy.deepcopy(state or {})
    journal = saver.journal(config, start, enclosing)
    where = config["configurable"]
    for _ in range(rng.randint(1, 12)):
        changed = edit(rng, state) if rng.random() < 0.8 else []
        saved = checkpoint(**state) | {"tasks": [state] * rng.choice([0, 0, 0, 2])}
        metadata = {"note": "n" * rng.choice([1, 1, 1, 2000])}
        journal.put(saved, metadata, changed)
        journal.put_writes("task", [("whole", state)])
        expected[saved["id"]] = copy.deepcopy((where["run_id"], where["checkpoint_ns"], saved, metadata))
        if rng.random() < 0.1 and not enclosing:
            inner = thread(where["thread_id"], checkpoint_ns=uuid4().hex, run_id=where["run_id"])
            run(rng, saver, inner, expected, journal, state)
    journal.flush()


@pytest.fixture(params=["few shortcuts", "many shortcuts"])
def shortcuts(request, monkeypatch):
    if request.param == "many shortcuts":
        monkeypatch.setattr(recorder, "STRETCH_ROWS", 1)
        monkeypatch.setattr(FrameCache, "get", lambda *_: (None, frames.EMPTY))


@pytest.mark.usefixtures("shortcuts")
@settings(max_examples=15)
@given(seed=st.integers())
def test_every_kept_checkpoint_reads_as_it_was_written(saver, seed):
    rng, name, expected, runs = random.Random(seed), uuid4().hex, {}, []
    for _ in range(5):
        roots = [key for key, entry in expected.items() if entry[1] == ""]
        runs.append(uuid4().hex)
        run(rng, saver, thread(name, run_id=runs[-1], checkpoint_id=rng.choice([None, *roots[-9:]])), expected)
        if rng.random() < 0.3:
            undone = rng.choice(runs)
            saver.delete_for_runs([undone])
            expected = {key: entry for key, entry in expected.items() if entry[0] != undone}
        elif rng.random() < 0.2:
            saver.prune([name])
            latest = {entry[1]: key for key, entry in expected.items()}
            expected = {key: entry for key, entry in expected.items() if key in latest.values()}
    saver.copy_thread(name, f"{name} copy")
    found = list(saver.list({"configurable": {"thread_id": f"{name} copy"}}))
    assert [each.checkpoint["id"] for each in found] == list(expected)[::-1]
    for each in found:
        _, ns, saved, metadata = expected[each.checkpoint["id"]]
        assert (each.checkpoint, each.metadata) == (saved | {"ts": each.checkpoint["ts"]}, metadata)
        assert each.pending_writes == [("task", "whole", saved["channel_values"])]
        if rng.random() < 0.3:
            assert saver.get(thread(name, checkpoint_ns=ns, checkpoint_id=saved["id"])) == each.checkpoint
