"""Describes a state schema to Pydantic and as JSON Schema."""

from typing import Any, ForwardRef, NotRequired, Required, TypedDict, cast, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, RootModel, TypeAdapter, create_model, with_config
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import is_typeddict

from stepwell.graph.schema import is_model


def _lenient(annotation: Any, seen: tuple[Any, ...] = ()) -> Any:
    """The annotation with each TypedDict rebuilt, to allow keys of types that Pydantic does not know."""
    if is_typeddict(annotation) and annotation not in seen:
        fields = {
            key: _lenient(hint, (*seen, annotation))
            for key, hint in get_type_hints(annotation, include_extras=True).items()
        }
        marked = {
            key: hint
            if get_origin(hint) in (Required, NotRequired) or key in annotation.__required_keys__
            else NotRequired[hint]
            for key, hint in fields.items()
        }
        rebuilt: Any = TypedDict(annotation.__name__, marked)  # type: ignore[misc]
        rebuilt.__doc__ = annotation.__doc__
        return with_config(_LENIENT)(rebuilt)
    if isinstance(annotation, ForwardRef):
        return Any
    if is_typeddict(annotation):
        return dict[str, Any]
    origin, arguments = get_origin(annotation), get_args(annotation)
    changed = tuple(_lenient(argument, seen) for argument in arguments)
    if all(new is old for new, old in zip(changed, arguments, strict=True)):
        return annotation
    return origin[changed if len(changed) > 1 else changed[0]]


_LENIENT = ConfigDict(arbitrary_types_allowed=True)


class _Tolerant(GenerateJsonSchema):
    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        """A key that JSON cannot describe, such as a client, may hold anything."""
        return {}


def json_schema(schema: Any) -> dict[str, Any]:
    return TypeAdapter(_lenient(schema)).json_schema(schema_generator=_Tolerant)


def as_model(schema: Any, name: str) -> type[BaseModel]:
    if is_model(schema):
        return cast("type[BaseModel]", schema)
    root: Any = RootModel
    return cast("type[BaseModel]", create_model(name, __base__=root[_lenient(schema)]))
