import json
import sys

import pytest

MODULE = """
import dataclasses
from typing import Any, TypedDict
from ENGINE.graph import END, START, StateGraph
from ENGINE.types import interrupt

@dataclasses.dataclass
class Order:
    total: int

class State(TypedDict, total=False):
    order: Any
    wait: bool

def pausing(name):
    builder = StateGraph(State).add_node("load", lambda state: {"order": Order(3)}).add_edge(START, "load")
    builder.add_node(name, lambda state: {"wait": state["wait"] and interrupt("ok?")})
    return builder.add_edge("load", name).add_edge(name, END)

flat = pausing("approve")
nested = StateGraph(State).add_node("inner", pausing("sign").compile()).add_edge(START, "inner").add_edge("inner", END)
"""
GRAPHS = {"flat": "desk.py:flat", "nested": "desk.py:nested"}


def test_flaws_are_warnings_unless_strict(stepwell, write, engine):
    flawed = """
inner = pausing("a").add_node("orphan", print).add_edge("orphan", END).add_node("spin", print).add_edge("spin", "spin")
inner.add_conditional_edges("load", bool, {True: "spin", False: END})
graph = StateGraph(State).add_node("inner", inner.compile()).add_edge(START, "inner").add_edge("inner", END)
"""
    write(
        {
            "desk.py": MODULE.replace("ENGINE", engine)
            + flawed.replace("print", "lambda s: s").replace("bool", "lambda s: s")
        }
    )
    checked = stepwell("check", "desk.py")
    assert checked.exit_code == 0
    assert checked.stdout.splitlines() == [
        "warning: In 'desk|inner', nothing leads to 'orphan'.",
        "warning: In 'desk|inner', no path leads from 'spin' to END.",
        "Loaded 1 graph. No database was checked.",
    ]
    assert stepwell("check", "desk.py", "--strict").exit_code == 1


def test_everything_that_does_not_load_is_listed(stepwell, write):
    graphs = GRAPHS | {"a": "bad.py:graph", "b": "desk.py:missing"}
    config = {"graphs": graphs, "auth": {"path": "gone.py:auth"}, "python_version": "3.12"}
    write({"desk.py": MODULE.replace("ENGINE", "stepwell"), "bad.py": "1 / 0", "stepwell.json": config})
    checked = stepwell("check", "--json")
    found = json.loads(checked.stdout)
    assert (checked.exit_code, found["graphs"], found["ignored"]) == (1, list(GRAPHS), ["python_version"])
    assert [error.partition(":")[0] for error in found["errors"]] == ["Graph 'a'", "Graph 'b'", "auth.path"]


def test_a_mistyped_database_does_not_pass(stepwell, write):
    write({"desk.py": MODULE.replace("ENGINE", "stepwell")})
    checked = stepwell("check", "desk.py:flat", "--database-url", "sqlite:///typo.db")
    assert (checked.exit_code, "There is no database at typo.db" in checked.output) == (1, True)


@pytest.mark.parametrize(("kind", "engine"), [("postgres", "stepwell"), ("sqlite", "langgraph")])
def test_threads_that_new_code_would_strand(stepwell, write, serve, new_database, kind, engine):
    code = MODULE.replace("ENGINE", engine)
    root = write({"desk.py": code, "stepwell.json": {"graphs": GRAPHS}})

    def stranded(new_code, graphs=GRAPHS):
        sys.modules.pop("desk", None)
        write({"desk.py": new_code, "stepwell.json": {"graphs": graphs}})
        checked = stepwell("check", "--database-url", url, "--json")
        found = json.loads(checked.stdout)
        assert (found["paused_threads"], checked.exit_code) == (2, bool(found["stranded"]))
        return {names[thread["thread_id"]]: thread["reason"] for thread in found["stranded"]}

    with new_database(kind) as url:
        server, names = serve(root / "stepwell.json", url), {}
        for graph_id, wait in [("flat", True), ("nested", True), ("flat", False)]:
            thread_id = server.client.threads.create()["thread_id"]
            server.client.runs.wait(thread_id, graph_id, input={"wait": wait})
            names[thread_id] = graph_id
        assert stranded(code.replace('"load"', '"fetch"')) == {}
        assert stranded(code.replace('"approve"', '"review"')) == {
            "flat": "it is waiting in 'approve', which the graph no longer has."
        }
        assert stranded(code.replace('"sign"', '"countersign"')) == {
            "nested": "it is waiting in 'inner|sign', which the graph no longer has."
        }
        assert stranded(code, {"flat": GRAPHS["flat"]}) == {"nested": "that graph is no longer served."}
        renamed_class = stranded(code.replace("Order", "Purchase"))
        assert ["desk.Order" in reason for reason in renamed_class.values()] == [True, True]
        other = MODULE.replace("ENGINE", "langgraph" if engine == "stepwell" else "stepwell")
        assert stranded(other) == dict.fromkeys(GRAPHS, "it was paused on the other engine.")
        server.kill()
