"""Ways to make an agent finish with a value that fits a schema."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from types import UnionType
from typing import Any, Union, get_args, get_origin

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from pydantic import BaseModel, TypeAdapter
from typing_extensions import is_typeddict
lazy from jsonschema import Draft202012Validator, validators
lazy from referencing import Registry

from stepwell.prebuilt.tool_errors import ErrorHandling, ErrorPolicy, error_reply


class StructuredOutputError(Exception):
    """The model's answer could not be used."""

    ai_message: AIMessage


class MultipleStructuredOutputsError(StructuredOutputError):
    def __init__(self, tool_names: list[str], ai_message: AIMessage) -> None:
        self.tool_names = tool_names
        self.ai_message = ai_message
        super().__init__(f"Exactly one final answer is expected, but these were given: {', '.join(tool_names)}.")


class StructuredOutputValidationError(StructuredOutputError):
    def __init__(self, tool_name: str, source: Exception, ai_message: AIMessage) -> None:
        self.tool_name = tool_name
        self.source = source
        self.ai_message = ai_message
        super().__init__(f"The answer does not fit {tool_name}: {source}")


class _Shape:
    """One schema, in any of the forms that users write it."""

    def __init__(self, schema: Any, default_name: str = "response_format") -> None:
        self.validate: Callable[[Any], Any]
        kind = get_origin(schema) or schema
        if isinstance(schema, dict):
            self.name: str = schema.get("title", default_name)
            self.json_schema, self.validate = schema, _json_schema_validator(schema)
        elif isinstance(kind, type) and (issubclass(kind, BaseModel) or is_dataclass(kind) or is_typeddict(kind)):
            adapter = TypeAdapter[Any](schema)
            self.name = kind.__name__
            self.json_schema = adapter.json_schema()
            # As JSON, which is what the model wrote: a strict schema then accepts a date given as text.
            self.validate = lambda value: adapter.validate_json(json.dumps(value, default=str))
        else:
            raise ValueError(f"A response schema is a Pydantic model, dataclass, TypedDict or JSON Schema: {schema!r}.")

    @cached_property
    def tool(self) -> BaseTool:
        description = self.json_schema.get("description", "Give your final answer.")
        return StructuredTool(name=self.name, description=description, args_schema=self.json_schema)


def _json_schema_validator(schema: dict[str, Any]) -> Callable[[Any], Any]:
    # Imported here because most agents never need it and it is slow to load.
    # An empty registry keeps a `$ref` from being fetched over the network.
    validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())

    def validate(value: Any) -> Any:
        if problems := [f"{error.json_path}: {error.message}" for error in validator.iter_errors(value)]:
            raise ValueError("; ".join(problems))
        return value

    return validate


def _alternatives(schema: Any) -> Iterator[Any]:
    if get_origin(schema) is Union:
        yield from get_args(schema)
    elif isinstance(schema, dict) and "oneOf" in schema and "properties" not in schema:
        shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
        for member in schema["oneOf"]:
            yield from _alternatives(shared | member)
    else:
        yield schema


class ToolStrategy[SchemaT]:
    """Offer the schema as a tool that the model calls to finish. Each member of a union is a tool of its own."""

    def __init__(
        self,
        schema: type[SchemaT] | UnionType | dict[str, Any],
        *,
        tool_message_content: str | None = None,
        handle_errors: ErrorHandling = True,
    ) -> None:
        self.schema = schema
        self.tool_message_content = tool_message_content
        self.handle_errors = handle_errors
        self._errors = ErrorPolicy(handle_errors)
        shapes = [
            _Shape(member, f"response_format_{number}" if number else "response_format")
            for number, member in enumerate(_alternatives(schema))
        ]
        self._shapes = {shape.name: shape for shape in shapes}
        if len(self._shapes) < len(shapes):
            raise ValueError(f"Response schemas need different names, not {[shape.name for shape in shapes]}.")

    @property
    def tools(self) -> list[BaseTool]:
        return [shape.tool for shape in self._shapes.values()]

    def read(self, reply: AIMessage) -> tuple[list[ToolMessage], SchemaT | None]:
        """Answer the reply's calls to these tools, and give the value if there is one valid call."""
        calls = [call for call in reply.tool_calls if call["name"] in self._shapes]
        if not calls:
            return [], None
        try:
            value = self._parse(calls, reply)
        except StructuredOutputError as error:
            if not isinstance(error, self._errors.catches):
                raise
            return [error_reply(call, self._errors.describe(error)) for call in calls], None
        content = self.tool_message_content or f"Final answer recorded: {value}"
        return [ToolMessage(content, name=calls[0]["name"], tool_call_id=calls[0]["id"])], value

    def _parse(self, calls: list[ToolCall], reply: AIMessage) -> Any:
        if len(calls) > 1:
            raise MultipleStructuredOutputsError([call["name"] for call in calls], reply)
        name = calls[0]["name"]
        try:
            return self._shapes[name].validate(calls[0]["args"])
        except ValueError as error:
            raise StructuredOutputValidationError(name, error, reply) from error


class ProviderStrategy[SchemaT]:
    """Have the provider hold the model's reply to the schema, and read that reply as JSON."""

    def __init__(self, schema: type[SchemaT] | dict[str, Any], *, strict: bool | None = None) -> None:
        self.schema = schema
        self.strict = strict
        self._shape = _Shape(schema)

    def to_model_kwargs(self) -> dict[str, Any]:
        wanted: dict[str, Any] = {"name": self._shape.name, "schema": self._shape.json_schema}
        if self.strict:
            wanted["strict"] = True
        return {"response_format": {"type": "json_schema", "json_schema": wanted}}

    def read(self, reply: AIMessage) -> tuple[list[ToolMessage], SchemaT | None]:
        """Give the value of a final reply. One that calls tools is not final."""
        if reply.tool_calls or reply.invalid_tool_calls:
            return [], None
        try:
            return [], self._shape.validate(json.loads(reply.text))
        except ValueError as error:
            raise StructuredOutputValidationError(self._shape.name, error, reply) from error


@dataclass
class AutoStrategy[SchemaT]:
    """Use the provider's structured output if the model has it, and a tool if not. A bare schema means this."""

    schema: type[SchemaT] | dict[str, Any]

    def __post_init__(self) -> None:
        self._by_tool = ToolStrategy(self.schema)
        # Providers take a single object, so a choice of schemas is always a choice of tools.
        self._by_provider = ProviderStrategy(self.schema) if len(self._by_tool.tools) == 1 else None

    def choose(self, *, native: bool) -> ToolStrategy[SchemaT] | ProviderStrategy[SchemaT]:
        return self._by_provider if native and self._by_provider else self._by_tool


type ResponseFormat[SchemaT] = ToolStrategy[SchemaT] | ProviderStrategy[SchemaT] | AutoStrategy[SchemaT]


def as_strategy(response_format: Any) -> ResponseFormat[Any] | None:
    if response_format is None or isinstance(response_format, (ToolStrategy, ProviderStrategy, AutoStrategy)):
        return response_format
    return AutoStrategy(response_format)
