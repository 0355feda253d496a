"""Graphs for the tests of the server's own promises."""

import asyncio
import operator
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

from stepwell.config import get_stream_writer
from stepwell.graph import END, START, StateGraph
from stepwell.managed import RemainingSteps
from stepwell.types import Send, interrupt


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    value: Any
    left: RemainingSteps


def line(schema=State, **nodes):
    return StateGraph(schema).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def say(word):
    return lambda state: {"log": [word]}


async def count(state):
    seen = state.get("value", 0)
    await asyncio.sleep(0.002)
    return {"value": seen + 1}


async def quote(state):
    answer = interrupt("send quote?")
    await asyncio.sleep(state.get("value", 0))
    return {"log": [["quote", answer]]}


def refuse(state):
    raise ValueError(state["value"])


def use_secret(state, config, runtime):
    secret = config["configurable"].get("openai_api_key", "")
    get_stream_writer()("working")
    if state.get("value") == "fail":
        raise PermissionError(f"the provider refused {secret}")
    if state.get("value") == "pause":
        interrupt("go on?")
    return {"log": [len(secret), len((runtime.context or {}).get("db_password", ""))]}


def whoami(state, config):
    seen = config["configurable"]
    user = seen.get("langgraph_auth_user")
    return {"value": {"user": user and user.identity, **{key: seen.get(key) for key in ("user_id", "thread_id")}}}


def meddle(state, config):
    config["configurable"]["seen"].append("mine")
    return {"value": config["configurable"]["seen"]}


class Public(TypedDict):
    log: Annotated[list, operator.add]


@dataclass
class Parcel:
    grams: int


counter = line(count=count).compile()
echo = line(echo=lambda state: {"log": [state["value"]]}).compile()
fails = line(first=say("first"), refuse=refuse).compile()
two_questions = line(quote=quote, charge=lambda state: {"log": [["charge", interrupt("charge card?")]]}).compile()
five = line(**{name: say(name) for name in "abcde"}).compile()
budget = line(look=lambda state: {"value": state["left"] + 1}).compile()
bound = budget.with_config(recursion_limit=80)
nested = line(inner=line(look=lambda state: {"value": state["left"] + 1}).compile()).compile()
endless = line(spin=lambda state: {}).add_edge("spin", "spin").compile()
secret = line(use_secret=use_secret).compile()
identity = line(whoami=whoami).compile()
meddler = line(meddle=meddle).compile()
parcel = line(weigh=lambda state: {"value": Parcel(5)}, ask=lambda state: {"log": [interrupt("send?")]}).compile()

_private = StateGraph(State, output_schema=Public).add_node("a", lambda state: {"value": "private", "log": ["a"]})
narrow = _private.add_edge(START, "a").compile()

_both = StateGraph(State)
for _name in ("left", "right"):
    _both.add_node(_name, lambda state, name=_name: {"log": [[name, interrupt(name)]]}).add_edge(START, _name)
parallel = _both.compile()

_fan = StateGraph(State).add_node("one", lambda n: {"log": [n]}).add_edge("one", END)
fan = _fan.add_conditional_edges(START, lambda state: [Send("one", n) for n in range(state["value"])]).compile()
