"""Assistants, versions, graph introspection, and how config reaches a graph."""

import pytest
from langgraph_sdk.errors import ConflictError, NotFoundError

from tests.api.support import EMPTY, new_id


def default_assistant(client, graph):
    [found] = client.assistants.search(graph_id=graph, metadata={"created_by": "system"})
    return found["assistant_id"]


def test_create_get_delete(client, tag):
    config = {"configurable": {"color": "red"}}
    made = client.assistants.create("steps", config, name=tag, description="d", metadata={"k": 1})
    got = client.assistants.get(made["assistant_id"])
    assert (got["graph_id"], got["name"], got["description"], got["version"]) == ("steps", tag, "d", 1)
    assert (got["config"], got["metadata"]["k"]) == (config, 1)
    client.assistants.delete(made["assistant_id"])
    with pytest.raises(NotFoundError):
        client.assistants.get(made["assistant_id"])


def test_id_conflict_and_do_nothing(client, tag):
    same = {"assistant_id": new_id(), "config": {"configurable": {"size": tag}}}
    client.assistants.create("steps", name="first", **same)
    with pytest.raises(ConflictError):
        client.assistants.create("steps", **same)
    assert client.assistants.create("steps", name="second", if_exists="do_nothing", **same)["name"] == "first"


def test_update_makes_a_version_and_set_latest_goes_back(client, tag):
    one, two = {"configurable": {"color": tag}}, {"configurable": {"size": tag}}
    assistant = client.assistants.create("steps", one, metadata={"a": 1})["assistant_id"]
    updated = client.assistants.update(assistant, config=two, metadata={"b": 2})
    assert (updated["version"], updated["config"]) == (2, two)
    assert (updated["metadata"]["a"], updated["metadata"]["b"]) == (1, 2)
    assert [v["version"] for v in client.assistants.get_versions(assistant)] == [2, 1]
    restored = client.assistants.set_latest(assistant, 1)
    assert (restored["version"], restored["config"]) == (1, one)


@pytest.mark.parametrize("by", ["graph_id", "assistant_id"])
def test_graph_drawing(client, by):
    graph = client.assistants.get_graph("loop" if by == "graph_id" else default_assistant(client, "loop"))
    assert {n["id"] for n in graph["nodes"]} == {"__start__", "tick", "__end__"}
    assert {(e["source"], e["target"], e.get("conditional", False)) for e in graph["edges"]} == {
        ("__start__", "tick", False),
        ("tick", "tick", True),
        ("tick", "__end__", True),
    }


def test_subgraphs_and_xray(client):
    assistant = default_assistant(client, "nested")
    subgraphs = client.assistants.get_subgraphs(assistant)
    assert list(subgraphs) == ["child"]
    assert list(subgraphs["child"]["state_schema"]["properties"]) == ["text"]
    assert "child:inner" in {n["id"] for n in client.assistants.get_graph(assistant, xray=True)["nodes"]}


def test_schemas(client):
    schemas = client.assistants.get_schemas(default_assistant(client, "echo_context"))
    assert schemas["graph_id"] == "echo_context"
    for name in ("input_schema", "output_schema", "state_schema"):
        assert list(schemas[name]["properties"]) == ["seen"]
    assert schemas["context_schema"]["properties"]["tone"]["type"] == "string"


def test_run_config_overrides_assistant_config(client, thread, tag):
    base = {"configurable": {"color": tag, "size": "S"}}
    assistant = client.assistants.create("echo_config", base)["assistant_id"]
    seen = client.runs.wait(thread, assistant, input={"seen": {}}, config={"configurable": {"size": "L"}})["seen"]
    assert (seen["color"], seen["size"]) == (tag, "L")


def test_context_from_assistant_and_from_run(client, tag):
    assistant = client.assistants.create("echo_context", context={"tone": tag})["assistant_id"]
    assert client.runs.wait(None, assistant, input={"seen": {}})["seen"] == {"tone": tag}
    assert client.runs.wait(None, assistant, input={"seen": {}}, context={"tone": "run"})["seen"] == {"tone": "run"}


def test_graph_factory_sees_the_run_config(client):
    config = {"configurable": {"word": "built"}}
    assert client.runs.wait(None, "factory", input=EMPTY, config=config) == {"log": ["built"]}
