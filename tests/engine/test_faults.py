"""Ways in which a graph engine can lose or corrupt a thread, tried on every saver."""

import math
import operator
import sys
import time
import types
from collections import deque
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import RemoveMessage
from pydantic import BaseModel, Field, ValidationError

from stepwell.engine.scope import run_branches
from stepwell.errors import InvalidUpdateError, UnknownCheckpointError, UnknownInterruptError
from stepwell.func import task
from stepwell.graph import END, START, MessagesState
from stepwell.types import Command, RetryPolicy, Send, interrupt
from tests.engine.graphs import QUICK, T, asks, history, questions, saved, wire


class Shelf:
    class Colour(Enum):
        RED = "red"


class Part(BaseModel):
    part_number: int = Field(alias="partNumber")


def at(graph, pending, config=T):
    return next(state for state in graph.get_state_history(config) if state.next == pending)


def test_branches_read_as_they_did_live_after_pruning(saver):
    a, b, c = (letter * 500 for letter in "abc")
    graph = saved(wire("^>p p>q", p=lambda s: {"log": [a]}, q=lambda s: {"log": [b]}), saver)
    graph.invoke({}, T)
    trunk = graph.get_state(T).config
    graph.update_state(at(graph, ("q",)).config, {"log": [c]}, as_node="q")
    assert (graph.get_state(trunk).values["log"], graph.get_state(T).values["log"]) == ([a, b], [a, c])
    saver.prune(["t"])
    assert graph.get_state(T).values["log"] == [a, c]


@pytest.mark.parametrize("text", ["page\x00two", "cut \ud83e"], ids=["nul", "surrogate"])
def test_awkward_text_survives_as_value_key_metadata_question_and_error(saver, text):
    def node(state):
        raise RuntimeError(interrupt(text))

    graph = saved(wire("^>a", a=node), saver)
    graph.invoke({"x": {text: text}}, {**T, "metadata": {"note": text}})
    state = graph.get_state(T)
    assert (state.values["x"], state.metadata["note"], state.interrupts[0].value) == ({text: text}, text, text)
    with pytest.raises(RuntimeError):
        graph.invoke(Command(resume=text), T)
    assert graph.get_state(T).tasks[0].error == repr(RuntimeError(text))


def test_values_come_back_with_their_types_as_state_answers_and_send_arguments(saver):
    value = [math.nan, math.inf, -0.0, 3e25, 10**30, Decimal("2.50"), Fraction(2, 7), (3, 4), frozenset({(0, 1)})]
    value += [deque([1], maxlen=3), Shelf.Colour.RED, Part(partNumber=7)]
    builder = wire("", w=lambda arg: {"log": [arg, interrupt("one"), interrupt("two")]})
    graph = saved(builder.add_conditional_edges(START, lambda s: Send("w", s["x"])), saver)
    for given in ({"x": value}, Command(resume=value), Command(resume=0)):
        graph.invoke(given, T)
    assert repr(graph.get_state(T).values) == repr({"log": [value, value, 0], "x": value})


@pytest.mark.parametrize("edges", ["^>a a>bad", "^>a ^>bad"])
def test_a_value_that_cannot_be_saved_names_its_node_and_key(run, saver, edges):
    results = [object(), "fine"]
    graph = saved(wire(edges, bad=lambda s: {"x": results.pop(0)}), saver)
    with pytest.raises(TypeError, match=r"'x'.*node 'bad'"):
        run.invoke(graph, {}, T)
    assert graph.get_state(T).next == ("bad",)
    assert run.invoke(graph, None, T) == {"log": ["a"], "x": "fine"}


def test_a_class_that_is_gone_stops_a_resume_but_not_a_read(saver, monkeypatch):
    module = types.ModuleType("vanishing")
    monkeypatch.setitem(sys.modules, "vanishing", module)
    exec("import dataclasses\n@dataclasses.dataclass\nclass Quote:\n    price: int", vars(module))
    graph = saved(wire("^>a", a=asks("q")), saver)
    graph.invoke({"x": module.Quote(5)}, T)
    del module.Quote
    for change in (partial(graph.invoke, Command(resume=1), T), partial(graph.update_state, T, {"log": [1]})):
        with pytest.raises(ValueError, match="Quote"):
            change()
    assert (graph.get_state(T).values["x"], len(history(graph))) == ({"price": 5}, 2)


