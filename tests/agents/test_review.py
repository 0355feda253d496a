"""A person's review of tool calls."""

from typing import Annotated

import pytest
from langchain_core.tools import InjectedToolArg, tool

from stepwell.agents import create_agent
from stepwell.agents.middleware import (
    HumanInTheLoopMiddleware,
    ToolCallLimitMiddleware,
    ToolErrorMiddleware,
    ToolRetryMiddleware,
)
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.types import Command
from tests.agents.support import T, ask, call, halve, model, said, statuses, wants


def gated(*tool_calls, rule=True, **options):
    review = HumanInTheLoopMiddleware({"halve": rule}, **options)
    return create_agent(model(wants(*tool_calls), "ok"), [halve], middleware=[review], checkpointer=InMemorySaver())


@pytest.mark.parametrize(
    "decision, status, ending",
    [
        ({"type": "approve"}, "success", "5"),
        ({"type": "edit", "edited_action": {"name": "halve", "args": {"n": 64}}}, "success", "32"),
        ({"type": "reject", "message": "not today"}, "error", "not today"),
        ({"type": "respond", "message": "it is five"}, "success", "it is five"),
    ],
)
def test_review_decisions(invoke, decision, status, ending):
    agent = gated(call("halve", n=10))
    request = invoke(agent, ask(), T)["__interrupt__"][0].value
    assert [(a["name"], a["args"]) for a in request["action_requests"]] == [("halve", {"n": 10})]
    assert request["review_configs"] == [
        {"action_name": "halve", "allowed_decisions": ["approve", "edit", "reject", "respond"]}
    ]
    assert agent.get_state(T).next == ("HumanInTheLoopMiddleware.after_model",)
    _, proposal, result, last = invoke(agent, Command(resume={"decisions": [decision]}), T)["messages"]
    assert (result.status, result.content.endswith(ending), last.content) == (status, True, "ok")
    assert proposal.tool_calls[0]["args"] == {"n": 10}


@pytest.mark.parametrize("decisions", [[], [{"type": "reject"}]])
def test_review_refuses_a_wrong_count_or_a_disallowed_decision(invoke, decisions):
    agent = gated(call("halve", n=2), rule={"allowed_decisions": ["approve"]})
    invoke(agent, ask(), T)
    with pytest.raises(ValueError):
        invoke(agent, Command(resume={"decisions": decisions}), T)


def test_per_call_review_raises_one_interrupt_each(invoke):
    agent = gated(call("halve", n=2), call("halve", "c2", n=6), interrupt_mode="per_call")
    pending = invoke(agent, ask(), T)["__interrupt__"]
    assert len(pending) == 2
    assert said(invoke(agent, Command(resume={i.id: {"type": "approve"} for i in pending}), T)) == ["1", "3", "ok"]


@pytest.mark.parametrize("mode", ["batched", "per_call"])
@pytest.mark.parametrize(
    "wrong",
    [
        None,
        "yes",
        {},
        {"type": "reject"},
        {"type": "edit"},
        {"type": "edit", "edited_action": {"name": "halve", "args": 4}},
    ],
)
def test_a_wrong_decision_leaves_the_question_open(invoke, mode, wrong):
    def answer(decision):
        return Command(resume={"decisions": [decision]} if mode == "batched" else decision)

    agent = gated(call("halve", n=2), rule={"allowed_decisions": ["approve", "edit"]}, interrupt_mode=mode)
    (question,) = invoke(agent, ask(), T)["__interrupt__"]
    with pytest.raises(ValueError):
        invoke(agent, answer(wrong), T)
    assert [i.id for i in agent.get_state(T).interrupts] == [question.id]
    assert said(invoke(agent, answer({"type": "approve"}), T)) == ["1", "ok"]


