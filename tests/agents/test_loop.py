"""The agent's loop: what runs, when it ends, and how it recovers."""

import asyncio
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool

from stepwell.agents import AgentState, create_agent
from stepwell.agents.middleware import HumanInTheLoopMiddleware, after_agent, after_model, before_model, wrap_tool_call
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.prebuilt import ToolRuntime
from stepwell.types import Command
from tests.agents.support import T, ask, call, halve, model, said, statuses, unanswered, wants


def test_loop_prompt_and_name(invoke):
    llm = model(wants(call("halve", n=8)), "four")
    out = invoke(create_agent(llm, [halve], system_prompt="be brief", name="calc"), ask())
    assert [(m.type, m.name) for m in out["messages"]] == [
        ("human", None),
        ("ai", "calc"),
        ("tool", "halve"),
        ("ai", "calc"),
    ]
    assert llm.prompts[1] == [("system", "be brief"), ("human", "go"), ("ai", ""), ("tool", "4")]


def test_each_tool_call_is_its_own_task_and_results_keep_call_order():
    def agent():
        return create_agent(model(wants(call("halve", "z", n=2), call("halve", "a", n=40)), "ok"), [halve])

    assert [node for chunk in agent().stream(ask()) for node in chunk] == ["model", "tools", "tools", "model"]
    assert said(agent().invoke(ask())) == ["1", "20", "ok"]
    assert agent().config["recursion_limit"] == 9999


def test_model_mistakes_become_error_messages(invoke):
    out = invoke(create_agent(model(wants(call("ghost", "g"), call("halve", "h", n="two")), "ok"), [halve]), ask())
    assert [(m.tool_call_id, m.status) for m in out["messages"][2:4]] == [("g", "error"), ("h", "error")]
    assert "halve" in out["messages"][2].content and out["messages"][-1].content == "ok"


def test_return_direct_ends_only_when_every_call_is_direct(invoke):
    @tool(return_direct=True)
    def finish() -> str:
        """Stop."""
        return "fin"

    tools = [finish, halve]
    assert said(invoke(create_agent(model(wants(call("finish"))), tools), ask())) == ["fin"]
    mixed = model(wants(call("finish"), call("halve", "c2", n=2)), "more")
    assert said(invoke(create_agent(mixed, tools), ask())) == ["fin", "1", "more"]


def test_tools_stream_mode():
    @tool
    def drip(runtime: ToolRuntime) -> str:
        """Report progress."""
        runtime.emit_output_delta("half")
        return "full"

    events = list(create_agent(model(wants(call("drip")), "ok"), [drip]).stream(ask(), stream_mode="tools"))
    assert [(e["event"], e["tool_call_id"]) for e in events] == [
        ("tool-started", "c1"), ("tool-output-delta", "c1"), ("tool-finished", "c1"),
    ]  # fmt: skip
    assert (events[0]["tool_name"], events[1]["delta"], events[2]["output"].content) == ("drip", "half", "full")


def test_agent_is_a_compiled_graph_with_three_state_keys():
    assert list(AgentState.__annotations__) == ["messages", "jump_to", "structured_response"]
    assert type(create_agent(model())).__name__ == "CompiledStateGraph"


def test_a_lone_direct_call_that_fails_goes_back_to_the_model(invoke):
    direct = halve.model_copy(update={"return_direct": True})
    llm = model(wants(call("halve", n="two")), wants(call("halve", "c2", n=2)))
    assert statuses(invoke(create_agent(llm, [direct]), ask())) == ["error", "success"]


def test_malformed_arguments_go_back_to_the_model(invoke):
    broken = AIMessage("", invalid_tool_calls=[{"name": "halve", "args": "{n:", "id": "c1", "error": None}])
    out = invoke(create_agent(model(broken, wants(call("halve", None, n=2)), "one"), [halve]), ask())
    assert (statuses(out), said(out)[-1]) == (["error", "success"], "one")


@pytest.mark.parametrize("hooks", [0, 1])
def test_an_agent_short_of_steps_ends_with_an_answer(invoke, hooks):
    middleware = [kind(lambda s, r: None, name=kind.hook) for kind in (before_model, after_model, after_agent) * hooks]
    for limit in range(1 + 3 * hooks, 14):
        llm = model(*(wants(call("halve", f"c{n}", n=2)) for n in range(limit)))
        out = invoke(create_agent(llm, [halve], middleware=middleware), ask(), {"recursion_limit": limit})
        assert "ran out of steps" in out["messages"][-1].content and not unanswered(out["messages"])
        assert len(llm.prompts) == 1 + (limit - 1 - 3 * hooks) // (2 + 2 * hooks)


