"""Small graphs from one line of text, and the two ways to run them."""

import asyncio
import operator
import re
from typing import Annotated, Any, TypedDict

from pydantic import BaseModel

from stepwell.checkpoint.memory import InMemorySaver
from stepwell.graph import END, START, StateGraph
from stepwell.types import interrupt

T = {"configurable": {"thread_id": "t"}}
QUICK = {"initial_interval": 0.001, "jitter": False}


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    x: Any


def wire(edges, schema=State, options=None, **bodies):
    """Build from text: "^>a a+b>c c>$" (^ is START, $ is END, + is a join).

    A node without a body appends its own name to `log`.
    """
    builder = StateGraph(schema)
    for name in dict.fromkeys([*re.findall(r"\w+", edges), *bodies]):
        body = bodies.get(name) or (lambda state, name=name: {"log": [name]})
        builder.add_node(name, body, **(options or {}).get(name, {}))
    for edge in edges.split():
        source, target = edge.replace("^", START).replace("$", END).split(">")
        builder.add_edge(source.split("+") if "+" in source else source, target)
    return builder


def saved(builder, saver=None, **options):
    return builder.compile(checkpointer=saver or InMemorySaver(), **options)


def history(graph):
    rows = [(s.metadata["source"], s.metadata["step"], s.next) for s in graph.get_state_history(T)]
    return rows[::-1]


def asks(question):
    return lambda state: {"log": [interrupt(question)]}


def questions(result):
    return [i.value for i in result["__interrupt__"]]


def fails(state):
    raise ValueError("cracked")


def shape(namespace):
    return tuple(re.sub(r":.+", ":*", part) for part in namespace)


class Sync:
    def invoke(self, graph, *args, **kwargs):
        return graph.invoke(*args, **kwargs)

    def stream(self, graph, *args, **kwargs):
        return list(graph.stream(*args, **kwargs))


class Async:
    def invoke(self, graph, *args, **kwargs):
        return asyncio.run(graph.ainvoke(*args, **kwargs))

    def stream(self, graph, *args, **kwargs):
        async def collect():
            return [chunk async for chunk in graph.astream(*args, **kwargs)]

        return asyncio.run(collect())


class Form(BaseModel):
    n: int = 1
    kept: int = 5
    maybe: int | None = None
    log: Annotated[list, operator.add] = []
