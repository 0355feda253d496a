"""Finishing with a value that fits a schema."""

from dataclasses import dataclass
from typing import TypedDict

import pytest
from pydantic import BaseModel

from stepwell.agents import create_agent
from stepwell.agents.middleware import ModelCallLimitMiddleware
from stepwell.agents.structured_output import (
    MultipleStructuredOutputsError,
    ProviderStrategy,
    StructuredOutputValidationError,
    ToolStrategy,
)
from stepwell.checkpoint.memory import InMemorySaver
from tests.agents.support import Reading, T, ask, call, halve, model, said, wants


def test_tool_strategy_forces_a_call_and_retries_bad_arguments(invoke):
    llm = model(wants(call("Reading", metres="deep")), wants(call("Reading", "c2", metres=7)))
    agent = create_agent(llm, response_format=ToolStrategy(Reading, tool_message_content="logged"))
    out = invoke(agent, ask())
    assert [m.type for m in out["messages"]] == ["human", "ai", "tool", "ai", "tool"]
    assert (out["structured_response"], out["messages"][-1].content) == (Reading(metres=7), "logged")
    assert llm.bindings[0][1]["tool_choice"] == "any"
    assert list(agent.get_output_jsonschema()["properties"]) == ["messages", "structured_response"]


def test_tool_strategy_errors_when_handling_is_off(invoke):
    strict = ToolStrategy(Reading, handle_errors=False)
    with pytest.raises(StructuredOutputValidationError):
        invoke(create_agent(model(wants(call("Reading", metres="deep"))), response_format=strict), ask())
    two = wants(call("Reading", metres=1), call("Reading", "c2", metres=2))
    with pytest.raises(MultipleStructuredOutputsError):
        invoke(create_agent(model(two), response_format=strict), ask())


def test_a_later_turn_does_not_return_a_stale_structured_response(invoke):
    schema = {"title": "Reading", "type": "object", "properties": {"metres": {"type": "integer"}}}
    llm = model(wants(call("Reading", metres=1)), "just text")
    agent = create_agent(llm, [halve], response_format=schema, checkpointer=InMemorySaver())
    assert [invoke(agent, ask(), T)["structured_response"] for _ in range(2)] == [{"metres": 1}, None]


def test_structured_response_is_returned_but_not_accepted_as_input():
    class Depth(BaseModel):
        metres: int

    agent = create_agent(model(wants(call("Depth", metres=19))), response_format=Depth)
    assert agent.invoke({"messages": ["measure"]})["structured_response"] == Depth(metres=19)
    assert list(agent.get_input_jsonschema()["properties"]) == ["messages"]
    assert "structured_response" not in create_agent(model("hi")).invoke({"messages": ["x"]})


@dataclass
class Sounding:
    metres: int


class Mark(TypedDict):
    metres: int


JSON_SCHEMA = {"title": "Level", "type": "object", "properties": {"metres": {"type": "integer"}}}
SCHEMAS = [
    (Reading, "Reading", Reading(metres=7)),
    (Sounding, "Sounding", Sounding(7)),
    (Mark, "Mark", {"metres": 7}),
    (JSON_SCHEMA, "Level", {"metres": 7}),
]


@pytest.mark.parametrize("schema, name, value", SCHEMAS)
def test_every_kind_of_schema_is_validated_and_retried_both_ways(invoke, schema, name, value):
    by_tool = model(wants(call(name, metres="deep")), wants(call(name, "c2", metres=7)))
    by_provider = model('{"metres": "deep"}', '{"metres": 7}', profile={"structured_output": True})
    for llm in (by_tool, by_provider):
        assert invoke(create_agent(llm, response_format=schema), ask())["structured_response"] == value
        assert "metres" in llm.prompts[1][-1][1]
    assert by_provider.bindings[0][1]["response_format"]["json_schema"]["name"] == name


def test_a_provider_gets_only_one_more_chance(invoke):
    llm = model("no", "still no", '{"metres": 7}')
    with pytest.raises(StructuredOutputValidationError):
        invoke(create_agent(llm, response_format=ProviderStrategy(Reading)), ask())
    assert len(llm.prompts) == 2


def test_a_union_offers_a_tool_for_each_member():
    llm = model(wants(call("Sounding", metres=7)), profile={"structured_output": True})
    assert create_agent(llm, response_format=Reading | Sounding).invoke(ask())["structured_response"] == Sounding(7)
    assert [t["name"] for t in llm.bindings[0][0]] == ["Reading", "Sounding"]


def test_a_turn_that_skips_the_model_returns_no_stale_value(invoke):
    limit = ModelCallLimitMiddleware(thread_limit=1)
    llm = model(wants(call("Reading", metres=1)))
    agent = create_agent(llm, response_format=Reading, middleware=[limit], checkpointer=InMemorySaver())
    assert [invoke(agent, ask(), T)["structured_response"] for _ in range(2)] == [Reading(metres=1), None]


def test_invalid_answers_stop_when_the_steps_do(invoke):
    llm = model(*(wants(call("Reading", f"c{n}", metres="deep")) for n in range(9)))
    out = invoke(create_agent(llm, response_format=Reading), ask(), {"recursion_limit": 5})
    assert out["structured_response"] is None and "ran out of steps" in said(out)[-1]
