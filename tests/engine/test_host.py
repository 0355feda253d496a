"""What a server gets from `arun`."""

import asyncio
from contextlib import contextmanager

import pytest

from stepwell.engine.host import Host
from stepwell.errors import GraphRecursionError, InvalidUpdateError
from stepwell.runtime import ServerInfo
from tests.engine.graphs import T, asks, saved, wire


class Log(list):
    def chunk(self, mode, ns, data):
        self.append((mode, data))

    def values(self, ns, values, interrupts, checkpoint_id):
        self.append(("values", values, checkpoint_id))


def arun(graph, value, config=T, modes=(), **host):
    log = Log()
    return asyncio.run(graph.arun(value, config, host=Host(log, **host), stream_mode=modes)), log


def test_the_result_says_what_is_pending():
    graph = saved(wire("^>a ^>b", b=asks("q")))
    result, _ = arun(graph, {})
    waiting = graph.get_state(T).tasks[1]
    assert result == ({"log": ["a"]}, ("b",), {waiting.id: waiting.interrupts})


def test_a_values_chunk_names_a_checkpoint_only_if_that_holds_exactly_it():
    graph = saved(wire("^>a a>b a>c", b=asks("q")))
    _, log = arun(graph, {"x": 1}, modes=["values"])
    assert [checkpoint_id is not None for *_, checkpoint_id in log] == [True, True, False, False]
    for _, values, checkpoint_id in log[:2]:
        found = graph.checkpointer.get_tuple({"configurable": {"thread_id": "t", "checkpoint_id": checkpoint_id}})
        assert graph.values_of(found) == values
    assert graph.snapshot_of(graph.checkpointer.get_tuple(T)) == graph.get_state(T)


def test_a_recovered_run_keeps_its_budget_and_its_breakpoints():
    graph = saved(wire("^>a a>b b>c"), interrupt_before=["b"])
    arun(graph, {})
    assert arun(graph, None, steps_used=1)[0].next == ("b",)
    graph = graph.copy({"interrupt_before_nodes": ()})
    with pytest.raises(GraphRecursionError, match=r"the request.*'c'"):
        arun(graph, None, {**T, "recursion_limit": 2}, steps_used=1, limit_source="the request")


def test_the_host_bounds_a_step_wraps_tasks_and_hides_its_secrets():
    entered = []

    @contextmanager
    def around(node, ns, step):
        entered.append((node, len(ns), step))
        yield

    inner = wire("^>i", i=lambda s, runtime: {"x": runtime.server_info.graph_id}).compile()
    graph, config = saved(wire("^>s s>a s>b", s=inner)), {"configurable": {"thread_id": "t", "pin": "1234"}}
    host = {"around_task": around, "secret_keys": frozenset({"pin"}), "server_info": ServerInfo("a", "g")}
    with pytest.raises(InvalidUpdateError, match="2 tasks"):
        arun(graph, {}, config, max_tasks=1, **host)
    state = graph.get_state(T)
    assert (entered, state.values["x"], "pin" in state.metadata) == ([("s", 0, 1), ("i", 1, 1)], "g", False)


def test_a_recovered_run_stays_at_a_breakpoint_before_its_first_node():
    graph = saved(wire("^>a"), interrupt_before=["a"])
    first, second = ({**T, "metadata": {"run_id": run_id}} for run_id in "12")
    arun(graph, {}, first)
    assert arun(graph, None, first)[0].next == ("a",)
    assert arun(graph, None, second)[0].output == {"log": ["a"]}
