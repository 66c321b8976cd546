"""The JSON Schema of one parameter, cached for all the parameters that differ only in their description."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, get_origin

lazy from pydantic import Field, JsonValue
lazy from pydantic.fields import FieldInfo

from toolwire.schema.keywords import Json, get_definition_name, omit_keywords
lazy from toolwire.tools.core_schemas import get_field_schemas, has_secret_type, list_model_schemas, needs_conversion
lazy from toolwire.tools.type_proxies import make_typed_dict
lazy from toolwire.tools.type_schema import describe_type

_PLACEHOLDER = "$parameter"
# These need no conversion, so a tool that has only such parameters never imports pydantic, which is half of start-up.
_JSON_TYPES = {str: "string", int: "integer", bool: "boolean"}


class ParameterInfo(NamedTuple):
    json_schema: Json | None
    """None if the parameter is hidden from the schema."""
    definitions: Json
    alias: str | None
    is_required: bool
    has_decimals: bool
    has_aliases: bool
    has_secrets: bool
    needs_conversion: bool
    model_schemas: list[tuple[Any, Any]] | None
    """See `list_model_schemas`."""


@dataclass(frozen=True, slots=True)
class _CacheKey:
    identity: Hashable
    annotation: Any = field(compare=False)
    has_description: bool


def describe_parameter(annotation: Any) -> ParameterInfo:
    """Describe a parameter independently of the others. Raises `DefinitionError` if `annotation` is unsupported."""
    if type(annotation) is type and annotation in _JSON_TYPES:
        return ParameterInfo(
            json_schema={"type": _JSON_TYPES[annotation]},
            definitions={},
            alias=None,
            is_required=True,
            has_decimals=False,
            has_aliases=False,
            has_secrets=False,
            needs_conversion=False,
            model_schemas=[],
        )
    key, description = _create_cache_key(annotation)
    try:
        info = _generate_cached(key)
    except TypeError:  # The annotation is unhashable.
        return _generate_info(annotation)
    if info.model_schemas is None or any(cls.__pydantic_core_schema__ is not old for cls, old in info.model_schemas):
        return _generate_info(annotation)
    schema = info.json_schema
    if schema is None or schema.get("description") != _PLACEHOLDER:
        return info
    # Pydantic omits a description that repeats that of the referenced definition.
    if "$ref" in schema and info.definitions.get(get_definition_name(schema), {}).get("description") == description:
        return info._replace(json_schema=omit_keywords(schema, "description"))
    return info._replace(json_schema=schema | {"description": description})


def _create_cache_key(annotation: Any) -> tuple[_CacheKey, str | None]:
    """Return the key, and the `Field` description that it omits. `repr` separates `int | str` from `str | int`."""
    if get_origin(annotation) is not Annotated:
        return _CacheKey((annotation, repr(annotation)), annotation, False), None
    description = None
    parts = [annotation.__origin__]
    for item in annotation.__metadata__:
        if type(item) is FieldInfo and item.json_schema_extra is None:
            attributes = dict(item._attributes_set)
            description = attributes.pop("description", description)
            # A `Field` and its `pattern` constraint compare by identity, so their attributes are compared instead.
            constraints = [(type(rule), *getattr(rule, "__dict__", {0: rule}).items()) for rule in item.metadata]
            parts.append((*attributes.items(), *constraints))
        elif isinstance(item, FieldInfo):  # It can read or override the description.
            return _CacheKey((annotation, repr(annotation)), annotation, False), None
        elif not isinstance(item, str):
            parts.append(item)
    return _CacheKey((tuple(parts), repr(parts)), annotation, description is not None), description


@lru_cache(maxsize=1024)
def _generate_cached(key: _CacheKey) -> ParameterInfo:
    annotation = key.annotation
    return _generate_info(Annotated[annotation, Field(description=_PLACEHOLDER)] if key.has_description else annotation)


def _generate_info(annotation: Any) -> ParameterInfo:
    # Outside a TypedDict, a `Literal`, which is often unique to a tool, is faster, and `JsonValue` needs no `$defs`.
    if get_origin(annotation) is Literal or annotation is JsonValue:
        type_info = describe_type(annotation)
        root: Json = {"properties": {_PLACEHOLDER: type_info.json_schema}, "required": [_PLACEHOLDER]}
        core_field = {"schema": type_info.adapter.core_schema}
    else:  # Aliases, defaults and `SkipJsonSchema` take effect only on a field.
        type_info = describe_type(make_typed_dict("Arguments", {_PLACEHOLDER: annotation}))
        root = type_info.json_schema
        core_field = get_field_schemas(type_info.adapter.core_schema)[_PLACEHOLDER]
    name, json_schema = next(iter(root["properties"].items()), (_PLACEHOLDER, None))
    core_schema = type_info.adapter.core_schema
    return ParameterInfo(
        json_schema=json_schema,
        definitions=root.get("$defs", {}),
        alias=None if name == _PLACEHOLDER else name,
        is_required="required" in root,
        has_decimals=type_info.has_decimals,
        has_aliases=type_info.has_aliases,
        has_secrets=has_secret_type(core_schema),
        needs_conversion="validation_alias" in core_field or needs_conversion(core_field["schema"]),
        model_schemas=list_model_schemas(core_schema),
    )


def merge_definitions(parameters: list[ParameterInfo]) -> Json | None:
    """Return the `$defs` of all `parameters`, or None if two types have one name, which pydantic must qualify."""
    definitions: Json = {}
    for parameter in parameters:
        for name, definition in parameter.definitions.items():
            if "__" in name or definitions.setdefault(name, definition) != definition:
                return None
    return definitions
