"""The input adapter for a Python type, based on pydantic."""

from functools import cached_property
from typing import Any

from pydantic_core import ValidationError, to_json
lazy from pydantic import TypeAdapter

from toolwire.errors import InvalidArguments, Problem
from toolwire.limits import Limits
from toolwire.schema import Schema
from toolwire.tools.input_adapter import InputAdapter
lazy from toolwire.schema.paths import format_path
lazy from toolwire.tools.core_schemas import can_validate_as_python, get_field_schemas, get_input_names, has_secret_type
lazy from toolwire.tools.core_validator import create_core_validator
lazy from toolwire.tools.type_schema import describe_type


class TypedInput(InputAdapter):
    """Converts in pydantic's lax mode, which is safe because the schema has rejected every value it would coerce."""

    validates_objects = True
    _has_aliases = False

    def __init__(self, annotation: Any, limits: Limits, *, arguments: bool = True) -> None:
        type_info = describe_type(annotation)
        super().__init__(Schema(type_info.json_schema, limits=limits, generated=True, arguments=arguments))
        self.has_decimals = type_info.has_decimals
        self._has_aliases = type_info.has_aliases
        self._annotation = annotation
        self._adapter: TypeAdapter[Any] = type_info.adapter

    @cached_property
    def marked_schema(self) -> Schema:
        schema = self.schema
        if not self.has_decimals and not self._has_aliases:
            return schema
        json_schema = describe_type(self._annotation, with_marks=True).json_schema
        return Schema(json_schema, limits=schema.limits, generated=True, arguments=schema.describes_arguments)

    def _find_public_names(self) -> frozenset[str] | None:
        names, core_schema = super()._find_public_names(), self._adapter.core_schema
        if not has_secret_type(core_schema):
            return names
        definitions: Any = core_schema.get("definitions", ())
        return frozenset(
            input_name
            for name, field in get_field_schemas(core_schema).items()
            if not has_secret_type(field, definitions)
            for input_name in get_input_names(name, field, {})
            if names is None or input_name in names
        )

    def build(self, value: Any) -> Any:
        try:
            return self._validate_json_data(value, strict=False)
        except ValidationError as error:
            raise _convert_error(error) from error

    def build_from_objects(self, value: Any) -> Any:
        try:
            return self._core_validator.validate_python(value, strict=False)
        except ValidationError as error:
            raise _convert_error(error) from error

    @cached_property
    def _validate_json_data(self) -> Any:
        validator = self._core_validator
        if can_validate_as_python(self._adapter.core_schema):  # Serializing and reparsing is slow for long strings.
            return validator.validate_python
        return lambda value, strict: validator.validate_json(to_json(value), strict=strict)

    @cached_property
    def _core_validator(self) -> Any:
        return create_core_validator(self._adapter, is_recursive=bool(self.schema.flattener.recursive))


def _convert_error(error: ValidationError) -> InvalidArguments:
    details = error.errors(include_url=False)
    return InvalidArguments(
        [Problem(format_path(detail["loc"]), detail["msg"].removeprefix("Value error, ")) for detail in details]
    )
