"""Where stepwell differs from LangGraph on purpose. docs/migration.md lists these."""

import operator
from collections import deque
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, TypedDict

import pytest
from pydantic import BaseModel

from stepwell.checkpoint.memory import InMemorySaver
from stepwell.errors import GraphRecursionError
from stepwell.graph import END, START, StateGraph
from stepwell.managed.is_last_step import IsLastStep, RemainingSteps
from stepwell.types import Command, RetryPolicy, Send, interrupt

T = {"configurable": {"thread_id": "t"}}


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    x: Any
    left: RemainingSteps
    last: IsLastStep


def line(schema=State, **nodes):
    return StateGraph(schema).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def saved(builder, **options):
    return builder.compile(checkpointer=InMemorySaver(), **options)


def say(word):
    return lambda state: {"log": [word]}


def ask(question):
    return lambda state: {"log": [interrupt(question)]}


def endless(node):
    return line(spin=node).add_edge("spin", "spin")


def test_default_limit_is_25_and_the_error_names_the_pending_node():
    seen = []
    with pytest.raises(GraphRecursionError, match="Recursion limit of 25 reached") as caught:
        endless(lambda s: seen.append(s["left"])).compile().invoke({})
    assert seen == list(range(24, -1, -1))
    assert "spin" in str(caught.value)
    assert isinstance(caught.value, RecursionError)


def test_finishing_in_exactly_the_limit_is_a_success():
    graph = line(a=say("a"), b=say("b"), c=say("c")).compile()
    assert graph.invoke({}, {"recursion_limit": 3}) == {"log": ["a", "b", "c"]}
    with pytest.raises(GraphRecursionError):
        graph.with_config(recursion_limit=2).invoke({})
    with pytest.raises(ValueError):
        graph.invoke({}, {"recursion_limit": 0})


def test_a_resume_has_the_same_budget():
    seen = []
    graph, config = saved(endless(lambda s: seen.append(s["left"]))), {**T, "recursion_limit": 3}
    for value in ({}, None):
        with pytest.raises(GraphRecursionError):
            graph.invoke(value, config)
    assert seen == [2, 1, 0, 2, 1, 0]


def test_an_agent_and_tools_loop_stops_cleanly_at_any_limit():
    builder = line(think=lambda s: {"x": "done" if s["last"] else "more"})
    builder.add_node("act", say("act")).add_edge("act", "think")
    builder.add_conditional_edges("think", lambda s: END if s["x"] == "done" else "act")
    for limit in range(1, 9):
        assert builder.compile().invoke({}, {"recursion_limit": limit})["x"] == "done"


@pytest.mark.parametrize("target", ["ghost", Send("ghost", {})])
def test_an_unknown_target_fails(target):
    with pytest.raises(Exception, match="ghost"):
        line(a=lambda s: Command(goto=target)).compile().invoke({})


def test_a_subgraph_does_not_repeat_its_input():
    inner = line(i=say("i"), j=ask("?")).compile()
    graph = saved(line(a=say("a"), inner=inner))
    graph.invoke({}, T)
    assert graph.invoke(Command(resume="j"), T)["log"] == ["a", "i", "j"]


def test_a_replacing_reducer_still_gets_the_whole_result():
    class Mixed(TypedDict):
        latest: Annotated[list, lambda old, new: new]
        total: Annotated[int, operator.add]

    inner = line(Mixed, i=lambda s: {"latest": [*s["latest"], 2], "total": 1}).compile()
    assert line(Mixed, inner=inner).compile().invoke({"latest": [1], "total": 5}) == {"latest": [1, 2], "total": 6}


def test_a_plain_key_comes_back_whole_and_an_untouched_one_not_at_all():
    class Outer(TypedDict):
        cost: Annotated[int, operator.add]
        votes: Annotated[list, operator.add]

    class Inner(TypedDict):
        cost: int
        votes: list

    graph = line(Outer, inner=line(Inner, i=lambda s: {"cost": 30}).compile()).compile()
    assert graph.invoke({"cost": 100, "votes": ["yes"]}) == {"cost": 130, "votes": ["yes"]}