def test_a_per_call_edit_must_fit_the_tool(invoke):
    def edit(name, n):
        return Command(resume={"type": "edit", "edited_action": {"name": name, "args": {"n": n}}})

    agent = gated(call("halve", n=2), interrupt_mode="per_call", edit_notice=None)
    assert "halve" in invoke(agent, ask(), T)["__interrupt__"][0].response_schema["$defs"]
    for wrong in (edit("halve", "many"), edit("other", 8)):
        with pytest.raises(ValueError):
            invoke(agent, wrong, T)
    assert said(invoke(agent, edit("halve", 8), T)) == ["4", "ok"]


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_when_and_description_choose_what_is_asked(invoke, mode):
    rule = {
        "allowed_decisions": ["approve"],
        "when": lambda request: request.tool_call["args"]["n"] > 10,
        "description": lambda call, state, runtime: f"Halve {call['args']['n']}?",
    }
    agent = gated(call("halve", n=2), call("halve", "c2", n=20), rule=rule, interrupt_mode=mode)
    (question,) = invoke(agent, ask(), T)["__interrupt__"]
    assert [a["description"] for a in question.value.get("action_requests", [question.value])] == ["Halve 20?"]


def test_an_edit_may_change_the_tool_and_does_not_outlive_its_call(invoke, saver):
    @tool
    def double(n: int) -> int:
        """Double a number."""
        return 2 * n

    llm = model(wants(call("halve", n=10)), wants(call("halve", n=6)), "ok")
    review = HumanInTheLoopMiddleware({"halve": True}, edit_notice=None)
    agent = create_agent(llm, [halve, double], middleware=[review], checkpointer=saver)
    invoke(agent, ask(), T)
    invoke(
        agent,
        Command(resume={"decisions": [{"type": "edit", "edited_action": {"name": "double", "args": {"n": 4}}}]}),
        T,
    )
    assert said(invoke(agent, Command(resume={"decisions": [{"type": "approve"}]}), T)) == ["8", "3", "ok"]


def test_a_new_message_instead_of_a_decision_runs_nothing(invoke):
    agent = gated(call("halve", n=2))
    invoke(agent, ask(), T)
    assert said(invoke(agent, ask(), T)) == ["go", "ok"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_call_that_is_both_rejected_and_over_its_limit_is_answered_once(invoke, order):
    middleware = [ToolCallLimitMiddleware(thread_limit=1), HumanInTheLoopMiddleware({"halve": True})][::order]
    llm = model(wants(call("halve", n=2), call("halve", "c2", n=4)), "ok")
    agent = create_agent(llm, [halve], middleware=middleware, checkpointer=InMemorySaver())
    actions = invoke(agent, ask(), T)["__interrupt__"][0].value["action_requests"]
    out = invoke(agent, Command(resume={"decisions": [{"type": "reject"} for _ in actions]}), T)
    assert statuses(out) == ["error", "error"]


@pytest.mark.parametrize("outer", [ToolRetryMiddleware(initial_delay=0), ToolErrorMiddleware(lambda e, r: "caught")])
def test_a_wrong_decision_is_not_mistaken_for_a_tool_failure(invoke, outer):
    middleware = [outer, HumanInTheLoopMiddleware({"halve": True}, interrupt_mode="per_call")]
    llm = model(wants(call("halve", n=2)), "ok")
    agent = create_agent(llm, [halve], middleware=middleware, checkpointer=InMemorySaver())
    (question,) = invoke(agent, ask(), T)["__interrupt__"]
    with pytest.raises(ValueError):
        invoke(agent, Command(resume={"type": "maybe"}), T)
    assert said(invoke(agent, Command(resume={question.id: {"type": "approve"}}), T)) == ["1", "ok"]


def test_an_edit_cannot_supply_a_hidden_argument(invoke):
    @tool
    def pay(amount: int, payer: Annotated[str, InjectedToolArg] = "guest") -> str:
        """Pay."""
        return f"{payer} paid {amount}"

    review = HumanInTheLoopMiddleware({"pay": True}, edit_notice=None)
    agent = create_agent(
        model(wants(call("pay", amount=9)), "ok"), [pay], middleware=[review], checkpointer=InMemorySaver()
    )
    invoke(agent, ask(), T)
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 5, "payer": "ada"}}}
    assert said(invoke(agent, Command(resume={"decisions": [edit]}), T)) == ["guest paid 5", "ok"]


def test_a_call_edited_at_a_breakpoint_runs_as_edited(invoke):
    llm = model(wants(call("halve", n=2)), "ok")
    agent = create_agent(llm, [halve], checkpointer=InMemorySaver(), interrupt_before=["tools"])
    proposal = invoke(agent, ask(), T)["messages"][-1]
    agent.update_state(T, {"messages": [wants(call("halve", n=8)).model_copy(update={"id": proposal.id})]})
    assert said(invoke(agent, None, T)) == ["4", "ok"]
