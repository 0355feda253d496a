"""Pause for a person to review tool calls before they run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from langchain_core.messages import ToolCall, ToolMessage

from stepwell.agents.middleware._options import check_choice
from stepwell.agents.middleware._review import (
    Action,
    ApproveDecision,
    Decision,
    DecisionType,
    EditDecision,
    HITLResponse,
    RejectDecision,
    RespondDecision,
    checked_batch,
    decision_adapter,
)
from stepwell.agents.middleware.base import AgentMiddleware, Update
from stepwell.agents.state import AgentState, PrivateStateAttr
from stepwell.agents.transcript import pending_calls
from stepwell.config import get_config
from stepwell.engine.scope import ask
from stepwell.prebuilt.calling import Caller, both_forms
from stepwell.prebuilt.injection import Injections, ToolRuntime
from stepwell.prebuilt.tool_errors import error_reply
from stepwell.prebuilt.tool_node import ToolCallRequest
from stepwell.runtime import Runtime
from stepwell.types import Command

__all__ = [
    "Action",
    "ActionRequest",
    "ApproveDecision",
    "Decision",
    "DecisionType",
    "EditDecision",
    "HITLRequest",
    "HITLResponse",
    "HumanInTheLoopMiddleware",
    "InterruptOnConfig",
    "RejectDecision",
    "RespondDecision",
    "ReviewConfig",
    "ToolApprovalRequest",
]

InterruptMode = Literal["batched", "per_call"]
EDIT_NOTICE = "A person changed this call before it ran, on purpose, so do not repeat your version of it."


class InterruptOnConfig(TypedDict):
    """How one tool is reviewed. With `when`, only the calls that it accepts are."""

    allowed_decisions: list[DecisionType]
    description: NotRequired[str | Callable[[ToolCall, Any, Any], str]]
    args_schema: NotRequired[dict[str, Any]]
    when: NotRequired[Callable[[ToolCallRequest], bool]]


class ActionRequest(Action):
    description: NotRequired[str]


class ReviewConfig(TypedDict):
    action_name: str
    allowed_decisions: list[DecisionType]
    args_schema: NotRequired[dict[str, Any]]


class HITLRequest(TypedDict):
    """The question in batched mode."""

    action_requests: list[ActionRequest]
    review_configs: list[ReviewConfig]


class ToolApprovalRequest(ActionRequest):
    """The question in per-call mode."""

    type: Literal["tool_approval"]
    tool_call_id: str


class ReviewState(AgentState[Any]):
    hitl_edited_tool_calls: NotRequired[Annotated[dict[str, Action], PrivateStateAttr]]


class HumanInTheLoopMiddleware(AgentMiddleware[ReviewState]):
    """Asks before the tools in `interrupt_on` run: once for a whole reply, or once for each call.

    An answer that is malformed or not allowed raises `ValueError`, and the question stays open.
    """

    state_schema = ReviewState

    def __init__(
        self,
        interrupt_on: Mapping[str, bool | InterruptOnConfig],
        *,
        description_prefix: str = "Tool execution requires approval",
        edit_notice: str | None = EDIT_NOTICE,
        interrupt_mode: InterruptMode = "batched",
    ) -> None:
        check_choice("interrupt_mode", interrupt_mode, InterruptMode)
        self.interrupt_on = {name: _rule(name, rule) for name, rule in interrupt_on.items() if rule is not False}
        self.description_prefix = description_prefix
        self.edit_notice = edit_notice
        self.interrupt_mode = interrupt_mode

    def after_model(self, state: ReviewState, runtime: Runtime[Any]) -> Update:
        if self.interrupt_mode != "batched":
            return None
        calls = [call for call in pending_calls(state["messages"]) if self._is_gated(_request(call, state, runtime))]
        decided = list(zip(calls, self._ask_about_all(calls, state, runtime), strict=True)) if calls else []
        update: dict[str, Any] = {}
        if answers := [answer for call, decision in decided if (answer := _answer_instead(call, decision))]:
            update["messages"] = answers
        # The model's message stays as it was written; an edit waits in the state until its call runs.
        edits = {call["id"]: decision["edited_action"] for call, decision in decided if decision["type"] == "edit"}
        if edits or state.get("hitl_edited_tool_calls"):
            update["hitl_edited_tool_calls"] = edits
        return update or None

    async def _wrap(self, caller: Caller, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        call = request.tool_call
        edit = request.state.get("hitl_edited_tool_calls", {}).get(call["id"])
        if self.interrupt_mode == "per_call" and call["name"] in self.interrupt_on:
            decision = await caller.offload(self._ask_about_one, request)
            if answer := _answer_instead(call, decision):
                return answer
            edit = decision["edited_action"] if decision["type"] == "edit" else None
        if edit is None:
            return await caller.handle(handler, request)
        result = await caller.handle(handler, _edited(request, edit))
        if not self.edit_notice:
            return result
        return _with_notice(result, call, f"{self.edit_notice}\nWhat ran: {edit['name']} with {edit['args']}\n\n")

    wrap_tool_call, awrap_tool_call = both_forms(_wrap)

    def _is_gated(self, request: ToolCallRequest) -> bool:
        rule = self.interrupt_on.get(request.tool_call["name"])
        return rule is not None and ("when" not in rule or rule["when"](request))

    def _ask_about_all(self, calls: Sequence[ToolCall], state: ReviewState, runtime: Runtime[Any]) -> list[Decision]:
        question = HITLRequest(action_requests=[], review_configs=[])
        for call in calls:
            rule = self.interrupt_on[call["name"]]
            review = ReviewConfig(action_name=call["name"], allowed_decisions=list(rule["allowed_decisions"]))
            if "args_schema" in rule:
                review["args_schema"] = rule["args_schema"]
            question["action_requests"].append(self._describe(call, state, runtime))
            question["review_configs"].append(review)
        allowed = [(call["name"], self.interrupt_on[call["name"]]["allowed_decisions"]) for call in calls]
        return ask(question, check=partial(checked_batch, allowed))

    def _ask_about_one(self, request: ToolCallRequest) -> Decision:
        if not self._is_gated(request):
            return {"type": "approve"}
        call = request.tool_call
        action = self._describe(call, request.state, request.runtime)
        adapter = decision_adapter(call["name"], request.tool, self.interrupt_on[call["name"]])
        question = {"type": "tool_approval", "tool_call_id": call["id"], **action}
        return ask(question, check=adapter.validate_python, response_schema=adapter.json_schema())

    def _describe(self, call: ToolCall, state: Any, runtime: Any) -> ActionRequest:
        name, args = call["name"], call["args"]
        text = self.interrupt_on[name].get("description", f"{self.description_prefix}\n\nTool: {name}\nArgs: {args}")
        return ActionRequest(name=name, args=args, description=text(call, state, runtime) if callable(text) else text)


def _rule(name: str, rule: bool | InterruptOnConfig) -> InterruptOnConfig:
    if rule is True:
        return {"allowed_decisions": ["approve", "edit", "reject", "respond"]}
    # A mistake here must never leave a tool unguarded.
    if not isinstance(rule, dict) or not rule.get("allowed_decisions"):
        raise ValueError(f"interrupt_on[{name!r}] must be True, False or a dict with a non-empty allowed_decisions.")
    for decision in rule["allowed_decisions"]:
        check_choice(f"Each of the allowed_decisions for {name!r}", decision, DecisionType)
    return rule


def _request(call: ToolCall, state: Any, runtime: Runtime[Any]) -> ToolCallRequest:
    """What `when` is shown in batched mode, which comes before any tool has been looked up."""
    return ToolCallRequest(call, None, state, ToolRuntime.of(runtime, state, get_config(), call["id"]))


def _edited(request: ToolCallRequest, edit: Action) -> ToolCallRequest:
    """A reviewer stands in for the model, and so has no say in hidden arguments either."""
    call, tool = request.tool_call, request.tool
    supplied = Injections(tool).hidden if tool else set()
    if edit["name"] != call["name"]:
        tool = next((other for other in request.runtime.tools if other.name == edit["name"]), None)
    hidden = Injections(tool).hidden if tool else set()
    args = {name: value for name, value in edit["args"].items() if name not in hidden}
    args |= {name: value for name, value in call["args"].items() if name in hidden & supplied}
    return request.override(tool_call={**call, "name": edit["name"], "args": args}, tool=tool)


def _answer_instead(call: ToolCall, decision: Decision) -> ToolMessage | None:
    if decision["type"] == "reject":
        reason = decision.get("message") or f"A person rejected this call, so {call['name']} did not run."
        return error_reply(call, reason)
    if decision["type"] == "respond":
        return ToolMessage(decision["message"], name=call["name"], tool_call_id=call["id"])
    return None


def _with_notice(result: Any, call: ToolCall, notice: str) -> Any:
    """Prefix the call's answer, wherever in the result it is."""
    if isinstance(result, list):
        return [_with_notice(part, call, notice) for part in result]
    if isinstance(result, Command) and isinstance(result.update, dict) and "messages" in result.update:
        messages = _with_notice(result.update["messages"], call, notice)
        return replace(result, update={**result.update, "messages": messages})
    if not isinstance(result, ToolMessage) or result.tool_call_id != call["id"]:
        return result
    content = result.content
    longer = notice + content if isinstance(content, str) else [{"type": "text", "text": notice}, *content]
    return result.model_copy(update={"content": longer})
