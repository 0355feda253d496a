"""RemoteGraph is an official client: these imports must stay on the real `langgraph`."""

from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.pregel.remote import RemoteException, RemoteGraph

from tests.api.support import EMPTY, new_id, user


@pytest.fixture
def remote(client):
    return lambda graph: RemoteGraph(graph, sync_client=client)


@pytest.fixture
def config():
    return {"configurable": {"thread_id": new_id()}}


def test_invoke_without_a_thread(remote):
    assert remote("steps").invoke(EMPTY) == {"log": ["a", "b"]}


def test_stream_messages(remote):
    chunks = remote("chat").stream(user("hi"), stream_mode="messages")
    assert "".join(chunk["content"] for chunk, _ in chunks) == "Hello big world"


def test_state_history_and_update(remote, config):
    graph = remote("steps")
    graph.invoke(EMPTY, config)
    assert [s.next for s in graph.get_state_history(config)] == [(), ("b",), ("a",), ("__start__",)]
    written = graph.update_state(config, {"log": ["x"]}, as_node="b")
    assert graph.get_state(written).values == graph.get_state(config).values == {"log": ["a", "b", "x"]}


def test_error(remote):
    with pytest.raises(RemoteException, match="boom"):
        remote("fail").invoke(EMPTY)


def test_drawing(remote):
    assert set(remote("steps").get_graph().nodes) == {"__start__", "a", "b", "__end__"}


def test_as_a_node_of_a_local_graph(remote, config):
    class Text(TypedDict):
        text: str

    builder = StateGraph(Text).add_node("far", remote("nested")).add_edge(START, "far")
    assert builder.compile(checkpointer=InMemorySaver()).invoke({"text": ">"}, config) == {"text": ">oi"}
