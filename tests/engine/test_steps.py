"""Building, supersteps, schemas and what a node is given."""

import asyncio
import contextvars
import gc
import operator
import threading
import time
import uuid
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from pydantic import ValidationError

from stepwell.channels import (
    AnyValue,
    BaseChannel,
    DeltaChannel,
    EphemeralValue,
    LastValueAfterFinish,
    NamedBarrierValue,
    Topic,
    UntrackedValue,
)
from stepwell.config import get_config, get_store, get_stream_writer
from stepwell.errors import EmptyInputError, GraphRecursionError, InvalidUpdateError
from stepwell.graph import END, START, MessagesState, StateGraph, add_messages
from stepwell.graph.message import input_message_id
from stepwell.graph.node import Dual
from stepwell.managed import RemainingSteps
from stepwell.runtime import get_runtime
from stepwell.store.memory import InMemoryStore
from stepwell.types import Command, Overwrite, Send, interrupt
from tests.engine.graphs import Async, Form, State, T, fails, saved, wire

# Building


def test_unreachable_nodes_and_dead_ends_compile(run):
    assert run.invoke(wire("^>a", island=fails).compile(), {}) == {"log": ["a"]}


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: wire("a>b").compile(),
        lambda: wire("^>a").add_node("a", fails),
        lambda: wire("^>a").add_node(END, fails),
        lambda: wire("^>a").add_node("p:q", fails),
        lambda: wire("^>a").add_node("p|q", fails),
        lambda: wire("^>a").add_edge(END, "a"),
        lambda: wire("^>a").add_edge("a", START),
        lambda: wire("^>a").add_edge(["a", "later"], END),
        lambda: wire("^>a").add_conditional_edges("a", fails, ["ghost"]).compile(),
        lambda: wire("^>a").compile(interrupt_before=["ghost"]),
    ],
)
def test_build_mistakes_are_value_errors(mistake):
    with pytest.raises(ValueError):
        mistake()


# Supersteps and writes


def test_writes_apply_by_node_name_not_finish_time(run):
    def slow(state):
        time.sleep(0.02)
        return {"log": ["a"]}

    assert run.invoke(wire("^>m ^>a ^>Z", a=slow).compile(), {}) == {"log": ["Z", "a", "m"]}


def test_siblings_run_together_on_the_same_snapshot(run):
    gate = threading.Barrier(2, timeout=5)

    def writer(state):
        gate.wait()
        return {"x": "new"}

    def reader(state):
        gate.wait()
        return {"log": [state["x"]]}

    graph = wire("^>a ^>b", a=writer, b=reader).compile()
    assert run.invoke(graph, {"x": "old"}) == {"log": ["old"], "x": "new"}


def test_two_writes_to_a_plain_key_conflict_even_when_equal(run):
    graph = wire("^>a ^>b", a=lambda s: {"x": 1}, b=lambda s: {"x": 1}).compile()
    with pytest.raises(InvalidUpdateError, match="'x'"):
        run.invoke(graph, {})


def test_separate_edges_fire_once_per_step_of_arrival(run):
    assert run.invoke(wire("^>a ^>b a>z b>z").compile(), {})["log"] == ["a", "b", "z"]
    assert run.invoke(wire("^>a ^>b b>c a>z c>z").compile(), {})["log"] == ["a", "b", "c", "z", "z"]


def test_join_rearms_in_a_loop(run):
    builder = wire("^>a ^>b a+b>j")
    builder.add_conditional_edges("j", lambda s: ["a", "b"] if len(s["log"]) < 6 else END)
    assert run.invoke(builder.compile(), {})["log"] == list("abjabj")


def test_deferred_node_waits_for_unrelated_work_and_runs_once(run):
    graph = wire("^>a a>d ^>b b>c c>d c>e d>f", options={"d": {"defer": True}}).compile()
    assert run.invoke(graph, {})["log"] == list("abcedf")


def test_router_sees_its_own_nodes_write_but_not_a_siblings(run):
    seen = []
    builder = wire("^>a ^>b").add_conditional_edges("a", lambda s: seen.append(s["log"]) or END)
    run.invoke(builder.compile(), {"log": ["in"]})
    assert seen == [["in", "a"]]


def test_router_result_missing_from_path_map_is_a_key_error(run):
    with pytest.raises(KeyError):
        run.invoke(wire("^>a").add_conditional_edges("a", lambda s: "ghost", ["a"]).compile(), {})


