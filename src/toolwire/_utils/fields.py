"""One view of the fields of pydantic models, dataclasses, attrs classes and msgspec structs."""

import dataclasses
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic_core import PydanticUndefined
lazy import attr
lazy import msgspec

MISSING: Any = dataclasses.MISSING


class FieldSpec(NamedTuple):
    name: str
    """The attribute that holds the value."""
    input_name: str
    """The field's key in the input schema."""
    output_name: str
    """The field's key in serialized output."""
    init: bool
    """Whether the constructor accepts the field."""
    default: Any = MISSING
    default_factory: Callable[..., Any] | None = None
    annotation: Any = Any
    """The type passed to `attr.ib(type=...)`, which the class's type hints omit."""


@lru_cache(maxsize=512)
def get_fields(cls: Any) -> tuple[FieldSpec, ...] | None:
    """Return the fields of `cls`, or None if it is not a model, a dataclass, an attrs class or a struct."""
    if hasattr(cls, "__pydantic_fields__"):
        return tuple(_convert_pydantic_field(name, info) for name, info in cls.__pydantic_fields__.items())
    if dataclasses.is_dataclass(cls):
        return get_dataclass_fields(cls)
    if hasattr(cls, "__attrs_attrs__"):
        return tuple(map(_convert_attrs_field, cls.__attrs_attrs__))
    if hasattr(cls, "__struct_fields__"):
        defaults = dict(zip(reversed(cls.__struct_fields__), reversed(cls.__struct_defaults__), strict=False))
        return tuple(
            FieldSpec(name, key, key, True, *_split_default(defaults.get(name, MISSING), msgspec.NODEFAULT))
            for name, key in zip(cls.__struct_fields__, cls.__struct_encode_fields__, strict=True)
        )
    return None


def get_dataclass_fields(cls: Any) -> tuple[FieldSpec, ...]:
    """Return the fields that `dataclasses` reports. For a pydantic dataclass, these omit aliases and `InitVar`s."""
    fields = []
    for field in dataclasses.fields(cls):
        factory = field.default_factory if callable(field.default_factory) else None
        fields.append(FieldSpec(field.name, field.name, field.name, field.init, field.default, factory))
    return tuple(fields)


def read_fields(instance: Any) -> dict[str, Any]:
    """Return the field values of `instance` by `output_name`, without calling its serializers."""
    cls: Any = type(instance)
    return {field.output_name: getattr(instance, field.name) for field in get_fields(cls) or ()}


def unwrap_root_model(value: Any) -> Any:
    """Return the `root` of a pydantic `RootModel`, recursively, and any other value unchanged."""
    while getattr(type(value), "__pydantic_root_model__", False):
        value = value.root
    return value


def _convert_pydantic_field(name: str, info: Any) -> FieldSpec:
    aliases = getattr(info.validation_alias, "choices", [info.validation_alias])
    input_name = next((alias for alias in aliases if isinstance(alias, str)), name)
    default = MISSING if info.default is PydanticUndefined else info.default
    output_name = info.serialization_alias or name
    return FieldSpec(name, input_name, output_name, info.init is not False, default, info.default_factory)


def _convert_attrs_field(field: Any) -> FieldSpec:
    default, factory = _split_default(field.default, attr.NOTHING)
    return FieldSpec(field.name, field.alias, field.alias, field.init, default, factory, field.type or Any)


def _split_default(default: Any, no_default: Any) -> tuple[Any, Any]:
    """Return `(default, default_factory)`. attrs and msgspec store either one in the same attribute."""
    if default is no_default:
        return MISSING, None
    if callable(getattr(default, "factory", None)):
        return MISSING, default.factory
    return default, None
