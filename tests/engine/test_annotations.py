"""Programs that use deferred annotations, `type` statements and `frozendict`."""

import operator
from typing import TYPE_CHECKING, Annotated, Literal, NotRequired, TypedDict

import pytest
import typing_extensions
from pydantic import BaseModel

from stepwell.agents import AgentState, create_agent
from stepwell.agents.middleware import before_model
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.func import entrypoint, task
from stepwell.graph import END, START, MessagesState, StateGraph
from stepwell.types import Command, interrupt
from tests.agents.support import model

if TYPE_CHECKING:
    from collections.abc import Sequence

    from langchain_core.runnables import RunnableConfig

    from stepwell.runtime import Runtime

type Log[T] = Annotated[list[T], operator.add]
type Words = Log[str]
type Route = Literal["left"] | Ending
type Ending = Literal["__end__"]
THREAD = {"configurable": {"thread_id": "1"}}


class State(TypedDict):
    log: NotRequired[Words]


class Model(BaseModel):
    log: Log[str] = []


def single(node, schema=State, **options):
    return StateGraph(schema).add_node("only", node).add_edge(START, "only").compile(**options)


@pytest.mark.parametrize("schema", [State, Model])
def test_an_alias_keeps_its_reducer(schema):
    graph = single(lambda state: {"log": ["b"]}, schema)
    assert graph.invoke({"log": ["a"]}) == {"log": ["a", "b"]}
    assert "string" in str(graph.get_input_jsonschema())


def test_an_alias_declares_where_a_router_and_a_command_go():
    def route(state) -> Route:
        return "left"

    def left(state) -> Command[Ending]:
        return Command(goto=END)

    builder = StateGraph(State).add_node(left).add_node("right", lambda state: None)
    drawn = builder.add_conditional_edges(START, route).compile().get_graph()
    assert {edge.target for edge in drawn.edges if edge.source == START} == {"left", END}


def test_nodes_routers_and_reducers_may_name_what_only_a_type_checker_imports():
    def extend(old: Sequence[str], new: Sequence[str]) -> Sequence[str]:
        return [*old, *new]

    class Extended(TypedDict):
        log: Annotated[list, extend]

    def node(state: Extended, config: RunnableConfig, runtime: Runtime) -> Sequence[Command]:
        return [Command(update={"log": [config["configurable"]["thread_id"], runtime.context]})]

    def route(state: Extended, config: RunnableConfig) -> Sequence[str]:
        return ["node"]

    graph = StateGraph(Extended).add_node(node).add_conditional_edges(START, route).compile()
    assert graph.invoke({"log": ["a"]}, THREAD, context="b") == {"log": ["a", "1", "b"]}


def test_so_may_entrypoints_and_tasks():
    @task
    def total(numbers: Sequence[int], config: RunnableConfig) -> int:
        return sum(numbers)

    @entrypoint()
    def workflow(numbers: Sequence[int], config: RunnableConfig) -> Sequence[int]:
        return [total(numbers).result()]

    assert workflow.invoke([1, 2]) == [3]

    @entrypoint()
    def nested(rows: list[Sequence]):
        return rows

    assert nested.get_input_jsonschema()["type"] == "array"


def test_so_may_middleware():
    @before_model
    def remind(state, runtime: Runtime) -> Sequence[str] | None:
        return {"messages": [("user", "Be brief.")]}

    agent = create_agent(model("Yes."), middleware=[remind])
    assert [m.content for m in agent.invoke({"messages": ["Hi"]})["messages"]] == ["Hi", "Be brief.", "Yes."]


def test_a_frozendict_is_an_input_an_update_and_a_stored_value():
    class Prices(TypedDict):
        prices: frozendict[str, int]

    graph = single(lambda s: frozendict(prices=s["prices"] | {"tea": 2}), Prices, checkpointer=InMemorySaver())
    graph.invoke(frozendict(prices=frozendict(jam=3)), THREAD)
    stored = graph.get_state(THREAD).values["prices"]
    assert (type(stored), stored) == (frozendict, {"jam": 3, "tea": 2})


def test_a_frozendict_answers_by_id():
    graph = single(lambda state: {"log": [interrupt("Go?")]}, checkpointer=InMemorySaver())
    [asked] = graph.invoke({}, THREAD)["__interrupt__"]
    assert graph.invoke(Command(resume=frozendict({asked.id: "yes"})), THREAD) == {"log": ["yes"]}


def test_an_alias_may_stand_for_what_only_a_type_checker_imports():
    type Unknown = Sequence

    class Partly(TypedDict):
        log: Log[Unknown]
        other: Unknown

    def node(state: Partly) -> Unknown | None:
        return {"log": [2]}

    assert single(node, Partly).invoke({"log": [1]}) == {"log": [1, 2]}


@pytest.mark.parametrize("base", [MessagesState, AgentState])
def test_the_ready_made_states_mix_with_the_typed_dicts_of_ported_programs(base):
    class Counted(typing_extensions.TypedDict):
        count: int

    class Both(base, Counted): ...

    assert single(lambda state: {"count": len(state["messages"])}, Both).invoke({"messages": ["Hi"]})["count"] == 1
