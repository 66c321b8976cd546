"""Input adapters, which pair a JSON Schema for validation with a conversion of valid JSON to Python values."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

from toolwire._utils.json import to_json_data
from toolwire.errors import InvalidArguments
from toolwire.limits import Limits
from toolwire.schema import Schema
from toolwire.schema.keywords import dump_json
lazy from toolwire.tools.schema_defaults import with_schema_defaults


@runtime_checkable
class Validator(Protocol):
    """Pass an implementation as `input_schema=` or `output_schema=` to use another validation library."""

    def json_schema(self) -> Mapping[str, Any]:
        """Return the JSON Schema that each value is validated against before `validate` is called."""

    def validate(self, value: Any, /) -> Any:
        """Return the function's input, or raise `ValueError` with a message for the model.

        Args:
            value: JSON data that is valid under the schema.
        """


class InputAdapter:
    """The base class. `built` is always a return value of `build` or `build_from_objects`."""

    has_decimals = False
    """Whether any number is converted to `Decimal`, and so must be parsed without loss of precision."""
    rejects_rounding = False
    """Whether a number that a float would round is invalid."""
    validates_objects = False
    """Whether `build_from_objects` is implemented."""
    masks_passwords = True
    """Whether a string with `"format": "password"` is displayed as a `SecretStr` is."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @property
    def marked_schema(self) -> Schema:
        """`schema`, with internal keywords that mark the Python type's `Decimal` fields and aliases."""
        return self.schema

    @cached_property
    def restores_valid_values(self) -> bool:
        """Whether a value that is valid under `schema` may still be in a lowered form that must be restored."""
        return self.marked_schema.restores_valid_values

    @cached_property
    def is_canonical(self) -> Callable[[Any], bool]:
        """The validator of the values that `build` can take without restoration or a check of their numbers."""
        if self.has_decimals or self.rejects_rounding or self.restores_valid_values:
            return lambda value: False
        return self.schema.is_canonical

    @cached_property
    def public_names(self) -> frozenset[str] | None:
        """The names of the arguments that cannot contain a secret, or None if no argument can."""
        return self._find_public_names()

    def _find_public_names(self) -> frozenset[str] | None:
        json_schema = self.schema.json
        if not _has_password(json_schema):
            return None
        properties = json_schema.get("properties", {})
        has_secret_definition = _has_password(json_schema | {"properties": {}})
        return frozenset(
            name
            for name, node in properties.items()
            if not _has_password(node) and not (has_secret_definition and '"$ref"' in dump_json(node))
        )

    def build(self, value: Any) -> Any:
        """Convert the valid JSON `value` to the function's input, which shares no mutable object with it."""
        return to_json_data(value)

    def build_from_objects(self, value: Any) -> Any:
        """Validate and convert a `value` that contains Python objects, such as dates or model instances."""
        raise NotImplementedError

    def with_defaults(self, built: Any) -> Any:
        """Return `built` with the defaults of the function's parameters."""
        return built

    def to_schema_names(self, built: Any) -> Any:
        """Return `built` keyed by the schema's property names instead of the function's parameter names."""
        return built

    def get_hook_input(self, built: Any) -> Any:
        """Return the input for guards, `when=` and middleware, which includes every default that will take effect."""
        return self.with_defaults(built)

    def get_function_input(self, built: Any, hook_input: Any) -> Any:
        """Return the input for the function, given `hook_input` as middleware left it."""
        return hook_input


class RawSchemaInput(InputAdapter):
    """Input defined by a JSON Schema. Hooks receive its defaults, and the function only if middleware changes input."""

    def get_hook_input(self, built: Any) -> Any:
        return with_schema_defaults(self.schema.root, built)

    def get_function_input(self, built: Any, hook_input: Any) -> Any:
        return built if hook_input == self.get_hook_input(built) else hook_input


class ValidatorInput(InputAdapter):
    """Input defined by a user's `Validator`."""

    def __init__(self, validator: Validator, limits: Limits, *, arguments: bool) -> None:
        super().__init__(Schema(validator.json_schema(), limits=limits, arguments=arguments))
        self._validator = validator

    def build(self, value: Any) -> Any:
        try:
            return self._validator.validate(to_json_data(value))
        except InvalidArguments:
            raise
        except ValueError as error:
            raise InvalidArguments(str(error) or "not valid") from error


def _has_password(json_schema: Any) -> bool:
    return '"format":"password"' in dump_json(json_schema)
