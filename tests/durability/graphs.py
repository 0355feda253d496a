"""Graphs that can be held at a chosen step, on both engines. They note what they do in the folder named by OUTSIDE."""

import asyncio
import importlib
import operator
import os
import random
import time
from pathlib import Path
from typing import Annotated, TypedDict

OUTSIDE = Path(os.environ["OUTSIDE"])


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    tag: str
    at: int
    steps: int
    pause: float
    hold: int
    """The step that waits until the test opens its gate."""
    then: str
    """What that step does next."""


def note(state, what):
    with (OUTSIDE / f"{state['tag']}.notes").open("a") as notes:
        notes.write(f"{what} {os.getpid()}\n")


async def gate(state):
    while not (OUTSIDE / f"{state['tag']}.open").exists():
        await asyncio.sleep(0.05)


def build(package):
    graph, config, types = (importlib.import_module(f"{package}.{name}") for name in ("graph", "config", "types"))

    def chain(*nodes):
        builder = graph.StateGraph(State).add_sequence(nodes)
        return builder.add_edge(graph.START, next(iter(builder.nodes))).compile()

    async def step(state):
        at = state["at"]
        note(state, at)
        config.get_stream_writer()({"at": at})
        if at == state.get("hold"):
            await gate(state)
            await misbehave(state.get("then"))
        await asyncio.sleep(state.get("pause", 0))
        return {"log": [f"{state['tag']}:{at}"], "at": at + 1}

    async def misbehave(how):
        if how == "die":
            os._exit(9)
        elif how == "block":
            time.sleep(3)
        elif how == "store":
            await config.get_store().aput(("notes",), "key", {"written": True})
        elif how == "ignore cancel":
            try:
                await asyncio.sleep(60)
            except asyncio.CancelledError:
                return

    def slow(state):
        note(state, "slow")
        time.sleep(state["pause"])
        return {"log": ["slept"]}

    async def work(state):
        note(state, "work")
        if "hold" in state:
            await gate(state)
        await asyncio.sleep(state.get("pause", 0))

    async def quote(state):
        return {"log": [f"quote:{types.interrupt('send quote?')}"]}

    async def charge(state):
        return {"log": [f"charge:{types.interrupt('charge card?')}"]}

    async def both(state):
        first = await quote(state)
        await work(state)
        return {"log": first["log"] + (await charge(state))["log"]}

    async def flood(state):
        write, noise = config.get_stream_writer(), random.Random(0)
        for at in range(state["steps"]):
            write({"at": at, "noise": noise.randbytes(10_000).hex()})
        return {"log": ["flooded"]}

    steps = graph.StateGraph(State).add_node(step).add_edge(graph.START, "step")
    steps.add_conditional_edges("step", lambda state: "step" if state["at"] < state["steps"] else graph.END)
    asking = [("inner", chain(quote, work, charge))]
    return steps.compile(), chain(slow), chain(quote, work, charge), chain(both), chain(*asking), chain(flood)


steps, slow, approval, one_node, nested, flood = build("stepwell")
