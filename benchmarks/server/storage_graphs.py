"""Graphs driven by storage.py. Each is given a message of 1 KB a turn, and adds 1 KB of its own."""

import importlib
import operator
from typing import Annotated, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from server_graphs import PACKAGE, Chat, add_messages, chat, double, echo, sequence

create_agent = importlib.import_module("stepwell.agents" if PACKAGE == "stepwell" else "langchain.agents").create_agent
DeltaChannel = importlib.import_module(f"{PACKAGE}.channels").DeltaChannel
WINDOW = 20


class Desk(Chat, total=False):
    files: Annotated[dict, operator.or_]
    document: str


def add_batches(messages, batches):
    return add_messages(messages, [message for batch in batches for message in batch])


class Deltas(TypedDict):
    messages: Annotated[list, DeltaChannel(add_batches, snapshot_frequency=50)]


class ToolUser(BaseChatModel):
    """Calls a tool once, and then answers."""

    @property
    def _llm_type(self):
        return "tool-user"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        if messages[-1].type == "tool":
            reply = AIMessage(" ".join(reversed(messages[-3].content.split(" "))))
        else:
            reply = AIMessage("", tool_calls=[{"name": "double", "args": {"n": 1}, "id": f"call_{len(messages)}"}])
        return ChatResult(generations=[ChatGeneration(message=reply)])


async def trim(state):
    dropped = [RemoveMessage(message.id) for message in state["messages"][:-WINDOW]]
    return {"messages": dropped + (await echo(state))["messages"]}


async def amend(state):
    earlier = state["messages"][len(state["messages"]) // 2]
    amended = earlier.model_copy(update={"content": earlier.content.replace(" ", "!", 1)})
    return {"messages": [amended, *(await echo(state))["messages"]]}


async def file(state):
    [reply] = (await echo(state))["messages"]
    return {"files": {f"notes/{len(state['files'])}.md": reply.content}}


async def answer(state):
    return await echo(state)


window = sequence(Chat, trim=trim)
edited = sequence(Chat, amend=amend)
files = sequence(Desk, file=file)
document = sequence(Desk, answer=answer)
delta = sequence(Deltas, answer=answer)
subgraph = sequence(Chat, inner=chat)
agent = create_agent(ToolUser(), [double])
