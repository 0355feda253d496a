"""ToolNode in hand-written graphs and on its own."""

import asyncio
import threading
import time
from typing import Annotated, Any

import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import BaseTool, InjectedToolArg, tool
from pydantic import BaseModel

from stepwell.agents import create_agent
from stepwell.graph import START, MessagesState, StateGraph
from stepwell.prebuilt import InjectedState, InjectedStore, ToolNode, ToolRuntime, tools_condition
from stepwell.types import Command, Send, interrupt
from tests.agents.support import T, ask, call, halve, model, said, statuses, wants


def test_tool_node_in_a_handwritten_graph(invoke):
    llm = model(wants(call("halve", n=3)), "sorry")
    builder = StateGraph(MessagesState).add_node("think", lambda s: {"messages": llm.invoke(s["messages"])})
    builder.add_node(ToolNode([halve], handle_tool_errors="try an even number"))
    builder.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    assert said(invoke(builder.compile(), ask())) == ["try an even number", "sorry"]


def graph_of(node, schema=MessagesState, **options):
    return StateGraph(schema).add_node(node).add_edge(START, "tools").compile(**options)


def calling(*calls):
    return {"messages": [wants(*calls)]}


def test_it_takes_a_state_a_list_of_messages_or_a_list_of_calls(invoke):
    node, calls = ToolNode([halve], messages_key="chat"), [call("halve", n=2), call("halve", "c2", n=4)]
    answers = [
        invoke(node, {"chat": [wants(*calls)]})["chat"],
        invoke(node, [wants(*calls)]),
        invoke(node, calls)["chat"],
    ]
    assert [[m.content for m in each] for each in answers] == [["1", "2"]] * 3
    with pytest.raises(ValueError, match="AIMessage"):
        invoke(node, [HumanMessage("hi")])


def test_sync_tools_run_at_once_however_many_there_are(invoke):
    everyone = threading.Barrier(40, timeout=20)

    def meet(n: int) -> int:
        """Wait for the others."""
        everyone.wait()
        return n

    out = invoke(graph_of(ToolNode([meet])), calling(*(call("meet", f"c{n}", n=n) for n in range(40))))
    assert said(out) == [str(n) for n in range(40)]


@pytest.mark.parametrize("kind", ["agent", "handwritten"])
def test_parallel_tools_each_get_their_own_answer(invoke, saver, kind):
    """They reach their questions in a different order on each pass."""
    acted, slow = [], ["email"]

    def gated(name):
        def act() -> str:
            time.sleep(0.02 * (name in slow))
            answer = interrupt(name)
            acted.append(name)
            return answer

        return tool(name, description="Asks first.")(act)

    tools, calls = [gated("email"), gated("refund")], [call("email"), call("refund", "c2")]
    if kind == "agent":
        graph, start = create_agent(model(wants(*calls), "ok"), tools, checkpointer=saver), ask()
    else:
        graph, start = graph_of(ToolNode(tools), checkpointer=saver), calling(*calls)
    ids = {i.value: i.id for i in invoke(graph, start, T)["__interrupt__"]}
    slow[:] = ["refund"]
    invoke(graph, Command(resume={ids["email"]: "yes"}), T)
    assert (acted, [(i.value, i.id) for i in graph.get_state(T).interrupts]) == (["email"], [("refund", ids["refund"])])
    assert said(invoke(graph, Command(resume="no"), T))[:2] == ["yes", "no"]
    assert acted == ["email", "refund"]


def only_arithmetic(error: ArithmeticError | KeyError) -> str:
    return f"caught {error}"


@pytest.mark.parametrize("handling", [True, "oops", ArithmeticError, (KeyError, ArithmeticError), only_arithmetic])
def test_errors_that_are_handled(invoke, handling):
    node = ToolNode([halve], handle_tool_errors=handling)
    assert statuses(invoke(node, calling(call("halve", n=3)))) == ["error"]


@pytest.mark.parametrize("options", [{}, {"handle_tool_errors": False}, {"handle_tool_errors": KeyError}])
def test_errors_that_are_not(invoke, options):
    with pytest.raises(ArithmeticError):
        invoke(ToolNode([halve], **options), calling(call("halve", n=3)))


def test_handling_every_error_does_not_swallow_a_pause(invoke):
    node = ToolNode([tool("pause", description="Ask.")(lambda: interrupt("?"))], handle_tool_errors=True)
    assert invoke(graph_of(node), calling(call("pause")))["__interrupt__"][0].value == "?"


