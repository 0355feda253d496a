"""Graphs inside graphs."""

import operator
from typing import Annotated, TypedDict

import pytest

from stepwell.errors import ParentCommand
from stepwell.graph import START
from stepwell.store.memory import InMemoryStore
from stepwell.types import Command, Overwrite, RetryPolicy, Send, interrupt
from tests.engine.graphs import QUICK, T, asks, fails, questions, saved, wire


@pytest.mark.parametrize("mode, second", [(None, ["i"]), (False, ["i"]), (True, ["i", "i"])])
def test_only_checkpointer_true_remembers_between_calls(run, mode, second):
    inner = wire("^>i").compile(checkpointer=mode)
    graph = saved(wire("^>s", s=lambda s: {"x": inner.invoke({})["log"]}))
    assert [run.invoke(graph, {}, T)["x"] for _ in range(2)] == [["i"], second]


@pytest.mark.parametrize("mode, runs", [(None, 1), (True, 1), (False, 2)])
def test_resume_continues_inside_a_subgraph_unless_it_opted_out(run, mode, runs):
    ran = []
    inner = wire("^>i i>j", i=ran.append, j=asks("q")).compile(checkpointer=mode)
    graph = saved(wire("^>s", s=inner))
    assert questions(run.invoke(graph, {}, T)) == ["q"]
    assert (run.invoke(graph, Command(resume="r"), T), len(ran)) == ({"log": ["r"]}, runs)


def test_paused_subgraph_can_be_read_and_edited():
    inner = wire("^>i i>j", j=lambda s: {"log": [s["x"]]}).compile(interrupt_before=["j"])
    graph = saved(wire("^>s", s=inner))
    graph.invoke({"x": "old"}, T)
    (task,) = graph.get_state(T).tasks
    assert task.state["configurable"]["checkpoint_ns"] == f"s:{task.id}"
    nested = graph.get_state(T, subgraphs=True).tasks[0].state
    assert (nested.values, nested.next) == ({"log": ["i"], "x": "old"}, ("j",))
    assert nested.metadata["parents"] == {"": graph.get_state(T).config["configurable"]["checkpoint_id"]}
    graph.update_state(nested.config, {"x": "new"})
    assert graph.invoke(None, T) == {"log": ["i", "new"], "x": "new"}


def test_parent_command_discards_inner_state_and_keeps_outer_edges(run):
    inner = wire("^>i i>j", j=lambda s: Command(graph=Command.PARENT, goto="z", update={"log": ["up"]}))
    assert run.invoke(wire("^>s s>e", s=inner.compile(), z=None).compile(), {}) == {"log": ["up", "e", "z"]}


def test_own_writes_pass_up_through_every_level_and_edits_count(run):
    inner = wire("^>i i>j").compile(interrupt_before=["j"])
    graph = saved(wire("^>a a>m", m=wire("^>b b>s", s=inner).compile()))
    run.invoke(graph, {"log": ["in"]}, T)
    deepest = graph.get_state(T, subgraphs=True).tasks[0].state.tasks[0].state
    graph.update_state(deepest.config, {"log": ["edit"]})
    assert run.invoke(graph, None, T)["log"] == ["in", "a", "b", "i", "edit", "j"]


def test_an_overwrite_inside_a_subgraph_replaces_the_parents_value(run):
    inner = wire("^>i i>j", i=lambda s: {"log": Overwrite(["fresh"])}).compile()
    assert run.invoke(wire("^>a a>s", s=inner).compile(), {})["log"] == ["fresh", "j"]


def test_a_node_that_calls_a_subgraph_twice_resumes_each_call(run):
    ran = []
    inner = wire("^>i i>j", i=lambda s: ran.append(s["x"]), j=lambda s: {"x": interrupt(s["x"])}).compile()
    graph = saved(wire("^>s", s=lambda s: {"log": [inner.invoke({"x": n})["x"] for n in (1, 2)]}))
    assert questions(run.invoke(graph, {}, T)) == [1]
    assert questions(run.invoke(graph, Command(resume="one"), T)) == [2]
    assert (run.invoke(graph, Command(resume="two"), T)["log"], ran) == (["one", "two"], [1, 2])


@pytest.mark.parametrize("mode", [None, True, False])
def test_parallel_sends_to_a_subgraph_each_get_their_own_answer(run, mode):
    class Job(TypedDict):
        job: int
        log: Annotated[list, operator.add]

    inner = wire("^>j", Job, j=lambda s: {"log": [(s["job"], interrupt(s["job"]))]}).compile(checkpointer=mode)
    graph = saved(wire("", s=inner).add_conditional_edges(START, lambda s: [Send("s", {"job": n}) for n in (1, 2)]))
    ids = {i.value: i.id for i in run.invoke(graph, {}, T)["__interrupt__"]}
    run.invoke(graph, Command(resume={ids[2]: "b"}), T)
    assert run.invoke(graph, Command(resume={ids[1]: "a"}), T)["log"] == [(1, "a"), (2, "b")]


