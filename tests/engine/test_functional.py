"""The functional API."""

import asyncio
import threading

import pytest

from stepwell.cache.memory import InMemoryCache
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.func import entrypoint, task
from stepwell.graph import START
from stepwell.store.memory import InMemoryStore
from stepwell.types import CachePolicy, Command, RetryPolicy, Send, interrupt
from tests.engine.graphs import QUICK, Async, T, asks, fails, questions, saved, wire


def test_entrypoint_final_separates_result_from_memory():
    @task
    async def negate(n):
        return -n

    @entrypoint(checkpointer=InMemorySaver())
    async def flow(n, *, previous=None):
        return entrypoint.final(value=[previous, await negate(n)], save=n)

    assert Async().stream(flow, 4, T) == [{"negate": -4}, {"flow": [None, -4]}]
    assert Async().invoke(flow, 5, T) == [4, -5]


def test_finished_tasks_do_not_run_again_on_resume(run, saver):
    calls = []

    @task
    def double(n):
        calls.append(n)
        return 2 * n

    @entrypoint(checkpointer=saver)
    def flow(n):
        doubled = [future.result() for future in [double(k) for k in range(n)]]
        return [doubled, double(interrupt("more?")).result()]

    assert questions(run.invoke(flow, 3, T)) == ["more?"]
    assert run.stream(flow, Command(resume=10), T) == [{"double": 20}, {"flow": [[0, 2, 4], 20]}]
    assert (sorted(calls), flow.get_state(T).values) == ([0, 1, 2, 10], [[0, 2, 4], 20])


def test_tasks_run_at_once_and_may_call_tasks(run):
    gate = threading.Barrier(3, timeout=10)

    @task
    def leaf():
        return gate.wait()

    @task
    def branch():
        return leaf().result()

    flow = entrypoint()(lambda _: sorted(future.result() for future in [branch() for _ in range(3)]))
    assert run.invoke(flow, 0) == [0, 1, 2]


def test_parallel_tasks_ask_together_and_each_gets_its_own_answer():
    @task
    async def approve(what):
        return what, interrupt(what)

    @entrypoint(checkpointer=InMemorySaver())
    async def flow(items):
        return await asyncio.gather(*map(approve, items))

    ids = {i.value: i.id for i in Async().invoke(flow, ["email", "refund"], T)["__interrupt__"]}
    assert questions(Async().invoke(flow, Command(resume={ids["refund"]: "no"}), T)) == ["email"]
    assert Async().invoke(flow, Command(resume="yes"), T) == [("email", "yes"), ("refund", "no")]


def test_a_task_has_retries_and_a_cache(run):
    attempts, cache = [], InMemoryCache()

    @task(name="fetch", retry_policy=RetryPolicy(**QUICK), cache_policy=CachePolicy())
    def flaky(url):
        attempts.append(url)
        if len(attempts) == 1:
            raise ConnectionError
        return url.upper()

    flow = entrypoint(cache=cache)(lambda url: flaky(url).result())
    assert [run.invoke(flow, url) for url in "aab"] == ["A", "A", "B"]
    flaky.clear_cache(cache)
    assert run.stream(flow, "a")[0] == {"fetch": "A"}
    assert attempts == list("aaba")


def test_after_a_failure_only_the_unfinished_tasks_run(run):
    calls = []

    @task
    def step(n):
        calls.append(n)
        return fails(n) if calls == [1, 2] else n

    flow = entrypoint(checkpointer=InMemorySaver())(lambda _: step(1).result() + step(2).result())
    with pytest.raises(ValueError):
        run.invoke(flow, 0, T)
    assert (run.invoke(flow, None, T), calls) == (3, [1, 2, 2])


