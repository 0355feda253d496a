import asyncio
import operator
from typing import Annotated, TypedDict

from stepwell.graph import START, StateGraph
from stepwell.types import interrupt


class State(TypedDict):
    log: Annotated[list, operator.add]


def single(node):
    return StateGraph(State).add_node("node", node).add_edge(START, "node").compile()


def _echo(state, config):
    """Reverses the key, so that a test can tell it arrived and still search replies for the key itself."""
    given = config["configurable"]
    seen = {"reversed": given.get("api_key", "")[::-1], "user": given.get("user_id"), "color": given.get("color")}
    return {"log": [seen]}


async def _hang(state):
    await asyncio.sleep(3600)


def _fail(state):
    raise ValueError("no luck")


echo, hang, fail = single(_echo), single(_hang), single(_fail)
ask = single(lambda state: {"log": [interrupt("sure?")]})


def factory(config):
    name = config["configurable"].get("node", "plain")
    return StateGraph(State).add_node(name, _echo).add_edge(START, name).compile()
