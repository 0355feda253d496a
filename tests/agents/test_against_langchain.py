"""The same programs on `langchain.agents` and on stepwell. Only the wording of messages may differ."""

import inspect
import random
from importlib import import_module
from types import SimpleNamespace
from typing import Annotated, Any

import pytest
from langchain import tools as their_tools
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool

from stepwell.agents import create_agent
from stepwell.store.memory import InMemoryStore
from tests.agents.support import Reading, T, ask, call, halve, model, wants


def library(agents, engine):
    modules = [agents, f"{agents}.middleware", f"{agents}.structured_output"]
    modules += [f"{engine}.{name}" for name in ("prebuilt", "types", "checkpoint.memory")]
    return SimpleNamespace(**{name: value for m in modules for name, value in vars(import_module(m)).items()})


OURS, THEIRS = library("stepwell.agents", "stepwell"), library("langchain.agents", "langgraph")

CALLABLES = {
    "factory": "create_agent",
    "structured_output": "ToolStrategy ProviderStrategy AutoStrategy MultipleStructuredOutputsError "
    "StructuredOutputValidationError",
    "middleware.types": "ModelRequest ModelResponse ExtendedModelResponse OmitFromSchema ToolCallRequest hook_config "
    "dynamic_prompt before_agent before_model after_model after_agent wrap_model_call wrap_tool_call",
    "middleware.context_editing": "ContextEditingMiddleware ClearToolUsesEdit",
    "middleware.human_in_the_loop": "HumanInTheLoopMiddleware",
    "middleware.model_call_limit": "ModelCallLimitMiddleware ModelCallLimitExceededError",
    "middleware.model_fallback": "ModelFallbackMiddleware",
    "middleware.model_retry": "ModelRetryMiddleware",
    "middleware.pii": "PIIMiddleware PIIDetectionError",
    "middleware.summarization": "SummarizationMiddleware",
    "middleware.todo": "TodoListMiddleware",
    "middleware.tool_call_limit": "ToolCallLimitMiddleware ToolCallLimitExceededError",
    "middleware.tool_error": "ToolErrorMiddleware",
    "middleware.tool_retry": "ToolRetryMiddleware",
}
PAIRS = [
    *(
        (f"stepwell.agents.{m}", f"langchain.agents.{m}", name)
        for m, names in CALLABLES.items()
        for name in names.split()
    ),
    *(
        ("stepwell.prebuilt.tool_node", "langgraph.prebuilt.tool_node", name)
        for name in ["ToolNode", "ToolRuntime", "InjectedState", "ToolInvocationError", "tools_condition"]
    ),
]
OWN_WORDS = {"edit_notice", "summary_prompt", "tool_description", "system_prompt"}


@pytest.mark.parametrize("ours, theirs, name", PAIRS)
def test_signatures(ours, theirs, name):
    def shape(module):
        parameters = inspect.signature(getattr(import_module(module), name)).parameters.values()
        return [
            (p.name, p.kind, p.default is p.empty if p.name in OWN_WORDS or callable(p.default) else repr(p.default))
            for p in parameters
            if p.name not in ("transformers", "deprecated_kwargs") and (p.name != "can_jump_to" or "wrap" not in name)
        ]

    assert shape(ours) == shape(theirs)


@tool(return_direct=True)
def finish() -> str:
    """Stop."""
    return "7"


def outline(value):
    """A result with its ids and prose taken out."""
    if isinstance(value, ToolMessage):
        return value.tool_call_id, value.status, value.content if value.content.isdigit() else "..."
    if isinstance(value, AIMessage | HumanMessage):
        return value.type, [(c["name"], c["args"]) for c in getattr(value, "tool_calls", ())]
    if isinstance(value, dict):
        return {key: outline(item) for key, item in value.items()}
    return [outline(item) for item in value] if isinstance(value, list | tuple) else getattr(value, "value", value)


def some_middleware(lib, rng):
    limit, behavior, mode = rng.randint(1, 4), rng.choice(["continue", "end"]), rng.choice(["batched", "per_call"])
    kinds = [
        lib.ModelCallLimitMiddleware(thread_limit=limit + 1),
        lib.ToolRetryMiddleware(initial_delay=0),
        lib.ToolErrorMiddleware(lambda error, request: "0"),
        lib.after_agent(lambda state, runtime: {"messages": [AIMessage("bye")]}, name="bye"),
        lib.before_agent(lambda state, runtime: None, name="idle"),
    ]
    # Only one of these at a time: langchain would answer a call again that another has already answered.
    answering = [
        lib.HumanInTheLoopMiddleware({"halve": True}, interrupt_mode=mode),
        lib.ToolCallLimitMiddleware(tool_name=rng.choice([None, "halve"]), thread_limit=limit, exit_behavior=behavior),
        lib.TodoListMiddleware(),
    ]
    return rng.sample([*kinds, rng.choice(answering)], rng.randint(2, 6))


