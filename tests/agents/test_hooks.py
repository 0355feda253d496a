"""Writing middleware."""

# ruff: noqa: RET503

import asyncio
import operator
import threading
from contextvars import ContextVar
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from stepwell.agents import AgentState, create_agent
from stepwell.agents.middleware import (
    AgentMiddleware,
    ExtendedModelResponse,
    ModelRetryMiddleware,
    after_agent,
    after_model,
    before_agent,
    before_model,
    dynamic_prompt,
    hook_config,
    wrap_model_call,
    wrap_tool_call,
)
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.types import Command
from tests.agents.support import T, ask, call, halve, model, said, wants


def test_hook_order():
    trace = []

    def hook(label):
        return lambda self, state, runtime: trace.append(f"{self.name}.{label}")

    def wrapper(label):
        def wrap(self, request, handler):
            trace.append(f"{self.name}({label}")
            result = handler(request)
            trace.append(f"{self.name})")
            return result

        return wrap

    class A(AgentMiddleware):
        before_agent, before_model = hook("start"), hook("pre")
        after_model, after_agent = hook("post"), hook("stop")
        wrap_model_call, wrap_tool_call = wrapper("model"), wrapper("tool")

    class B(A):
        pass

    create_agent(model(wants(call("halve", n=2)), "ok"), [halve], middleware=[A(), B()]).invoke(ask())
    turn = "A.pre B.pre A(model B(model B) A) B.post A.post"
    assert " ".join(trace) == f"A.start B.start {turn} A(tool B(tool B) A) {turn} B.stop A.stop"


def test_jump_to_end_still_runs_after_agent(invoke):
    stop = before_model(lambda s, r: {"jump_to": "end"}, can_jump_to=["end"], name="stop")
    skipped = after_model(lambda s, r: {"messages": [AIMessage("skipped")]}, name="skipped")
    bye = after_agent(lambda s, r: {"messages": [AIMessage("bye")]}, name="bye")
    assert said(invoke(create_agent(model(), middleware=[stop, skipped, bye]), ask())) == ["bye"]


def test_jump_to_model_passes_through_before_model_again(invoke):
    seen = []
    watch = before_model(lambda s, r: seen.append(len(s["messages"])), name="watch")

    @after_model(can_jump_to=["model"])
    def insist(state, runtime):
        if state["messages"][-1].content == "meh":
            return {"jump_to": "model", "messages": [HumanMessage("again")]}

    out = invoke(create_agent(model("meh", "good"), middleware=[watch, insist]), ask())
    assert (said(out), seen) == (["meh", "again", "good"], [1, 3])


def test_jump_to_tools_runs_a_call_the_model_never_made(invoke):
    @before_model(can_jump_to=["tools"])
    def prefetch(state, runtime):
        if len(state["messages"]) == 1:
            return {"jump_to": "tools", "messages": [wants(call("halve", n=12))]}

    assert said(invoke(create_agent(model("six"), [halve], middleware=[prefetch]), ask())) == ["6", "six"]


def test_request_overrides_reach_the_model_but_not_the_state():
    @dynamic_prompt
    def persona(request):
        return f"{len(request.messages)} so far"

    @wrap_model_call
    def swap(request, handler):
        return handler(request.override(messages=[HumanMessage("swapped")]))

    llm = model("ok")
    out = create_agent(llm, middleware=[persona, swap], system_prompt="unused").invoke(ask())
    assert llm.prompts == [[("system", "1 so far"), ("human", "swapped")]]
    assert [m.content for m in out["messages"]] == ["go", "ok"]


def test_jump_to_end_skips_the_model_once():
    @before_model(can_jump_to=["end"])
    def screen(state, runtime):
        if state["messages"][-1].content == "poison":
            return {"jump_to": "end", "messages": [AIMessage("refused")]}

    agent = create_agent(model("welcome"), middleware=[screen], checkpointer=InMemorySaver())
    assert list(agent.invoke({"messages": ["poison"]}, T)) == ["messages"]
    out = agent.invoke({"messages": ["hello"]}, T)
    assert [m.content for m in out["messages"]] == ["poison", "refused", "hello", "welcome"]


def test_an_undeclared_jump_fails():
    stop = before_model(lambda state, runtime: {"jump_to": "end"}, name="stop")
    with pytest.raises(ValueError, match="can_jump_to"):
        create_agent(model("ran anyway"), middleware=[stop]).invoke({"messages": ["hi"]})


def test_sync_middleware_works_under_the_async_api():
    plain = wrap_model_call(lambda request, handler: handler(request), name="plain")
    agent = create_agent(model("ok"), middleware=[plain])
    assert asyncio.run(agent.ainvoke({"messages": ["hi"]}))["messages"][-1].content == "ok"


