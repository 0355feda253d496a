"""Graphs for scale_bench.py."""

import asyncio
import time
from typing import TypedDict

from stepwell.graph import START, StateGraph


class State(TypedDict, total=False):
    seconds: float
    started: float


async def stamp(state: State) -> State:
    return {"started": time.time()}


async def wait(state: State) -> State:
    await asyncio.sleep(state["seconds"])
    return {}


quick = StateGraph(State).add_node(stamp).add_edge(START, "stamp").compile()
waiting = StateGraph(State).add_node(wait).add_edge(START, "wait").compile()
