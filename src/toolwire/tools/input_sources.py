"""Select the input adapter for an `input_schema=` or `output_schema=` argument."""

from collections.abc import Mapping
from typing import Any

from toolwire.errors import DefinitionError
from toolwire.limits import Limits
from toolwire.schema import Schema
from toolwire.tools.input_adapter import InputAdapter, RawSchemaInput, Validator, ValidatorInput
lazy from toolwire.tools.typed_input import TypedInput


def create_input_adapter(source: Any, limits: Limits, *, arguments: bool = True) -> InputAdapter:
    """Return the adapter for a JSON Schema, a `Validator` or a type. `arguments=False` allows a non-object root."""
    if isinstance(source, InputAdapter):
        return source
    if isinstance(source, Mapping):
        return RawSchemaInput(Schema(source, limits=limits, arguments=arguments))
    if isinstance(source, str | bytes | list | bool):
        raise DefinitionError(f"expected a JSON Schema dict or a type, got {type(source).__name__}")
    if isinstance(source, Validator):
        return ValidatorInput(source, limits, arguments=arguments)
    return TypedInput(source, limits, arguments=arguments)