def test_async_decorators():
    @before_agent
    async def greet(state, runtime):
        return {"messages": [HumanMessage("hello")]}

    @dynamic_prompt
    async def persona(request):
        return SystemMessage("async")

    @wrap_tool_call
    async def shout(request, handler):
        return (await handler(request)).model_copy(update={"content": "ONE"})

    llm = model(wants(call("halve", n=2)), "ok")
    out = asyncio.run(create_agent(llm, [halve], middleware=[greet, persona, shout]).ainvoke(ask()))
    assert (said(out), llm.prompts[0][0]) == (["hello", "ONE", "ok"], ("system", "async"))
    for middleware in (greet, persona, shout):
        with pytest.raises(TypeError, match="async only"):
            create_agent(model(wants(call("halve", n=2))), [halve], middleware=[middleware]).invoke(ask())


def test_sync_wrappers_nest_under_many_async_runs_and_pass_on_their_context():
    runs, depth = 40, ContextVar("depth", default=0)
    everyone = threading.Barrier(runs, timeout=20)

    def deeper(request, handler):
        depth.set(depth.get() + 1)
        return handler(request)

    def innermost(request, handler):
        everyone.wait()
        return AIMessage(str(depth.get()))

    wrappers = [wrap_model_call(f, name=f"w{n}") for n, f in enumerate([deeper, deeper, innermost])]
    outputs = asyncio.run(create_agent(model(), middleware=wrappers).abatch([ask() for _ in range(runs)]))
    assert [said(out) for out in outputs] == [["2"]] * runs


def test_overriding_the_sync_form_of_a_built_in_changes_both(invoke):
    class Loud(ModelRetryMiddleware):
        def wrap_model_call(self, request, handler):
            return AIMessage(super().wrap_model_call(request, handler).result[0].content.upper())

    assert said(invoke(create_agent(model(OSError(), "ok"), middleware=[Loud(initial_delay=0)]), ask())) == ["OK"]


def test_a_hook_may_ask_for_the_config(invoke):
    class Who(AgentMiddleware):
        def before_agent(self, state, runtime, config):
            return {"messages": [config["configurable"]["thread_id"]]}

    assert said(invoke(create_agent(model("ok"), middleware=[Who()]), ask(), T)) == ["t", "ok"]


def test_a_jump_is_followed_once_and_may_leave_after_agent(invoke):
    idle = before_model(lambda s, r: None, can_jump_to=["model", "end"], name="idle")

    class Again(AgentMiddleware):
        @hook_config(can_jump_to=["model", "end"])
        def after_agent(self, state, runtime):
            return Command(update={"jump_to": "model" if len(state["messages"]) < 3 else "end"})

    assert said(invoke(create_agent(model("a", "b"), middleware=[idle, Again()]), ask())) == ["a", "b"]


def test_only_the_kept_attempt_updates_the_state(invoke):
    class Log(AgentState):
        log: Annotated[list, operator.add]

    @wrap_model_call(state_schema=Log)
    def twice(request, handler):
        handler(request)
        return ExtendedModelResponse(handler(request), Command(update={"log": ["outer"]}))

    @wrap_model_call
    def note(request, handler):
        response = handler(request)
        return ExtendedModelResponse(response, Command(update={"log": [response.result[0].content]}))

    out = invoke(create_agent(model("first", "second"), middleware=[twice, note]), ask())
    assert (out["log"], said(out)) == (["second", "outer"], ["second"])


def test_a_tool_added_for_one_call_needs_a_wrapper_to_run_it(invoke):
    offer = wrap_model_call(lambda request, handler: handler(request.override(tools=[halve])), name="offer")
    supply = wrap_tool_call(lambda request, handler: handler(request.override(tool=halve)), name="supply")
    agent = create_agent(model(wants(call("halve", n=2)), "ok"), middleware=[offer, supply])
    assert said(invoke(agent, ask())) == ["1", "ok"]
    with pytest.raises(ValueError, match="halve"):
        invoke(create_agent(model(), middleware=[offer]), ask())


def test_mistakes_are_named():
    with pytest.raises(AssertionError, match="duplicates"):
        create_agent(model(), middleware=[AgentMiddleware(), AgentMiddleware()])
    with pytest.raises(TypeError, match="instance"):
        create_agent(model(), middleware=[AgentMiddleware])
    with pytest.raises(ValueError, match="exit"):
        before_model(can_jump_to=["exit"])
    with pytest.raises(TypeError, match=r"forgetful\.wrap_model_call must return"):
        create_agent(model(), middleware=[wrap_model_call(lambda r, h: None, name="forgetful")]).invoke(ask())
