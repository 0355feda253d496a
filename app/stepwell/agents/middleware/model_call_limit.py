"""Cap the number of model calls in a run or a thread."""

from typing import Annotated, Any, Literal, NotRequired

from langchain_core.messages import AIMessage

from stepwell.agents.middleware._options import check_choice, check_limits, limits_reached
from stepwell.agents.middleware.base import AgentMiddleware, Update, hook_config, never_blocks
from stepwell.agents.state import AgentState, PrivateStateAttr
from stepwell.channels import UntrackedValue
from stepwell.runtime import Runtime

ExitBehavior = Literal["end", "error"]


class ModelCallLimitState(AgentState[Any]):
    thread_model_call_count: NotRequired[Annotated[int, PrivateStateAttr]]
    run_model_call_count: NotRequired[Annotated[int, UntrackedValue, PrivateStateAttr]]


class ModelCallLimitExceededError(Exception):
    def __init__(self, thread_count: int, run_count: int, thread_limit: int | None, run_limit: int | None) -> None:
        self.thread_count = thread_count
        self.run_count = run_count
        self.thread_limit = thread_limit
        self.run_limit = run_limit
        reached = limits_reached(thread_count, run_count, thread_limit, run_limit)
        super().__init__(f"Stopped: model calls have reached the {reached}.")


class ModelCallLimitMiddleware(AgentMiddleware[ModelCallLimitState]):
    """At the limit the agent ends with a message that says so, or raises if `exit_behavior` is `"error"`."""

    state_schema = ModelCallLimitState

    def __init__(
        self, *, thread_limit: int | None = None, run_limit: int | None = None, exit_behavior: ExitBehavior = "end"
    ) -> None:
        check_limits(thread_limit, run_limit)
        check_choice("exit_behavior", exit_behavior, ExitBehavior)
        self.thread_limit = thread_limit
        self.run_limit = run_limit
        self.exit_behavior = exit_behavior

    @hook_config(can_jump_to=["end"])
    @never_blocks
    def before_model(self, state: ModelCallLimitState, runtime: Runtime[Any]) -> Update:
        counts = state.get("thread_model_call_count", 0), state.get("run_model_call_count", 0)
        if not limits_reached(*counts, self.thread_limit, self.run_limit):
            return None
        error = ModelCallLimitExceededError(*counts, self.thread_limit, self.run_limit)
        if self.exit_behavior == "error":
            raise error
        return {"jump_to": "end", "messages": [AIMessage(str(error))]}

    @never_blocks
    def after_model(self, state: ModelCallLimitState, runtime: Runtime[Any]) -> Update:
        return {
            "thread_model_call_count": state.get("thread_model_call_count", 0) + 1,
            "run_model_call_count": state.get("run_model_call_count", 0) + 1,
        }