def some_reply(rng, turn):
    todos = [{"content": "dig", "status": "pending"}]
    options = [("halve", {"n": n}) for n in (2, 4, 8, 3, "x")] + [("ghost", {}), ("write_todos", {"todos": todos})]
    if rng.random() < 0.15:
        return wants(call(*rng.choice([("finish", f"c{turn}"), ("ghost", f"c{turn}")])))
    chosen = rng.choices(options, k=rng.randint(0, 3))
    return wants(*(call(name, f"c{turn}.{n}", **args) for n, (name, args) in enumerate(chosen)))


def some_decision(rng):
    edit = {"type": "edit", "edited_action": {"name": "halve", "args": {"n": 64}}}
    return rng.choice([{"type": "approve"}, {"type": "reject"}, {"type": "respond", "message": "5"}, edit])


def play(lib, seed):
    rng = random.Random(seed)
    llm = model(*(some_reply(rng, turn) for turn in range(4)), "done")
    agent = lib.create_agent(
        llm, [halve, finish], middleware=some_middleware(lib, rng), checkpointer=lib.InMemorySaver()
    )
    seen, given = [], ask()
    while True:
        try:
            out = agent.invoke(given, T)
        except ArithmeticError:
            return [*seen, "failed"]
        questions = sorted(out.pop("__interrupt__", ()), key=lambda q: q.value.get("tool_call_id"))
        if not questions:
            return [*seen, outline(out), len(llm.prompts)]
        seen.append([q.value for q in questions])
        actions = questions[0].value.get("action_requests")
        answers = (
            {"decisions": [some_decision(rng) for _ in actions]}
            if actions
            else {q.id: some_decision(rng) for q in questions}
        )
        given = lib.Command(resume=answers)


@pytest.mark.parametrize("seed", range(120))
def test_random_conversations(seed):
    assert play(OURS, seed) == play(THEIRS, seed)


HISTORY = [
    HumanMessage("a" * 80),
    wants(call("halve", "a", n=2)),
    ToolMessage("1" * 80, tool_call_id="a", name="halve"),
    wants(call("halve", "b", n=4), call("finish", "c")),
    ToolMessage("2" * 80, tool_call_id="b", name="halve"),
    ToolMessage("3" * 80, tool_call_id="c", name="finish"),
    HumanMessage("next"),
]
PERSONAL = (
    "bob@example.com 4111 1111 1111 1111 192.0.2.12 00:1A:2B:3C:4D:5E https://example.com/x?y=1 www.example.org ::1"
)


def history():
    return {"messages": [message.model_copy() for message in HISTORY]}


@pytest.mark.parametrize("keep", [*(("messages", n) for n in range(1, 8)), ("tokens", 10), ("tokens", 120)])
def test_what_a_summary_replaces(keep):
    def run(lib):
        summarize = lib.SummarizationMiddleware(model("notes"), trigger=("messages", 3), keep=keep)
        return outline(lib.create_agent(model("ok"), middleware=[summarize]).invoke(history()))

    assert run(OURS) == run(THEIRS)


@pytest.mark.parametrize(
    "options", [{}, {"keep": 0}, {"keep": 1, "clear_at_least": 5}, {"keep": 0, "exclude_tools": ["finish"]}]
)
def test_what_context_editing_clears(options):
    def run(lib):
        llm, edit = model("ok"), lib.ClearToolUsesEdit(trigger=10, clear_tool_inputs=True, **options)
        out = lib.create_agent(llm, middleware=[lib.ContextEditingMiddleware(edits=[edit])]).invoke(history())
        return llm.prompts, outline(out)

    assert run(OURS) == run(THEIRS)


@pytest.mark.parametrize("strategy", ["redact", "mask", "hash"])
def test_redaction(strategy):
    def run(lib):
        kinds = ("email", "credit_card", "ip", "mac_address", "url")
        agent = lib.create_agent(model("ok"), middleware=[lib.PIIMiddleware(k, strategy=strategy) for k in kinds])
        return agent.invoke({"messages": [PERSONAL]})["messages"][0].content

    assert run(OURS) == run(THEIRS)


@pytest.mark.parametrize("mode", ["updates", "values", "tools"])
def test_streams(mode):
    def run(lib):
        llm = model(wants(call("halve", n=2)), wants(call("Reading", "c3", metres=1)))
        limits = [
            lib.ModelCallLimitMiddleware(run_limit=9),
            lib.ToolCallLimitMiddleware(run_limit=9, tool_name="halve"),
        ]
        agent = lib.create_agent(llm, [halve], response_format=Reading, middleware=limits)
        return outline(list(agent.stream(ask(), stream_mode=mode)))

    assert run(OURS) == run(THEIRS)


@pytest.mark.filterwarnings("error")
def test_the_markers_from_langchain_tools_work():
    @tool
    def mixed(
        runtime: their_tools.ToolRuntime,
        messages: Annotated[list, their_tools.InjectedState("messages")],
        store: Annotated[Any, their_tools.InjectedStore()],
    ) -> str:
        """Uses all three."""
        runtime.emit_output_delta("half")
        return f"{runtime.tool_call_id} {len(messages)} {store is runtime.store is not None}"

    graph = create_agent(model(wants(call("mixed")), "ok"), [mixed], store=InMemoryStore())
    _, delta, finished = graph.stream(ask(), stream_mode="tools")
    assert (delta["delta"], finished["output"].content) == ("half", "c1 2 True")