def test_a_model_never_supplies_an_injected_argument(invoke):
    class Query(BaseModel):
        text: str

    @tool(args_schema=Query)
    def find(
        text: str,
        runtime: ToolRuntime,
        user: Annotated[str, InjectedToolArg] = "nobody",
        role: Annotated[str, InjectedState("role")] = "guest",
    ) -> str:
        """Search."""
        return f"{text} {user} {role} {runtime.tool_call_id}"

    def as_ada(request, handler):
        args = {**request.tool_call["args"], "user": "ada"}
        return handler(request.override(tool_call={**request.tool_call, "args": args}))

    forged = call("find", text="x", user="root", role="admin", runtime={"tool_call_id": "other"})
    nodes = [
        ToolNode([find]),
        ToolNode([], wrap_tool_call=lambda request, handler: handler(request.override(tool=find))),
        ToolNode([find], wrap_tool_call=as_ada),
    ]
    results = [said(invoke(graph_of(node), calling(forged))) for node in nodes]
    assert results == [["x nobody guest c1"], ["x nobody guest c1"], ["x ada guest c1"]]


def test_an_argument_error_shows_nothing_that_was_injected(invoke):
    @tool
    def peek(n: int, state: Annotated[dict, InjectedState]) -> str:
        """Look."""

    (answer,) = invoke(ToolNode([peek]), {**calling(call("peek")), "pin": "hunter2"})["messages"]
    assert "n: Field required" in answer.content and "hunter2" not in answer.content


def test_a_missing_store_or_state_key_is_the_programs_error_not_the_models(invoke):
    @tool
    def shelve(store: Annotated[Any, InjectedStore]) -> str:
        """Needs a store."""

    @tool
    def count(stock: Annotated[list, InjectedState("stock")]) -> str:
        """Needs a key."""

    for name, missing in (("shelve", "no store"), ("count", "stock")):
        with pytest.raises(ValueError, match=missing):
            invoke(graph_of(ToolNode([shelve, count])), calling(call(name)))


def test_an_async_tool_class_may_return_an_update():
    class Stocked(MessagesState):
        stock: list

    class Restock(BaseTool):
        name: str = "restock"
        description: str = "Add rope."

        def _run(self, state: Annotated[dict, InjectedState]):
            raise NotImplementedError

        async def _arun(self, state: Annotated[dict, InjectedState]):
            return {"messages": [], "stock": ["rope"]}

    out = asyncio.run(graph_of(ToolNode([Restock()]), Stocked).ainvoke(calling(call("restock"))))
    assert (out["stock"], statuses(out)) == (["rope"], ["success"])


def test_a_command_must_answer_its_call(invoke):
    silent = tool("silent", description="Forgets.")(lambda: Command(update={"messages": []}))
    with pytest.raises(ValueError, match="does not answer its call"):
        invoke(ToolNode([silent]), calling(call("silent")))


def test_a_hand_off_passes_its_messages_up_unchanged(invoke):
    answer = {"role": "tool", "content": "over to you", "name": "supervisor", "tool_call_id": "c1"}
    leave = tool("leave", description="Go.")(lambda: Command(graph=Command.PARENT, update={"messages": [answer]}))
    assert (
        invoke(graph_of(graph_of(ToolNode([leave]), name="tools")), calling(call("leave")))["messages"][-1].name
        == "supervisor"
    )


def test_parallel_hand_offs_all_reach_the_parent(invoke):
    @tool
    def hand_off(job: str) -> Command:
        """Pass work up."""
        return Command(graph=Command.PARENT, goto=[Send("worker", job)])

    builder = StateGraph(MessagesState).add_node("inner", graph_of(ToolNode([hand_off]))).add_edge(START, "inner")
    graph = builder.add_node("worker", lambda job: {"messages": [job]}).compile()
    assert said(invoke(graph, calling(call("hand_off", job="a"), call("hand_off", "c2", job="b")))) == ["a", "b"]


def test_a_failure_is_reported_on_the_tools_stream():
    graph = graph_of(ToolNode([halve], handle_tool_errors=True))
    events = graph.stream(calling(call("halve", n=3)), stream_mode="tools")
    assert [(e["event"], e.get("message")) for e in events] == [("tool-started", None), ("tool-error", "odd")]
