"""Rewrite older drafts, OpenAPI and unambiguous malformed schemas as draft 2020-12.

Each function handles one schema without its subschemas, and calls `warn` for each malformed keyword.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from toolwire.schema.keywords import (
    APPLICATORS,
    BOUNDS,
    COMBINATORS,
    COUNTS,
    HINTS,
    RULES,
    RULES_BY_TYPE,
    SCHEMA_MAP,
    Json,
    get_json_type,
    get_types,
    has_type,
    to_type_keyword,
)
from toolwire.schema.references import reject_schema

type Warn = Callable[[str, str], None]

IDENTITY = frozenset(
    {"$schema", "$id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "$defs", "definitions"}
)
"""Keywords that only identify or locate a schema."""

_TYPE_NAMES = {
    **{name: name for name in (*RULES_BY_TYPE, "any")},
    **dict.fromkeys(("dict", "map", "hashmap"), "object"),
    **dict.fromkeys(("list", "tuple", "arraylist"), "array"),
    **dict.fromkeys(("float", "double"), "number"),
    **dict.fromkeys(("int", "long"), "integer"),
    "str": "string",
    "bool": "boolean",
    "none": "null",
}
_KNOWN_KEYWORDS = RULES | HINTS | {"title", "definitions", "dependencies", "nullable", "id", "example"}
_NEVER_NULL = _KNOWN_KEYWORDS - {"default", "const", "example", "id"}
_NUMERIC = BOUNDS | COUNTS
_IGNORED_BESIDE_OLD_REF = RULES - {"$ref"}
_NEEDS_NULL_UNION = COMBINATORS | {"const", "not", "if"}
_CHANGED_BETWEEN_DRAFTS = frozenset(
    {"exclusiveMinimum", "exclusiveMaximum", "items", "additionalItems", "dependencies"}
    | {"$dynamicRef", "$recursiveRef", "example", "examples"}
)
_SEQUENCE = (list, tuple)


def upgrade_root(root: Mapping[str, Any], warn: Warn) -> Mapping[str, Any]:
    """Return the object schema for `root`, which can be wrongly nested or a bare map of properties."""
    inner = root.get("properties")
    if isinstance(inner, Mapping) and inner.get("type") == "object" and isinstance(inner.get("properties"), Mapping):
        warn("#/properties", "holds a whole schema, which is read as the tool's schema")
        return inner
    if isinstance(root.get("type"), (str, *_SEQUENCE)):
        return root

    keys = [key for key in root if key not in IDENTITY and key != "$comment" and not str(key).startswith("x-")]
    if _is_map_of_properties({key: root[key] for key in keys if root[key] != {}}):
        warn("#", "is a bare map of properties, read as an object's `properties`; none is required unless it says so")
        return {"type": "object", "properties": {key: root[key] for key in keys}}
    unknown = [key for key in keys if key not in _KNOWN_KEYWORDS]
    if unknown and RULES.isdisjoint(root):
        reason = f"this is not a JSON Schema: it has no type or properties, and {unknown[0]!r} is not a keyword"
        reject_schema("#", reason)
    return root


def _is_map_of_properties(fields: Json) -> bool:
    # "items" and "properties" are common names for arguments. Any other applicator is taken as the keyword.
    if fields.keys() <= APPLICATORS - {"items", "properties"}:
        return False
    return all(map(_is_schema_like, fields.values()))


def _is_schema_like(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return False
    return any(isinstance(value.get(keyword), str | list) for keyword in ("type", "description", "enum", *COMBINATORS))


def upgrade_node(source: Mapping[str, Any], path: str, warn: Warn, *, old_draft: bool) -> Json:
    """Return a shallow copy of `source` that uses the keywords of draft 2020-12."""
    node = _upgrade_values(source, path, warn, has_old_ref=old_draft and "$ref" in source)
    if "type" in node:
        _upgrade_type(node, path, warn)
    if "required" in node or "properties" in node:
        _upgrade_required(node, path, warn)
    if not _CHANGED_BETWEEN_DRAFTS.isdisjoint(node):
        warn_if_undeclared = (lambda path, message: None) if old_draft else warn
        _upgrade_exclusive_bounds(node, path, warn_if_undeclared)
        _upgrade_positional_items(node, path, warn_if_undeclared)
        _upgrade_dependencies(node, path)
        _upgrade_dynamic_reference(node, path)
        _upgrade_examples(node)
    if "enum" in node and "type" in node:
        _upgrade_enum(node, path, warn)
    if node.pop("nullable", False) is True:
        return _make_nullable(node)
    return node


def _upgrade_values(source: Mapping[str, Any], path: str, warn: Warn, *, has_old_ref: bool) -> Json:
    node: Json = {}
    for keyword, value in source.items():
        if value is None and keyword in _NEVER_NULL:
            warn(f"{path}/{keyword}", "is null, read as absent")
        elif keyword in SCHEMA_MAP and value == []:
            warn(f"{path}/{keyword}", "is an empty array, read as an empty object")
            node[keyword] = {}
        elif keyword in _NUMERIC and isinstance(value, str) and re.fullmatch(r"-?\d{1,30}(\.\d+)?", value):
            warn(f"{path}/{keyword}", "is a string, read as a number")
            node[keyword] = float(value) if "." in value else int(value)
        elif not (has_old_ref and keyword in _IGNORED_BESIDE_OLD_REF):
            node[keyword] = value
    return node


def _upgrade_type(node: Json, path: str, warn: Warn) -> None:
    declared = node["type"]
    if isinstance(declared, str) and declared in RULES_BY_TYPE:
        return
    if not (isinstance(declared, _SEQUENCE) and declared):
        declared = [declared]
    types = [_upgrade_type_name(name, f"{path}/type", warn) for name in declared]
    if "any" in types:
        del node["type"]
    else:
        node["type"] = to_type_keyword(types)


def _upgrade_type_name(name: Any, path: str, warn: Warn) -> str:
    if not isinstance(name, str | None) or str(name).lower() not in _TYPE_NAMES:
        reject_schema(path, f"expected one of {', '.join(RULES_BY_TYPE)}, got {name!r:.60}")
    standard = _TYPE_NAMES[str(name).lower()]
    if standard != name:
        meaning = "any value" if standard == "any" else repr(standard)
        warn(path, f"{name!r} is read as {meaning}")
    return standard


def _upgrade_required(node: Json, path: str, warn: Warn) -> None:
    required = node.get("required")
    if isinstance(required, bool):  # Draft 3's form, already applied to the parent object.
        meaning = "required" if required else "optional"
        warn(f"{path}/required", f"is a boolean, read as: this property is {meaning}")
        del node["required"]
    elif isinstance(required, str):
        warn(f"{path}/required", "is a string, read as a list of that one name")
        node["required"] = [required]

    properties = node.get("properties")
    if not isinstance(properties, (dict, Mapping)) or not isinstance(node.get("required", []), _SEQUENCE):
        return
    for name, member in properties.items():
        if isinstance(member, (dict, Mapping)) and member.get("required") is True:
            node["required"] = [*node.get("required", ()), name]


def _upgrade_exclusive_bounds(node: Json, path: str, warn: Warn) -> None:
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool):
            warn(f"{path}/{exclusive}", f"is a boolean, read as in draft 4: it says whether `{bound}` is excluded")
            is_excluded = node.pop(exclusive)
            if is_excluded and bound in node:
                node[exclusive] = node.pop(bound)


def _upgrade_positional_items(node: Json, path: str, warn: Warn) -> None:
    rest = node.pop("additionalItems", None)
    if not isinstance(node.get("items"), _SEQUENCE):
        return
    warn(f"{path}/items", "is an array, read as in draft 7: one schema for each position")
    positions = node.pop("items")
    if positions:
        node["prefixItems"] = positions
    if rest is not None:
        node["items"] = rest


def _upgrade_dependencies(node: Json, path: str) -> None:
    dependencies = node.pop("dependencies", {})
    if not isinstance(dependencies, Mapping):
        reject_schema(f"{path}/dependencies", f"expected object, got {dependencies!r:.60}")
    for name, dependency in dependencies.items():
        keyword = "dependentRequired" if isinstance(dependency, _SEQUENCE) else "dependentSchemas"
        known = node.get(keyword, {})
        if isinstance(known, Mapping):
            node[keyword] = {**known, name: dependency}


def _upgrade_dynamic_reference(node: Json, path: str) -> None:
    for keyword in ("$dynamicRef", "$recursiveRef"):
        if keyword in node:
            if "$ref" in node:
                reject_schema(path, f"`{keyword}` beside `$ref` is not supported")
            node["$ref"] = node.pop(keyword)


def _upgrade_examples(node: Json) -> None:
    if "example" in node:
        node.setdefault("examples", [node.pop("example")])
    if not isinstance(node.get("examples", []), _SEQUENCE):
        node["examples"] = [node["examples"]]


def _upgrade_enum(node: Json, path: str, warn: Warn) -> None:
    members = node["enum"]
    if not (isinstance(members, _SEQUENCE) and members):
        return
    types = get_types(node)
    if any(has_type(get_json_type(member), expected) for member in members for expected in types):
        return
    items = node.get("items", {})
    if types == ["array"] and isinstance(items, Mapping):
        warn(f"{path}/enum", "lists no array, so it is read as the choices for each item")
        node["items"] = {"enum": node.pop("enum"), **items}
    else:
        warn(f"{path}/type", "fits no member of `enum`, so the members are read as they stand")
        del node["type"]


def _make_nullable(node: Json) -> Json:
    if not _NEEDS_NULL_UNION.isdisjoint(node):
        rules = {keyword: node.pop(keyword) for keyword in list(node) if keyword in RULES}
        return {"anyOf": [rules, {"type": "null"}], **node}
    if "type" in node:
        node["type"] = to_type_keyword([*get_types(node), "null"])
    if isinstance(node.get("enum"), _SEQUENCE) and None not in node["enum"]:
        node["enum"] = [*node["enum"], None]
    return node
