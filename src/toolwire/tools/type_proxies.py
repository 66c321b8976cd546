"""Proxy types for the classes that pydantic does not support: attrs classes and msgspec structs."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from types import GenericAlias
from typing import (
    Annotated,
    Any,
    Literal,
    NotRequired,
    Required,
    TypedDict,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from pydantic import Field, GetJsonSchemaHandler, WrapValidator
from pydantic_core import CoreSchema, core_schema, from_json, to_json
lazy import msgspec

from toolwire._utils.fields import MISSING, get_fields
from toolwire._utils.json import to_json_data
from toolwire.errors import DefinitionError
from toolwire.tools.docstrings import get_own_docstring

_REF_PLACEHOLDER = "$toolwire-ref"
"""Replaces `$ref` during schema generation, since pydantic rejects references that it did not create."""


def make_typed_dict(name: str, fields: Mapping[str, Any]) -> Any:
    make: Callable[..., Any] = TypedDict  # type: ignore[assignment]
    return make(name, fields)


class TypeProxies:
    """Rewrites annotations, at any depth, so that pydantic can validate them and generate their schemas."""

    def __init__(self) -> None:
        self._definitions: dict[str, Any] = {}
        self._proxies: dict[Any, Any] = {}

    def rewrite(self, annotation: Any) -> Any:
        origin = get_origin(annotation)
        arguments = get_args(annotation)
        cls = origin or annotation
        if cls is Iterable:  # Pydantic would return an iterator, which `when=` could exhaust.
            item = arguments[0] if arguments else Any
            return GenericAlias(list, self.rewrite(item))
        if isinstance(cls, type) and origin is not Annotated and _needs_proxy(cls, set()):
            if annotation not in self._proxies:
                self._create_proxy(annotation, cls)
            return self._proxies[annotation]
        if not arguments or origin is Literal:
            return annotation

        if origin is Annotated:
            rewritten = (self.rewrite(arguments[0]), *arguments[1:])
        else:
            rewritten = tuple(map(self.rewrite, arguments))
        if all(new is old for new, old in zip(rewritten, arguments, strict=True)):
            return annotation
        return cls[rewritten[0] if len(rewritten) == 1 else rewritten]

    def merge_definitions(self, schema: dict[str, Any]) -> dict[str, Any]:
        """Return pydantic's `schema` with the `$defs` that msgspec generated."""
        if not self._definitions:
            return schema
        schema = dict(from_json(to_json(schema).replace(f'"{_REF_PLACEHOLDER}"'.encode(), b'"$ref"')))
        for name, definition in self._definitions.items():
            existing = schema.setdefault("$defs", {}).setdefault(name, definition)
            # Both libraries may define the same enum, with different keywords.
            if _get_member_names(existing) != _get_member_names(definition):
                raise DefinitionError(f"two different types are named {name}")
        return schema

    def _create_proxy(self, annotation: Any, cls: Any) -> None:
        if hasattr(cls, "__struct_fields__"):
            self._proxies[annotation] = Annotated[Any, _StructAnnotation(annotation, self._definitions)]
            return
        # The TypedDict is registered before its fields are rewritten, to support recursive classes.
        proxy = make_typed_dict(cls.__name__, {})
        proxy.__module__ = cls.__module__
        proxy.__doc__ = get_own_docstring(cls)
        if hasattr(cls, "__pydantic_config__"):
            proxy.__pydantic_config__ = cls.__pydantic_config__
        if is_typeddict(cls):
            self._proxies[annotation] = proxy
        else:
            self._proxies[annotation] = Annotated[proxy, WrapValidator(_make_wrap_validator(cls))]

        type_arguments = dict(zip(getattr(cls, "__parameters__", ()), get_args(annotation), strict=False))
        proxy.__annotations__ = {
            name: self.rewrite(_substitute_type_variables(hint, type_arguments))
            for name, hint in _get_constructor_annotations(cls).items()
        }


def _get_member_names(definition: dict[str, Any]) -> set[str]:
    return {*map(repr, definition.get("enum", ())), *definition.get("properties", ())}


def _needs_proxy(annotation: Any, visited_ids: set[int]) -> bool:
    """Return whether `annotation` is or contains a type that pydantic does not support."""
    if annotation is None or id(annotation) in visited_ids:
        return False
    if not isinstance(annotation, type):
        return any(_needs_proxy(part, visited_ids) for part in (get_origin(annotation), *get_args(annotation)))
    visited_ids.add(id(annotation))
    if annotation is Iterable or hasattr(annotation, "__struct_fields__") or hasattr(annotation, "__attrs_attrs__"):
        return True
    has_fields = dataclasses.is_dataclass(annotation) or is_typeddict(annotation)
    if not has_fields or hasattr(annotation, "__pydantic_validator__"):
        return False
    try:
        return any(_needs_proxy(hint, visited_ids) for hint in _resolve_hints(annotation).values())
    except NameError:  # Pydantic may still resolve it, and otherwise reports it.
        return False


def _resolve_hints(cls: type) -> dict[str, Any]:
    try:
        return get_type_hints(cls, include_extras=True)
    except NameError:  # A local class may refer to itself.
        return get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)


def _get_constructor_annotations(cls: Any) -> dict[str, Any]:
    """Return the constructor parameters of `cls` as the annotations of a TypedDict."""
    hints = _resolve_hints(cls)
    if is_typeddict(cls):
        return {name: _mark_required(hint, name in cls.__required_keys__) for name, hint in hints.items()}
    annotations = {}
    for field in get_fields(cls) or ():
        hint = hints.get(field.name, field.annotation)
        if field.default is not MISSING:
            hint = Annotated[hint, Field(default=field.default)]
        if field.init:
            annotations[field.input_name] = _mark_required(hint, field.default is MISSING and not field.default_factory)
    return annotations


def _mark_required(hint: Any, is_required: bool) -> Any:
    qualifier: Any = Required if is_required else NotRequired
    return hint if get_origin(hint) in (Required, NotRequired) else qualifier[hint]


def _substitute_type_variables(hint: Any, type_arguments: dict[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return type_arguments.get(hint, hint)
    variables = getattr(hint, "__parameters__", ())
    if isinstance(hint, type) or not variables or not type_arguments:
        return hint
    return hint[tuple(type_arguments.get(variable, variable) for variable in variables)]


def _make_wrap_validator(cls: type) -> Callable[[Any, Any], Any]:
    def construct_instance(value: Any, validate: Any) -> Any:
        return value if isinstance(value, cls) else cls(**validate(value))

    return construct_instance


class _StructAnnotation:
    """Delegates a Struct to msgspec, which implements its renames, tags and constraints."""

    def __init__(self, annotation: Any, definitions: dict[str, Any]) -> None:
        self._annotation = annotation
        (self._reference,), components = msgspec.json.schema_components([annotation])
        for name, schema in components.items():
            schema.pop("title", None)
            for field in schema.get("properties", {}).values():
                if field.get("uniqueItems") and "default" in field:  # Set order varies by process.
                    field["default"] = sorted(field["default"], key=to_json)
            if "properties" in schema:
                schema.setdefault("additionalProperties", False)
            if definitions.setdefault(name, schema) != schema:
                raise TypeError(f"two different types are named {name}")

    def _validate(self, value: Any) -> Any:
        if isinstance(value, get_origin(self._annotation) or self._annotation):
            return value
        return msgspec.convert(to_json_data(value), self._annotation, str_keys=True)

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self._validate)

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {_REF_PLACEHOLDER: self._reference["$ref"]}
