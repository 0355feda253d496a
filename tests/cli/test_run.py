"""`stepwell run` and `stepwell draw`."""

import json

import pytest

MODULE = r"""
import operator
from typing import Annotated, TypedDict
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from ENGINE.graph import START, MessagesState, StateGraph
from ENGINE.types import interrupt

print("noise")

class Log(TypedDict):
    log: Annotated[list, operator.add]

def one(node, name="work", state=Log):
    return StateGraph(state).add_node(name, node).add_edge(START, name)

def ask(state):
    print("more noise")
    return {"log": [interrupt("Age?", response_schema=int), interrupt("Zip?", response_schema=str), interrupt("Any?")]}

def fail(state):
    raise ValueError("no luck")

async def reply(state):
    model = GenericFakeChatModel(messages=iter([f"[red]You said {state['messages'][-1].content}\x1b[2J"]))
    return {"messages": [await model.ainvoke("")]}

form = one(one(ask, "ask").compile(), "inner")
broken = one(fail)
chat = one(reply, state=MessagesState)
held = one(lambda state: {"log": ["ran"]}).compile(interrupt_before=["work"])
endless = one(lambda state: {"log": [0]}).add_edge("work", "work")
toned = one(lambda state, runtime: {"log": [runtime.context["tone"]]})
"""


@pytest.fixture(autouse=True)
def project(write, engine):
    graphs = {name: f"desk.py:{name}" for name in ("form", "broken", "chat", "held", "endless", "toned")}
    config = {"graphs": graphs | {"unused": "absent.py:graph"}, "env": {"STEPWELL_DATABASE_URL": "sqlite:///real.db"}}
    return write({"desk.py": MODULE.replace("ENGINE", engine), "stepwell.json": config})


def test_questions_are_asked_until_they_get_a_valid_answer(stepwell, project):
    ran = stepwell("run", "form", typed='old\n41\n10115\n{"a": null}\n')
    assert (ran.exit_code, json.loads(ran.stdout)) == (0, {"log": [41, "10115", {"a": None}]})
    assert ran.stderr.count("? Age?") == 2 and "valid integer" in ran.stderr and "+ inner > ask" in ran.stderr
    assert not (project / "real.db").exists() and not (project / ".stepwell").exists()


def test_a_run_that_is_left_waiting_exits_with_3(stepwell):
    ran = stepwell("run", "form", "--json", typed="41\n")
    events = [json.loads(line) for line in ran.stdout.splitlines()]
    assert [event["data"]["value"] for event in events if event["event"] == "question"] == ["Age?", "Zip?"]
    assert (ran.exit_code, events[-1]["event"]) == (3, "waiting")


def test_a_breakpoint_waits_for_enter(stepwell):
    assert stepwell("run", "held").exit_code == 3
    assert json.loads(stepwell("run", "held", typed="\n").stdout) == {"log": ["ran"]}


def test_a_models_text_stays_text(stepwell):
    ran = stepwell("run", "desk.py:chat", "-m", "hi")
    assert "[red]You said hi" in ran.stderr and "\x1b" not in ran.output
    assert json.loads(ran.stdout)["messages"][-1]["content"] == "[red]You said hi\x1b[2J"


def test_input_and_context_may_come_from_files(stepwell, write):
    write({"input.json": '{"log": ["é"]}'.encode("utf-8-sig")})
    ran = stepwell("run", "toned", "-i", "@input.json", "--context", '{"tone": "dry"}')
    assert json.loads(ran.stdout) == {"log": ["é", "dry"]}


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        (["broken"], 1, "desk.py, line 21)"),
        (["endless", "--recursion-limit", "3"], 1, "GraphRecursionError"),
        ([], 1, "Say which graph. The project has form, broken"),
        (["nope"], 1, "There is no graph 'nope'"),
        (["unused"], 1, "There is no Python file"),
        (["form", "-i", "{"], 2, "Not JSON"),
    ],
)
def test_a_failure_is_one_message(stepwell, args, code, message):
    ran = stepwell("run", *args)
    assert (ran.exit_code, message in ran.output, "Traceback" in ran.output) == (code, True, False)


def test_draw(stepwell):
    mermaid = stepwell("draw", "form").stdout
    assert "__start__ --> inner;" in mermaid and "noise" not in mermaid
    edges = json.loads(stepwell("draw", "endless", "--json").stdout)["edges"]
    assert {"source": "work", "target": "work", "conditional": False} in edges
