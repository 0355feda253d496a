"""Shapes of work that engine_bench.py lacks, and whether costs stay flat as graphs and runs grow.

    python engine_shapes.py PACKAGE [--json] [--only TEXT] [--seconds S]
    python engine_shapes.py PACKAGE --flatness

Every repetition checks its result.
"""

import argparse
import asyncio
import gc
import importlib
import json
import operator
import time
import tracemalloc
from typing import Annotated, TypedDict

from engine_bench import THREAD_IDS, Counter, chained, flavoured, increment, load, looping, repeat, summary


class Log(TypedDict):
    n: int
    log: Annotated[list, operator.add]


def thread():
    return {"recursion_limit": 10**6, "configurable": {"thread_id": f"t{next(THREAD_IDS)}"}}


class Caller:
    """Calls a graph through the sync or the async API."""

    def __init__(self, is_async):
        self.is_async = is_async

    async def __call__(self, graph, method, *args, **kwargs):
        if not self.is_async:
            result = getattr(graph, method)(*args, **kwargs)
            return list(result) if method in ("stream", "get_state_history") else result
        result = getattr(graph, f"a{method}")(*args, **kwargs)
        return [item async for item in result] if hasattr(result, "__aiter__") else await result


def counting_to(api, total, is_async, node=increment):
    return looping(api, Counter, node, lambda s: s["n"] >= total, is_async)


async def branches(api, call):
    """50 rounds of four parallel nodes and a join."""
    builder, names = api.StateGraph(Log), ["a", "b", "c", "d"]
    for name in names:
        builder.add_node(name, flavoured(lambda s: {"log": [1]}, call.is_async)).add_edge(api.START, name)
    builder.add_node("meet", flavoured(increment, call.is_async)).add_edge(names, "meet")
    builder.add_conditional_edges("meet", flavoured(lambda s: api.END if s["n"] >= 50 else names, call.is_async))
    graph = builder.compile()
    return 250, "task", lambda: call(graph, "invoke", {"n": 0}, thread()), lambda out: len(out["log"]) == 200


async def handoffs(api, call):
    builder = api.StateGraph(Counter).add_edge(api.START, "ping")
    for name, other in (("ping", "pong"), ("pong", "ping")):

        def node(state, other=other):
            return api.Command(update={"n": state["n"] + 1}, goto=other if state["n"] < 199 else api.END)

        builder.add_node(name, flavoured(node, call.is_async))
    graph = builder.compile()
    return 200, "step", lambda: call(graph, "invoke", {"n": 0}, thread()), lambda out: out == {"n": 200}


async def sync_nodes(api, call):
    """Plain functions, which the async API has to move to a thread."""
    graph = counting_to(api, 200, False).compile()
    return 200, "step", lambda: call(graph, "invoke", {"n": 0}, thread()), lambda out: out == {"n": 200}


async def retry_policy(api, call):
    policy = importlib.import_module(f"{api.package}.types").RetryPolicy()
    graph = counting_to(api, 200, call.is_async).set_node_defaults(retry_policy=policy).compile()
    return 200, "step", lambda: call(graph, "invoke", {"n": 0}, thread()), lambda out: out == {"n": 200}


async def injected(api, call):
    def node(state, config, runtime):
        return {"n": config["metadata"]["langgraph_step"] + 1 - runtime.execution_info.node_attempt}

    async def anode(state, config, runtime):
        return node(state, config, runtime)

    graph = chained(api, [anode if call.is_async else node] * 200).compile()
    return 200, "step", lambda: call(graph, "invoke", {"n": 0}, thread()), lambda out: out == {"n": 200}


async def stream_steps(api, call):
    graph, modes = counting_to(api, 200, call.is_async).compile(), ["updates", "values"]
    return (
        200,
        "step",
        lambda: call(graph, "stream", {"n": 0}, thread(), stream_mode=modes),
        lambda out: len(out) == 401,
    )


async def stream_custom(api, call):
    """Five chunks from each of 200 steps."""
    get_writer = importlib.import_module(f"{api.package}.config").get_stream_writer

    def node(state):
        for chunk in range(5):
            get_writer()(chunk)
        return increment(state)

    graph = counting_to(api, 200, call.is_async, node).compile()
    return (
        200,
        "step",
        lambda: call(graph, "stream", {"n": 0}, thread(), stream_mode="custom"),
        lambda out: len(out) == 1000,
    )


async def stream_tokens(api, call):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessageChunk
    from langchain_core.outputs import ChatGenerationChunk

    class Model(BaseChatModel):
        _llm_type = property(lambda self: "scripted")

        def _generate(self, *args, **kwargs):
            raise NotImplementedError("only streams")

        def _stream(self, *args, **kwargs):
            return (ChatGenerationChunk(message=AIMessageChunk("word ")) for _ in range(500))

        async def _astream(self, *args, **kwargs):
            for chunk in self._stream():
                yield chunk

    async def speak(state):
        await Model().ainvoke("?")

    graph = chained(api, [speak if call.is_async else lambda s: Model().invoke("?") and None]).compile()
    return 500, "token", lambda: call(graph, "stream", {"n": 0}, stream_mode="messages"), lambda out: len(out) >= 500


def chat(api, is_async):
    schema = TypedDict("Chat", {"messages": Annotated[list, api.add_messages]})  # noqa: UP013
    reply = flavoured(lambda s: {"messages": [("ai", "a reply of ordinary length " * 6)]}, is_async)
    return api.StateGraph(schema).add_node("reply", reply).add_edge(api.START, "reply").compile(api.InMemorySaver())