def test_a_retry_starts_a_subgraph_again(run, saver):
    ran = []

    def flaky(state):
        ran.append("j")
        if ran.count("j") < 2:
            raise ConnectionError

    inner = wire("^>i i>j", i=lambda s: ran.append("i"), j=flaky).compile()
    run.invoke(saved(wire("^>s", s=inner, options={"s": {"retry_policy": RetryPolicy(**QUICK)}}), saver), {}, T)
    assert ran == ["i", "j", "i", "j"]


@pytest.mark.parametrize("checkpointer", [None, True])
def test_a_retry_does_not_get_the_result_that_its_node_rejected(run, saver, checkpointer):
    inner, attempts = wire("^>i", i=lambda s: {"x": s["x"] * 10}).compile(checkpointer), []

    def judge(state):
        attempts.append(inner.invoke({"x": len(attempts) + 1})["x"])
        if attempts[-1] == 10:
            raise ConnectionError
        return {"x": attempts[-1], "log": [interrupt("keep?")]}

    graph = saved(wire("^>j", j=judge, options={"j": {"retry_policy": RetryPolicy(**QUICK)}}), saver)
    run.invoke(graph, {}, T)
    assert run.invoke(graph, Command(resume="yes"), T) == {"log": ["yes"], "x": 20}
    assert attempts == [10, 20, 20]


def test_a_retry_does_not_ask_an_answered_question_again(run):
    failures = [ConnectionError()]

    def flaky(state):
        if failures:
            raise failures.pop()

    inner = wire("^>i i>j", i=asks("q"), j=flaky).compile()
    graph = saved(wire("^>s", s=inner, options={"s": {"retry_policy": RetryPolicy(**QUICK)}}))
    run.invoke(graph, {}, T)
    assert run.invoke(graph, Command(resume="yes"), T) == {"log": ["yes"]}


def test_a_graph_bound_to_a_thread_of_its_own_remembers_between_calls():
    inner = saved(wire("^>i")).with_config(configurable={"thread_id": "inner"})
    graph = saved(wire("^>a", a=lambda s: {"x": inner.invoke({})["log"]}))
    assert [graph.invoke({}, T)["x"] for _ in range(2)] == [["i"], ["i", "i"]]


def test_skipping_a_subgraphs_question_by_an_edit_withdraws_it_from_the_parent():
    graph = saved(wire("^>s", s=wire("^>i i>j", i=asks("q")).compile()))
    graph.invoke({}, T)
    graph.update_state(graph.get_state(T).tasks[0].state, {"log": ["by hand"]}, as_node="i")
    assert graph.get_state(T).interrupts == ()
    assert graph.invoke(None, T)["log"] == ["by hand", "j"]


def test_a_graph_pointed_at_its_own_thread_is_not_a_subgraph(run):
    memory = saved(wire("^>i"))
    graph = saved(wire("^>a", a=lambda s: {"x": memory.invoke({}, {"configurable": {"thread_id": "own"}})["log"]}))
    assert [run.invoke(graph, {}, T)["x"] for _ in range(2)] == [["i"], ["i", "i"]]


def test_replay_takes_a_remembering_subgraph_back_too(run):
    inner = wire("^>i").compile(checkpointer=True)
    graph = saved(wire("^>s", s=lambda s: {"x": inner.invoke({})["log"]}))
    for _ in range(3):
        run.invoke(graph, {}, T)
    second_turn = [s for s in graph.get_state_history(T) if s.next == ("s",)][1]
    assert run.invoke(graph, None, second_turn.config)["x"] == ["i", "i"]


def test_subgraphs_are_found_through_closures_and_attributes():
    inner = wire("^>i").compile()
    middle = wire("^>m", m=lambda s: inner.invoke(s)).compile()

    class Holder:
        def __init__(self):
            self.graph = middle

        def node(self, state):
            return self.graph.invoke(state)

    graph = wire("^>h h>z", h=Holder().node).compile()
    assert list(graph.get_subgraphs(recurse=True)) == [("h", middle), ("h|m", inner)]
    assert list(graph.get_subgraphs(namespace="h|m", recurse=True)) == [("h|m", inner)]


def test_context_store_and_config_flow_down(run):
    store = InMemoryStore()
    look = lambda s, runtime, config: {"x": (runtime.context, runtime.store, config["configurable"]["who"])}  # noqa: E731
    graph = wire("^>s", s=wire("^>i", i=look).compile().with_config(tags=["inner"])).compile(store=store)
    assert run.invoke(graph, {}, {"who": "ida"}, context="east")["x"] == ("east", store, "ida")


def test_a_parent_command_goes_up_one_level_only(run):
    up = wire("^>i", i=lambda s: Command(graph=Command.PARENT, goto="z")).compile()
    middle = wire("^>s", s=lambda s: up.invoke({}), z=None).compile()
    assert run.invoke(wire("^>m", m=middle, z=fails).compile(), {})["log"] == ["z"]
    with pytest.raises(ParentCommand):
        run.invoke(up, {})