def test_a_thread_with_an_invalid_value_can_be_read_and_repaired(saver):
    class Person(BaseModel):
        age: int = 0

    graph = saved(wire("^>a a>b", Person, a=lambda s: {"age": "old"}, b=lambda s: {"age": s.age + 1}), saver)
    with pytest.raises(ValidationError, match="age"):
        graph.invoke({}, T)
    assert (graph.get_state(T).values, len(history(graph))) == ({"age": "old"}, 3)
    graph.update_state(T, {"age": 80})
    assert graph.invoke(None, T) == {"age": 81}


def test_a_thread_with_conflicting_writes_can_be_read_and_repaired(run, saver):
    graph = saved(wire("^>a ^>b a>z", a=lambda s: {"x": 1, "log": ["a"]}, b=lambda s: {"x": 2}), saver)
    with pytest.raises(InvalidUpdateError):
        run.invoke(graph, {}, T)
    state = graph.get_state(T)
    assert (state.values, state.next, "'x'" in state.tasks[0].error) == ({"log": []}, ("a", "b"), True)
    graph.update_state(T, {"x": 3})
    assert run.invoke(graph, None, T) == {"log": ["a", "z"], "x": 3}


def test_a_thread_whose_reducer_raised_can_be_read_and_repaired(saver):
    bodies = {"a": lambda s: {"messages": RemoveMessage(id="absent")}, "b": lambda s: {"messages": "done"}}
    graph = saved(wire("^>a a>b", MessagesState, **bodies), saver)
    with pytest.raises(ValueError, match="'messages'"):
        graph.invoke({"messages": "hi"}, T)
    assert graph.get_state(T).next == ("a",)
    graph.update_state(T, None, as_node="a")
    assert [m.content for m in graph.invoke(None, T)["messages"]] == ["hi", "done"]


def test_a_reducer_starts_from_its_default_after_a_reload(saver):
    @dataclass
    class Account:
        credit: Annotated[int, operator.add] = 50
        tags: Annotated[list, operator.add] = field(default_factory=lambda: ["new"])

    graph = saved(wire("^>a", Account, a=lambda s: {"credit": interrupt("how much"), "tags": ["paid"]}), saver)
    graph.invoke({}, T)
    assert graph.invoke(Command(resume=5), T) == {"credit": 55, "tags": ["new", "paid"]}


def test_a_subgraph_does_not_repeat_its_input_across_a_pause(run, saver):
    graph = saved(wire("^>s", s=wire("^>i i>j", j=asks("q")).compile()), saver)
    run.invoke(graph, {"log": ["x"]}, T)
    assert run.invoke(graph, Command(resume="y"), T)["log"] == ["x", "i", "y"]


def extend_in_place(old, new):
    old.setdefault("all", []).extend(new)
    return old


@pytest.mark.parametrize("edges, final", [("^>a a>c", "ac"), ("^>a ^>b a>c", "abc")])
@pytest.mark.parametrize("retry", [None, RetryPolicy()])
def test_a_reducer_that_works_in_place_applies_each_write_once(run, saver, edges, final, retry):
    builder = wire(edges, TypedDict("S", {"log": Annotated[dict, extend_in_place]})).set_node_defaults(
        retry_policy=retry
    )
    graph = saved(builder.add_conditional_edges("a", lambda s: END), saver)
    assert run.invoke(graph, {}, T) == {"log": {"all": list(final)}}
    assert [s.values["log"].get("all") for s in graph.get_state_history(T)][:3] == [list(final), list(final[:-1]), None]


def test_each_attempt_gets_clean_input_however_deep_the_change(saver):
    seen = []

    def flaky(state):
        state["x"][0].part_number += 1
        seen.append(state["x"][0].part_number)
        raise ConnectionError

    graph = saved(wire("^>a", a=flaky, options={"a": {"retry_policy": RetryPolicy(**QUICK)}}), saver)
    with pytest.raises(ConnectionError):
        graph.invoke({"x": [Part(partNumber=1)]}, T)
    assert (seen, graph.get_state(T).values["x"]) == ([2, 2, 2], [Part(partNumber=1)])


