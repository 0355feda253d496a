"""Cap the number of tool calls in a run or a thread."""

from typing import Annotated, Any, Literal, NotRequired

from langchain_core.messages import AIMessage

from stepwell.agents.middleware._options import check_choice, check_limits, limits_reached
from stepwell.agents.middleware.base import AgentMiddleware, Update, hook_config, never_blocks
from stepwell.agents.state import AgentState, PrivateStateAttr
from stepwell.agents.transcript import pending_calls
from stepwell.channels import UntrackedValue
from stepwell.prebuilt.tool_errors import error_reply
from stepwell.runtime import Runtime

ExitBehavior = Literal["continue", "error", "end"]


class ToolCallLimitState(AgentState[Any]):
    thread_tool_call_count: NotRequired[Annotated[dict[str, int], PrivateStateAttr]]
    run_tool_call_count: NotRequired[Annotated[dict[str, int], UntrackedValue, PrivateStateAttr]]


class ToolCallLimitExceededError(Exception):
    def __init__(
        self,
        thread_count: int,
        run_count: int,
        thread_limit: int | None,
        run_limit: int | None,
        tool_name: str | None = None,
    ) -> None:
        self.thread_count = thread_count
        self.run_count = run_count
        self.thread_limit = thread_limit
        self.run_limit = run_limit
        self.tool_name = tool_name
        reached = limits_reached(thread_count - 1, run_count - 1, thread_limit, run_limit)
        super().__init__(f"Stopped: calls to {tool_name or 'tools'} would exceed the {reached}.")


class ToolCallLimitMiddleware(AgentMiddleware[ToolCallLimitState]):
    """Limits all tools together, or the one that `tool_name` names.

    Past the limit, `"continue"` refuses the extra calls and carries on, `"end"` runs none of that reply's calls and
    finishes, and `"error"` raises. The thread counts the calls that were let through; the run counts all requested.
    """

    state_schema = ToolCallLimitState

    def __init__(
        self,
        *,
        tool_name: str | None = None,
        thread_limit: int | None = None,
        run_limit: int | None = None,
        exit_behavior: ExitBehavior = "continue",
    ) -> None:
        check_limits(thread_limit, run_limit)
        check_choice("exit_behavior", exit_behavior, ExitBehavior)
        if thread_limit is not None and run_limit is not None and run_limit > thread_limit:
            raise ValueError(f"run_limit ({run_limit}) cannot exceed thread_limit ({thread_limit}).")
        self.tool_name = tool_name
        self.thread_limit = thread_limit
        self.run_limit = run_limit
        self.exit_behavior = exit_behavior

    @property
    def name(self) -> str:
        return f"{super().name}[{self.tool_name}]" if self.tool_name else super().name

    @hook_config(can_jump_to=["end"])
    @never_blocks
    def after_model(self, state: ToolCallLimitState, runtime: Runtime[Any]) -> Update:
        pending = pending_calls(state["messages"])
        counted = [call for call in pending if self.tool_name in (None, call["name"])]
        if not counted:
            return None
        key = self.tool_name or "__all__"
        by_thread, by_run = state.get("thread_tool_call_count", {}), state.get("run_tool_call_count", {})
        in_thread, in_run = by_thread.get(key, 0), by_run.get(key, 0)
        limits = self.thread_limit, self.run_limit
        allowed = sum(not limits_reached(in_thread + n, in_run + n, *limits) for n in range(len(counted)))
        update: dict[str, Any] = {}
        if refused := counted[allowed:]:
            error = ToolCallLimitExceededError(in_thread + len(counted), in_run + len(counted), *limits, self.tool_name)
            if self.exit_behavior == "error":
                raise error
            notice = f"Not run: the limit on calls to {self.tool_name or 'tools'} is reached. Make no more of them."
            update["messages"] = [error_reply(call, notice) for call in refused]
            if self.exit_behavior == "end":
                others = [error_reply(call, "Not run: the agent stopped.") for call in pending if call not in refused]
                update = {"jump_to": "end", "messages": [*update["messages"], *others, AIMessage(str(error))]}
                allowed = 0
        return update | {
            "thread_tool_call_count": by_thread | {key: in_thread + allowed},
            "run_tool_call_count": by_run | {key: in_run + len(counted)},
        }
