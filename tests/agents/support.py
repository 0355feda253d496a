"""A scripted model, and shorthand for the conversations that tests give it."""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

T = {"configurable": {"thread_id": "t"}}


class Scripted(BaseChatModel):
    """Plays back replies and records what it was sent and bound to. Like a provider, it refuses unanswered calls."""

    replies: list
    prompts: list = []
    bindings: list = []

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        self.bindings.append(([convert_to_openai_tool(t).get("function", t) for t in tools], kwargs))
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        assert not unanswered(messages)
        self.prompts.append([(m.type, m.content) for m in messages])
        reply = self.replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        return ChatResult(generations=[ChatGeneration(message=AIMessage(reply) if isinstance(reply, str) else reply)])


def unanswered(messages):
    """The ids of calls that are not answered straight after the message that made them."""
    missed, waiting = [], []
    for message in messages:
        if message.type == "tool":
            waiting.remove(message.tool_call_id)
        else:
            missed += waiting
            calls = [*message.tool_calls, *message.invalid_tool_calls] if message.type == "ai" else []
            waiting = [call["id"] for call in calls]
    return missed + waiting


def model(*replies, **fields):
    return Scripted(replies=list(replies), **fields)


def call(name, id="c1", **args):
    return {"name": name, "args": args, "id": id}


def wants(*tool_calls):
    return AIMessage("", tool_calls=list(tool_calls))


def ask(**extra):
    return {"messages": [HumanMessage("go")], **extra}


def said(result):
    return [m.content for m in result["messages"][1:] if m.content]


def statuses(result):
    return [m.status for m in result["messages"] if m.type == "tool"]


@tool
def halve(n: int) -> int:
    """Halve an even number."""
    if n % 2:
        raise ArithmeticError("odd")
    return n // 2


class Reading(BaseModel):
    metres: int
