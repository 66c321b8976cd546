"""Convert an input example to the form that a lowered schema requires."""

from contextlib import suppress
from typing import Any

from toolwire.schema.keywords import Json, dump_json, get_json_type, get_types, has_type
from toolwire.schema.root import WHOLE_ARGUMENTS
from toolwire.schema.schema import Schema


class _Inexpressible(Exception):
    """The lowered schema cannot express the value."""


def lower_example(example: Json, schema: Schema, lowered: Json | None) -> Json | None:
    """Return the lowered `example`, or None if `lowered` cannot express it, as with a key that strict mode drops."""
    root = lowered or {}
    if WHOLE_ARGUMENTS in root.get("properties", ()):
        return {WHOLE_ARGUMENTS: dump_json(example)}
    try:
        form: Json = _ExampleLowerer(root, schema.wire_names).lower_value(example, root)
    except _Inexpressible:
        return None
    return form


class _ExampleLowerer:
    def __init__(self, root: Json, wire_names: dict[str, str]) -> None:
        self._definitions = root.get("$defs", {})
        self._wire_names = wire_names

    def lower_value(self, value: Any, node: Any) -> Any:
        if node is False:
            raise _Inexpressible
        if node is True or (value is None and node.get("nullable")):
            return value
        if "$ref" in node:
            return self.lower_value(value, self._definitions[node["$ref"].rpartition("/")[2]])
        members = node.get("anyOf") or node.get("oneOf")
        if members:
            value = self._lower_union(value, members)
        form = self._lower_typed(value, node)
        if form not in node.get("enum", [form]) or form != node.get("const", form):
            raise _Inexpressible
        return form

    def _lower_union(self, value: Any, members: list[Any]) -> Any:
        forms = []
        for member in members:
            with suppress(_Inexpressible):
                forms.append(self.lower_value(value, member))
        if not forms:
            raise _Inexpressible
        # Prefer a member that accepts `value` unchanged to one that accepts it as text or as pairs.
        return min(forms, key=lambda form: type(form) is not type(value))

    def _lower_typed(self, value: Any, node: Json) -> Any:
        types = [name.lower() for name in get_types(node)]  # Gemini's OpenAPI form uses uppercase type names.
        if not types or any(has_type(get_json_type(value), expected) for expected in types):
            return self._lower_members(value, node)
        if isinstance(value, dict) and "array" in types:
            return self._lower_members([{"key": key, "value": item} for key, item in value.items()], node)
        is_container = isinstance(value, dict | list)
        if "string" in types and (is_container or dump_json(value) in node.get("enum", ())):
            return dump_json(value)
        raise _Inexpressible

    def _lower_members(self, value: Any, node: Json) -> Any:
        if isinstance(value, dict):
            return self._lower_object(value, node)
        if not isinstance(value, list):
            return value
        schemas = [*node.get("prefixItems", ()), *[node.get("items", True)] * len(value)]
        return [self.lower_value(item, schema) for item, schema in zip(value, schemas, strict=False)]

    def _lower_object(self, value: Json, node: Json) -> Json:
        properties = node.get("properties", {})
        additional = "patternProperties" in node or node.get("additionalProperties", True)
        form = {}
        for key, item in value.items():
            name = key
            if self._wire_names.get(key) in properties:
                name = self._wire_names[key]
            form[name] = self.lower_value(item, properties.get(name, additional))
        for name in node.get("required", ()):
            if name not in form:  # Strict mode requires every property, and represents omission as null.
                form[name] = self.lower_value(None, properties.get(name, False))
        return form
