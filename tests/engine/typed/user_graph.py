"""A user's program. Each `type: ignore` marks a mistake, and the checkers complain if they see none there."""

# pyright: strict, reportUnnecessaryTypeIgnoreComment=true, reportMissingTypeStubs=false

import operator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypedDict, assert_type

from langchain_core.runnables import RunnableConfig

from stepwell.checkpoint.memory import InMemorySaver
from stepwell.func import entrypoint, task
from stepwell.graph import END, START, MessagesState, StateGraph
from stepwell.graph.state import CompiledStateGraph
from stepwell.pregel import Pregel
from stepwell.runtime import Runtime, get_runtime
from stepwell.types import Command, Interrupt, RetryPolicy, Send, StateSnapshot, interrupt


class Order(TypedDict):
    amount: int
    notes: Annotated[list[str], operator.add]


class Receipt(TypedDict):
    notes: list[str]


@dataclass
class Shop:
    name: str


def review(state: Order, runtime: Runtime[Shop]) -> Command[Literal["pay", "__end__"]]:
    assert_type(runtime.context.name, str)
    assert_type(get_runtime(Shop).context, Shop)
    approved = assert_type(interrupt("pay?", response_schema=bool), bool)
    return Command(goto="pay" if approved else END, update={"notes": ["seen"]})


def misspelt(state: Order) -> Command[Literal["pay"]]:
    return Command(goto="pya")  # type: ignore


async def pay(state: Order, config: RunnableConfig) -> dict[str, Any]:
    return {"notes": ["paid"]}


def spread(state: Order) -> list[Send]:
    return [Send("pay", state)]


builder = StateGraph(Order, Shop, output_schema=Receipt)
builder.add_node(review, retry_policy=RetryPolicy(max_attempts=2)).add_node("pay", pay).add_edge(START, "review")
builder.add_conditional_edges("review", spread, ["pay"])
builder.add_conditional_edges("pay", lambda state: state["amount"] > 0, {True: END})
builder.add_node("late", pay, defer="yes")  # type: ignore
graph = assert_type(builder.compile(InMemorySaver()), CompiledStateGraph[Order, Shop, Order, Receipt])
general: Pregel[Order, Shop, Order, Receipt] = graph.with_config(recursion_limit=9)
StateGraph(MessagesState).add_node("order", graph).add_node("noop", lambda state: None).compile().invoke(
    {"messages": "hi"}
)

config: RunnableConfig = {"configurable": {"thread_id": "t"}}
graph.invoke({"amount": 1}, config, context=Shop("east"))["notes"]
graph.invoke(Command(resume=True), config, durability="never")  # type: ignore
graph.invoke(None, config, context=7)  # type: ignore
assert_type(graph.invoke(None, config, version="v2").value, Receipt)
assert_type(graph.get_state(config), StateSnapshot)

for part in graph.stream(None, config, stream_mode=["values", "messages"], version="v2"):
    if part["type"] == "values":
        assert_type(part["data"], Order)
        assert_type(part["interrupts"], tuple[Interrupt, ...])


@task
def double(n: int) -> int:
    return 2 * n


@task(retry_policy=RetryPolicy())
async def fetch(url: str) -> bytes:
    return url.encode()


@entrypoint(checkpointer=InMemorySaver())
async def flow(n: int) -> entrypoint.final[int, str]:
    assert_type(await fetch("a"), bytes)
    double("two")  # type: ignore
    return entrypoint.final(value=assert_type(double(n).result(), int), save="done")
