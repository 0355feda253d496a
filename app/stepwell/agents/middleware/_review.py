"""A reviewer's decisions, and what makes one valid."""

import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from langchain_core.tools import BaseTool
from pydantic import BaseModel, Field, TypeAdapter, WithJsonSchema, WrapValidator

DecisionType = Literal["approve", "edit", "reject", "respond"]


class Action(TypedDict):
    name: str
    args: dict[str, Any]


class ApproveDecision(TypedDict):
    """Run the call as it is."""

    type: Literal["approve"]


class EditDecision(TypedDict):
    """Run another call in its place."""

    type: Literal["edit"]
    edited_action: Action


class RejectDecision(TypedDict):
    """Run nothing, and tell the model why."""

    type: Literal["reject"]
    message: NotRequired[str | None]


class RespondDecision(TypedDict):
    """Run nothing, and give the model this as the result."""

    type: Literal["respond"]
    message: str


Decision = Annotated[ApproveDecision | EditDecision | RejectDecision | RespondDecision, Field(discriminator="type")]


class HITLResponse(TypedDict):
    """The answer in batched mode: a decision for each action, in order."""

    decisions: list[Decision]


_RESPONSE = TypeAdapter(HITLResponse)


def checked_batch(allowed: Sequence[tuple[str, Sequence[str]]], answer: Any) -> list[Decision]:
    """`allowed` holds the tool's name and the allowed decisions for each call under review."""
    if not isinstance(answer, Mapping):
        raise ValueError('Answer a review with {"decisions": [{"type": ...}, ...]}, a decision for each action.')
    decisions = _RESPONSE.validate_python(answer)["decisions"]
    if len(decisions) != len(allowed):
        raise ValueError(f"{len(allowed)} tool call(s) are under review, but {len(decisions)} decision(s) were given.")
    for decision, (name, kinds) in zip(decisions, allowed, strict=True):
        if decision["type"] not in kinds:
            raise ValueError(f"Decision {decision['type']!r} is not allowed for {name}. Allowed: {list(kinds)}.")
    return decisions


def decision_adapter(name: str, tool: BaseTool | None, rule: Mapping[str, Any]) -> TypeAdapter[Decision]:
    """The decisions allowed for one call. An edit keeps to the same tool, with arguments that it accepts."""
    typed_dict: Any = TypedDict
    action = typed_dict("EditedAction", {"name": Literal[name], "args": _arguments(tool, rule.get("args_schema"))})
    kinds = {
        "approve": ApproveDecision,
        "edit": typed_dict("EditDecision", {"type": Literal["edit"], "edited_action": action}),
        "reject": RejectDecision,
        "respond": RespondDecision,
    }
    allowed = reduce(operator.or_, (kinds[kind] for kind in rule["allowed_decisions"]))
    return TypeAdapter(Annotated[allowed, Field(discriminator="type")])  # type: ignore[arg-type]


def _arguments(tool: BaseTool | None, described: dict[str, Any] | None) -> Any:
    schema = tool.tool_call_schema if tool else None
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return Annotated[schema, WrapValidator(_keep_as_given)]
    return Annotated[dict[str, Any], WithJsonSchema(described)] if described else dict[str, Any]


def _keep_as_given(args: Any, validate: Any) -> dict[str, Any]:
    validate(args)
    return dict(args)
