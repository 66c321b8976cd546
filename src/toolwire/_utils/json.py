"""Convert Python values to JSON data, and compare JSON values."""

from collections.abc import Hashable, Iterator, Mapping, Sequence, Set, ValuesView
from typing import Any, Literal

from pydantic_core import from_json, to_json
lazy import msgspec

lazy from toolwire._utils.fields import read_fields


def to_builtin_type(value: Any) -> Any:
    """Shallowly convert a `value` that pydantic cannot serialize. Raises `TypeError` if its type is unsupported."""
    cls = type(value)
    if hasattr(cls, "__attrs_attrs__"):
        return read_fields(value)
    if hasattr(cls, "__struct_fields__"):
        return msgspec.to_builtins(value, enc_hook=to_json_data)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence | Set | ValuesView):
        return list(value)
    if hasattr(cls, "tolist"):  # NumPy arrays and scalars.
        return value.tolist()
    raise TypeError(f"{cls.__qualname__} has no JSON form")


def to_json_data(value: Any, inf_nan_mode: Literal["constants", "strings"] = "constants") -> Any:
    """Return a copy of `value` as JSON data that would validate back to it. Raises `ValueError` if there is none."""
    return from_json(to_json(value, fallback=to_builtin_type, round_trip=True, inf_nan_mode=inf_nan_mode))


def to_json_key(value: Any) -> Hashable:
    """Return a hashable key that is equal for equal JSON values. As in JSON Schema, 1 equals 1.0 but not true."""
    if isinstance(value, dict):
        return frozendict({key: to_json_key(member) for key, member in value.items()})
    if isinstance(value, list | tuple):
        return tuple(map(to_json_key, value))
    if isinstance(value, bool):
        return bool, value
    key: Hashable = value
    return key


def is_json_equal(left: Any, right: Any) -> bool:
    return to_json_key(left) == to_json_key(right)


def iter_nested_values(value: Any) -> Iterator[Any]:
    """Yield the JSON `value` and all its descendants."""
    yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_nested_values(item)


def collect_scalars(value: Any) -> set[Any]:
    return {item for item in iter_nested_values(value) if not isinstance(item, dict | list)}
