"""Checkpoints, edits and forks."""

import asyncio

import pytest

from stepwell.errors import InvalidUpdateError, TaskNotFound
from stepwell.graph import END, START
from stepwell.types import Command, Send, StateUpdate, interrupt
from tests.engine.graphs import Async, T, asks, history, questions, saved, wire


def test_step_numbers_continue_across_runs(run):
    graph = saved(wire("^>a"))
    run.invoke(graph, {}, T)
    run.invoke(graph, {}, T)
    assert [row[:2] for row in history(graph)] == [
        ("input", -1), ("loop", 0), ("loop", 1), ("input", 2), ("loop", 3), ("loop", 4),
    ]  # fmt: skip
    rows = list(graph.get_state_history(T))
    assert [s.parent_config for s in rows] == [*(s.config for s in rows[1:]), None]
    ids = [s.config["configurable"]["checkpoint_id"] for s in rows]
    assert ids == sorted(ids, reverse=True)
    older = graph.get_state_history(T, before=rows[0].config, filter={"source": "loop"}, limit=2)
    assert [s.metadata["step"] for s in older] == [3, 1]


def test_unknown_thread_has_an_empty_snapshot():
    state = saved(wire("^>a")).get_state(T)
    assert (state.values, state.next, state.tasks, state.metadata, state.created_at) == ({}, (), (), None, None)


def test_scalar_config_values_land_in_checkpoint_metadata(run):
    graph = saved(wire("^>a"))
    run.invoke(
        graph, {}, {"configurable": {"thread_id": "t", "who": "ida", "list": [1], "__no": 1}, "metadata": {"m": 2}}
    )
    assert graph.get_state(T).metadata == {"source": "loop", "step": 1, "parents": {}, "who": "ida", "m": 2}


def test_update_state_infers_the_last_node_and_reruns_its_router():
    builder = wire("^>a", left=None, right=None).add_conditional_edges("a", lambda s: s["x"])
    graph = saved(builder, interrupt_after=["a"])
    graph.invoke({"x": "left"}, T)
    graph.update_state(T, {"x": "right", "log": ["edit"]})
    assert history(graph)[-1] == ("update", 2, ("right",))
    assert graph.invoke(None, T)["log"] == ["a", "edit", "right"]


def test_update_state_after_a_parallel_step_is_ambiguous():
    graph = saved(wire("^>a ^>b"))
    graph.invoke({}, T)
    with pytest.raises(InvalidUpdateError, match="as_node"):
        graph.update_state(T, {"x": 1})
    with pytest.raises(InvalidUpdateError, match="ghost"):
        graph.update_state(T, {"x": 1}, as_node="ghost")


def test_update_state_on_an_empty_thread_acts_as_start():
    graph = saved(wire("^>a"))
    asyncio.run(graph.aupdate_state(T, {"log": ["seed"]}))
    assert history(graph) == [("update", 0, ("a",))]
    assert graph.invoke(None, T) == {"log": ["seed", "a"]}


def test_update_as_the_paused_node_skips_it():
    graph = saved(wire("^>a a>b", a=asks("q")))
    graph.invoke({}, T)
    graph.update_state(T, {"log": ["by hand"]}, as_node="a")
    assert graph.invoke(None, T) == {"log": ["by hand", "b"]}


def test_bulk_update_writes_one_checkpoint_per_superstep():
    graph = saved(wire("^>a ^>b a+b>c"))
    steps = [[StateUpdate({"x": 1}, START)], [StateUpdate({"log": ["A"]}, "a"), StateUpdate({"log": ["B"]}, "b")]]
    graph.bulk_update_state(T, steps)
    assert history(graph) == [("update", 0, ("a", "b")), ("update", 1, ("c",))]
    assert graph.invoke(None, T) == {"log": ["A", "B", "c"], "x": 1}


def test_replay_forks_and_reruns_only_later_nodes(run):
    serial = iter(range(9))
    node = lambda s: {"log": [next(serial)]}  # noqa: E731
    graph = saved(wire("^>a a>b", a=node, b=node))
    run.invoke(graph, {}, T)
    tip, middle = list(graph.get_state_history(T))[:2]
    assert run.invoke(graph, None, middle.config) == {"log": [0, 2]}
    assert history(graph)[-2:] == [("fork", 2, ("b",)), ("loop", 3, ())]
    assert (graph.get_state(T).values, graph.get_state(tip.config).values) == ({"log": [0, 2]}, {"log": [0, 1]})


def test_replay_asks_an_answered_question_again(run):
    graph = saved(wire("^>a a>b", b=asks("q")))
    run.invoke(graph, {}, T)
    run.invoke(graph, Command(resume="first"), T)
    assert questions(run.invoke(graph, None, list(graph.get_state_history(T))[1].config)) == ["q"]
    assert run.invoke(graph, Command(resume="second"), T) == {"log": ["a", "second"]}


def test_goto_as_input_restarts_a_finished_thread_midway(run):
    graph = saved(wire("^>a a>b b>c"))
    run.invoke(graph, {}, T)
    assert run.invoke(graph, None, T)["log"] == list("abc")
    assert run.invoke(graph, Command(goto="b"), T)["log"] == list("abcbc")


