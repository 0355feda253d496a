"""Pausing and resuming."""

import re

import pytest
from pydantic import ValidationError

from stepwell.errors import EmptyInputError, NodeInterrupt, is_invalid_resume
from stepwell.graph import END
from stepwell.types import Command, RetryPolicy, interrupt
from tests.engine.graphs import QUICK, T, asks, fails, history, questions, saved, wire


def test_interrupt_without_checkpointer_pauses_but_cannot_resume(run):
    graph = wire("^>a", a=asks("q")).compile()
    assert questions(run.invoke(graph, {"x": 1})) == ["q"]
    with pytest.raises(RuntimeError, match="checkpointer"):
        run.invoke(graph, Command(resume="a"))


def test_sequential_interrupts_match_by_position_with_distinct_ids(run):
    graph = saved(wire("^>a", a=lambda s: {"log": [interrupt("one"), interrupt("two")]}))
    (first,) = run.invoke(graph, {}, T)["__interrupt__"]
    (second,) = run.invoke(graph, Command(resume=False), T)["__interrupt__"]
    assert (first.value, second.value, first.id != second.id) == ("one", "two", True)
    assert (graph.get_state(T).next, graph.get_state(T).interrupts) == (("a",), (second,))
    assert history(graph) == [("input", -1, ("__start__",)), ("loop", 0, ("a",))]
    assert run.invoke(graph, Command(resume={"k": 0}), T) == {"log": [False, {"k": 0}]}


def test_parallel_interrupts_need_a_map_and_may_be_answered_in_parts(run):
    graph = saved(wire("^>a ^>b a+b>c", a=asks("A"), b=asks("B")))
    ids = {i.value: i.id for i in run.invoke(graph, {}, T)["__interrupt__"]}
    assert all(re.fullmatch("[0-9a-f]{32}", i) for i in ids.values())
    with pytest.raises(RuntimeError, match="multiple pending interrupts"):
        run.invoke(graph, Command(resume="either"), T)
    partial = run.invoke(graph, Command(resume={ids["B"]: "b!"}), T)
    assert (partial["log"], [i.id for i in partial["__interrupt__"]]) == (["b!"], [ids["A"]])
    assert graph.get_state(T).next == ("a",)
    assert run.invoke(graph, Command(resume="a!"), T) == {"log": ["a!", "b!", "c"]}


def test_none_input_asks_again_with_the_same_id(run):
    graph = saved(wire("^>a", a=asks("q")))
    assert run.invoke(graph, {}, T)["__interrupt__"] == run.invoke(graph, None, T)["__interrupt__"]


def test_resume_with_update_is_visible_to_the_restarted_node(run):
    graph = saved(wire("^>a", a=lambda s: {"log": [s["x"], interrupt("q")]}))
    run.invoke(graph, {"x": "old"}, T)
    assert run.invoke(graph, Command(resume="r", update={"x": "new"}), T) == {"log": ["new", "r"], "x": "new"}


def test_new_input_abandons_a_paused_step(run):
    graph = saved(wire("^>a a>b", b=lambda s: {"log": ["b" if s["x"] else interrupt("q")]}))
    run.invoke(graph, {"x": False}, T)
    assert run.invoke(graph, {"x": True}, T) == {"log": ["a", "a", "b"], "x": True}


def test_response_schema_validates_before_the_answer_is_kept(run):
    graph = saved(wire("^>a", a=lambda s: {"x": interrupt("how many", response_schema=int)}))
    assert run.invoke(graph, {}, T)["__interrupt__"][0].response_schema == {"type": "integer"}
    with pytest.raises(ValidationError):
        run.invoke(graph, Command(resume="several"), T)
    assert run.invoke(graph, Command(resume="6"), T)["x"] == 6


def test_star_breakpoint_single_steps(run):
    graph = saved(wire("^>a a>b"), interrupt_before="*")
    assert [run.invoke(graph, i, T)["log"] for i in ({"x": 0}, None, None)] == [[], ["a"], ["a", "b"]]


