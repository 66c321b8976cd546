"""Serialize a validated value back to JSON input, with the schema's field names and without custom serializers."""

from collections.abc import Iterator, Mapping, Sequence, Set
from math import isfinite
from typing import Any, NamedTuple

from pydantic_core import to_json
lazy import msgspec

from toolwire._utils.fields import get_fields, unwrap_root_model
from toolwire._utils.json import to_json_data


class InputField(NamedTuple):
    value: Any
    default_factory: Any = None


def serialize_input(value: Any, *, reveal: bool = False) -> Any:
    """Return `value` as deterministic JSON data, or raise `ValueError`. Secrets are masked unless `reveal` is true."""
    value = unwrap_root_model(value)
    if type(value) in (str, int, bool, type(None)):
        return value
    fields = get_input_fields(value)
    if fields is not None:
        return {name: serialize_input(field.value, reveal=reveal) for name, field in fields.items()}
    if isinstance(value, Set):
        return sorted((serialize_input(member, reveal=reveal) for member in value), key=to_json)
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [serialize_input(item, reveal=reveal) for item in value]
    if isinstance(value, Iterator):
        raise ValueError("serializing an iterator would exhaust it")
    if reveal and hasattr(value, "get_secret_value"):
        value = value.get_secret_value()
    return to_json_data(value, inf_nan_mode="strings")


def contains_secret(value: Any) -> bool:
    return bool(serialize_input(value) != serialize_input(value, reveal=True))


def serialize_default(default: Any) -> Any:
    """Return `default` for a schema's `default` keyword. Raises `ValueError` if it is unserializable or secret."""
    if isinstance(default, float) and not isfinite(default):
        raise ValueError(f"JSON cannot represent {default}")
    if contains_secret(default):  # A model would send the mask back as the value.
        raise ValueError("the default contains a secret")
    return serialize_input(default)


def get_input_fields(value: Any) -> dict[str, InputField] | None:
    """Return the items of a mapping or the constructor fields of an instance, by schema name. Otherwise None."""
    if isinstance(value, Mapping):
        return dict(zip(to_json_data(dict.fromkeys(value)), map(InputField, value.values()), strict=True))
    cls: Any = type(value)
    specs = get_fields(cls)
    if specs is None:
        return None
    fields = {
        spec.input_name: InputField(getattr(value, spec.name, None), spec.default_factory)
        for spec in specs
        if spec.init
    }
    if config := getattr(cls, "__struct_config__", None):
        tag = {config.tag_field: InputField(config.tag)} if config.tag_field else {}
        return tag | {name: field for name, field in fields.items() if field.value is not msgspec.UNSET}
    extras = getattr(value, "__pydantic_extra__", None) if hasattr(cls, "__pydantic_fields__") else None
    return fields | {name: InputField(extra) for name, extra in (extras or {}).items()}