def test_a_reducer_starts_from_its_default_unless_input_supplies_it():
    class Account(BaseModel):
        owner: str = ""
        credit: Annotated[int, operator.add] = 50

    graph = line(Account, earn=lambda s: {"credit": 5}, name=lambda s: Account(owner="ada")).compile()
    assert graph.invoke({})["credit"] == 55
    assert graph.invoke({"credit": 10})["credit"] == 15


@pytest.mark.parametrize("answer", [None, {}])
def test_any_value_is_an_answer(answer):
    graph = saved(line(a=ask("?")))
    graph.invoke({}, T)
    assert graph.invoke(Command(resume=answer), T) == {"log": [answer]}


def test_an_id_that_is_not_open_changes_nothing():
    from stepwell.errors import UnknownInterruptError

    graph = saved(line(a=ask("send quote?"), b=ask("charge card?")))
    first = graph.invoke({}, T)["__interrupt__"][0].id
    graph.invoke(Command(resume={first: "yes"}), T)
    before = graph.get_state(T)
    with pytest.raises(UnknownInterruptError):
        graph.invoke(Command(resume={first: "yes"}), T)
    assert graph.get_state(T) == before


def test_an_edit_keeps_the_open_question_and_its_id():
    graph = saved(line(a=say("a"), b=ask("?")))
    asked = graph.invoke({}, T)["__interrupt__"][0].id
    graph.update_state(T, {"x": "edited"})
    assert [i.id for i in graph.get_state(T).interrupts] == [asked]
    assert graph.invoke(Command(resume={asked: "b"}), T) == {"log": ["a", "b"], "x": "edited"}


def test_an_edit_keeps_a_finished_siblings_writes():
    builder = line(a=say("a")).add_node("b", ask("?")).add_edge(START, "b")
    graph = saved(builder.add_node("c", say("c")).add_edge(["a", "b"], "c"))
    graph.invoke({}, T)
    graph.update_state(T, {"log": ["by hand"]}, as_node="b")
    assert graph.invoke(None, T)["log"] == ["a", "by hand", "c"]


def test_a_router_run_again_replaces_its_sends_and_a_goto_stays():
    builder = line(plan=lambda s: Command(update={"x": 1000}, goto="audit")).add_node("audit", say("audit"))
    builder.add_node("pay", lambda amount: {"log": [amount]}).add_conditional_edges(
        "plan", lambda s: Send("pay", s["x"])
    )
    graph = saved(builder, interrupt_before=["pay"])
    graph.invoke({}, T)
    graph.update_state(T, {"x": 10})
    assert graph.invoke(None, T)["log"] == ["audit", 10]


def test_an_unknown_checkpoint_changes_nothing():
    graph = saved(line(a=say("a")))
    graph.invoke({}, T)
    missing = "1f000000-0000-6000-8000-000000000000"
    with pytest.raises(Exception, match=missing):
        graph.invoke({}, {"configurable": {"thread_id": "t", "checkpoint_id": missing}})
    assert len(list(graph.get_state_history(T))) == 3


def test_values_keep_their_type():
    value = [Decimal("2.50"), Fraction(2, 7), (3, 4), frozenset({(0, 1)}), deque([1], 3), 10**30, -0.0, "a\x00\ud83e"]
    graph = saved(line(a=lambda s: {"x": value}))
    graph.invoke({}, T)
    assert repr(graph.get_state(T).values["x"]) == repr(value)


def test_a_retried_node_gets_clean_input():
    attempts = []

    def flaky(state):
        state["x"].append("dirty")
        attempts.append(list(state["x"]))
        if len(attempts) < 2:
            raise ConnectionError

    policy = RetryPolicy(initial_interval=0.001, jitter=False)
    StateGraph(State).add_node(flaky, retry_policy=policy).add_edge(START, "flaky").compile().invoke({"x": []})
    assert attempts == [["dirty"], ["dirty"]]


def test_strict_compile_rejects_islands_and_dead_ends():
    line(a=say("a")).add_edge("a", END).compile(strict=True)
    with pytest.raises(ValueError, match="stuck"):
        line(stuck=say("a")).compile(strict=True)
    with pytest.raises(ValueError, match="island"):
        line(a=say("a")).add_edge("a", END).add_node("island", say("i")).add_edge("island", END).compile(strict=True)
