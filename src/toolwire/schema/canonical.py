"""Derive a schema that accepts only canonical values, so that one native validator call replaces the Python traversals.

A value is canonical if the original schema accepts it, its depth is at most `MAX_NESTING`, its numbers are in the range
of exact floats, and it has no float where an integer is expected. `check_depth_and_numbers` and `convert_whole_floats`
do nothing to such a value. A rejection means only that the value needs those traversals, so a subschema with an
unsupported keyword is narrowed to `NOTHING`.
"""

from toolwire.schema.flatten import Flattener, filter_by_type
from toolwire.schema.keywords import (
    APPLICATORS,
    MAX_SAFE_INTEGER,
    NOTHING,
    RULES,
    SCALARS,
    Json,
    get_definition_name,
    get_types,
    map_subschemas,
    select_keywords,
)

# Narrowing a subschema under `not`, `oneOf` or `if` could widen the whole, so those are unsupported.
_MEMBER_KEYWORDS = frozenset({"properties", "additionalProperties", "propertyNames", "items", "prefixItems"})
_SUPPORTED_KEYWORDS = RULES - APPLICATORS - {"$ref", "multipleOf"} | _MEMBER_KEYWORDS

# Draft 4 is the last one in which 1.0 is not an integer.
_NO_FLOATS = {
    "$schema": "http://json-schema.org/draft-04/schema#",
    "id": "urn:toolwire:no-floats",
    "type": ["integer", "string", "boolean", "null", "array", "object"],
}


def derive_canonical_schema(root: Json, flattener: Flattener) -> Json:
    definitions = {name: _derive_subschema(node, flattener) for name, node in flattener.definitions.items()}
    return _derive_subschema(root, flattener) | {"$defs": definitions | {"no-floats": _NO_FLOATS}}


def _derive_subschema(node: Json, flattener: Flattener) -> Json:
    narrowed = select_keywords(node, RULES)
    if not _is_supported(narrowed, flattener):
        return NOTHING
    for name in APPLICATORS.intersection(narrowed):
        narrowed[name] = map_subschemas(name, node[name], "", lambda child, _: _derive_subschema(child, flattener))
    if "$ref" in node or "anyOf" in node:
        return narrowed

    narrowed.setdefault("type", [*SCALARS, "null"])
    types = get_types(narrowed)
    if "object" in types and node.get("additionalProperties", True) is True:
        narrowed["additionalProperties"] = False
    if "array" in types:
        narrowed.setdefault("items", NOTHING)
    if "integer" in types or "number" in types:
        narrowed["minimum"] = max(node.get("minimum", -MAX_SAFE_INTEGER), -MAX_SAFE_INTEGER)
        narrowed["maximum"] = min(node.get("maximum", MAX_SAFE_INTEGER), MAX_SAFE_INTEGER)
        if "integer" in types or "enum" in node or "const" in node:
            narrowed["$ref"] = _NO_FLOATS["id"]
    return narrowed


def _is_supported(rules: Json, flattener: Flattener) -> bool:
    if rules.keys() == {"$ref"}:
        return get_definition_name(rules) not in flattener.recursive
    if rules.keys() == {"anyOf"}:  # `convert_whole_floats` could select another container than the validator did.
        branches = flattener.get_branches(rules)
        return len(filter_by_type(branches, "object")) < 2 and len(filter_by_type(branches, "array")) < 2
    # An untrusted pattern must not use its time limit twice.
    return rules.keys() <= _SUPPORTED_KEYWORDS and (flattener.generated or "pattern" not in rules)