@pytest.mark.parametrize("durability, rows", [("sync", 5), ("async", 5), ("exit", 2)])
def test_durability_changes_the_history_and_not_the_result(run, saver, durability, rows):
    inner = wire("^>i i>j", j=asks("q")).compile()
    graph = saved(wire("^>a a>s a>t s>z", s=inner), saver)
    run.invoke(graph, {}, T, durability=durability)
    assert graph.get_state(T).values == {"log": ["a", "t"]}
    assert run.invoke(graph, Command(resume="r"), T, durability=durability) == {"log": ["a", "i", "r", "t", "z"]}
    assert len(history(graph)) == rows


def test_sync_durability_stores_each_step_before_the_next(run, saver):
    graph = saved(wire("^>a a>b", b=lambda s: {"x": graph.get_state(T).values}), saver)
    assert Async().invoke(graph, {}, T, durability="sync")["x"] == {"log": ["a"]}


def test_input_repeated_with_the_same_run_id_continues_the_run(run):
    graph, config = saved(wire("^>a")), {**T, "metadata": {"run_id": "r1"}}
    assert [run.invoke(graph, {"log": ["in"]}, config)["log"] for _ in range(2)] == [["in", "a"]] * 2


def test_secrets_reach_the_node_and_nothing_else(run):
    config = {"configurable": {"thread_id": "t", "OpenAI_API_Key": "hush", "who": "ida"}}
    graph = saved(wire("^>a", a=lambda s, config: {"x": config["configurable"]["OpenAI_API_Key"] == "hush"}))
    chunks = run.stream(graph, {}, config, stream_mode=["debug", "checkpoints", "tasks"])
    assert (graph.get_state(T).values["x"], graph.get_state(T).metadata["who"]) == (True, "ida")
    assert "hush" not in repr([chunks, list(graph.get_state_history(T))])


def test_an_edit_can_end_one_send_of_many():
    graph = saved(
        wire("w>z", w=lambda n: {"log": [interrupt(n)]}).add_conditional_edges(
            START, lambda s: [Send("w", 1), Send("w", 2)]
        )
    )
    graph.invoke({}, T)
    first, second = graph.get_state(T).tasks
    graph.update_state(T, {"log": ["by hand"]}, task_id=first.id)
    assert graph.get_state(T).interrupts == second.interrupts
    with pytest.raises(TaskNotFound):
        graph.update_state(T, {}, task_id=first.id)
    assert graph.invoke(Command(resume="two"), T)["log"] == ["by hand", "two", "z"]


def test_an_edit_as_a_node_elsewhere_moves_the_thread_there():
    graph = saved(wire("^>a a>b b>c c>d", b=asks("q")))
    graph.invoke({}, T)
    graph.update_state(T, {"log": ["skip"]}, as_node="c")
    assert (graph.get_state(T).next, graph.get_state(T).interrupts) == (("d",), ())
    assert graph.invoke(None, T)["log"] == ["a", "skip", "d"]


def test_an_edit_does_not_rerun_or_forget_a_finished_sibling():
    graph = saved(wire("^>p a>z", b=asks("q")).add_conditional_edges("p", lambda s: ["a", "b"]))
    graph.invoke({}, T)
    for n in (1, 2):
        graph.update_state(T, {"log": [n]})
    assert graph.get_state(T).next == ("b",)
    assert graph.invoke(Command(resume="b"), T)["log"] == ["p", "a", 1, 2, "b", "z"]


def test_an_edit_of_a_loop_that_is_paused_keeps_its_question():
    graph = saved(wire("^>a a>a", a=asks("again?")))
    graph.invoke({}, T)
    asked = tuple(graph.invoke(Command(resume=1), T)["__interrupt__"])
    graph.update_state(T, {"x": "edited"})
    assert graph.get_state(T).interrupts == asked


def test_the_special_values_of_as_node():
    graph = saved(wire("^>a a>b a>c", b=asks("q")))
    graph.invoke({}, T)
    paused = graph.get_state(T)
    graph.update_state(T, None, as_node=END)
    assert (graph.get_state(T).values, graph.get_state(T).next) == ({"log": ["a", "c"]}, ())
    twin = graph.get_state(graph.update_state(paused.config, None, as_node="__copy__"))
    assert (twin.values, twin.next, twin.parent_config) == ({"log": ["a"]}, ("b", "c"), paused.parent_config)
    graph.update_state(T, {"log": ["new"]}, as_node="__input__")
    assert graph.invoke(None, T)["log"] == ["a", "new", "a", "c"]


def test_a_failed_edit_changes_nothing():
    graph = saved(wire("^>a", z=None).add_conditional_edges("a", lambda s: s["x"]))
    graph.invoke({"x": END}, T)
    before = history(graph)
    with pytest.raises(InvalidUpdateError, match="ghost"):
        graph.update_state(T, {"x": "ghost"})
    assert history(graph) == before


def test_replay_from_the_very_start_uses_the_input_again(run):
    graph = saved(wire("^>a"))
    run.invoke(graph, {"log": ["in"]}, T)
    assert run.invoke(graph, None, list(graph.get_state_history(T))[-1].config) == {"log": ["in", "a"]}