def test_goto_adds_to_static_edges_and_end_cancels_nothing(run):
    assert run.invoke(wire("^>a a>b", a=lambda s: Command(goto="c"), c=None).compile(), {})["log"] == ["b", "c"]
    assert run.invoke(wire("^>a a>b", a=lambda s: Command(goto=END)).compile(), {})["log"] == ["b"]


def test_node_may_return_a_list_of_commands(run):
    graph = wire("^>a", a=lambda s: [Command(update={"log": [1]}), Command(update={"log": [2]})]).compile()
    assert run.stream(graph, {}) == [{"a": [{"log": [1]}, {"log": [2]}]}]
    assert run.invoke(graph, {}) == {"log": [1, 2]}


def test_empty_unknown_and_invalid_returns(run):
    for nothing in (None, {}, {"stranger": 1}):
        graph = wire("^>a", a=lambda s: nothing).compile()
        assert run.stream(graph, {"x": 1}) == [{"a": None}]
        assert run.stream(graph, {"x": 1}, stream_mode="values") == [{"log": [], "x": 1}]
    with pytest.raises(InvalidUpdateError):
        run.invoke(wire("^>a", a=lambda s: 42).compile(), {})


def test_quirk_run_without_any_state_write_returns_none(run):
    assert run.invoke(wire("^>a", a=lambda s: None).compile(), {}) is None


def test_none_input_without_a_checkpoint_is_an_error(run):
    with pytest.raises(EmptyInputError):
        run.invoke(saved(wire("^>a")), None, T)


# Channels and schemas


def test_overwrite_beats_every_other_write_in_its_step(run):
    for value in (Overwrite(["only"]), {"__overwrite__": ["only"]}):
        graph = wire("^>a ^>b ^>c", b=lambda s: {"log": value}).compile()
        assert run.invoke(graph, {"log": ["in"]}) == {"log": ["only"]}
    twice = wire("^>a ^>b", a=lambda s: {"log": Overwrite([])}, b=lambda s: {"log": Overwrite([])})
    with pytest.raises(InvalidUpdateError):
        run.invoke(twice.compile(), {})


def test_ephemeral_topic_and_untracked_lifetimes(run):
    class Mixed(TypedDict):
        flash: Annotated[int, EphemeralValue]
        feed: Annotated[list, Topic(int)]
        handle: Annotated[Any, UntrackedValue]

    seen, handle = [], object()
    first = {"flash": 1, "feed": 2, "handle": handle}
    graph = saved(wire("^>a a>b b>c", Mixed, a=lambda s: first, b=seen.append, c=seen.append))
    run.invoke(graph, {}, T)
    assert seen == [{"flash": 1, "feed": [2], "handle": handle}, {"handle": handle}]
    assert graph.get_state(T).values == {}


def test_delta_channel_reads_like_a_reducer_across_runs_and_forks(run):
    def extend(old, batch):
        return [*old, *(item for write in batch for item in write)]

    class Delta(TypedDict):
        log: Annotated[list, DeltaChannel(extend, snapshot_frequency=3)]

    graph = saved(wire("^>a a>b", Delta))
    run.invoke(graph, {"log": [1]}, T)
    middle = list(graph.get_state_history(T))[1]
    assert run.invoke(graph, {"log": [2]}, T) == {"log": [1, "a", "b", 2, "a", "b"]}
    fork = graph.update_state(middle.config, {"log": ["fork"]})
    assert run.invoke(graph, None, fork) == {"log": [1, "a", "fork", "b"]}


def test_node_annotation_narrows_input_and_adds_private_keys(run):
    class Hidden(TypedDict):
        secret: int

    def reveal(state: Hidden):
        return {"x": dict(state)}

    graph = wire("^>a a>b", a=lambda s: {"secret": 4}, b=reveal).compile()
    assert run.invoke(graph, {"x": 0}) == {"log": [], "x": {"secret": 4}}
    assert run.stream(graph, {"x": 0}, stream_mode="values")[-1]["secret"] == 4


def test_pydantic_state_is_validated_on_the_way_into_nodes_only(run):
    seen = []
    assert run.invoke(wire("^>a", Form, a=seen.append).compile(), {"n": "3"}) == {"n": "3", "log": []}
    assert seen == [Form(n=3)]
    assert run.invoke(wire("^>a", Form, a=lambda s: {"n": "bad"}).compile(), {})["n"] == "bad"
    with pytest.raises(ValidationError):
        run.invoke(wire("^>a a>b", Form, a=lambda s: {"n": "bad"}).compile(), {})