def test_branches_that_pause_in_any_order_keep_their_own_questions(saver):
    done, delays = [], {"email": 0, "refund": 0.01}

    def tool(name):
        time.sleep(delays[name])
        done.append((name, interrupt(name)))

    graph = saved(wire("^>a", a=lambda s: {"x": run_branches({name: partial(tool, name) for name in delays})}), saver)
    ids = {i.value: i.id for i in graph.invoke({}, T)["__interrupt__"]}
    delays.update(email=0.01, refund=0)
    assert [i.id for i in graph.invoke(Command(resume={ids["email"]: "yes"}), T)["__interrupt__"]] == [ids["refund"]]
    graph.invoke(Command(resume="no"), T)
    assert done == [("email", "yes"), ("refund", "no")]


def test_a_pause_two_subgraphs_deep_keeps_its_place(run, saver):
    ran = []
    lookup = task(lambda: ran.append("task"))

    def form(state):
        lookup().result()
        return {"log": [interrupt("name"), interrupt("date")]}

    inner = wire("^>i i>form", i=lambda s: ran.append("i"), form=form).compile()
    graph = saved(wire("^>m", m=wire("^>s", s=inner).compile()), saver)
    run.invoke(graph, {}, T)
    run.invoke(graph, Command(resume="ida"), T)
    outer = graph.get_state(T, subgraphs=True)
    deepest = outer.tasks[0].state.tasks[0].state
    assert (deepest.next, [i.value for i in deepest.interrupts], outer.interrupts) == (
        ("form",),
        ["date"],
        deepest.interrupts,
    )
    assert (run.invoke(graph, Command(resume="may"), T)["log"], ran) == (["ida", "may"], ["i", "task"])


def test_any_value_is_an_answer_unless_it_mixes_an_open_id_with_other_keys(saver):
    answers = [False, 0, None, "", {}, [], {"a": 1}, {1: 2}, {"f" * 32: 1, "md5": True}]
    graph = saved(wire("^>a", a=lambda s: {"x": [interrupt(n) for n in range(len(answers))]}), saver)
    asked = graph.invoke({}, T)["__interrupt__"][0].id
    with pytest.raises(UnknownInterruptError, match="note"):
        graph.invoke(Command(resume={asked: 1, "note": 2}), T)
    assert repr([graph.invoke(Command(resume=answer), T) for answer in answers][-1]["x"]) == repr(answers)


@pytest.mark.parametrize("edges", ["^>a a>b", "^>both"])
def test_an_approval_sent_twice_is_used_once(saver, edges):
    both = lambda s: {"log": [interrupt("send quote?"), interrupt("charge card?")]}  # noqa: E731
    graph = saved(wire(edges, a=asks("send quote?"), b=asks("charge card?"), both=both), saver)
    approval = Command(resume={graph.invoke({}, T)["__interrupt__"][0].id: "yes"}, update={"x": 1})
    graph.invoke(approval, T)
    before = graph.get_state(T)
    with pytest.raises(UnknownInterruptError):
        graph.invoke(approval, T)
    assert (graph.get_state(T), before.interrupts[0].value) == (before, "charge card?")


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("by_id", [False, True])
def test_an_old_pause_can_be_answered_differently(run, saver, nested, by_id):
    ran = []
    steps = wire("^>i i>j j>k", i=lambda s: ran.append("i"), j=asks("colour"), k=asks("size"))
    graph = saved(wire("^>s", s=steps.compile()) if nested else steps, saver)
    asked = run.invoke(graph, {}, T)["__interrupt__"][0].id
    pause = graph.get_state(T, subgraphs=True)
    pause = pause.tasks[0].state if nested else pause
    for answer in ("red", "large"):
        run.invoke(graph, Command(resume=answer), T)
    first = graph.get_state(T).config
    assert questions(run.invoke(graph, Command(resume={asked: "blue"} if by_id else "blue"), pause.config)) == ["size"]
    assert run.invoke(graph, Command(resume="small"), T)["log"] == ["blue", "small"]
    assert (graph.get_state(first).values["log"], ran) == (["red", "large"], ["i"])


