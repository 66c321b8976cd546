"""Lenient access to the fields of a spec, any of which may have the wrong type."""

from collections.abc import Mapping
from typing import Any

type JsonObject = dict[str, Any]


def to_object(value: Any) -> JsonObject:
    """Return `value` as a dict if it is a mapping, and otherwise an empty dict."""
    if isinstance(value, dict):
        return value
    return dict(value) if isinstance(value, Mapping) else {}


def to_list(value: Any) -> list[Any]:
    """Return `value` as a list. None becomes an empty list, and any other non-sequence is wrapped."""
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]


def to_string(value: Any) -> str:
    """Return a scalar `value` as a string, and "" for None or a collection."""
    if isinstance(value, str):
        return value
    if value is None or isinstance(value, Mapping | list | tuple):
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value)


def is_true(value: Any) -> bool:
    """Return whether `value` is True or "true", since some specs quote their booleans."""
    return value is True or value == "true"
