"""A 20-call tool loop with a scripted model and three middleware, on stepwell and on `langchain.agents`.

    python benchmarks/agent_bench.py [--calls 20] [--rounds 15]

Times are CPU time, the median of interleaved rounds. "core" is the same model and tool calls in a plain loop, with
no agent at all: the part that is spent inside langchain-core, which neither library can save.
"""

import argparse
import asyncio
import statistics
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any, Self
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool


class Counting(BaseChatModel):
    """Calls `increment` on its last result until that reaches `target`."""

    target: int

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **kwargs: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        n = int(messages[-1].text)
        calls = [{"name": "increment", "args": {"n": n}, "id": f"call-{n}"}] if n < self.target else []
        return ChatResult(generations=[ChatGeneration(message=AIMessage(str(n), tool_calls=calls))])

    async def _agenerate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return self._generate(messages)


@tool
def increment(n: int) -> int:
    """Add one."""
    return n + 1


def agent_loop(agents: str, engine: str, calls: int, api: str, saved: bool) -> Callable[[], Any]:
    middleware = import_module(f"{agents}.middleware")
    agent = import_module(agents).create_agent(
        Counting(target=calls),
        [increment],
        middleware=[
            middleware.ModelCallLimitMiddleware(run_limit=calls + 1),
            middleware.ToolCallLimitMiddleware(run_limit=calls),
            middleware.ToolRetryMiddleware(),
        ],
        checkpointer=import_module(f"{engine}.checkpoint.memory").InMemorySaver() if saved else None,
    )

    def run() -> Any:
        arguments = {"messages": [HumanMessage("0")]}, {"configurable": {"thread_id": uuid4().hex}}
        return (agent.invoke(*arguments) if api == "sync" else asyncio.run(agent.ainvoke(*arguments)))["messages"]

    return run


def bare_loop(calls: int, api: str) -> Callable[[], Any]:
    model = Counting(target=calls)

    def run() -> Any:
        messages: list[Any] = [HumanMessage("0")]
        while (reply := model.invoke(messages)).tool_calls:
            messages += [reply, increment.invoke(reply.tool_calls[0])]
        return [*messages, reply]

    async def arun() -> Any:
        messages: list[Any] = [HumanMessage("0")]
        while (reply := await model.ainvoke(messages)).tool_calls:
            messages += [reply, await increment.ainvoke(reply.tool_calls[0])]
        return [*messages, reply]

    return run if api == "sync" else lambda: asyncio.run(arun())


def milliseconds(loops: list[Callable[[], Any]], calls: int, rounds: int) -> list[float]:
    samples: list[list[float]] = [[] for _ in loops]
    for _ in range(rounds + 1):
        for loop, times in zip(loops, samples, strict=True):
            started = time.process_time()
            messages = loop()
            times.append(time.process_time() - started)
            assert (len(messages), messages[-1].text) == (2 * calls + 2, str(calls))
    return [1000 * statistics.median(times[1:]) for times in samples]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    print(f"{'case':<16}{'langchain ms':>14}{'stepwell ms':>13}{'ratio':>8}{'core ms':>10}{'core share':>12}")
    for api in ("sync", "async"):
        for saved in (False, True):
            loops = [
                agent_loop("langchain.agents", "langgraph", options.calls, api, saved),
                agent_loop("stepwell.agents", "stepwell", options.calls, api, saved),
                bare_loop(options.calls, api),
            ]
            theirs, ours, core = milliseconds(loops, options.calls, options.rounds)
            case = f"{api}, saved" if saved else api
            print(f"{case:<16}{theirs:>14.1f}{ours:>13.1f}{theirs / ours:>7.1f}x{core:>10.1f}{core / ours:>12.0%}")


if __name__ == "__main__":
    main()
