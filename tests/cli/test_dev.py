import sys

import httpx
import pytest

from tests.support.system import eventually

MODULE = """
import os
from typing import TypedDict
from stepwell.graph import START, StateGraph
from stepwell.types import interrupt

class State(TypedDict):
    said: list

def ask(state):
    return {"said": ["one", os.environ["WORD"], interrupt("ok?")]}

graph = StateGraph(State).add_node(ask).add_edge(START, "ask")
"""


def test_edits_are_served_and_mistakes_are_survived(write, serve):
    root = write({"desk.py": MODULE, ".env": "WORD=old"})
    dev = serve(None, None, "desk.py", cwd=root, command=[sys.executable, "-m", "stepwell", "dev"])
    thread_id = dev.client.threads.create()["thread_id"]
    dev.client.runs.wait(thread_id, "desk", input={"said": []})

    write({"desk.py": "def ("})
    eventually(lambda: "desk.py, line 1" in dev.log and "Still serving" in dev.log)
    assert dev.client.threads.get(thread_id)["status"] == "interrupted"

    write({"desk.py": "import not_installed"})
    eventually(lambda: "not_installed" in dev.log and "starts again when you save" in dev.log, seconds=60)

    write({".env": "WORD=new", "desk.py": MODULE.replace("one", "two")})
    dev.wait_until_ready()
    assert dev.client.runs.wait(thread_id, "desk", command={"resume": "yes"}) == {"said": ["two", "new", "yes"]}

    assert dev.stop() == 0
    with pytest.raises(httpx.TransportError):
        dev.http.get("/ok")


def test_with_nothing_to_serve_it_says_so(stepwell):
    assert "stepwell init" in stepwell("dev").output