def test_returned_model_writes_defaults_except_unset_none(run):
    graph = wire("^>a", Form, a=lambda s: Form(n=9)).compile()
    assert run.invoke(graph, {"kept": 7, "maybe": 2}) == {"n": 9, "kept": 5, "maybe": 2, "log": []}


def test_add_messages_edges():
    old = [HumanMessage("a", id="a")]
    with pytest.raises(ValueError):
        add_messages(old, [RemoveMessage(id="absent")])
    new = [AIMessage("lost", id="b"), RemoveMessage(id="__remove_all__"), AIMessage("kept", id="c")]
    assert [m.content for m in add_messages(old, new)] == ["kept"]
    assert [(m.type, m.content) for m in add_messages(old, "bare")] == [("human", "a"), ("human", "bare")]
    assert [m.content for m in add_messages(old, [AIMessage("1", id="d"), AIMessage("2", id="d")])] == ["a", "2"]
    assert len(old) == 1


# Injection


def test_parameters_are_injected_by_name(run):
    @dataclass
    class Context:
        user: str

    shelf = InMemoryStore()

    def node(state, config: RunnableConfig, *, writer, store, runtime):
        assert store is shelf is runtime.store is get_store()
        assert runtime.context == get_runtime().context == Context("ida")
        assert (runtime.execution_info.thread_id, runtime.execution_info.node_attempt) == ("t", 1)
        meta = get_config()["metadata"]
        writer((config["configurable"]["tone"], meta["langgraph_node"], meta["langgraph_step"], meta["team"]))

    builder = StateGraph(State, Context).add_node(node, metadata={"team": "red"}).add_edge(START, "node")
    config = {"configurable": {"thread_id": "t", "tone": "dry"}}
    chunks = run.stream(saved(builder, store=shelf), {}, config, context={"user": "ida"}, stream_mode="custom")
    assert chunks == [("dry", "node", 1, "red")]


def test_context_variables_flow_in_but_not_between_nodes(run):
    var = contextvars.ContextVar("var")
    var.set("caller")

    def node(state):
        before = var.get()
        var.set("node")
        return {"log": [before]}

    assert run.invoke(wire("^>a a>b", a=node, b=node).compile(), {}) == {"log": ["caller", "caller"]}


def test_async_node_needs_the_async_api():
    async def node(state):
        return {"x": 1}

    with pytest.raises(TypeError):
        wire("^>a", a=node).compile().invoke({})


# Step budget


def counter(seen, stop_at=None, pause_at=None):
    class Counted(TypedDict):
        x: int
        left: RemainingSteps

    def tick(state):
        seen.append(state["left"])
        if state["x"] == pause_at:
            interrupt("wait")
        return {"x": state["x"] + 1}

    return wire("^>a", Counted, a=tick).add_conditional_edges("a", lambda s: END if s["x"] == stop_at else "a")


def test_subgraph_inherits_the_limit_with_a_fresh_count(run):
    seen = []
    graph = wire("^>a a>b b>s", s=counter(seen, stop_at=4).compile()).compile()
    assert run.invoke(graph, {"x": 0}, {"recursion_limit": 5})["x"] == 4
    assert seen == [4, 3, 2, 1]


def test_the_callers_limit_beats_a_subgraphs_own_which_beats_the_default(run):
    seen = []
    graph = wire("^>s", s=counter(seen, stop_at=1).compile().with_config(recursion_limit=80)).compile()
    run.invoke(graph, {"x": 0})
    run.invoke(graph, {"x": 0}, {"recursion_limit": 30})
    assert seen == [79, 29]


def test_a_bound_limit_survives_batch_and_pipes_but_not_an_explicit_25():
    seen = []
    graph = counter(seen, stop_at=1).compile().with_config(recursion_limit=80)
    graph.batch([{"x": 0}])
    (RunnableLambda(dict) | graph).invoke({"x": 0})
    graph.invoke({"x": 0}, {"recursion_limit": 25, "tags": [], "metadata": {}, "callbacks": [], "configurable": {}})
    assert seen == [79, 79, 24]


