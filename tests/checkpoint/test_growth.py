"""Storage grows with the change, and a read costs what the state does."""

import random
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage

from stepwell.checkpoint.queries import SqlTable
from stepwell.checkpoint.recorder import STRETCH_ROWS
from stepwell.graph import START, StateGraph, add_messages
from stepwell.types import Send
from tests.checkpoint.support import noise, on_sql, on_sqlite, record, run_sql, statements, stored_bytes, thread

TURNS, TEXT = 80, 1000


class State(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    turn: int
    files: dict
    text: str
    items: list


def fresh(state):
    return noise(f"reply {state['turn']}", TEXT)


def reply(state):
    return {"messages": [AIMessage(fresh(state))]}


def slide(state):
    return {"messages": [*(RemoveMessage(old.id) for old in state["messages"][:-30]), AIMessage(fresh(state))]}


def edit_a_message(state):
    old = random.Random(state["turn"]).choice(state["messages"])
    return {"messages": [old.model_copy(update={"content": old.content[:500] + "!"}), AIMessage(fresh(state))]}


def edit_files(state):
    files = dict(state.get("files", {}))
    for name in random.Random(state["turn"]).sample(sorted(files), min(3, len(files))):
        files[name] = files[name][:400] + "edit" + files[name][400:]
    return {"files": files | {f"{state['turn']}.txt": fresh(state)}}


def single(node, saver=None):
    return StateGraph(State).add_node("node", node).add_edge(START, "node").compile(checkpointer=saver)


def remembering(saver):
    return single(single(reply, True), saver)


def sending_the_state(saver):
    builder = StateGraph(State).add_node("node", lambda arg: reply(arg) if arg["part"] == 0 else {})
    builder.add_conditional_edges(START, lambda state: [Send("node", {**state, "part": part}) for part in range(3)])
    return builder.compile(checkpointer=saver)


SHAPES = {
    "chat": lambda saver: single(reply, saver),
    "sliding window": lambda saver: single(slide, saver),
    "edited message": lambda saver: single(edit_a_message, saver),
    "dict of files": lambda saver: single(edit_files, saver),
    "growing string": lambda saver: single(lambda state: {"text": state.get("text", "") + fresh(state)}, saver),
    "newest first": lambda saver: single(lambda state: {"items": [fresh(state), *state.get("items", [])]}, saver),
    "whole list": lambda saver: single(lambda s: {"messages": s["messages"] + reply(s)["messages"]}, saver),
    "subgraph": lambda saver: single(single(reply), saver),
    "nested subgraphs": lambda saver: single(single(single(reply)), saver),
    "subgraph in a node": lambda saver: single(lambda state: single(reply).invoke(state), saver),
    "subgraph that remembers": remembering,
    "sends": sending_the_state,
}


@on_sqlite
@pytest.mark.parametrize(
    ("shape", "durability"), [*((shape, "async") for shape in SHAPES), ("chat", "exit"), ("nested subgraphs", "exit")]
)
def test_storage_is_a_small_multiple_of_the_text(saver, shape, durability):
    graph, sizes = SHAPES[shape](saver), []
    for turn in range(TURNS):
        graph.invoke({"turn": turn, "messages": [HumanMessage(noise(turn, TEXT))]}, thread(), durability=durability)
        if turn + 1 in (TURNS // 2, TURNS):
            sizes.append(stored_bytes(saver))
    assert sizes[1] < 3 * 2 * TURNS * TEXT
    assert sizes[1] < 2.4 * sizes[0]


@on_sql
def test_an_unchanged_document_is_stored_once(saver):
    graph = single(lambda state: {"turn": state["turn"] + 1}, saver)
    graph.invoke({"turn": 0, "text": noise(0, 200_000)}, thread())
    for _ in range(30):
        graph.invoke({}, thread())
    assert stored_bytes(saver) < 200_000


@on_sql
def test_reads_do_not_slow_down_as_a_thread_ages(saver):
    document = noise(0, 20_000)
    record(saver, [{"text": f"{document}{step}"} for step in range(5000)])
    cold = run_sql(saver, lambda connection: SqlTable(connection).find("t", "", None, None))
    assert len(cold.bases) < 100
    with statements() as seen:
        assert saver.get_tuple(thread()).metadata["step"] == 4999
        assert len(list(saver.list(thread(), limit=5))) == 5
        assert len(list(saver.list(thread(), filter={"step": 4990}, limit=1))) == 1
    assert len(seen) == 5


def rows_to_follow(saver, known=None):
    return len(run_sql(saver, lambda connection: SqlTable(connection).find("t", "", None, known)).bases)


def growing(steps):
    return ({"items": [noise(item, 300) for item in range(step + 1)]} for step in steps)


def go_on_from_a_first_read(saver, steps):
    saver._cache.forget(["t"])
    return record(saver, growing(steps), start=saver.get_tuple(thread()))


@on_sql
@pytest.mark.parametrize("steps_a_run", [1, 30, 400])
@pytest.mark.parametrize("remembered", [True, False])
def test_a_programs_threads_get_shortcuts_as_they_grow(saver, steps_a_run, remembered):
    for step in range(0, 400, steps_a_run):
        saver._cache.forget([] if remembered else ["t"])
        record(saver, growing(range(step, min(step + steps_a_run, 400))), start=saver.get_tuple(thread()))
    assert rows_to_follow(saver) < STRETCH_ROWS + 15
    assert stored_bytes(saver) < 3 * 400 * 300
    saver._cache.forget(["t"])
    assert [saver.get(thread())["channel_values"]] == [*growing([399])]


@on_sql
def test_a_servers_thread_gets_shortcuts_once_it_is_taken_up_afresh(saver):
    saver._shortcuts_ahead = False
    configs = record(saver, growing(range(200)))
    assert rows_to_follow(saver) > 190
    for step in range(200, 400, 10):
        configs += go_on_from_a_first_read(saver, range(step, step + 10))
        assert rows_to_follow(saver) < STRETCH_ROWS + 15
    assert stored_bytes(saver) < 3 * 400 * 300
    for known in range(340, 399, 7):
        assert rows_to_follow(saver, ("", configs[known]["configurable"]["checkpoint_id"])) == 398 - known
    for step in (199, 200, 201, 399):
        saver._cache.forget(["t"])
        assert [saver.get(configs[step])["channel_values"]] == [*growing([step])]


@on_sql
def test_a_shortcut_to_a_row_that_was_pruned_meanwhile_is_passed_over(saver):
    saver._shortcuts_ahead = False
    record(saver, growing(range(100)))
    saver._cache.forget(["t"])
    latest = saver.get_tuple(thread())
    saver.prune(["t"])
    record(saver, growing([100, 101]), start=latest)
    assert any(row.shortcut_id for row in run_sql(saver, lambda connection: SqlTable(connection).thread("t")))
    saver._cache.forget(["t"])
    assert [saver.get(thread())["channel_values"]] == [*growing([101])]