def test_sync_and_async_tasks_mix_and_may_call_graphs():
    graph = wire("^>a", a=asks("q")).compile()

    @task
    def blocking(n):
        return graph.invoke({"log": [n]})["log"]

    @entrypoint(checkpointer=InMemorySaver())
    async def flow(n: int) -> list:
        return await blocking(n)

    Async().invoke(flow, 1, T)
    assert Async().invoke(flow, Command(resume="r"), T) == [1, "r"]
    assert (flow.get_input_jsonschema()["type"], flow.get_output_jsonschema()["type"]) == ("integer", "array")


def test_tasks_of_parallel_nodes_keep_their_subgraphs_apart(run, saver):
    inner = wire("^>a", a=lambda s: {"x": (s["x"], interrupt(s["x"]))}).compile()
    call = task(lambda n: inner.invoke({"x": n})["x"])
    builder = wire("", w=lambda n: {"log": [call(n).result()]})
    graph = saved(builder.add_conditional_edges(START, lambda s: [Send("w", 1), Send("w", 2)]), saver)
    answers = {i.id: -i.value for i in run.invoke(graph, {}, T)["__interrupt__"]}
    saver.prune(["t"])
    assert run.invoke(graph, Command(resume=answers), T)["log"] == [(1, -1), (2, -2)]


def test_a_retried_workflow_calls_its_tasks_anew_and_resumes_with_the_new_results(saver):
    draws = iter(range(9))
    draw = task(lambda: next(draws))

    @entrypoint(checkpointer=saver, retry_policy=RetryPolicy(**QUICK))
    def lottery(_):
        if (number := draw().result()) == 0:
            raise ConnectionError
        return number, interrupt("keep?")

    lottery.invoke("go", T)
    assert lottery.invoke(Command(resume="yes"), T) == (1, "yes")


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_changing_a_tasks_result_does_not_change_what_was_saved(durability):
    @entrypoint(checkpointer=InMemorySaver())
    def extend(_):
        items = task(lambda: [1])().result()
        items.append(2)
        return items, interrupt("first?"), interrupt("second?")

    for value in ("go", Command(resume="a"), Command(resume="b")):
        result = extend.invoke(value, T, durability=durability)
    assert result == ([1, 2], "a", "b")


def test_an_edit_replaces_a_workflows_result():
    @entrypoint(checkpointer=InMemorySaver())
    def chain(value, previous=None):
        return [previous, value]

    chain.invoke(1, T)
    chain.update_state(T, "edited")
    assert chain.get_state(T)[:2] == ("edited", ())
    assert chain.invoke(2, T) == ["edited", 2]


def test_a_cached_task_says_so():
    same = task(name="same", cache_policy=CachePolicy())(lambda value: value)

    @entrypoint(cache=InMemoryCache())
    def twice(value):
        return same(value).result() + same(value).result()

    assert list(twice.stream(1)) == [{"same": 1}, {"same": 1, "__metadata__": {"cached": True}}, {"twice": 2}]


def test_a_task_is_given_what_its_call_leaves_out():
    @task
    def note(text, writer, store=None):
        writer(text)
        return store

    @entrypoint(store=InMemoryStore())
    def workflow(text):
        calls = [note(text), note("unheard", len, "passed"), note("unheard", writer=len, store="named")]
        return [call.result() for call in calls]

    assert list(workflow.stream("heard", stream_mode="custom")) == ["heard"]
    assert workflow.invoke("heard") == [workflow.store, "passed", "named"]


def test_a_task_keeps_its_own_defaults_and_may_take_only_a_config():
    @task
    def shop(store="corner", writer=None):
        return store, callable(writer)

    @task
    def whose(config):
        return config["configurable"]["user"]

    workflow = entrypoint()(lambda _: [shop().result(), whose().result()])
    assert workflow.invoke(0, {"configurable": {"user": "u1"}}) == [("corner", True), "u1"]


def test_a_builtin_with_no_signature_can_be_a_task():
    largest = task(max)
    assert entrypoint()(lambda pair: largest(*pair).result()).invoke([1, 2]) == 2