def test_a_rejected_answer_is_not_retried_and_its_question_stays_open(run):
    options = {"a": {"retry_policy": RetryPolicy(retry_on=Exception, **QUICK), "error_handler": fails}}
    graph = saved(wire("^>a", a=lambda s: {"x": interrupt("how many", response_schema=int)}, options=options))
    asked = tuple(run.invoke(graph, {}, T)["__interrupt__"])
    with pytest.raises(ValidationError) as caught:
        run.invoke(graph, Command(resume="several"), T)
    assert is_invalid_resume(caught.value)
    assert graph.get_state(T).interrupts == asked


def test_a_plain_answer_is_used_once(run):
    graph = saved(wire("^>a", a=lambda s: {"log": [interrupt("one"), interrupt("two")]}))
    run.invoke(graph, {}, T)
    run.invoke(graph, Command(resume="yes"), T)
    assert questions(run.invoke(graph, None, T)) == ["two"]


def test_an_answer_outlasts_a_failure_after_it(run):
    broken = [True]
    graph = saved(wire("^>a", a=lambda s: {"log": [interrupt("q"), broken and fails(s)]}))
    run.invoke(graph, {}, T)
    with pytest.raises(ValueError):
        run.invoke(graph, Command(resume="kept"), T)
    assert graph.get_state(T).interrupts == ()
    broken.clear()
    assert run.invoke(graph, None, T)["log"] == ["kept", []]


def test_an_answer_at_a_breakpoint_goes_to_the_held_step_and_no_further(run):
    graph = saved(wire("^>a a>b", a=asks("A"), b=asks("B")), interrupt_before=["a"])
    run.invoke(graph, {}, T)
    out = run.invoke(graph, Command(resume="early"), T)
    assert (out["log"], questions(out)) == (["early"], ["B"])


def test_goto_end_finishes_a_paused_thread(run):
    graph = saved(wire("^>a ^>b b>c", b=asks("q")))
    run.invoke(graph, {}, T)
    assert run.invoke(graph, Command(goto=END, update={"x": 1}), T) == {"log": ["a"], "x": 1}
    state = graph.get_state(T)
    assert (state.values, state.next, state.interrupts) == ({"log": ["a"], "x": 1}, (), ())
    assert next(graph.get_state_history(T)) == state
    assert run.invoke(graph, {}, T)["log"] == ["a", "a"]


def test_a_commands_update_and_goto_survive_another_pause(run):
    graph = saved(wire("^>a", a=lambda s: {"log": [interrupt("one"), interrupt("two")]}, z=None))
    run.invoke(graph, {}, T)
    run.invoke(graph, Command(resume=1, update={"log": ["u"]}, goto="z"), T)
    assert (graph.get_state(T).values, graph.get_state(T).next) == ({"log": ["u", "z"]}, ("a",))
    assert run.invoke(graph, Command(resume=2, update={"log": ["v"]}), T) == {"log": ["u", "v", 1, 2, "z"]}


def test_a_command_can_be_the_first_input_but_an_answer_cannot(run):
    graph = saved(wire("^>a", z=None))
    with pytest.raises(EmptyInputError):
        run.invoke(graph, Command(resume="yes"), T)
    assert run.invoke(graph, Command(update={"x": 1}, goto="z"), T) == {"log": ["a", "z"], "x": 1}


def test_a_pause_raised_by_hand_is_listed_for_as_long_as_it_repeats(run):
    def guard(state):
        if not state.get("x"):
            raise NodeInterrupt("set x")

    graph = saved(wire("^>a", a=guard))
    run.invoke(graph, {}, T)
    run.invoke(graph, Command(resume="no use"), T)
    assert [i.value for i in graph.get_state(T).interrupts] == ["set x"]
    assert run.invoke(graph, Command(update={"x": 1}), T) == {"log": [], "x": 1}
