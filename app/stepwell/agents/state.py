"""An agent's state, and how the schemas of its middleware add to it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NotRequired, Required, get_args, get_origin

from langchain_core.messages import AnyMessage
from typing_extensions import TypedDict  # The kind that LangGraph's users have. The two kinds do not mix.

from stepwell.channels import EphemeralValue
from stepwell.graph.message import add_messages
from stepwell.graph.schema import field_types, has_fields
from stepwell.managed.base import ManagedValue

JumpTo = Literal["tools", "model", "end"]
_QUALIFIERS: tuple[Any, ...] = (Required, NotRequired)


@dataclass(frozen=True)
class OmitFromSchema:
    """Keeps a state key out of the agent's input, its output, or both."""

    input: bool = True
    output: bool = True


OmitFromInput = OmitFromSchema(input=True, output=False)
OmitFromOutput = OmitFromSchema(input=False, output=True)
PrivateStateAttr = OmitFromSchema(input=True, output=True)


class AgentState[ResponseT = Any](TypedDict):
    """The keys that every agent has. Subclass it to add more."""

    messages: Required[Annotated[list[AnyMessage], add_messages]]
    jump_to: NotRequired[Annotated[JumpTo | None, EphemeralValue, PrivateStateAttr]]
    structured_response: NotRequired[Annotated[ResponseT, OmitFromInput]]


class InputAgentState(TypedDict):
    messages: Required[Annotated[list[AnyMessage | dict[str, Any]], add_messages]]


class OutputAgentState[ResponseT = Any](TypedDict):
    messages: Required[Annotated[list[AnyMessage], add_messages]]
    structured_response: NotRequired[ResponseT]


@dataclass(frozen=True)
class Schemas:
    state: Any
    input: Any
    output: Any
    public_keys: frozenset[str]


def merge_schemas(from_middleware: Sequence[type], argument: type | None) -> Schemas:
    """Later schemas win a clash, so the `state_schema` argument beats all middleware."""
    base = _hints(AgentState)
    hints = dict(base)
    for schema in from_middleware:
        # A key that is merely inherited must not undo what earlier middleware made of it.
        hints |= {key: hint for key, hint in _hints(schema).items() if hint != base.get(key)}
    if argument is not None:
        hints |= _hints(argument)
    inputs = {key: hint for key, hint in hints.items() if not any(omit.input for omit in _omissions(hint))}
    outputs = {key: hint for key, hint in hints.items() if not any(omit.output for omit in _omissions(hint))}
    typed_dict: Any = TypedDict
    return Schemas(
        state=typed_dict("StateSchema", hints),
        input=typed_dict("InputSchema", inputs),
        output=typed_dict("OutputSchema", outputs),
        public_keys=frozenset(inputs | outputs),
    )


def _hints(schema: Any) -> dict[str, Any]:
    schema = get_origin(schema) or schema
    if not has_fields(schema):
        raise TypeError(f"An agent's state schema is a TypedDict, such as a subclass of AgentState, not {schema!r}.")
    hints = field_types(schema)
    # Under `total=False` a key is optional without saying so, and must stay so in the merged schema.
    unmarked = (key for key in getattr(schema, "__optional_keys__", hints) if get_origin(hints[key]) not in _QUALIFIERS)
    return hints | {key: NotRequired[hints[key]] for key in unmarked}


def _omissions(hint: Any) -> Iterator[OmitFromSchema]:
    if get_origin(hint) not in (Annotated, *_QUALIFIERS):
        return
    inner, *markers = get_args(hint)
    yield from _omissions(inner)
    for marker in markers:
        if isinstance(marker, OmitFromSchema):
            yield marker
        elif isinstance(marker, type) and issubclass(marker, ManagedValue):
            yield PrivateStateAttr
