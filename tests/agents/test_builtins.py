"""The ready-made middleware for limits, failures, planning and long conversations."""

import asyncio
import functools
import time

import pytest
from langchain_core.exceptions import ModelAuthenticationError
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool

from stepwell.agents import create_agent
from stepwell.agents.middleware import (
    ContextEditingMiddleware,
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    ToolCallLimitMiddleware,
    ToolErrorMiddleware,
    ToolRetryMiddleware,
)
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.types import interrupt
from tests.agents.support import T, ask, call, halve, model, said, wants


def test_call_limits(invoke):
    def script():
        return model(wants(call("halve", n=2)), wants(call("halve", "c2", n=4)), "ok")

    llm = script()
    out = invoke(create_agent(llm, [halve], middleware=[ModelCallLimitMiddleware(run_limit=1)]), ask())
    assert (len(llm.prompts), [m.type for m in out["messages"]]) == (1, ["human", "ai", "tool", "ai"])
    out = invoke(create_agent(script(), [halve], middleware=[ToolCallLimitMiddleware(run_limit=1)]), ask())
    assert [m.status for m in out["messages"] if m.type == "tool"] == ["success", "error"]


def test_model_fallback(invoke):
    fallback = ModelFallbackMiddleware(model(RuntimeError()), model("third"))
    assert said(invoke(create_agent(model(RuntimeError()), middleware=[fallback]), ask())) == ["third"]


def test_a_thread_limit_outlasts_a_run_and_a_run_limit_does_not(invoke):
    llm = model("a", "b")
    limit = ModelCallLimitMiddleware(thread_limit=2, run_limit=1)
    agent = create_agent(llm, middleware=[limit], checkpointer=InMemorySaver())
    replies = [said(invoke(agent, ask(), T))[-1] for _ in range(3)]
    assert replies[:2] == ["a", "b"] and "thread limit of 2" in replies[2]


@pytest.mark.parametrize(
    "options, delays",
    [({}, [1, 2, 4]), ({"max_delay": 1.5}, [1, 1.5, 1.5]), ({"backoff_factor": 0}, [1, 1, 1])],
)
def test_retries_back_off(monkeypatch, options, delays):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    retry = ModelRetryMiddleware(max_retries=3, jitter=False, **options)
    out = create_agent(model(*[OSError("down")] * 4), middleware=[retry]).invoke(ask())
    assert (slept, said(out)) == (delays, ["The model call failed after 4 attempts. OSError: down"])


def test_a_permanent_model_error_is_not_retried(invoke):
    with pytest.raises(ModelAuthenticationError):
        invoke(create_agent(model(ModelAuthenticationError("no"), "ok"), middleware=[ModelRetryMiddleware()]), ask())


@pytest.mark.parametrize("middleware", [ToolRetryMiddleware(), ToolErrorMiddleware(lambda error, request: "caught")])
def test_a_pause_is_not_a_tool_failure(invoke, middleware):
    pause = tool("pause", description="Ask.")(lambda: interrupt("?"))
    assert "__interrupt__" in invoke(create_agent(model(wants(call("pause"))), [pause], middleware=[middleware]), ask())


def test_an_async_error_handler():
    async def explain(error, request):
        return f"{request.tool_call['name']}: {error}"

    agent = create_agent(
        model(wants(call("halve", n=3)), "ok"), [halve], middleware=[ToolErrorMiddleware(aon_error=explain)]
    )
    assert said(asyncio.run(agent.ainvoke(ask()))) == ["halve: odd", "ok"]


def chat(turns):
    return {"messages": [kind(f"{n} " + "word " * 20) for n in range(turns) for kind in (HumanMessage, AIMessage)]}


@pytest.mark.parametrize(
    "trigger, fires",
    [
        (None, False),
        (("messages", 10), True),
        (("messages", 11), False),
        (("fraction", 0.2), True),
        (("fraction", 0.9), False),
        ({"messages": 10, "tokens": 900}, False),
        ([("messages", 10), ("tokens", 900)], True),
    ],
)
def test_summary_triggers(invoke, trigger, fires):
    writer = model("notes", profile={"max_input_tokens": 1000})
    summarize = SummarizationMiddleware(writer, trigger=trigger, keep=("tokens", 70))
    out = invoke(create_agent(model("ok"), middleware=[summarize]), chat(5))
    assert (len(out["messages"]), out["messages"][0].content.endswith("notes")) == (4 if fires else 11, fires)


def test_trimming_keeps_the_earlier_summary_and_the_summary_is_not_streamed():
    writer = GenericFakeChatModel(messages=iter(["first notes"]))
    summarize = functools.partial(SummarizationMiddleware, trigger=("messages", 4), keep=("messages", 1))
    agent = create_agent(model("ok"), middleware=[summarize(writer)], checkpointer=InMemorySaver())
    assert [
        m.content for m, _ in agent.stream(chat(3), T, stream_mode="messages") if m.type in ("ai", "AIMessageChunk")
    ] == ["ok"]
    second = model("more")
    longer = [*agent.get_state(T).values["messages"], HumanMessage("x" * 9000 + " tail"), HumanMessage("now")]
    create_agent(model("ok"), middleware=[summarize(second, trim_tokens_to_summarize=50)]).invoke({"messages": longer})
    prompt = second.prompts[0][0][1]
    assert "first notes" in prompt and "tail" in prompt and prompt.count("x") < 250


@pytest.mark.parametrize("reply, error", [(OSError(), OSError), ("", ValueError)])
def test_a_failed_summary_loses_nothing(invoke, reply, error):
    summarize = SummarizationMiddleware(model(reply), trigger=("messages", 4), keep=("messages", 1))
    agent = create_agent(model("ok"), middleware=[summarize], checkpointer=InMemorySaver())
    with pytest.raises(error):
        invoke(agent, chat(3), T)
    assert len(agent.get_state(T).values["messages"]) == 6


def test_a_context_edit_cannot_alter_the_state(invoke):
    class Blank:
        def apply(self, messages, *, count_tokens):
            messages[0].content = str(count_tokens(messages))

    llm = model("ok")
    out = invoke(create_agent(llm, middleware=[ContextEditingMiddleware(edits=[Blank()], token_counter=len)]), ask())
    assert (llm.prompts, out["messages"][0].content) == ([[("human", "1")]], "go")


@pytest.mark.parametrize(
    "build, cause",
    [
        (ModelCallLimitMiddleware, "limit"),
        (lambda: ToolCallLimitMiddleware(run_limit=1, exit_behavior="stop"), "exit_behavior"),
        (lambda: ToolRetryMiddleware(max_retries=-1), "max_retries"),
        (ToolErrorMiddleware, "on_error"),
        (lambda: SummarizationMiddleware(model(), trigger=("fraction", 0.5)), "max_input_tokens"),
        (lambda: SummarizationMiddleware(model(), keep=("lines", 5)), "lines"),
        (lambda: PIIMiddleware("passport"), "passport"),
        (lambda: HumanInTheLoopMiddleware({"pay": {"allowed": ["approve"]}}), "allowed_decisions"),
    ],
)
def test_bad_options_are_refused_by_name(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()
