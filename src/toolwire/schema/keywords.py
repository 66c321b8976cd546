"""JSON Schema keyword sets, and helpers that traverse subschemas without confusing them with names or data."""

import json
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any
lazy from decimal import Decimal

lazy from toolwire._utils.json_pointer import join_pointer

Json = dict[str, Any]

ONE_SCHEMA = frozenset(
    {"items", "contains", "propertyNames", "not", "if", "then", "else", "contentSchema"}
    | {"additionalProperties", "unevaluatedProperties", "unevaluatedItems"}
)
SCHEMA_LIST = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
SCHEMA_MAP = frozenset({"properties", "patternProperties", "dependentSchemas"})

APPLICATORS = ONE_SCHEMA | SCHEMA_LIST | SCHEMA_MAP
"""Keywords whose values are subschemas."""

IN_PLACE = frozenset({"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"})
"""Applicators whose subschemas apply to the same instance, not to a property or item."""

COMBINATORS = frozenset({"$ref", "allOf", "anyOf", "oneOf"})
BOUNDS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
COUNTS = frozenset(
    prefix + suffix for prefix in ("min", "max") for suffix in ("Length", "Items", "Properties", "Contains")
)

RULES_BY_TYPE = {
    "null": frozenset[str](),
    "boolean": frozenset[str](),
    "integer": BOUNDS,
    "number": BOUNDS,
    "string": frozenset({"minLength", "maxLength", "pattern", "format"}),
    "array": frozenset(
        {"items", "prefixItems", "unevaluatedItems", "minItems", "maxItems", "uniqueItems"}
        | {"contains", "minContains", "maxContains"}
    ),
    "object": frozenset(
        {"properties", "required", "additionalProperties", "unevaluatedProperties", "patternProperties"}
        | {"propertyNames", "minProperties", "maxProperties", "dependentRequired", "dependentSchemas"}
    ),
}
TYPED_RULES = frozenset[str]().union(*RULES_BY_TYPE.values())
RULES = TYPED_RULES | IN_PLACE | {"$ref", "type", "enum", "const"}
"""Keywords that can make a value invalid."""

HINTS = frozenset({"description", "default", "examples", "deprecated", "contentEncoding", "contentMediaType"})
"""Annotations that are exported to the model."""

KEYWORD_GROUPS = (("if", "then", "else"), ("contains", "minContains", "maxContains"))
"""Keywords that have an effect only together with the first one of their group."""

DECIMAL_MARK = "$decimal"
"""Marks a number that is converted to `Decimal`. Marks are never exported."""

ALIASES_MARK = "$aliases"
"""Marks an object with a mapping from each validation alias to its property name."""

TIMED_PATTERN = "$timedPattern"
TIMED_KEYS = "$timedKeys"
"""Custom keywords for the patterns that are evaluated with a time limit. See `patterns`."""

SCALARS = ("string", "integer", "number", "boolean")
MAX_SAFE_INTEGER = 2**53 - 1
MAX_NESTING = 64
DEFINITIONS = "#/$defs/"
ANYTHING: Json = {}
NOTHING: Json = {"not": ANYTHING}

_BOOLEAN_SCHEMA_KEYWORDS = ("additionalProperties", "unevaluatedProperties", "unevaluatedItems")
_TYPE_NAMES = {type(None): "null", bool: "boolean", int: "integer", str: "string"}
_TYPE_NAMES |= {list: "array", tuple: "array", dict: "object"}

dump_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def get_json_type(value: Any) -> str | None:
    """Return the narrowest JSON Schema type of `value`, or None if it is not JSON."""
    for cls in type(value).__mro__:
        if cls in _TYPE_NAMES:
            return _TYPE_NAMES[cls]
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    if isinstance(value, Decimal):
        return "number"
    return None


def has_type(actual: str | None, expected: str | None) -> bool:
    """Return whether type `actual` satisfies type `expected`. An `expected` of None matches any type."""
    return expected is None or actual == expected or (actual, expected) == ("integer", "number")


def get_types(node: Json) -> list[str]:
    """Return the `type` of `node` as a list, which is empty if the keyword is absent."""
    types = node.get("type", [])
    if isinstance(types, str):
        return [types]
    return list(types)


def to_type_keyword(types: Iterable[str]) -> str | list[str]:
    """Return the shortest value of the `type` keyword that allows `types`."""
    names = list(dict.fromkeys(types))
    if len(names) == 1:
        return names[0]
    return names


def iter_members(value: Any) -> Iterable[tuple[Any, Any]]:
    """Return the (key or index, member) pairs of a container, or nothing for a scalar."""
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, (list, tuple)):
        return enumerate(value)
    return ()


def as_schema(node: Json | bool) -> Json:
    if isinstance(node, dict):
        return node
    return ANYTHING if node else NOTHING


def select_keywords(node: Json, keywords: Container[str]) -> Json:
    return {keyword: value for keyword, value in node.items() if keyword in keywords}


def omit_keywords(node: Json, *keywords: str) -> Json:
    return {keyword: value for keyword, value in node.items() if keyword not in keywords}


def get_definition_name(node: Json) -> str:
    return str(node["$ref"]).removeprefix(DEFINITIONS)


def iter_subschemas(node: Json, keywords: frozenset[str] = APPLICATORS) -> Iterator[Json]:
    """Yield the direct subschemas of the normalized schema `node` under `keywords`."""
    for keyword, value in node.items():
        if keyword not in keywords or isinstance(value, bool):
            continue
        if keyword in SCHEMA_MAP:
            yield from value.values()
        elif keyword in SCHEMA_LIST:
            yield from value
        else:
            yield value


def list_descendants(*nodes: Json) -> list[Json]:
    """Return `nodes` and all their subschemas, without following references."""
    descendants = list(nodes)
    for node in descendants:
        if not APPLICATORS.isdisjoint(node):
            descendants.extend(iter_subschemas(node))
    return descendants


def list_all_nodes(root: Json) -> list[Json]:
    """Return every subschema of `root`, including those under `$defs`."""
    return list_descendants(root, *root.get("$defs", {}).values())


def map_subschemas(keyword: str, value: Any, path: str, transform: Callable[[Any, str], Any]) -> Any:
    """Return the `value` of applicator `keyword` with each subschema replaced by `transform(subschema, path)`."""
    path = f"{path}/{keyword}"
    if keyword in SCHEMA_MAP:
        return {name: transform(member, join_pointer(path, name)) for name, member in value.items()}
    if keyword in SCHEMA_LIST:
        return [transform(member, f"{path}/{index}") for index, member in enumerate(value)]
    if isinstance(value, bool) and keyword in _BOOLEAN_SCHEMA_KEYWORDS:
        return value
    return transform(value, path)


def deduplicate_values(values: list[Any]) -> list[Any]:
    """Remove the values that serialize identically. Key order counts, because exports preserve it."""
    if len(values) < 2:
        return values
    return list({dump_json(value): value for value in values}.values())


def build_any_of(members: list[Json]) -> Json:
    """Return the shortest schema for the union of `members`."""
    members = deduplicate_values(members)
    if not members:
        return NOTHING
    if len(members) == 1:
        return members[0]
    return {"anyOf": members}
