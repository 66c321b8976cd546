"""The input adapter for a tool whose schema is derived from its function's signature."""

import sys
from functools import cached_property
from inspect import Parameter
from typing import (
    Annotated,
    Any,
    NotRequired,
    ReadOnly,
    Required,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

lazy from pydantic import JsonValue, TypeAdapter
lazy from pydantic.fields import FieldInfo

from toolwire.errors import DefinitionError
from toolwire.limits import Limits
from toolwire.schema import Schema
from toolwire.schema.keywords import Json
from toolwire.tools.input_serializer import serialize_default
from toolwire.tools.parameter_schema import ParameterInfo, describe_parameter, merge_definitions
from toolwire.tools.signature import Signature
from toolwire.tools.typed_input import TypedInput
lazy from toolwire.tools.type_proxies import TypeProxies, make_typed_dict
lazy from toolwire.tools.type_schema import describe_type

_not_required: Any = NotRequired


class SignatureInput(TypedInput):
    """Omitted arguments stay omitted, so that the function receives its declared default objects and not copies."""

    def __init__(self, signature: Signature, descriptions: dict[str, str], limits: Limits) -> None:
        self._annotations, self._defaults = _get_annotations_and_defaults(signature)
        types = {name: _get_parameter_info(name, annotation) for name, annotation in self._annotations.items()}
        self.has_decimals = any(type_info.has_decimals for type_info in types.values())
        self._has_aliases = any(type_info.has_aliases for type_info in types.values())
        visible_types = {name: type_info for name, type_info in types.items() if type_info.json_schema is not None}
        self._schema_names = {name: type_info.alias or name for name, type_info in visible_types.items()}

        definitions = merge_definitions(list(visible_types.values()))
        # Beside other named types, pydantic refers to `JsonValue` by name too.
        if definitions is None or (definitions and JsonValue in self._annotations.values()):
            json_schema = describe_type(self._annotation).json_schema
        else:
            json_schema = self._build_object_schema(visible_types) | ({"$defs": definitions} if definitions else {})

        properties = json_schema["properties"]
        for name, schema_name in self._schema_names.items():
            type_schema = properties[schema_name]
            keywords = self._get_annotation_keywords(name, types[name], descriptions)
            # The type's keywords are ordered first and take precedence.
            properties[schema_name] = type_schema | keywords | type_schema
        self.schema = Schema(json_schema, limits=limits, generated=True)
        if not any(type_info.needs_conversion for type_info in types.values()):
            self.build = dict.copy  # type: ignore[method-assign, assignment]

    def with_defaults(self, built: Any) -> Any:
        filled = self._defaults | built
        return {name: filled[name] for name in self._annotations if name in filled}

    def to_schema_names(self, built: Any) -> Any:
        return {schema_name: built[name] for name, schema_name in self._schema_names.items() if name in built}

    @cached_property
    def _annotation(self) -> Any:
        """The parameters as a TypedDict."""
        optional = {name: _not_required[self._annotations[name]] for name in self._defaults}
        return make_typed_dict("Arguments", self._annotations | optional)

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:  # type: ignore[override]
        """Built on the first call, since most tools of a large registry are exported but never called."""
        return TypeAdapter(TypeProxies().rewrite(self._annotation))

    def _build_object_schema(self, types: dict[str, ParameterInfo]) -> Json:
        properties = {self._schema_names[name]: type_info.json_schema for name, type_info in types.items()}
        required = [name for name, type_info in types.items() if type_info.is_required and name not in self._defaults]
        json_schema: Json = {"type": "object", "properties": properties}
        if required:
            json_schema["required"] = [self._schema_names[name] for name in required]
        json_schema["additionalProperties"] = False
        return json_schema

    def _get_annotation_keywords(self, name: str, type_info: ParameterInfo, descriptions: dict[str, str]) -> Json:
        """Return the `description` and `default` keywords of parameter `name`."""
        keywords: Json = {}
        description = _get_annotated_description(self._annotations[name]) or descriptions.get(name)
        if description:
            keywords["description"] = description
        if name not in self._defaults:
            return keywords
        try:
            default = serialize_default(self._defaults[name])
        except ValueError:  # The parameter is still optional in the schema.
            return keywords
        if not (type_info.has_secrets and default):
            keywords["default"] = default
        return keywords


def _get_parameter_info(name: str, annotation: Any) -> ParameterInfo:
    try:
        return describe_parameter(annotation)
    except DefinitionError as error:
        raise DefinitionError(f"parameter {name!r}: {error}") from error.__cause__


def _get_annotations_and_defaults(signature: Signature) -> tuple[dict[str, Any], dict[str, Any]]:
    annotations: dict[str, Any] = {}
    defaults: dict[str, Any] = {}
    for name, parameter in signature.parameters.items():
        annotation = signature.get_annotation(name)
        if parameter.kind is Parameter.VAR_KEYWORD and _is_unpacked_typed_dict(annotation):
            annotations |= _get_unpacked_annotations(get_args(annotation)[0], signature.bound_names)
        elif parameter.kind is Parameter.VAR_KEYWORD and annotation in (Any, object) and annotations:
            continue  # It serves other callers. The model is offered only the named parameters.
        elif parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            stars = "*" if parameter.kind is Parameter.VAR_POSITIONAL else "**"
            raise DefinitionError(f"parameter '{stars}{name}': variadics are not supported; use a list or a dict")
        elif "pydantic.fields" in sys.modules and isinstance(parameter.default, FieldInfo):
            annotations[name] = Annotated[annotation, parameter.default]
        else:
            annotations[name] = annotation
            if parameter.default is not Parameter.empty:
                defaults[name] = parameter.default
    return annotations, defaults


def _is_unpacked_typed_dict(annotation: Any) -> bool:
    return get_origin(annotation) is Unpack and is_typeddict(get_args(annotation)[0])


def _get_unpacked_annotations(typed_dict: Any, bound_names: set[str]) -> dict[str, Any]:
    annotations = {}
    for name, hint in get_type_hints(typed_dict, include_extras=True).items():
        if name not in typed_dict.__required_keys__:
            hint = _not_required[hint]
        if name not in bound_names:
            annotations[name] = hint
    return annotations


def _get_annotated_description(annotation: Any) -> str | None:
    """Return the string in `Annotated[int, "How many."]`."""
    while get_origin(annotation) in (Required, NotRequired, ReadOnly):
        (annotation,) = get_args(annotation)
    return next((item for item in getattr(annotation, "__metadata__", ()) if isinstance(item, str)), None)