async def talk(graph, call, config):
    for turn in range(50):
        out = await call(graph, "invoke", {"messages": [("user", f"question {turn}")]}, config)
    return out


async def turns(api, call):
    graph = chat(api, call.is_async)
    return 50, "turn", lambda: talk(graph, call, thread()), lambda out: len(out["messages"]) == 100


async def read_state(api, call):
    graph, config = chat(api, call.is_async), thread()
    await talk(graph, call, config)
    return 1, "read", lambda: call(graph, "get_state", config), lambda out: len(out.values["messages"]) == 100


async def read_history(api, call):
    graph, config = counting_to(api, 200, call.is_async).compile(api.InMemorySaver()), thread()
    await call(graph, "invoke", {"n": 0}, config)
    return 202, "state", lambda: call(graph, "get_state_history", config), lambda out: len(out) == 202


async def large_state(api, call):
    """A megabyte that no step touches, beside a counter."""
    builder = looping(api, Log, increment, lambda s: s["n"] >= 200, call.is_async)
    graph, rows = builder.compile(api.InMemorySaver()), [{"id": n, "text": "x" * 500} for n in range(2000)]
    return 200, "step", lambda: call(graph, "invoke", {"n": 0, "log": rows}, thread()), lambda out: out["n"] == 200


async def functional(api, call):
    func = importlib.import_module(f"{api.package}.func")
    double = func.task(flavoured(lambda n: 2 * n, call.is_async))

    async def gather(count):
        return sum([await future for future in [double(n) for n in range(count)]])

    def collect(count):
        return sum([future.result() for future in [double(n) for n in range(count)]])

    flow = func.entrypoint(checkpointer=api.InMemorySaver())(gather if call.is_async else collect)
    return 200, "task", lambda: call(flow, "invoke", 200, thread()), lambda out: out == 200 * 199


SHAPES = [
    branches,
    handoffs,
    sync_nodes,
    retry_policy,
    injected,
    stream_steps,
    stream_custom,
    stream_tokens,
    turns,
    read_state,
    read_history,
    large_state,
    functional,
]


def measure(api, shape, is_async, seconds):
    async def timed():
        wall, cpu = time.perf_counter(), time.process_time()
        output = await work()
        sample = time.perf_counter() - wall, time.process_time() - cpu
        if not check(output):
            raise SystemExit(f"{shape.__name__}: wrong result {output!r:.300}")
        return sample

    with asyncio.Runner() as runner:
        ops, unit, work, check = runner.run(shape(api, Caller(is_async)))
        return summary(repeat(lambda: runner.run(timed()), seconds), ops, unit)


def flatness(api):
    def report(label, graph, value, ops, unit):
        def once():
            wall, cpu = time.perf_counter(), time.process_time()
            graph.invoke(value, thread())
            return time.perf_counter() - wall, time.process_time() - cpu

        print(f"{label:34}{summary(repeat(once, 0.2), ops, unit)['cpu_us_per_op']:8.1f} us/{unit}", flush=True)

    spreading = api.StateGraph(Log).add_node("work", lambda n: {"log": [n]})
    spreading.add_conditional_edges(api.START, lambda s: [api.Send("work", n) for n in range(s["n"])])
    for suffix, saver in (("", lambda: None), (", saved", api.InMemorySaver)):
        for steps in (100, 10_000, 100_000):
            report(f"{steps} steps{suffix}", counting_to(api, steps, False).compile(saver()), {"n": 0}, steps, "step")
        for nodes in (10, 500, 5000):
            report(
                f"{nodes} nodes{suffix}", chained(api, [increment] * nodes).compile(saver()), {"n": 0}, nodes, "step"
            )
        for sends in (100, 5000, 50_000, 200_000):
            report(f"{sends} Sends{suffix}", spreading.compile(saver()), {"n": sends}, sends, "task")
    gc.disable()  # A wide step keeps enough objects alive to set off full collections, which a narrow one never does.
    for sends in (100, 50_000):
        report(f"{sends} Sends, collector off", spreading.compile(), {"n": sends}, sends, "task")
    gc.enable()
    for steps in (100, 100_000):
        graph = counting_to(api, steps, False).compile()
        tracemalloc.start()
        graph.invoke({"n": 0}, thread())
        print(f"{f'{steps} steps, peak memory':34}{tracemalloc.get_traced_memory()[1] / 1024:8.1f} KiB")
        tracemalloc.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("package")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--only", default="", help="run the shapes whose name contains this")
    parser.add_argument("--seconds", type=float, default=0.25, help="time budget per shape")
    parser.add_argument("--flatness", action="store_true")
    args = parser.parse_args()
    api = load(args.package)
    api.package = args.package
    if args.flatness:
        flatness(api)
        return
    results = {}
    for shape in SHAPES:
        for variant in ("sync", "async"):
            if args.only in (name := f"{shape.__name__}/{variant}"):
                row = results[name] = measure(api, shape, variant == "async", args.seconds)
                if not args.json:
                    print(
                        f"{name:30}{row['wall_us_per_op']:11.1f} us/{row['unit']:7}cpu{row['cpu_us_per_op']:11.1f} us"
                    )
    if args.json:
        print(json.dumps({"package": args.package, "results": results}, indent=1))


if __name__ == "__main__":
    main()
