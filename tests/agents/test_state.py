"""Extending an agent's state, and what tools see of it and do to it."""

import json
import operator
from dataclasses import dataclass
from typing import Annotated, NotRequired

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool

from stepwell.agents import AgentState, create_agent
from stepwell.agents.middleware import AgentMiddleware, before_model
from stepwell.agents.middleware.types import OmitFromOutput, PrivateStateAttr
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.managed import RemainingSteps
from stepwell.prebuilt import InjectedState, InjectedStore, ToolRuntime
from stepwell.store.memory import InMemoryStore
from stepwell.types import Command
from tests.agents.support import Reading, T, ask, call, model, said, wants


class Shed(AgentState):
    stock: list


def test_a_dict_from_a_tool_is_message_text_not_a_state_update(invoke):
    @tool
    def restock() -> dict:
        """Add rope."""
        return {"stock": ["rope"]}

    out = invoke(create_agent(model(wants(call("restock")), "ok"), [restock], state_schema=Shed), ask(stock=[]))
    assert (out["stock"], json.loads(out["messages"][2].content)) == ([], {"stock": ["rope"]})


def test_a_command_from_a_tool_updates_state(invoke):
    @tool
    def restock(
        item: str,
        stock: Annotated[list, InjectedState("stock")],
        call_id: Annotated[str, InjectedToolCallId],
    ) -> Command:
        """Add an item."""
        return Command(update={"stock": [*stock, item], "messages": [ToolMessage("added", tool_call_id=call_id)]})

    llm = model(wants(call("restock", item="rope", stock=["made up"])), "ok")
    out = invoke(create_agent(llm, [restock], state_schema=Shed), ask(stock=["pail"]))
    assert (out["stock"], said(out)) == (["pail", "rope"], ["added", "ok"])
    assert list(llm.bindings[0][0][0]["parameters"]["properties"]) == ["item"]


def test_tool_runtime_and_store_injection(invoke):
    @dataclass
    class Visitor:
        name: str

    @tool
    def sign(runtime: ToolRuntime[Visitor], shelf: Annotated[object, InjectedStore()]) -> str:
        """Sign the book."""
        shelf.put(("book",), runtime.context.name, {"call": runtime.tool_call_id})
        return str(len(runtime.state["messages"]))

    store, llm = InMemoryStore(), model(wants(call("sign")), "ok")
    out = invoke(create_agent(llm, [sign], store=store, context_schema=Visitor), ask(), context=Visitor("ida"))
    assert (said(out), store.get(("book",), "ida").value) == (["2", "ok"], {"call": "c1"})
    assert llm.bindings[0][0][0]["parameters"]["properties"] == {}


def test_private_middleware_state_is_saved_but_not_input_or_output(invoke):
    class Counted(AgentState):
        turns: NotRequired[Annotated[int, PrivateStateAttr]]

    @before_model(state_schema=Counted)
    def count(state, runtime):
        return {"turns": state.get("turns", 0) + 1}

    agent = create_agent(model("ok"), middleware=[count], checkpointer=InMemorySaver())
    assert list(invoke(agent, ask(turns=50), T)) == ["messages"]
    assert agent.get_state(T).values["turns"] == 1


def test_tool_reads_extended_state():
    class Shed(AgentState):
        buckets: list

    @tool
    def count(state: Annotated[dict, InjectedState]) -> str:
        """Count buckets."""
        return f"{len(state['buckets'])} buckets"

    out = create_agent(model(wants(call("count")), "ok"), [count], state_schema=Shed).invoke(
        {"messages": ["?"], "buckets": ["tin", "oak"]}
    )
    assert (out["messages"][2].content, out["buckets"]) == ("2 buckets", ["tin", "oak"])


def test_state_schema_argument_beats_middleware_schema():
    class Adds(AgentState):
        score: Annotated[int, operator.add]

    class Keeps(AgentState):
        score: Annotated[int, lambda old, new: max(old, new)]

    @before_model(state_schema=Adds)
    def award(state, runtime):
        return {"score": 3}

    def score(**options):
        agent = create_agent(model("ok"), middleware=[award], **options)
        return agent.invoke({"messages": ["x"], "score": 10})["score"]

    assert (score(), score(state_schema=Keeps)) == (13, 10)


def test_middleware_takes_a_state_schema_argument():
    class Tagged(AgentState):
        tag: str

    agent = create_agent(model("ok"), middleware=[AgentMiddleware(state_schema=Tagged)])
    assert agent.invoke({"messages": ["hi"], "tag": "kept"})["tag"] == "kept"


def test_a_state_reading_tool_may_return_an_update():
    @tool
    def restock(item: str, state: Annotated[dict, InjectedState]) -> dict:
        """Add an item to the stock."""
        return {"stock": [*state["stock"], item], "messages": []}

    restocking = wants(call("restock", item="rope"))
    out = create_agent(model(restocking, "ok"), [restock], state_schema=Shed).invoke(
        {"messages": ["go"], "stock": ["nail"]}
    )
    assert out["stock"] == ["nail", "rope"]
    assert [m.type for m in out["messages"]] == ["human", "ai", "tool", "ai"]


class Yard(Shed):
    secret: Annotated[str, PrivateStateAttr]
    hint: Annotated[str, OmitFromOutput]
    left: RemainingSteps


@pytest.mark.parametrize(
    "returned, updates",
    [
        ({"messages": [], "stock": [(1, 2)]}, True),
        ({"messages": []}, False),
        ({"stock": [1]}, False),
        ({"messages": ["hi"], "stock": [1]}, False),
        ({"messages": [], "stock": [1], "unknown": 1}, False),
        ({"messages": [], "stock": [1], "secret": "x"}, False),
        ({"messages": [], "jump_to": "end"}, False),
        ({"messages": [], "left": 5}, False),
    ],
)
def test_only_one_shape_of_dict_updates_the_state(invoke, returned, updates):
    @tool
    def act(state: Annotated[dict, InjectedState]) -> dict:
        """Return a dict."""
        return returned

    out = invoke(create_agent(model(wants(call("act")), "ok"), [act], state_schema=Yard), ask(stock=[]))
    assert out["stock"] == (returned["stock"] if updates else [])
    assert said(out) == ["Updated stock." if updates else json.dumps(returned), "ok"]


def test_omitted_and_managed_keys(invoke):
    seen = []
    look = before_model(lambda s, r: seen.append((s["hint"], s.get("secret"), s["left"])), name="look")
    agent = create_agent(model("ok"), middleware=[look], state_schema=Yard)
    out = invoke(agent, ask(hint="h", secret="s"), {"recursion_limit": 5})
    assert (seen, list(out)) == ([("h", None, 4)], ["messages"])


def test_a_state_schema_lends_only_its_keys(invoke):
    given = dict.fromkeys(Reading.model_fields, 1)
    assert invoke(create_agent(model("hi"), state_schema=Reading), ask(**given)).items() >= given.items()
    with pytest.raises(TypeError, match="TypedDict"):
        create_agent(model(), state_schema=list)
