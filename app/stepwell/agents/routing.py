"""Where an agent goes after each of its nodes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from stepwell.agents.hooks import check_jump
from stepwell.agents.transcript import last_turn, pending_calls
from stepwell.types import Send

Route = str | list[Send]


@dataclass(frozen=True)
class Routes:
    """The agent's loop. `model` and `end` name the first node on the way to each, which may be a hook."""

    model: str
    end: str
    tools: str | None
    direct_tools: Collection[str]

    def jump(self, state: Mapping[str, Any], end: str) -> Route | None:
        """Follow `jump_to`, if it is set."""
        match state.get("jump_to"):
            case "end":
                return end
            case "model":
                return self.model
            case "tools":
                return self._run_tools(state) or self.model
        return None

    def after_model(self, state: Mapping[str, Any]) -> Route:
        if sends := self._run_tools(state):
            return sends
        turn = last_turn(state["messages"])
        if turn is None or turn.pending or state.get("structured_response") is not None:
            return self.end
        # Calls that were all answered without running, such as rejected ones, are for the model to react to.
        return self.model if turn.reply.tool_calls or turn.reply.invalid_tool_calls else self.end

    def after_tools(self, state: Mapping[str, Any]) -> Route:
        """Each call is routed alone and sees only its own result, yet all must agree."""
        check_jump(state, (), "A tool")
        if state.get("structured_response") is not None:
            return self.end
        turn = last_turn(state["messages"]) if self.direct_tools else None
        if turn is None or not (calls := turn.reply.tool_calls):
            return self.model
        failed_alone = len(calls) == 1 and any(answer.status == "error" for answer in turn.answers.values())
        is_final = not failed_alone and all(call["name"] in self.direct_tools for call in calls)
        return self.end if is_final else self.model

    def _run_tools(self, state: Mapping[str, Any]) -> list[Send]:
        # A Send is stored with its step, so it carries the call and the tool reads the state for itself.
        return [Send(self.tools, [call]) for call in pending_calls(state["messages"])] if self.tools else []