def test_the_limit_keeps_finished_steps_and_says_who_set_it(run):
    graph = saved(wire("^>a a>b b>c c>d d>e")).with_config(recursion_limit=2)
    with pytest.raises(GraphRecursionError, match=r"2 reached \(set by the graph's config\) with 'c'"):
        run.invoke(graph, {}, T)
    assert run.invoke(graph, None, {**T, "recursion_limit": 3})["log"] == list("abcde")


# Concurrency


def fan_out(body, width):
    return wire("", work=body).add_conditional_edges(START, lambda s: [Send("work", n) for n in range(width)]).compile()


def test_sync_tasks_all_run_at_once(run):
    gate = threading.Barrier(40, timeout=10)
    assert run.invoke(fan_out(lambda n: {"log": [n + 0 * gate.wait()]}, 40), {})["log"] == list(range(40))


def test_async_tasks_all_run_at_once_and_may_use_their_own_timeouts():
    gate = asyncio.Barrier(500)

    async def work(n):
        await gate.wait()
        try:
            async with asyncio.timeout(0.001 if n == 7 else None):
                await asyncio.sleep(0.02)
        except TimeoutError:
            return {"log": ["late"]}

    assert Async().invoke(fan_out(work, 500), {})["log"] == ["late"]


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_max_concurrency_caps_parallel_tasks(run, kind):
    inside, peaks = set(), []

    def work(n):
        inside.add(n)
        time.sleep(0.003)
        peaks.append(len(inside))
        inside.remove(n)

    async def awork(n):
        inside.add(n)
        await asyncio.sleep(0.003)
        peaks.append(len(inside))
        inside.remove(n)

    run.invoke(fan_out(work if kind == "sync" else Dual(work, awork), 12), {}, {"max_concurrency": 3})
    assert (len(peaks), max(peaks) <= 3) == (12, True)


def test_nested_fan_outs_do_not_starve_each_other(run):
    inner = fan_out(lambda n: time.sleep(0.001) or {"log": [1]}, 5)
    assert sum(run.invoke(fan_out(lambda n: inner.invoke({}), 80), {})["log"]) == 400


def test_a_loop_that_never_waits_can_still_be_cancelled():
    async def spin(state):
        return {"x": 1}

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(wire("^>a a>a", a=spin).compile().ainvoke({}, {"recursion_limit": 10**9}), 0.02)

    asyncio.run(main())


# Kinds of node and key


def test_whatever_is_callable_can_be_a_node(run):
    class Worker:
        def __call__(self, state, config):
            return {"log": [config["metadata"]["langgraph_node"]]}

    def generator(state):
        yield {"log": ["c"]}

    bodies = {
        "a": Worker(),
        "b": partial(lambda word, state: {"log": [word]}, "b"),
        "c": generator,
        "d": lambda s: RunnableLambda(lambda state: {"log": ["d"]}),
        "e": RunnableLambda(lambda s: "e") | (lambda word: {"log": [word]}),
    }
    assert run.invoke(wire("^>a a>b b>c c>d d>e", **bodies).compile(), {})["log"] == list("abcde")


def test_a_node_can_be_called_on_its_own():
    graph = wire("^>a", a=lambda s, config: {"x": (s["x"], config["configurable"]["who"])}).compile()
    assert graph.nodes["a"].invoke({"x": 1}, {"configurable": {"who": "ida"}}) == {"x": (1, "ida")}


def test_a_config_parameter_of_another_type_is_left_alone(run):
    def node(state, config: dict = "own"):
        return {"x": config}

    with pytest.warns(UserWarning, match="RunnableConfig"):
        graph = wire("^>a", a=node).compile()
    assert run.invoke(graph, {})["x"] == "own"


def test_the_state_may_be_one_value(run):
    graph = saved(wire("^>a a>b", Annotated[list, operator.add], a=lambda s: [len(s)], b=lambda s: Command(update=[7])))
    assert run.stream(graph, [0], T) == [{"a": [1]}, {"b": [7]}]
    assert graph.get_state(T).values == [0, 1, 7]


