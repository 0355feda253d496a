"""Things that programs written for LangGraph do, beyond its current documented API."""

import asyncio
import time
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

import pytest
from langchain_core.callbacks import adispatch_custom_event, dispatch_custom_event

from stepwell.errors import GraphRecursionError
from stepwell.func import entrypoint, task
from stepwell.graph import END, START, StateGraph
from stepwell.store.memory import InMemoryStore
from stepwell.types import Command, RetryPolicy, Send
from tests.engine.graphs import QUICK, State, T, history, saved, wire


@dataclass
class Context:
    user: str


def failing_once(result):
    failures = [ConnectionError()]

    def function(_):
        if failures:
            raise failures.pop()
        return result

    return function


def test_older_argument_names_take_effect():
    only_x = TypedDict("OnlyX", {"x": str})  # noqa: UP013
    with pytest.warns(DeprecationWarning) as warned:
        builder = StateGraph(State, config_schema=Context, input=only_x, output=only_x)
        builder.add_node("a", failing_once(None), retry=RetryPolicy(**QUICK)).add_edge(START, "a").add_edge("a", "b")
        builder.add_node("b", lambda s, runtime: {"x": (runtime.context.user, s)}, input=only_x)
        graph = saved(builder)
        result = graph.invoke({"x": 1, "log": ["dropped"]}, T, context={"user": "ada"}, checkpoint_during=False)
    assert result == {"x": ("ada", {"x": 1})}
    assert graph.get_state(T).values["log"] == []
    assert history(graph) == [("loop", 2, ())]
    assert len(warned) == 6


def test_older_argument_names_of_the_functional_api():
    with pytest.warns(DeprecationWarning):
        flaky, check = task(retry=RetryPolicy(**QUICK))(failing_once("!")), failing_once(None)

        @entrypoint(config_schema=Context, retry=RetryPolicy(**QUICK))
        def greet(value, runtime):
            check(value)
            return runtime.context.user + flaky(value).result()

    assert greet.invoke(1, context={"user": "ada"}) == "ada!"


def test_an_unknown_argument_is_named_in_a_warning():
    with pytest.warns(UserWarning, match="'strem_mode' has no effect"):
        assert wire("^>a").compile().invoke({}, strem_mode="updates") == {"log": ["a"]}
    with pytest.warns(UserWarning, match="'description' has no effect"):
        wire("^>a").add_node("b", print, description="prints")


def test_a_custom_event_needs_no_listener():
    async def announce(state):
        await adispatch_custom_event("progress", 1)

    graph = wire("^>a a>b b>c", a=announce, b=lambda s: dispatch_custom_event("progress", 2)).compile()

    async def heard():
        return [event["data"] async for event in graph.astream_events({}) if event["event"] == "on_custom_event"]

    assert asyncio.run(graph.ainvoke({})) == {"log": ["c"]}
    assert asyncio.run(heard()) == [1, 2]


def test_a_parameter_of_the_programs_own_type_is_not_filled():
    class VectorStore: ...

    def search(state, store: VectorStore):
        return {"x": store}

    assert wire("^>a", a=partial(search, store="mine")).compile(store=InMemoryStore()).invoke({})["x"] == "mine"


@pytest.mark.parametrize("result", [Send("b", {}), Command(goto={"b"})])
def test_other_ways_to_choose_a_node(result):
    assert wire("^>a b>$", a=lambda s: result).compile().invoke({}) == {"log": ["b"]}


def test_a_dict_of_functions_is_a_node():
    assert wire("^>a", a={"x": lambda s: 1, "log": lambda s: [2]}).compile().invoke({}) == {"x": 1, "log": [2]}


def test_a_graph_shows_its_parts(run):
    def onward(state):
        return END

    builder = wire("^>a", options={"a": {"metadata": {"team": "red"}}})
    graph = builder.add_conditional_edges("a", onward).add_conditional_edges("a", onward).compile()
    assert run.invoke(builder.nodes["a"].runnable, {}) == run.invoke(graph.nodes["a"].bound, {}) == {"log": ["a"]}
    assert (builder.nodes["a"].metadata, builder.nodes["a"].retry_policy) == ({"team": "red"}, None)
    assert list(builder.branches["a"]) == ["onward", "onward_1"]
    assert graph.stream_channels == ["log", "x"]


def test_a_step_timeout_keeps_what_has_finished(run):
    delays = [0.6]
    graph = saved(wire("^>a ^>b b>c", b=lambda s: time.sleep(delays.pop()) if delays else {"log": ["b"]}))
    graph.step_timeout = 0.3
    with pytest.raises(TimeoutError):
        run.invoke(graph, {}, T)
    assert graph.get_state(T).next == ("b",)
    assert run.invoke(graph, None, T) == {"log": ["a", "b", "c"]}


def test_a_router_without_a_schema_sees_every_key_that_its_node_returned(run):
    def typed(state: State):
        return state.get("next", END)

    def routed(router, source="a"):
        builder = wire("^>a b>$", a=lambda s: {"next": "b", "log": ["a"]})
        return saved(builder.add_conditional_edges(source, router))

    def untyped(state):
        return state.get("next", END)

    assert run.invoke(routed(untyped), {}, T) == {"log": ["a", "b"]}
    assert run.invoke(routed(typed), {}, T) == {"log": ["a"]}
    assert run.invoke(routed(untyped, START), {"next": "b"}, T) == {"log": ["a", "b"]}
    graph = routed(untyped)
    assert graph.get_state(graph.update_state(T, {"next": "b"}, as_node="a")).next == ("b",)


def test_a_run_id_in_configurable_marks_a_repeat_but_not_in_a_graph_with_its_own_thread():
    inner = saved(wire("^>i"))

    def twice(state, config):
        own = {**config, "configurable": {**config["configurable"], "thread_id": "inner"}}
        return {"log": [inner.invoke({}, own)["log"] for _ in range(2)]}

    graph, config = saved(wire("^>a", a=twice)), {"configurable": {"thread_id": "t", "run_id": "r"}}
    assert graph.invoke({}, config) == graph.invoke({}, config) == {"log": [["i"], ["i", "i"]]}


def test_a_limit_of_25_in_the_call_beats_a_bound_one_on_every_path():
    graph = wire("^>a a>a").compile().with_config(recursion_limit=3e1)

    async def events(config):
        return [event async for event in graph.astream_events({}, config)]

    for call in (
        partial(graph.batch, [{}, {}]),
        lambda config: list(graph.batch_as_completed([{}], config=config and [config])),
        lambda config: asyncio.run(graph.abatch(inputs=[{}], config=config)),
        lambda config: asyncio.run(events(config)),
    ):
        for config, limit in ((None, 30), ({"recursion_limit": 25}, 25)):
            with pytest.raises(GraphRecursionError, match=f"limit of {limit} "):
                call(config)


def test_a_drawing_is_of_the_builder_as_it_was_compiled():
    builder = wire("^>a")
    graph = builder.compile()
    builder.add_node("later", print).add_edge("a", "later").add_conditional_edges("a", print, ["a"])
    assert [edge[:2] for edge in graph.get_graph().edges] == [(START, "a"), ("a", END)]
