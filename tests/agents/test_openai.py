"""Agents on the real `langchain-openai` client."""

import asyncio
import runpy

import httpx
import pytest
from langchain_openai import ChatOpenAI

from stepwell.agents import create_agent
from stepwell.agents.structured_output import ProviderStrategy, ToolStrategy
from stepwell.checkpoint.memory import InMemorySaver
from tests.agents.openai_server import openai_server
from tests.agents.support import Reading, T, ask, halve, said, statuses


@pytest.fixture
def provider():
    with openai_server() as server:
        yield server


@pytest.fixture
def llm(provider):
    # The client that langchain-openai shares by default would outlive each test's event loop.
    client = httpx.AsyncClient()
    return ChatOpenAI(model="local", base_url=provider.url, api_key="unused", max_retries=0, http_async_client=client)


@pytest.mark.parametrize("api", ["sync", "async"])
def test_tokens_and_tool_calls_stream(provider, llm, api):
    provider.replies += [("halve", '{"n": 84}'), "It is forty-two."]
    agent = create_agent(llm, [halve], system_prompt="be brief")

    async def collect():
        return [part async for part in agent.astream(ask(), stream_mode="messages")]

    parts = list(agent.stream(ask(), stream_mode="messages")) if api == "sync" else asyncio.run(collect())
    assert [(about["langgraph_node"], m.content) for m, about in parts if m.content] == [
        ("tools", "42"), ("model", "It i"), ("model", "s fo"), ("model", "rty-"), ("model", "two."),
    ]  # fmt: skip
    first, second = provider.requests
    assert (first["stream"], first["tools"][0]["function"]["name"]) == (True, "halve")
    assert [m["role"] for m in second["messages"]] == ["system", "user", "assistant", "tool"]


@pytest.mark.parametrize(
    "strategy, replies",
    [
        (ToolStrategy, [("Reading", '{"metres": "deep"}'), ("Reading", '{"metres": 7}')]),
        (ProviderStrategy, ['{"metres": "deep"}', '{"metres": 7}']),
    ],
)
def test_structured_output_beside_tools(provider, llm, invoke, strategy, replies):
    provider.replies += [("halve", '{"n": 14}'), *replies]
    out = invoke(create_agent(llm, [halve], response_format=strategy(Reading)), ask())
    assert out["structured_response"] == Reading(metres=7)
    request = provider.requests[0]
    if strategy is ToolStrategy:
        assert request["tool_choice"] == "required"
    else:
        assert request["response_format"]["json_schema"]["name"] == "Reading"


def test_provider_output_with_no_tools(provider, llm):
    provider.replies.append('{"metres": 7}')
    out = create_agent(llm, response_format=ProviderStrategy(Reading)).invoke(ask())
    assert out["structured_response"] == Reading(metres=7)


def test_malformed_and_abandoned_calls_are_answered_on_the_wire(provider, llm):
    provider.replies += [("halve", "{n: oops"), ("halve", '{"n": 3}'), "sorry"]
    agent = create_agent(llm, [halve], checkpointer=InMemorySaver())
    with pytest.raises(ArithmeticError):
        agent.invoke(ask(), T)
    out = agent.invoke(ask(), T)
    assert (statuses(out), said(out)[-1]) == (["error"], "sorry")
    sent = provider.requests[-1]["messages"]
    assert [m.get("tool_call_id", m["role"]) for m in sent] == [
        "user",
        "assistant",
        "call-1",
        "assistant",
        "call-2",
        "user",
    ]


def test_the_example_uses_a_provider_when_one_is_named(provider, monkeypatch, pytestconfig):
    pytest.importorskip("langchain")
    for name, value in {
        "AGENT_MODEL": "openai:local",
        "OPENAI_API_BASE": provider.url,
        "OPENAI_API_KEY": "unused",
    }.items():
        monkeypatch.setenv(name, value)
    provider.replies += [("look_up_order", '{"order": "B-42"}'), "Friday."]
    graph = runpy.run_path(str(pytestconfig.rootpath / "examples/agent.py"))["graph"]
    assert said(graph.invoke(ask())) == ["Order B-42 is 30 metres of rope, due on Friday.", "Friday."]
