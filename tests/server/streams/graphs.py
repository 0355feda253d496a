"""Graphs that stream in awkward ways, served on both engines."""

import asyncio
import hashlib
import operator
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from pydantic import BaseModel, Field, SecretStr, field_serializer

from stepwell.channels import DeltaChannel, UntrackedValue
from stepwell.config import get_stream_writer
from stepwell.func import entrypoint, task
from stepwell.graph import END, START, StateGraph, add_messages
from stepwell.prebuilt import ToolNode
from stepwell.types import Send, interrupt


class State(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    log: Annotated[list, operator.add]
    n: int
    size: int
    gate: str


def build(edges, state=State, checkpointer=None, **nodes):
    builder = StateGraph(state)
    for name, node in nodes.items():
        builder.add_node(name, node)
    for edge in edges or zip([START, *nodes], nodes, strict=False):
        builder.add_edge(*edge)
    return builder.compile(checkpointer=checkpointer)


async def opened(gate):
    """Wait for the test to create a file."""
    while gate and not Path(gate).exists():
        await asyncio.sleep(0.01)


def noise(seed):
    """A kilobyte that compresses poorly."""
    return hashlib.shake_128(str(seed).encode()).hexdigest(500)


class Script(BaseChatModel):
    chunks: list
    gate: str = ""

    @property
    def _llm_type(self):
        return "script"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        raise AssertionError("It was meant to be streamed")

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        for chunk in self.chunks:
            yield ChatGenerationChunk(message=AIMessageChunk(**chunk))
            await asyncio.sleep(0.001)
        await opened(self.gate)


def words(prefix, count):
    return [{"content": f"{prefix}{index} "} for index in range(count)]


def speaks(chunks, gated=False):
    async def node(state):
        model = Script(chunks=chunks, gate=state["gate"] if gated else "")
        pieces = [piece async for piece in model.astream("go")]
        whole = sum(pieces[1:], pieces[0])
        return {"messages": [AIMessage(whole.content, id=whole.id, tool_calls=whole.tool_calls)]}

    return node


def call(index, **fields):
    return {"content": "", "tool_call_chunks": [{"index": index, "id": None, "name": None, **fields}]}


@tool
async def double(n: int) -> int:
    """Double a number."""
    return 2 * n


async def note(state):
    write = get_stream_writer()
    write({"name": "progress", "payload": 10**30})
    write("line\nbreak \ud83e")
    return {"log": [noise(len(state["log"]))]}


_hidden = {"graph": build(None, first=note, second=note)}


async def calls_a_graph(state):
    """No route leads from the root to this subgraph."""
    return {"n": len((await _hidden["graph"].ainvoke({"log": [noise("own")]}))["log"])}


_planner = [
    {"content": [{"type": "reasoning", "reasoning": "Two ", "index": 0}]},
    {"content": [{"type": "reasoning", "reasoning": "calls.", "index": 0}]},
    {"content": [{"type": "text", "text": "On it", "index": 1}]},
    call(2, id="one", name="double", args='{"n"'),
    call(3, id="two", name="double", args='{"n"'),
    call(2, args=": 1}"),
    call(3, args=": 2}"),
    {"content": "", "usage_metadata": {"input_tokens": 3, "output_tokens": 4, "total_tokens": 7}},
]
everything = build(
    [
        (START, "left"),
        (START, "right"),
        (["left", "right"], "plan"),
        ("plan", "tools"),
        ("tools", "child"),
        ("child", "caller"),
    ],
    left=speaks(words("l", 6)),
    right=speaks(words("r", 6)),
    plan=speaks(_planner),
    tools=ToolNode([double]),
    child=build(None, **{"two\nlines": build(None, note=note), "say": speaks(words("c", 2))}),
    caller=calls_a_graph,
)


async def _drip(state):
    write = get_stream_writer()
    for index in range(2 * state["n"]):
        if index == state["n"]:
            await opened(state.get("gate"))
        write({"i": index, "pad": "x" * state.get("size", 0)})
    return {"log": ["dripped"]}


drip = build(None, drip=_drip)
stalls = build(None, note=note, done=speaks(words("a", 2)), stuck=speaks(words("w", 40), gated=True))


async def _ask(state):
    return {"log": [interrupt("sure?")]}


async def _leak(state, config: RunnableConfig):
    raise ValueError(f"refused {config['configurable'].get('openai_api_key')}")


asks = build(None, outer=build(None, inner=build(None, ask=_ask)))
fails = build(None, say=speaks(words("s", 2)), fine=build(None, note=note), broken=build(None, leak=_leak))


class Pages(BaseModel):
    log: Annotated[list, operator.add] = []
    n: int = 0


def _grows():
    async def write(state):
        return {"log": [noise(state.n)], "n": state.n - 1}

    builder = StateGraph(Pages).add_node("write", write).add_edge(START, "write")
    return builder.add_conditional_edges("write", lambda state: "write" if state.n else END).compile()


grows = _grows()


class Desk(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    pages: Annotated[list, DeltaChannel(lambda pages, batches: [*pages, *(page for b in batches for page in b)])]
    files: dict
    story: str


async def _reply(state):
    return {"messages": [AIMessage(noise(len(state["messages"])))]}


async def _rewrite(state):
    """Gives back whole values, of which one was changed in place."""
    turn = len(state["messages"])
    state["messages"][turn // 2].additional_kwargs["seen"] = turn
    files = {**state.get("files", {}), f"{turn}.txt": noise(-turn)}
    return {"messages": state["messages"], "files": files, "story": state.get("story", "") + noise(turn / 3)}


async def _file(given):
    return {"pages": [noise(f"page {len(given['messages'])}")]}


chats = build(None, reply=_reply)
_desk = StateGraph(Desk).add_node("child", build(None, reply=_reply)).add_node("rewrite", _rewrite)
_desk.add_node("file", _file).add_edge(START, "child").add_edge("child", "rewrite")
retells = _desk.add_conditional_edges(
    "rewrite", lambda state: [Send("file", {"messages": state["messages"]})]
).compile()


class Account(BaseModel):
    password: str = Field("hunter2", exclude=True)
    card: str = "4111111111111111"

    @field_serializer("card")
    def mask(self, card):
        return f"*{card[-2:]}"


@task
async def look_up(_):
    return Account()


@entrypoint()
async def signs_in(story):
    await look_up(story)
    return Account()


class Vault(TypedDict, total=False):
    story: str
    words: set
    session: Annotated[list, UntrackedValue(list)]


async def _connect(state):
    return {"session": [state["story"], Account(), SecretStr("hunter2")], "words": {*map(noise, range(40))}}


async def _add_words(state):
    return {"words": state["words"] | {*map(str, range(40))}}


connects = build(None, Vault, connect=_connect, add=_add_words)


def _page(text):
    async def node(state):
        return {"pages": [text]}

    return node


_binder = StateGraph(Desk).add_node("bind", build(None, Desk, checkpointer=True, a=_page("a"), b=_page("b")))
binds = _binder.add_conditional_edges(START, lambda _: [Send("bind", {"pages": [n]}) for n in range(3)]).compile()
forgets = build(None, first=note, unsaved=build(None, checkpointer=False, say=speaks(words("f", 2))))