def test_the_parents_old_pause_leads_back_to_the_question_in_its_subgraph(run, saver):
    ran = []
    inner = wire("^>i i>j j>k", i=lambda s: ran.append("i"), j=asks("colour")).compile()
    graph = saved(wire("^>s ^>t", s=inner, t=lambda s: ran.append("t")), saver)
    run.invoke(graph, {}, T)
    pause = graph.get_state(T).config
    run.invoke(graph, Command(resume="red"), T)
    assert (run.invoke(graph, Command(resume="blue"), pause)["log"], sorted(ran)) == (["blue", "k"], ["i", "t"])


def test_replay_inside_a_subgraph_runs_only_its_later_steps(run, saver):
    serial = iter(range(99))
    count = lambda s: {"log": [next(serial)]}  # noqa: E731
    graph = saved(wire("^>s s>z", s=wire("^>i i>j j>k", i=count, j=count, k=count).compile()), saver)
    run.invoke(graph, {}, T)
    before_k = at(graph, ("k",), at(graph, ("s",)).tasks[0].state)
    assert run.invoke(graph, None, before_k.config)["log"] == [0, 1, 3, "z"]
    edited = graph.update_state(before_k.config, {"log": ["edit"]})
    assert run.invoke(graph, None, edited)["log"] == [0, 1, "edit", 4, "z"]


def test_an_unknown_checkpoint_is_an_error_everywhere(saver):
    graph = saved(wire("^>a"), saver)
    graph.invoke({}, T)
    config = {"configurable": {"thread_id": "t", "checkpoint_id": "1f000000-0000-6000-8000-000000000000"}}
    for call in (partial(graph.invoke, None), graph.get_state, partial(graph.update_state, values={})):
        with pytest.raises(UnknownCheckpointError):
            call(config)
    assert len(history(graph)) == 3


@pytest.mark.parametrize("how", ["goto", "sent by Command", "sent by router"])
def test_an_edit_keeps_pending_work_and_its_questions(saver, how):
    goto = {"goto": "w", "sent by Command": Send("w", 1), "sent by router": ()}[how]
    builder = wire("^>a", a=lambda s: Command(goto=goto), w=asks("q"))
    graph = saved(builder.add_conditional_edges("a", lambda s: Send("w", 1) if how == "sent by router" else END), saver)
    asked = graph.invoke({}, T)["__interrupt__"][0].id
    graph.update_state(T, {"x": "title"})
    assert graph.invoke(Command(resume={asked: "r"}), T) == {"log": ["r"], "x": "title"}


@pytest.mark.parametrize("source", [START, "a"])
def test_a_task_whose_router_failed_is_unfinished(run, saver, source):
    choices = ["revew", "z"]
    graph = saved(wire("^>a", z=None).add_conditional_edges(source, lambda s: choices.pop(0)), saver)
    with pytest.raises(ValueError, match="revew"):
        run.invoke(graph, {"log": ["in"]}, T)
    assert graph.get_state(T).next == (source,)
    assert run.invoke(graph, None, T)["log"] == ["in", "a", "z"]


def test_a_renamed_node_is_an_error_and_the_pause_survives_for_a_rollback(saver):
    old, new = (saved(wire(f"^>{name}", **{name: asks("q")}), saver) for name in ("approve", "review"))
    old.invoke({}, T)
    with pytest.raises(ValueError, match="approve"):
        new.invoke(Command(resume="yes"), T)
    assert new.get_state(T) == old.get_state(T)
    assert old.invoke(Command(resume="no"), T)["log"] == ["no"]


def test_a_removed_key_is_harmless(saver):
    bodies = {"a": asks("q"), "b": lambda s: {"x": 2, "log": ["b"]}}
    saved(wire("^>a ^>b", **bodies), saver).invoke({"x": 1}, T)
    new = saved(wire("^>a ^>b", TypedDict("S", {"log": Annotated[list, operator.add]}), **bodies), saver)
    assert new.invoke(Command(resume="a"), T) == {"log": ["a", "b"]}


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_what_a_paused_node_changed_in_place_is_not_saved(run, durability):
    def extend(state):
        state["x"].append(1)
        return {"x": state["x"], "log": [interrupt("go on?")]}

    graph = saved(wire("^>a a>b", b=extend))
    run.invoke(graph, {"x": []}, T, durability=durability)
    assert graph.get_state(T).values["x"] == []
    assert run.invoke(graph, Command(resume="yes"), T, durability=durability)["x"] == [1]
