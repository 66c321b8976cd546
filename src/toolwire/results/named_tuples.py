"""Restore what pydantic models lose in serialization: the field names of named tuples, and infinity under `Any`."""

from collections.abc import Callable
from functools import lru_cache
from math import isinf
from typing import Any

from toolwire._utils.fields import get_fields, unwrap_root_model
from toolwire.results.tables import get_column_names


@lru_cache(maxsize=512)
def can_contain_named_tuples(model_class: Any) -> bool:
    """Return whether `model_class` has a field of a named tuple type or of type `Any`, at any depth."""
    # URL and secret types have a serializer but no core schema.
    return _has_named_tuple_or_any(getattr(model_class, "__pydantic_core_schema__", None))


def _has_named_tuple_or_any(node: Any) -> bool:
    if isinstance(node, dict):
        return node.get("type") in ("named-tuple", "any") or any(map(_has_named_tuple_or_any, node.values()))
    return isinstance(node, list | tuple) and any(map(_has_named_tuple_or_any, node))


def replace_named_tuples(value: Any, serialized: Any, replace: Callable[[Any, Any], Any]) -> Any:
    """Traverse `value` and `serialized` in parallel, and replace the serialized form of each named tuple.

    `serialized` is modified in place. `replace` receives a named tuple, or a list of them, and its serialized form.
    """
    if serialized is None and type(value) is float and isinf(value):
        return value
    if not serialized or not isinstance(serialized, dict | list):
        return serialized
    value = unwrap_root_model(value)

    if isinstance(serialized, dict):
        members = _get_members(value)
        for key in serialized.keys() & members.keys():
            serialized[key] = replace_named_tuples(members[key], serialized[key], replace)
        return serialized

    if not isinstance(value, list | tuple) or len(value) != len(serialized):
        return serialized
    if get_column_names(value) or get_column_names(value[0]):
        return replace(value, serialized)
    return [replace_named_tuples(item, data, replace) for item, data in zip(value, serialized, strict=True)]


def _get_members(value: Any) -> dict[str, Any]:
    """Return the items of a dict or the fields of a model, by their serialized keys."""
    if isinstance(value, dict):
        return {str(key): member for key, member in value.items()}
    return {field.output_name: getattr(value, field.name, None) for field in get_fields(value.__class__) or ()}
