"""Failures, retries, timeouts, caching and draining."""

import asyncio
import threading
import time

import pytest

from stepwell.cache.memory import InMemoryCache
from stepwell.errors import GraphDrained, NodeCancelledError, NodeError, NodeTimeoutError
from stepwell.graph import START
from stepwell.runtime import RunControl
from stepwell.types import CachePolicy, Command, RetryPolicy, Send, TimeoutPolicy, interrupt
from tests.engine.graphs import QUICK, Async, T, fails, questions, saved, wire


def test_failed_step_keeps_finished_siblings(run):
    ran, broken = [], [True]

    def flaky(state):
        if broken:
            time.sleep(0.1)
            raise ValueError("cracked")
        return {"log": ["b"]}

    graph = saved(wire("^>a ^>b a+b>c", a=lambda s: ran.append(1) or {"log": ["a"]}, b=flaky))
    with pytest.raises(ValueError, match="cracked"):
        run.invoke(graph, {}, T)
    state = graph.get_state(T)
    assert (state.values, state.next) == ({"log": ["a"]}, ("b",))
    assert [(t.name, t.result, t.error) for t in state.tasks] == [
        ("a", {"log": ["a"]}, None),
        ("b", None, "ValueError('cracked')"),
    ]
    exact = graph.get_state(state.config)  # naming the checkpoint shows it without pending writes
    assert (exact.values, exact.next) == ({"log": []}, ("a", "b"))
    broken.clear()
    assert (run.invoke(graph, None, T), ran) == ({"log": ["a", "b", "c"]}, [1])


def test_failure_cancels_async_siblings():
    events = []

    async def slow(state):
        try:
            await asyncio.sleep(5)
        except asyncio.CancelledError:
            events.append("cancelled")
            raise

    async def bad(state):
        await asyncio.sleep(0.01)
        raise ValueError("cracked")

    async def main():
        with pytest.raises(ValueError):
            await wire("^>a ^>b", a=slow, b=bad).compile().ainvoke({})
        return list(events)

    assert asyncio.run(main()) == ["cancelled"]


def test_cancelled_run_can_be_continued():
    async def main():
        entered = asyncio.Event()

        async def stall(state):
            if not entered.is_set():
                entered.set()
                await asyncio.sleep(5)
            return {"log": ["b"]}

        graph = saved(wire("^>a a>b", b=stall))
        running = asyncio.create_task(graph.ainvoke({}, T))
        await entered.wait()
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        return (await graph.aget_state(T)).next, await graph.ainvoke(None, T)

    assert asyncio.run(main()) == (("b",), {"log": ["a", "b"]})


def test_first_matching_retry_policy_wins(run):
    attempts = []
    policies = [
        RetryPolicy(retry_on=KeyError, max_attempts=9, **QUICK),
        RetryPolicy(retry_on=ValueError, max_attempts=2, **QUICK),
        RetryPolicy(retry_on=Exception, max_attempts=5, **QUICK),
    ]
    graph = wire("^>a", a=lambda s: fails(attempts.append(1)), options={"a": {"retry_policy": policies}}).compile()
    with pytest.raises(ValueError):
        run.invoke(graph, {})
    assert len(attempts) == 2


def test_error_handler_runs_after_retries_and_replaces_the_edges(run):
    attempts = []

    def handler(state, error: NodeError):
        return Command(update={"log": [f"{error.node}:{error.error}:{len(attempts)}"]}, goto="mend")

    options = {"a": {"error_handler": handler, "retry_policy": RetryPolicy(retry_on=ValueError, **QUICK)}}
    graph = wire("^>a a>skipped", a=lambda s: fails(attempts.append(1)), mend=None, options=options).compile()
    assert run.stream(graph, {}) == [{"__error_handler__a": {"log": ["a:cracked:3"]}}, {"mend": {"log": ["mend"]}}]


def test_interrupt_is_neither_retried_nor_handled(run):
    entered = []
    builder = wire("^>a", a=lambda s: entered.append(1) or interrupt("q"))
    builder.set_node_defaults(retry_policy=RetryPolicy(retry_on=Exception, **QUICK), error_handler=fails)
    assert (questions(run.invoke(saved(builder), {}, T)), entered) == (["q"], [1])


def test_timeouts_are_async_only_and_retryable():
    attempts = []

    async def stall(state):
        attempts.append(1)
        await asyncio.sleep(5)

    with pytest.raises(ValueError, match="async"):
        wire("^>a", options={"a": {"timeout": 1}}).compile()
    options = {"a": {"timeout": 0.03, "retry_policy": RetryPolicy(max_attempts=2, **QUICK)}}
    with pytest.raises(NodeTimeoutError) as caught:
        asyncio.run(wire("^>a", a=stall, options=options).compile().ainvoke({}))
    assert (caught.value.node, caught.value.kind, len(attempts)) == ("a", "run", 2)


def test_drain_stops_at_a_step_boundary(run):
    control = RunControl()
    graph = saved(wire("^>a a>b", a=lambda s: control.request_drain("deploy") or {"log": ["a"]}))
    with pytest.raises(GraphDrained) as caught:
        run.invoke(graph, {}, T, control=control)
    assert (caught.value.reason, graph.get_state(T).next) == ("deploy", ("b",))
    assert run.invoke(graph, None, T) == {"log": ["a", "b"]}


