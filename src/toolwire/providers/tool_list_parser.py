"""Parse a tool list in any provider's format into manifest entries."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic.alias_generators import to_camel

from toolwire.errors import DefinitionError
from toolwire.providers.payload import Fields

_LIST_KEYS = ("tools", "functions")
_ENVELOPE_KEYS = ("result", "toolConfig", "config", "body")
_GROUP_KEYS = ("functionDeclarations", "function_declarations")
_WRAPPER_KEYS = ("function", "toolSpec")
_SCHEMA_KEYS = ("input_schema", "inputSchema", "parameters", "parametersJsonSchema", "parameters_json_schema")
# Keys whose object or list value is known not to be the input schema.
_OTHER_KEYS = frozenset(
    {"annotations", "icons", "execution", "_meta", "cache_control", "display"}
    | {"outputSchema", "output_schema", "response", "responseJsonSchema", "response_json_schema"}
)
_HINT_TYPES = {
    "title": str,
    "readOnlyHint": bool,
    "destructiveHint": bool,
    "idempotentHint": bool,
    "openWorldHint": bool,
}
_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}
_MAX_ENVELOPES = 3


class SkippedEntry(NamedTuple):
    """An entry of a tool list that was not imported."""

    name: str
    reason: str
    is_error: bool = True
    """False for a valid entry that is not a function tool, such as a provider's built-in web search."""

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


def parse_tool_list(data: Any) -> Iterator[Fields | SkippedEntry]:
    """Yield the entries of `data`: a manifest, a `tools/list` result, a tool list, or a request that holds one."""
    for index, entry in enumerate(_list_entries(data), 1):
        fields = _drop_nulls(entry)
        group_keys = [key for key in _GROUP_KEYS if isinstance(fields.get(key), list)]
        if not group_keys:
            yield _parse_entry(entry, f"entry {index}")
            continue
        for inner_index, declaration in enumerate(fields.pop(group_keys[0]), 1):
            yield _parse_entry(declaration, f"entry {index}.{inner_index}")
        for built_in in fields:
            yield _skip_non_function(built_in)


def _list_entries(data: Any) -> list[Any]:
    for _ in range(_MAX_ENVELOPES):
        if isinstance(data, list):
            return data
        fields = _drop_nulls(data)
        lists = [fields[key] for key in _LIST_KEYS if isinstance(fields.get(key), list | dict)]
        if lists:
            # PowerShell serializes a one-item list as the item itself.
            return [entry for value in lists for entry in (value if isinstance(value, list) else [value])]
        if fields.keys() & {*_GROUP_KEYS, *_WRAPPER_KEYS, *_SCHEMA_KEYS} or {"name", "kind"} <= fields.keys():
            return [data]
        data = _get_first(fields, _ENVELOPE_KEYS)
    raise DefinitionError("expected a list of tools, an MCP tools/list result, or a request that holds tools")


def _parse_entry(entry: Any, location: str) -> Fields | SkippedEntry:
    outer = _drop_nulls(entry)
    if not outer:
        return SkippedEntry(location, "expected an object that describes a tool")
    fields = _drop_nulls(_get_first(outer, _WRAPPER_KEYS, outer))
    name = fields.get("name")
    schema = _get_first(fields, _SCHEMA_KEYS)

    tool_type = outer.get("type", "function")
    if (schema is None or name is None) and isinstance(tool_type, str) and tool_type not in ("function", "object"):
        name = name or _drop_nulls(outer.get(tool_type)).get("name")
        return _skip_non_function(f"{name} ({tool_type})" if name else tool_type)
    if not isinstance(name, str) or not name.strip():
        has_tool_keys = outer.keys() & {*_WRAPPER_KEYS, *_SCHEMA_KEYS}
        if not has_tool_keys and all(isinstance(value, dict) for value in outer.values()):  # As in {"googleSearch": {}}
            return _skip_non_function(", ".join(outer))
        return SkippedEntry(location, "a tool needs a name, as text")

    if schema is None:
        for key, value in fields.items():
            if isinstance(value, dict | list) and key not in _OTHER_KEYS:
                expected = ", ".join(_SCHEMA_KEYS[:3])
                return SkippedEntry(name, f"its schema should be under one of {expected}, not {key!r}")
        is_from_manifest = "kind" in fields or "display" in fields
        if not is_from_manifest:
            schema = _NO_ARGUMENTS
    elif "toolSpec" in outer:
        schema = _drop_nulls(schema).get("json", schema)
    elif _drop_nulls(schema).get("type") == "OBJECT":
        schema = _from_gemini(schema)
    return _to_manifest_entry(fields, schema)


def _to_manifest_entry(fields: Fields, schema: Any) -> Fields:
    # A hint of the wrong type would make an MCP client reject the whole listing.
    annotations = _drop_nulls(fields.get("annotations"))
    hints = {key: value for key, value in annotations.items() if isinstance(value, _HINT_TYPES.get(key, object))}
    label = fields.get("title") or hints.get("title")
    from_mcp = {"display": {"label": label}, "output_schema": fields.get("outputSchema")}
    return from_mcp | fields | {"input_schema": schema, "annotations": hints or None}


def _from_gemini(node: Any) -> Any:
    """Convert to JSON Schema. Gemini's SDK writes keywords in snake_case, and `$ref` and `$defs` without `$`."""
    if isinstance(node, list):
        return [_from_gemini(member) for member in node]
    if not isinstance(node, dict):
        return node
    schema = {to_camel(key) if "_" in key else key: value for key, value in _drop_nulls(node).items()}
    if "defs" in schema:
        schema["$defs"] = schema.pop("defs")
    if "ref" in schema:
        schema["$ref"] = str(schema.pop("ref")).replace("#/defs/", "#/$defs/")
    for key, value in schema.items():
        if key in ("properties", "$defs") and isinstance(value, dict):
            schema[key] = {name: _from_gemini(member) for name, member in value.items()}
        elif key in ("items", "anyOf", "additionalProperties"):
            schema[key] = _from_gemini(value)
    return schema


def _skip_non_function(name: str) -> SkippedEntry:
    return SkippedEntry(name, "not a function tool, so only its own provider can take it", is_error=False)


def _get_first(fields: Fields, keys: tuple[str, ...], default: Any = None) -> Any:
    return next((fields[key] for key in keys if key in fields), default)


def _drop_nulls(value: Any) -> Fields:
    """Return `value` without the nulls that SDKs write for unset fields, or an empty dict if it is not a dict."""
    if not isinstance(value, dict):
        return {}
    return {key: item for key, item in value.items() if item is not None}
