"""Let the model keep a to-do list in the state."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, StructuredTool

from stepwell.agents.middleware.base import AgentMiddleware, Update, never_blocks
from stepwell.agents.middleware.request import ModelRequest
from stepwell.agents.state import AgentState, OmitFromInput
from stepwell.agents.transcript import pending_calls
from stepwell.prebuilt.calling import Caller, both_forms
from stepwell.prebuilt.tool_errors import error_reply
from stepwell.runtime import Runtime
from stepwell.types import Command

WRITE_TODOS_SYSTEM_PROMPT = """\
For work with several distinct parts, keep a plan with `write_todos`; the user can watch it change. Write the plan \
before you begin, and bring it up to date each time you start, finish or rethink a part. Skip it for quick requests. \
The plan is not your answer: when the work is done, reply with the result itself."""

WRITE_TODOS_TOOL_DESCRIPTION = """\
Replace your to-do list. Send the whole list each time, and call this at most once in a reply. Each item is one \
concrete piece of work: `pending` until you start it, `in_progress` while you are on it, and `completed` only when it \
has really succeeded. Leave out items that no longer apply."""


class Todo(TypedDict):
    content: str
    status: Literal["pending", "in_progress", "completed"]


class PlanningState(AgentState[Any]):
    todos: NotRequired[Annotated[list[Todo], OmitFromInput]]


def write_todos(todos: list[Todo], tool_call_id: Annotated[str, InjectedToolCallId]) -> Command[Any]:
    done = sum(todo["status"] == "completed" for todo in todos)
    reply = ToolMessage(f"Saved the to-do list: {done} of {len(todos)} completed.", tool_call_id=tool_call_id)
    return Command(update={"todos": todos, "messages": [reply]})


class TodoListMiddleware(AgentMiddleware[PlanningState]):
    """Adds the `write_todos` tool and tells the model when to use it. The list is returned under `todos`."""

    state_schema = PlanningState

    def __init__(
        self, *, system_prompt: str = WRITE_TODOS_SYSTEM_PROMPT, tool_description: str = WRITE_TODOS_TOOL_DESCRIPTION
    ) -> None:
        self.system_prompt = system_prompt
        self.tool_description = tool_description
        self.tools = [StructuredTool.from_function(write_todos, description=tool_description)]

    async def _instruct(self, caller: Caller, request: ModelRequest, handler: Callable[..., Any]) -> Any:
        return await caller.handle(handler, request.with_instruction(self.system_prompt))

    wrap_model_call, awrap_model_call = both_forms(_instruct)

    @never_blocks
    def after_model(self, state: PlanningState, runtime: Runtime[Any]) -> Update:
        calls = [call for call in pending_calls(state["messages"]) if call["name"] == "write_todos"]
        if len(calls) < 2:
            return None
        notice = "Error: each call replaces the whole list, so make one write_todos call in a reply. Nothing was saved."
        return {"messages": [error_reply(call, notice) for call in calls]}
