"""Check a lowered schema against the size limits of strict modes. Counts are keyed by `Dialect` field name."""

from collections import Counter

from toolwire.schema.keywords import Json, get_definition_name, iter_subschemas, list_all_nodes, list_descendants
from toolwire.schema.lowering.dialects import Dialect

_LONG_ENUM = 250

_PER_REQUEST = {
    "max_strict_tools": "strict tools",
    "max_optional_parameters": "optional parameters",
    "max_union_parameters": "union-typed parameters",
}
_PER_TOOL = {
    "max_depth": "levels of nesting",
    "max_properties": "properties",
    "max_enum_values": "enum values",
    "max_characters": "characters in names and enum values",
    "max_long_enum_characters": f"characters in an enum of over {_LONG_ENUM} values",
}


def find_exceeded_limit(counts: Counter[str], dialect: Dialect) -> str | None:
    """Describe the first limit of `dialect` that `counts` exceeds."""
    for field, count in counts.items():
        limit = getattr(dialect, field)
        if limit is None or count <= limit:
            continue
        subject = "the request" if field in _PER_REQUEST else "it"
        return f"{subject} would have {count} {(_PER_REQUEST | _PER_TOOL)[field]}, over the limit of {limit} ({field})"
    return None


def find_exceeded_tool_limit(root: Json, cost: Counter[str], dialect: Dialect) -> str | None:
    """Describe the limit that `root` exceeds even as the only tool of a request."""
    # Anthropic accepts several tools that together reach its limits, but failed to compile one schema with 13 of its 24
    # optional parameters, and one with all 16 unions.
    optional_count, union_count = cost["max_optional_parameters"], cost["max_union_parameters"]
    if dialect.max_optional_parameters is not None and optional_count > dialect.max_optional_parameters // 2:
        return f"it has {optional_count} optional parameters, over half of the limit (max_optional_parameters)"
    if union_count and union_count == dialect.max_union_parameters:
        return f"it has {union_count} union-typed parameters, the whole of the limit (max_union_parameters)"
    return find_exceeded_limit(_measure_tool(root), dialect)


def count_request_cost(root: Json, dialect: Dialect) -> Counter[str]:
    """Count the contribution of `root` to the per-request limits. A definition counts once per reference."""
    if all(getattr(dialect, field) is None for field in _PER_REQUEST):
        return Counter()
    definition_costs: dict[str, Counter[str]] = {}

    def count_definition(name: str) -> Counter[str]:
        if name not in definition_costs:
            definition_costs[name] = Counter()  # A cycle adds nothing.
            definition_costs[name] = count_schema(root["$defs"][name])
        return definition_costs[name]

    def count_schema(schema: Json) -> Counter[str]:
        counts = Counter[str]()
        for node in list_descendants(schema):
            counts["max_optional_parameters"] += len(node.get("properties", ())) - len(node.get("required", ()))
            counts["max_union_parameters"] += "anyOf" in node or isinstance(node.get("type"), list)
            if "$ref" in node:
                counts.update(count_definition(get_definition_name(node)))
        return counts

    return Counter(max_strict_tools=1) + count_schema(root)


def _measure_tool(root: Json) -> Counter[str]:
    """Count the contribution of `root` to the per-tool limits. Each definition counts once."""
    definitions = root.get("$defs", {})
    counts = Counter(max_depth=max(map(_measure_depth, [root, *definitions.values()])))
    counts["max_characters"] = sum(map(len, definitions))
    for node in list_all_nodes(root):
        names = node.get("properties", ())
        members = node.get("enum", ())
        enum_characters = sum(len(str(member)) for member in members)
        counts["max_properties"] += len(names)
        counts["max_enum_values"] += len(members)
        counts["max_characters"] += sum(map(len, names)) + enum_characters
        if len(members) > _LONG_ENUM:
            counts["max_long_enum_characters"] = max(counts["max_long_enum_characters"], enum_characters)
    return counts


def _measure_depth(node: Json) -> int:
    inner_depth = max(map(_measure_depth, iter_subschemas(node)), default=0)
    if "properties" in node or "items" in node:
        return inner_depth + 1
    return inner_depth
