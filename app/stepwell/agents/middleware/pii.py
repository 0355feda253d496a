"""Keep personal data from the model, or from the agent's replies."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables.config import ensure_config, var_child_runnable_config

from stepwell.agents.middleware._options import check_choice
from stepwell.agents.middleware._redaction import (
    Detector,
    PIIDetectionError,
    PIIMatch,
    RedactionStrategy,
    detect_credit_card,
    detect_email,
    detect_ip,
    detect_mac_address,
    detect_url,
    digest,
    redacted,
    resolve_detector,
)
from stepwell.agents.middleware.base import AgentMiddleware, Update
from stepwell.agents.middleware.request import ModelRequest
from stepwell.agents.state import AgentState
from stepwell.constants import TAG_NOSTREAM
from stepwell.prebuilt.calling import Caller, both_forms
from stepwell.prebuilt.tool_node import ToolCallRequest
from stepwell.runtime import Runtime
from stepwell.types import Command

__all__ = [
    "PIIDetectionError",
    "PIIMatch",
    "PIIMiddleware",
    "detect_credit_card",
    "detect_email",
    "detect_ip",
    "detect_mac_address",
    "detect_url",
]

_REMEMBERED = 20_000


class PIIMiddleware(AgentMiddleware[Any]):
    """Finds one kind of data in the text of messages, and redacts, masks, hashes or blocks it.

    `pii_type` is `email`, `credit_card`, `ip`, `mac_address` or `url`, or any name if a `detector` is given: a
    regular expression, or a function from text to matches.
    """

    def __init__(
        self,
        pii_type: str,
        *,
        strategy: RedactionStrategy = "redact",
        detector: Detector | str | None = None,
        apply_to_input: bool = True,
        apply_to_output: bool = False,
        apply_to_tool_results: bool = False,
    ) -> None:
        check_choice("strategy", strategy, RedactionStrategy)
        self.pii_type = pii_type
        self.strategy = strategy
        self.detector = resolve_detector(pii_type, detector)
        self.apply_to_input = apply_to_input
        self.apply_to_output = apply_to_output
        self.apply_to_tool_results = apply_to_tool_results
        self._known_clean: set[str] = set()

    @property
    def name(self) -> str:
        return f"{super().name}[{self.pii_type}]"

    def before_model(self, state: AgentState[Any], runtime: Runtime[Any]) -> Update:
        """Tool results are checked here too, because input and other middleware can add them without any tool."""
        kinds = {"human": self.apply_to_input, "tool": self.apply_to_tool_results}
        watched = (message for message in state["messages"] if kinds.get(message.type))
        changed = [clean for message in watched if (clean := self._cleaned(message)) is not message]
        return {"messages": changed} if changed else None

    async def _wrap_model(self, caller: Caller, request: ModelRequest, handler: Callable[..., Any]) -> Any:
        if not self.apply_to_output:
            return await caller.handle(handler, request)
        with _tokens_withheld():
            response = await caller.handle(handler, request)
        return replace(response, result=await caller.offload(self._cleaned_within, response.result, AIMessage))

    async def _wrap_tool(self, caller: Caller, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        result = await caller.handle(handler, request)
        return await caller.offload(self._cleaned_within, result, ToolMessage) if self.apply_to_tool_results else result

    wrap_model_call, awrap_model_call = both_forms(_wrap_model)
    wrap_tool_call, awrap_tool_call = both_forms(_wrap_tool)

    def _cleaned_within(self, result: Any, kind: type[BaseMessage]) -> Any:
        """Clean each message of one kind, in whatever form a call returned it."""
        if isinstance(result, list):
            return [self._cleaned_within(part, kind) for part in result]
        if isinstance(result, dict):
            return {key: self._cleaned_within(value, kind) for key, value in result.items()}
        if isinstance(result, Command):
            return replace(result, update=self._cleaned_within(result.update, kind))
        return self._cleaned(result) if isinstance(result, kind) else result

    def _cleaned(self, message: BaseMessage) -> BaseMessage:
        content = self._cleaned_content(message.content)
        return message if content == message.content else message.model_copy(update={"content": content})

    def _cleaned_content(self, content: Any) -> Any:
        if isinstance(content, str):
            return self._cleaned_text(content)
        if isinstance(content, list):
            return [self._cleaned_content(block) for block in content]
        return {**content, "text": self._cleaned_content(content["text"])} if content.get("text") else content

    def _cleaned_text(self, text: str) -> str:
        """The whole conversation is checked before each call, so spare a slow detector what it has seen."""
        if digest(text) not in self._known_clean:
            text = redacted(text, self.pii_type, self.detector, self.strategy)
            if len(self._known_clean) >= _REMEMBERED:
                self._known_clean.clear()
            self._known_clean.add(digest(text))
        return text


@contextmanager
def _tokens_withheld() -> Iterator[None]:
    """A match can span tokens, so the reply is streamed whole, once it is clean."""
    config = ensure_config()
    token = var_child_runnable_config.set({**config, "tags": [*config["tags"], TAG_NOSTREAM]})
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)
