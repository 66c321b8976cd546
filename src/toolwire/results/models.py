"""Serialize pydantic models directly to JSON text, or with only the list items that truncation can retain."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import islice
from typing import Any, cast

from pydantic_core import SchemaSerializer, core_schema

from toolwire.results.json_text import is_plain_data, replace_constants, to_json_text
from toolwire.results.truncation import convert_head

# Under these schema types, a value can be a named tuple or a file, be consumed, or be edited after its serialization.
_DYNAMIC_TYPES = ("named-tuple", "is-instance", "generator", "function-wrap")
_CONFIG: core_schema.CoreConfig = {"ser_json_inf_nan": "constants"}
_MAX_SAMPLED_MEMBERS = 64


def dump_models(value: Any) -> str:
    """Return the JSON of models, a list of them, or a dict of those and plain data. Raises `ValueError` otherwise."""
    if is_plain_data(value):
        return to_json_text(value)
    if type(value) is dict and set(map(type, value)) == {str}:
        parts = [part for key, member in value.items() for part in (",", to_json_text(key), ":", dump_models(member))]
        return "".join(["{", *parts[1:], "}"])  # One join copies a large member once.
    if serializer := find_serializer(value):
        return replace_constants(serializer.to_json(value, by_alias=True, warnings="error").decode())
    raise ValueError("value needs conversion")


def estimate_size(value: Any, visited_ids: set[int]) -> int:
    """Estimate the JSON size of `value` from the first item of each list and the first members of each dict."""
    members = getattr(value, "__dict__", None) if hasattr(type(value), "__pydantic_serializer__") else value
    if type(members) not in (dict, list) or not members or id(members) in visited_ids:
        return len(value) if type(value) is str else 4
    visited_ids.add(id(members))
    if type(members) is list:
        return len(members) * estimate_size(members[0], visited_ids)
    sizes = [estimate_size(member, visited_ids) + 8 for member in islice(members.values(), _MAX_SAMPLED_MEMBERS)]
    return sum(sizes) * len(members) // len(sizes)


def find_serializer(value: Any, max_size: int | None = None) -> SchemaSerializer | None:
    """Return a serializer that preserves infinity, if `value` is a model, or a list of models of one class.

    With `max_size`, the serializer applies `convert_head` to each list.
    """
    is_list = type(value) is list
    classes = set(map(type, value)) if is_list else {type(value)}
    return _create_serializer(classes.pop(), is_list, max_size) if len(classes) == 1 else None


@lru_cache(maxsize=512)
def _create_serializer(model_class: Any, is_list: bool, max_size: int | None) -> SchemaSerializer | None:
    if not getattr(model_class, "__pydantic_complete__", False):
        return None
    schema = model_class.__pydantic_core_schema__
    model_config = getattr(model_class, "model_config", {})
    config = {key: value for key, value in model_config.items() if key.startswith("ser_json_")}
    try:
        schema = _adapt_schema(core_schema.list_schema(schema) if is_list else schema, max_size)
        # A prebuilt serializer writes infinity as null.
        return SchemaSerializer(schema, cast(core_schema.CoreConfig, config) | _CONFIG, _use_prebuilt=False)
    except TypeError, AttributeError:
        return None


def _adapt_schema(node: Any, max_size: int | None) -> Any:
    """Copy a core schema for `find_serializer`. Raises `TypeError` if it does not determine each value's type."""
    if type(node) in (list, tuple):
        return type(node)(_adapt_schema(member, max_size) for member in node)
    if type(node) is not dict:
        return node
    serialization = node.get("serialization", {})
    if getattr(serialization.get("function"), "__module__", None) == "pydantic.networks":  # A URL.
        return node
    kind = node.get("type")
    is_untyped = kind == "function-plain" and "return_schema" not in node
    is_open = node.get("polymorphic_serialization") or node.get("extra_fields_behavior") == "allow"
    is_unchecked = serialization.get("type") == "any" or (kind == "any" and max_size)  # An omitted item may be a file.
    if kind in _DYNAMIC_TYPES or is_untyped or is_open or is_unchecked:
        raise TypeError("the schema is dynamic")
    schema = {key: _adapt_schema(member, max_size) for key, member in node.items()}
    if kind in ("model", "dataclass", "typed-dict"):
        schema["config"] = node.get("config", {}) | _CONFIG
    if kind == "any":
        schema.setdefault("serialization", {"type": "function-plain", "function": _require_plain_data})
    if kind == "list" and max_size:
        schema.setdefault("serialization", {"type": "function-wrap", "function": partial(_dump_head, max_size)})
    return schema


def _require_plain_data(value: Any) -> Any:
    if not is_plain_data(value):
        raise ValueError("value needs conversion")
    return value


def _dump_head(max_size: int, items: Any, serialize: Callable[[Any], Any]) -> Any:
    if type(items) is not list:  # Another member of a union.
        return serialize(items)
    return convert_head(len(items), lambda count: serialize(items[:count]), max_size)
