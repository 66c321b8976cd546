"""Describe the JSON data that a program gets from a tool, in a compact notation such as `list[{id: str}]`."""

import json
from typing import Any
from weakref import WeakKeyDictionary

from toolwire._utils.json_pointer import split_pointer
from toolwire.tools.result_schema import get_result_schema
from toolwire.tools.tool import Tool

_MAX_TYPE_SIZE = 800
_MAX_DEPTH = 6
_MAX_ENUM_VALUES = 12
_TYPE_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}

_type_cache: WeakKeyDictionary[Tool, str | None] = WeakKeyDictionary()
"""Shared, so that a subset for each request does not generate the schemas again."""


def describe_result_type(tool: Tool) -> str | None:
    if tool not in _type_cache:
        _type_cache[tool] = _format_result_type(tool)
    return _type_cache[tool]


def _format_result_type(tool: Tool) -> str | None:
    """Return the type at the greatest depth that fits in `_MAX_TYPE_SIZE`, or None if it is unknown."""
    try:
        schema = get_result_schema(tool)
        text = _format_type(schema, schema, 1, ())
        for depth in range(2, _MAX_DEPTH + 1):
            if (
                len(text) > _MAX_TYPE_SIZE
                or len(deeper_text := _format_type(schema, schema, depth, ())) > _MAX_TYPE_SIZE
            ):
                break
            text = deeper_text
    except Exception:  # An annotation can be unresolvable or unsupported, and an imported schema can be malformed.
        return None
    if len(text) > _MAX_TYPE_SIZE:
        return text[:_MAX_TYPE_SIZE].rpartition(", ")[0] + ", ..."
    return None if text == "Any" else text


def _format_type(schema: Any, root: Any, depth: int, references: tuple[str, ...]) -> str:
    """Format `schema`, with the fields of `depth` levels of objects. `references` are those being expanded."""

    def format_child(child: Any, child_depth: int = depth) -> str:
        return _format_type(child, root, child_depth, references)

    if not isinstance(schema, dict):
        return "Any"
    if reference := schema.get("$ref"):
        target = root
        for key in split_pointer(reference):
            target = target[key]
        return "..." if reference in references else _format_type(target, root, depth, (*references, reference))
    values = [schema["const"]] if "const" in schema else schema.get("enum", ())
    if 0 < len(values) <= _MAX_ENUM_VALUES:
        return "|".join(map(repr, values))
    if "properties" in schema and depth > 0:
        required: Any = schema.get("required", schema["properties"])
        fields = [
            f"{key if key.isidentifier() else json.dumps(key)}{'' if key in required else '?'}: "
            + format_child(child, depth - 1)
            for key, child in schema["properties"].items()
        ]
        return "{" + ", ".join(fields) + "}" + ("|None" if "null" in schema.get("type", ()) else "")
    for keyword, separator in (("anyOf", "|"), ("oneOf", "|"), ("allOf", "&")):
        if keyword in schema:
            return separator.join(dict.fromkeys(map(format_child, schema[keyword])))
    types = schema.get("type", "object" if "properties" in schema else "Any")
    if isinstance(types, list):
        return "|".join(format_child(schema | {"type": name}) for name in types)
    if types == "array":
        return f"list[{format_child(schema.get('items'))}]".removesuffix("[Any]")
    if types == "object":
        return f"dict[str, {format_child(schema.get('additionalProperties'))}]".removesuffix("[str, Any]")
    return _TYPE_NAMES.get(types, "Any")
