"""Graphs for the console to show."""

import asyncio
import operator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from pydantic import BaseModel

from stepwell.config import get_stream_writer
from stepwell.graph import END, START, MessagesState, StateGraph
from stepwell.runtime import Runtime
from stepwell.types import Command, interrupt


def chain(state, *nodes, **options):
    builder = StateGraph(state, **options).add_sequence(nodes)
    return builder.add_edge(START, nodes[0][0]).compile()


class GatedModel(BaseChatModel):
    """Says half a sentence, and the rest once the file that the last message names exists."""

    _llm_type = "gated"

    def _generate(self, *args, **kwargs):
        raise NotImplementedError

    async def _astream(self, messages, *args, **kwargs):
        for word in ("First ", "half, "):
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        while not Path(messages[-1].text).exists():
            await asyncio.sleep(0.02)
        yield ChatGenerationChunk(message=AIMessageChunk("second half."))


async def speak(state):
    get_stream_writer()({"progress": "warming up"})
    return {"messages": [await GatedModel().ainvoke(state["messages"], stream=True)]}


gated = chain(MessagesState, ("prepare", lambda state: {}), ("inner", chain(MessagesState, ("speak", speak))))


class Votes(TypedDict):
    votes: Annotated[dict[str, Any], operator.or_]


@dataclass
class Meeting:
    topic: str = "nothing"


def voter(name, **question):
    def vote(state, runtime: Runtime[Meeting]):
        topic = (runtime.context or Meeting()).topic
        return {"votes": {name: [topic, interrupt({"question": f"What does {name} say?", **question})]}}

    return vote


builder = StateGraph(Votes, context_schema=Meeting)
builder.add_node("left", voter("left", options=["tea", "coffee"])).add_edge(START, "left")
builder.add_node("right", voter("right")).add_edge(START, "right")
panel = builder.compile()


class Delivery(BaseModel):
    day: Literal["Monday", "Friday"]
    parcels: int


def book(state):
    return {"votes": interrupt("When shall we deliver?", response_schema=Delivery).model_dump()}


booking = chain(Votes, ("book", book))


class Count(TypedDict):
    n: int
    goal: int
    seen: Annotated[list[int], operator.add]


def add_one(state):
    if state["n"] == 13:
        raise ValueError("thirteen is unlucky")
    return {"n": state["n"] + 1, "seen": [state["n"]]}


builder = StateGraph(Count).add_node(add_one).add_edge(START, "add_one")
builder.add_conditional_edges(
    "add_one", lambda state: END if state["n"] >= state["goal"] else "add_one", ["add_one", END]
)
counter = builder.compile()


class Anything(MessagesState):
    value: Any


def repeat(state):
    if state.get("value") == "raise":
        raise ValueError(state["messages"][-1].text)
    return {"value": interrupt(state["value"])} if "value" in state else {}


echo = chain(Anything, ("<img src=x onerror=alert(1)>", repeat))


class Ticket(MessagesState):
    refund: int
    outcome: str


def says(text, **update):
    return lambda state: {"messages": [AIMessage(text)], **update}


def uses(tool, args, result):
    call = {"name": tool, "args": args, "id": tool}
    return lambda state: {
        "messages": [AIMessage("", tool_calls=[call]), ToolMessage(result, name=tool, tool_call_id=tool)]
    }


def approve(state) -> Command[Literal["refund", "draft_reply"]]:
    agreed = interrupt({"question": "Refund this order in full?", "order": "A-17", "amount": state["refund"]})
    return Command(goto="refund" if agreed else "draft_reply")


builder = StateGraph(Ticket)
builder.add_node("find_order", uses("look_up_order", {"order": "A-17"}, "Brass lantern, 240.00, delivered on Monday"))
builder.add_node("read_policy", uses("search_policy", {"query": "damaged"}, "Damage in transit: refund within 30 days"))
investigate = builder.add_edge(START, "find_order").add_edge(START, "read_policy").compile()

builder = StateGraph(Ticket)
builder.add_node("triage", says("I'm sorry to hear that. Let me check the order and our policy."))
builder.add_node("investigate", investigate)
builder.add_node("draft_reply", says("It qualifies for a full refund. I'll ask a colleague to confirm.", refund=240))
builder.add_node(approve)
builder.add_node("refund", says("Done: 240.00 is on its way back to your card.", outcome="refunded"))
builder.add_edge(START, "triage").add_edge("investigate", "draft_reply").add_edge("draft_reply", "approve")
builder.add_conditional_edges("triage", lambda state: "investigate", ["investigate", "draft_reply"])
support = builder.compile()
