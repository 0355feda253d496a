"""Agents from LangChain's own packages, served beside a native graph."""

MODULE = '''
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

import stepwell.graph


class Scripted(BaseChatModel):
    """Calls one tool, and then repeats what the tool said."""

    tool: str
    args: dict

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        call = {"name": self.tool, "args": self.args, "id": f"{self.tool}-{len(messages)}"}
        reply = AIMessage(messages[-1].text) if messages[-1].type == "tool" else AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


def refund(order: int) -> str:
    """Refund an order."""
    with open("refunds", "a") as ledger:
        ledger.write(f"{order} ")
    return f"Refunded {order}"


def refunding(order):
    return Scripted(tool="refund", args={"order": order})


agent = create_agent(refunding(1), [refund], middleware=[HumanInTheLoopMiddleware({"refund": True})])
clerk = {"name": "clerk", "description": "Refunds", "system_prompt": "Refund.", "model": refunding(2)}
deep = create_deep_agent(
    Scripted(tool="task", args={"description": "Refund it", "subagent_type": "clerk"}),
    subagents=[clerk | {"tools": [refund], "interrupt_on": {"refund": True}}],
)
native = stepwell.graph.StateGraph(dict).add_node("echo", lambda state: state).add_edge("__start__", "echo")
'''
APPROVE = {"resume": {"decisions": [{"type": "approve"}]}}


def test_agents_pause_and_resume_after_a_crash(serve, postgres_url, tmp_path):
    (tmp_path / "agents.py").write_text(MODULE)
    server = serve(None, postgres_url, "agents.py:agent", "agents.py:deep", "agents.py:native", cwd=tmp_path)
    client = server.client
    threads = {name: client.threads.create()["thread_id"] for name in ("agent", "deep")}
    for name, thread in threads.items():
        paused = client.runs.wait(thread, name, input={"messages": [{"role": "user", "content": "Refund me"}]})
        assert paused["__interrupt__"][0]["value"]["action_requests"][0]["name"] == "refund"

    server.kill()
    server.start()

    for order, (name, thread) in enumerate(threads.items(), 1):
        run = client.runs.create(thread, name, command=APPROVE, stream_resumable=True, stream_subgraphs=True)
        done = client.runs.join(thread, run["run_id"])
        assert [message["type"] for message in done["messages"]] == ["human", "ai", "tool", "ai"]
        assert done["messages"][-1]["content"] == f"Refunded {order}"
        replayed = client.runs.join_stream(thread, run["run_id"], last_event_id="-1")
        assert [len(part.data["messages"]) for part in replayed if part.event == "values"][-2:] == [3, 4]
        repeat = server.http.post(f"/threads/{thread}/runs/wait", json={"assistant_id": name, "command": APPROVE})
        assert repeat.status_code == 409
        assert client.threads.get(thread)["values"]["messages"] == done["messages"]
    assert (tmp_path / "refunds").read_text() == "1 2 "
    assert client.runs.wait(None, "native", input={"a": 1}) == {"a": 1}
