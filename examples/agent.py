"""A shop assistant that looks orders up freely, and refunds one only when a person approves.

Say "Where is order A-17?" or "Refund order A-17". Answer a review with `{"decisions": [{"type": "approve"}]}`.
It needs no key: a scripted model stands in until AGENT_MODEL names a real one as `provider:model`.
"""

import json
import os
import re
from collections.abc import Iterator
from typing import Any, Self
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.tools import tool

from stepwell.agents import create_agent
from stepwell.agents.middleware import HumanInTheLoopMiddleware

ORDERS = {"A-17": "a brass lantern, delivered on Monday", "B-42": "30 metres of rope, due on Friday"}


@tool
def look_up_order(order: str) -> str:
    """Say what an order holds and where it is."""
    return f"Order {order} is {ORDERS[order]}." if order in ORDERS else f"There is no order {order}."


@tool
def refund_order(order: str) -> str:
    """Refund an order in full."""
    return f"Order {order} has been refunded." if order in ORDERS else f"There is no order {order}."


class ScriptedModel(BaseChatModel):
    """Calls a tool when it sees an order number, and reports results a word at a time."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **kwargs: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        last = messages[-1]
        if last.type == "tool":
            reply = f"{last.text} Is there anything else?"
        elif order := re.search(r"\b[A-Z]-\d+\b", last.text.upper()):
            name = "refund_order" if "refund" in last.text.lower() else "look_up_order"
            call = {"name": name, "args": json.dumps({"order": order[0]}), "id": f"call_{uuid4().hex}", "index": 0}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[call]))
            return
        else:
            reply = f"I can look up or refund an order. Try {' or '.join(ORDERS)}."
        for word in re.findall(r"\S+\s*", reply):
            yield ChatGenerationChunk(message=AIMessageChunk(word))


graph = create_agent(
    os.environ.get("AGENT_MODEL") or ScriptedModel(),
    [look_up_order, refund_order],
    system_prompt="You help a shop's customers with their orders. Be brief.",
    middleware=[HumanInTheLoopMiddleware({"refund_order": True})],
    name="agent",
)