def test_the_model_is_told_which_reply_is_its_last():
    llm = model(wants(call("halve", n=2)), "one, so far")
    out = create_agent(llm, [halve], system_prompt="be brief").invoke(ask(), {"recursion_limit": 4})
    assert said(out) == ["1", "one, so far"]
    assert [("last reply" in prompt[0][1], "be brief" in prompt[0][1]) for prompt in llm.prompts] == [
        (False, True),
        (True, True),
    ]


def test_a_thread_whose_tool_failed_takes_another_turn(invoke, saver):
    llm = model(wants(call("halve", n=3)), "hello")
    agent = create_agent(llm, [halve], checkpointer=saver)
    with pytest.raises(ArithmeticError):
        invoke(agent, ask(), T)
    assert said(invoke(agent, ask(), T)) == ["go", "hello"]
    assert [kind for kind, _ in llm.prompts[1]] == ["human", "ai", "tool", "human"]


@pytest.mark.parametrize("middleware", [[], [wrap_tool_call(lambda request, handler: handler(request), name="sync")]])
def test_a_run_cancelled_in_a_tool_stops_it_and_takes_another_turn(middleware):
    started, events = asyncio.Event(), []

    @tool
    async def dig() -> str:
        """Never finishes."""
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            events.append("stopped")

    agent = create_agent(model(wants(call("dig")), "hello"), [dig], middleware=middleware, checkpointer=InMemorySaver())

    async def main():
        run = asyncio.create_task(agent.ainvoke(ask(), T))
        await started.wait()
        run.cancel()
        await asyncio.wait([run])
        assert events == ["stopped"]
        return await agent.ainvoke(ask(), T)

    assert said(asyncio.run(main()))[-1] == "hello"


@given(st.lists(st.lists(st.booleans(), max_size=3), max_size=5))
def test_any_history_reaches_the_model_with_every_call_answered_once(turns):
    history = []
    for answered in turns:
        history += [HumanMessage("go"), wants(*(call("halve", f"c{n}") for n in range(len(answered))))]
        history += [ToolMessage("real", tool_call_id=f"c{n}") for n, done in enumerate(answered) if done]
    llm = model("ok")
    out = create_agent(llm).invoke({"messages": [*history, HumanMessage("next")]})
    results = [text for kind, text in llm.prompts[0] if kind == "tool"]
    assert (len(results), results.count("real")) == (sum(map(len, turns)), sum(map(sum, turns)))
    assert len(out["messages"]) == len(history) + 2


def test_a_provider_tool_is_bound_but_needs_no_tools_node():
    llm = model("ok")
    agent = create_agent(llm, [{"type": "web_search"}])
    agent.invoke(ask())
    assert (llm.bindings[0][0], "tools" in agent.get_graph().nodes) == ([{"type": "web_search"}], False)


def test_an_agent_used_as_a_tool_pauses_its_caller(invoke):
    review = HumanInTheLoopMiddleware({"halve": True})
    inner = create_agent(model(wants(call("halve", n=8)), "four"), [halve], middleware=[review])

    @tool
    def delegate() -> str:
        """Ask a colleague."""
        return inner.invoke(ask())["messages"][-1].content

    outer = create_agent(model(wants(call("delegate")), "done"), [delegate], checkpointer=InMemorySaver())
    assert len(invoke(outer, ask(), T)["__interrupt__"]) == 1
    assert said(invoke(outer, Command(resume={"decisions": [{"type": "approve"}]}), T)) == ["four", "done"]


def test_agents_work_without_langchain_or_langgraph():
    code = """
import sys
sys.modules.update(langchain=None, langgraph=None)
from stepwell.agents import create_agent, middleware
from tests.agents.support import *
print(said(create_agent(model(wants(call("halve", n=2)), "ok"), [halve]).invoke(ask())))
create_agent("openai:any")
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.strip() == "['1', 'ok']"
    assert "install `langchain` and the provider's package" in done.stderr


def test_tools_and_models_report_to_callbacks_inside_their_nodes():
    agent = create_agent(model(wants(call("halve", n=2)), "ok"), [halve], name="calc")

    async def main():
        return [e async for e in agent.astream_events(ask()) if e["event"] in ("on_tool_end", "on_chat_model_end")]

    assert [(e["metadata"]["langgraph_node"], e["metadata"]["lc_agent_name"]) for e in asyncio.run(main())] == [
        (node, "calc") for node in ("model", "tools", "model")
    ]