def test_the_other_channels(run):
    class Highest(BaseChannel):
        best = 0

        def from_checkpoint(self, checkpoint):
            channel = Highest(self.typ)
            channel.best = checkpoint or 0
            return channel

        def get(self):
            return self.best

        def update(self, values):
            self.best = max([self.best, *values])
            return bool(values)

    class Mixed(TypedDict):
        best: Annotated[int, Highest]
        feed: Annotated[list, Topic(int, accumulate=True)]
        same: Annotated[int, AnyValue]
        both: Annotated[None, NamedBarrierValue(str, {"a", "b"})]
        late: Annotated[str, LastValueAfterFinish]

    def writes(name, n):
        return lambda s: {"best": n, "feed": n, "same": 1, "both": name, "late": name}

    seen = []
    graph = saved(wire("^>a ^>b a>c", Mixed, a=writes("a", 5), b=writes("b", 3), c=seen.append))
    run.invoke(graph, {}, T)
    assert seen == [{"best": 5, "feed": [5, 3], "same": 1, "both": None}]
    assert graph.get_state(T).values == {"best": 5, "feed": [5, 3], "both": None, "late": "b"}


def test_input_messages_get_ids_that_a_client_can_predict(run):
    run_id = str(uuid.uuid4())
    graph = wire("^>a", MessagesState, a=lambda s: None).compile()
    out = run.invoke(graph, {"messages": ["hi", "ho"]}, {"configurable": {"run_id": run_id}})
    assert out["messages"][1].id == input_message_id(run_id, "messages", 1)
    assert out["messages"][1].id == str(uuid.uuid5(uuid.UUID(run_id), "input:messages:1"))


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda: wire("^>a", a=lambda s: 42).compile().invoke({}), "Node 'a' returned 42"),
        (lambda: wire("^>a").compile().invoke("text"), "The input is 'text'"),
        (lambda: wire("^>a").add_conditional_edges("a", lambda s: None).compile().invoke({}), "of 'a' returned None"),
        (lambda: wire("^>a").add_conditional_edges("a", lambda s: "z", ["a"]).compile().invoke({}), r"only \['a'\]"),
        (lambda: wire("^>a").compile().invoke({}, durability="never"), "durability must be"),
        (lambda: saved(wire("^>a")).invoke({}), "thread_id"),
        (lambda: wire("^>a").compile(checkpointer=True).invoke({}, T), "for subgraphs"),
        (lambda: wire("^>a").compile(checkpointer="file.db"), "must be a saver"),
        (lambda: StateGraph(TypedDict("S", {"n": Annotated[int, lambda old: old]})), "reducer of key 'n'"),
        (lambda: StateGraph(State, output_schema=TypedDict("O", {"left": RemainingSteps})), "managed key 'left'"),
        (lambda: StateGraph(State, input_schema=TypedDict("I", {"log": Annotated[list, max]})), "'log' is declared"),
        (lambda: get_stream_writer(), "only inside a node"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(Exception, match=message):
        mistake()


# Describing


def test_xray_opens_subgraphs():
    graph = wire("^>a a>s s>z", s=wire("^>i i>j").compile()).compile()
    edges = {(edge.source, edge.target) for edge in graph.get_graph(xray=True).edges}
    assert edges == {(START, "a"), ("a", "s:i"), ("s:i", "s:j"), ("s:j", "z"), ("z", END)}


def test_json_schemas_cover_any_typed_dict_and_any_value():
    import typing

    class Part(typing.TypedDict):
        size: int

    class Order(typing.TypedDict):
        parts: Annotated[list[Part], operator.add]
        lock: typing.NotRequired[threading.Event]

    schema = wire("^>a", Order).compile().get_input_jsonschema()
    assert (schema["required"], list(schema["properties"])) == (["parts"], ["parts", "lock"])
    assert schema["$defs"]["Part"]["properties"]["size"]["type"] == "integer"


def test_xray_opens_a_subgraph_of_one_node():
    drawing = wire("^>s", s=wire("^>i").compile()).compile().get_graph(xray=True)
    assert {(edge.source, edge.target) for edge in drawing.edges} == {(START, "s:i"), ("s:i", END)}


def test_a_wide_step_keeps_few_objects_for_the_collector_to_walk():
    counts = []

    def work(number):
        if number == 2999:
            counts.append(len(gc.get_objects()))
        return {"log": [number]}

    graph = wire("w>$", w=work).add_conditional_edges(START, lambda s: [Send("w", n) for n in range(3000)]).compile()
    gc.collect()
    before = len(gc.get_objects())
    graph.invoke({}, {"max_concurrency": 1})
    assert (counts[0] - before) / 3000 < 5.5