def test_a_handler_that_asks_gets_the_answer_without_the_node_running_again(run):
    attempts = []

    def handler(state, error: NodeError):
        return {"log": [error.node, interrupt("give up?")]}

    graph = saved(wire("^>a", a=lambda s: fails(attempts.append(1)), options={"a": {"error_handler": handler}}))
    run.invoke(graph, {}, T)
    assert (run.invoke(graph, Command(resume="yes"), T)["log"], attempts) == (["a", "yes"], [1])


@pytest.mark.parametrize("error, attempts", [(ConnectionError, 3), (Exception, 3), (ValueError, 1), (OSError, 1)])
def test_what_is_retried_by_default(run, error, attempts):
    seen = []

    def node(state, runtime):
        seen.append(runtime.execution_info.node_attempt)
        raise error

    with pytest.raises(error, match="During task with name 'a'"):
        run.invoke(wire("^>a", a=node, options={"a": {"retry_policy": RetryPolicy(**QUICK)}}).compile(), {})
    assert seen == [1, 2, 3][:attempts]


@pytest.mark.parametrize("refresh_on, sign", [("auto", "stream_writer"), ("heartbeat", "heartbeat")])
def test_signs_of_life_hold_off_the_idle_timeout(refresh_on, sign):
    beats = []

    async def node(state, runtime):
        for beat in range(12):
            await asyncio.sleep(0.025)
            beats.append(runtime.heartbeat() if sign == "heartbeat" else runtime.stream_writer(beat))
        await asyncio.sleep(30)

    options = {"a": {"timeout": TimeoutPolicy(idle_timeout=0.2, refresh_on=refresh_on)}}
    with pytest.raises(NodeTimeoutError) as caught:
        Async().invoke(wire("^>a", a=node, options=options).compile(), {})
    assert (caught.value.kind, len(beats)) == ("idle", 12)


def test_a_send_may_carry_a_timeout():
    async def stall(state):
        await asyncio.sleep(30)

    graph = saved(wire("", a=stall).add_conditional_edges(START, lambda s: Send("a", 1, timeout=0.01)))
    for value in ({}, None):
        with pytest.raises(NodeTimeoutError):
            Async().invoke(graph, value, T)


@pytest.mark.parametrize("edges", ["^>a", "^>a ^>b"])
def test_a_node_that_raises_cancelled_error_has_failed(edges):
    async def node(state):
        raise asyncio.CancelledError

    with pytest.raises(NodeCancelledError):
        Async().invoke(wire(edges, a=node).compile(), {})


def test_cancelling_keeps_finished_tasks_and_does_not_wait_for_threads(saver):
    release, ran = threading.Event(), []

    async def main():
        graph = saved(
            wire("^>a ^>b", a=lambda s: ran.append(1) or {"log": ["a"]}, b=lambda s: release.wait(30) and None), saver
        )
        running = asyncio.create_task(graph.ainvoke({}, T, durability="sync"))
        while (await graph.aget_state(T)).next != ("b",):
            await asyncio.sleep(0.002)
        running.cancel()
        await asyncio.wait([running], timeout=10)
        assert running.cancelled()
        release.set()
        return await graph.ainvoke(None, T)

    assert (asyncio.run(main()), ran) == ({"log": ["a"]}, [1])


def test_a_finished_task_is_saved_while_its_sibling_still_runs(run):
    def watch(state):
        deadline = time.monotonic() + 10
        while graph.get_state(T).next != ("a",) and time.monotonic() < deadline:
            time.sleep(0.002)
        return {"x": graph.get_state(T).values["log"]}

    graph = saved(wire("^>a ^>b", a=watch))
    assert run.invoke(graph, {}, T)["x"] == ["b"]


def test_a_cache_hit_replays_writes_and_routing_until_cleared(run):
    calls = []
    body = lambda s: calls.append(s["x"]) or Command(update={"log": ["a"]}, goto="z")  # noqa: E731
    graph = wire("^>a", a=body, z=None, options={"a": {"cache_policy": CachePolicy()}}).compile(cache=InMemoryCache())
    run.invoke(graph, {"x": {"p": 1, "q": 2}})
    assert run.stream(graph, {"x": {"q": 2, "p": 1}}) == [
        {"a": {"log": ["a"]}, "__metadata__": {"cached": True}},
        {"z": {"log": ["z"]}},
    ]
    run.invoke(graph, {"x": 2})
    graph.clear_cache()
    run.invoke(graph, {"x": 2})
    assert calls == [{"p": 1, "q": 2}, 2, 2]


def test_a_drain_stops_inside_a_subgraph_and_continues_there(run):
    control = RunControl()
    inner = wire("^>i i>j", i=lambda s: control.request_drain() or {"log": ["i"]}).compile()
    graph = saved(wire("^>s", s=inner))
    with pytest.raises(GraphDrained):
        run.invoke(graph, {}, T, control=control)
    assert run.invoke(graph, None, T) == {"log": ["i", "j"]}
