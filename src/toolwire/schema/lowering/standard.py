"""Lowering for the dialects that support most of JSON Schema. The structure of the schema is preserved."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from toolwire._utils.json_pointer import join_pointer
from toolwire.schema.flatten import ORIGIN, get_covering_type
from toolwire.schema.keywords import (
    APPLICATORS,
    COMBINATORS,
    DEFINITIONS,
    HINTS,
    KEYWORD_GROUPS,
    NOTHING,
    RULES,
    Json,
    build_any_of,
    deduplicate_values,
    dump_json,
    get_definition_name,
    map_subschemas,
    omit_keywords,
    select_keywords,
)
from toolwire.schema.lowering.base import ONE_OF_AS_ANY_OF, Lowering, get_rest_items
from toolwire.schema.lowering.descriptions import append_remarks, prepend_description
from toolwire.schema.lowering.dialects import DESCRIPTION_DIALECT

_DEPENDENT_KEYWORDS = (*KEYWORD_GROUPS, ("patternProperties", "additionalProperties"), ("prefixItems", "items"))
_UNSUPPORTED_AT_ROOT = ("allOf", "enum", "const", "not")
_PROPERTY_NAME_KEYWORDS = ("propertyNames", "patternProperties", "dependentRequired", "dependentSchemas")
_OMITTED_KEYWORDS = ("title", "$defs")
_NON_MONOTONIC_KEYWORDS = ("not", "if", "contains", "oneOf")
"""Widening a subschema under one of these keywords can narrow the whole schema."""


class StandardLowering(Lowering):
    def lower_root(self) -> Json:
        root = self.schema.json
        if self.dialect.keywords is None:
            return self.lower(root, "#")
        choice = ""
        if not COMBINATORS.isdisjoint(root):
            root, choice = self.flatten_root()
        unsupported = [keyword for keyword in _UNSUPPORTED_AT_ROOT if keyword in root]
        remarks = [self.describe_keyword(keyword, root[keyword], "#") for keyword in unsupported]
        lowered = self.lower(omit_keywords(root, *_UNSUPPORTED_AT_ROOT), "#")
        lowered.setdefault("properties", {})
        return append_remarks(lowered, choice, *remarks)

    def lower_definition(self, node: Json, path: str) -> Json:
        return self.lower(node, path)

    def lower_for_description(self, node: Json, path: str) -> Json:
        return self._description_lowering.lower(node, path)

    @cached_property
    def _description_lowering(self) -> StandardLowering:
        return StandardLowering(self.schema, DESCRIPTION_DIALECT)

    def lower(self, node: Json, path: str) -> Json:
        if "$ref" in node and (self.dialect.inline_refs or not self.supports_keyword("$ref", None)):
            return self._inline_reference(node, path)
        if "allOf" in node and not self.supports_keyword("allOf", None):
            return self._merge_all_of(node, path)
        return self._lower_keywords(node, path)

    def _inline_reference(self, node: Json, path: str) -> Json:
        name = get_definition_name(node)
        origin = name if name in self.flattener.recursive else None
        target = self._lower_unrolled(self.lower, self.flattener.definitions[name], origin, path)
        own = self.lower(omit_keywords(node, "$ref"), path)
        if not RULES.isdisjoint(own):
            return own | {"allOf": [target, *own.get("allOf", ())]}
        return prepend_description(target | omit_keywords(own, "description"), own.get("description"))

    def _merge_all_of(self, node: Json, path: str) -> Json:
        branches = self.flattener.get_branches(node)
        members = [self._lower_unrolled(self._lower_keywords, branch, branch.get(ORIGIN), path) for branch in branches]
        hints = self._lower_keywords(select_keywords(node, HINTS - {"description"}), path)
        return prepend_description(build_any_of(members) | hints, node.get("description"))

    def _lower_unrolled(self, lower: Callable[[Json, str], Json], node: Json, origin: str | None, path: str) -> Json:
        """Return `lower(node, path)`, or only the type of `node` if the recursive `origin` cannot be inlined again."""
        if origin is None:
            return lower(node, path)
        with self.track_unrolling(origin, path) as is_allowed:
            if is_allowed:
                return append_remarks(lower(node, path), f"a {origin}")
        message = f"{origin} is recursive and can't be inlined further, so this part is checked locally"
        self.add_finding(path, "local", message)
        only_type = get_covering_type(self.flattener.get_branches(node))
        return append_remarks(self._lower_keywords(only_type, path), f"another {origin}")

    def _lower_keywords(self, node: Json, path: str) -> Json:
        node = self._add_explicit_keywords(node, path)
        unsupported: set[str] = set()
        if self.renames_properties:  # These keywords would still contain the original names.
            unsupported.update(_PROPERTY_NAME_KEYWORDS)
            if "properties" in node:
                unsupported.update(("enum", "const"))

        lowered: Json = {}
        for keyword, value in node.items():
            if keyword in _OMITTED_KEYWORDS or keyword in unsupported:
                continue
            if not self.supports_keyword(keyword, value):
                unsupported.add(keyword)
                continue
            findings_before = len(self.findings)
            lowered[keyword] = self._lower_value(keyword, node, path)
            if keyword in _NON_MONOTONIC_KEYWORDS and self._can_be_wider(lowered[keyword], findings_before):
                unsupported.add(keyword)
        if unsupported:
            return self._replace_unsupported(unsupported.intersection(node), node, lowered, path)
        return lowered

    def _lower_value(self, keyword: str, node: Json, path: str) -> Any:
        value = node[keyword]
        if keyword == "properties":
            return dict(self._lower_property(name, source, path) for name, source in value.items())
        if keyword in APPLICATORS:
            return map_subschemas(keyword, value, path, self.lower)
        if keyword == "required":
            return [self.get_wire_name(name) for name in value]
        if keyword == "$ref":
            name = get_definition_name(node)
            return self.add_reference(self.flattener.definitions[name], name)
        return value

    def _lower_property(self, name: str, source: Json, object_path: str) -> tuple[str, Json]:
        path = join_pointer(f"{object_path}/properties", name)
        return self.finalize_property(name, source, self.lower(source, path), path)

    def _can_be_wider(self, lowered: Json | list[Json], findings_before: int) -> bool:
        if self.dialect is DESCRIPTION_DIALECT:  # A quoted schema is not enforced, and nested quoting would not end.
            return False
        if self._has_local_rules(findings_before):
            return True
        return bool(self.flattener.definitions) and '"$ref":' in dump_json(lowered) and self._definitions_are_wider

    def _has_local_rules(self, findings_before: int) -> bool:
        return any(kind == "local" for _, kind, _ in self.findings[findings_before:])

    @cached_property
    def _definitions_are_wider(self) -> bool:
        probe = StandardLowering(self.schema, self.dialect)
        probe._definitions_are_wider = False
        for name, node in self.flattener.definitions.items():
            probe.lower(node, DEFINITIONS + name)
        return probe._has_local_rules(0)

    def _replace_unsupported(self, unsupported: set[str], node: Json, lowered: Json, path: str) -> Json:
        """Return `lowered` with each `unsupported` keyword of `node` replaced by a supported one, or described."""
        has_original_names = self.renames_properties and "properties" in node
        if "const" in unsupported and "enum" not in unsupported and not has_original_names:
            lowered["enum"] = [node["const"]]
            unsupported.remove("const")
        if "oneOf" in unsupported and "anyOf" not in node:
            self.add_finding(path, "local", ONE_OF_AS_ANY_OF)
            lowered["anyOf"] = lowered.pop("oneOf", None) or map_subschemas("oneOf", node["oneOf"], path, self.lower)
            unsupported.remove("oneOf")
        for first, *dependents in _DEPENDENT_KEYWORDS:
            if first in unsupported:
                unsupported.update(dependents)

        described = [keyword for keyword in node if keyword in unsupported and (keyword in RULES or keyword in HINTS)]
        if not APPLICATORS.isdisjoint(described):  # Removing an applicator changes what is unevaluated.
            described += [keyword for keyword in lowered if keyword.startswith("uneval") and keyword not in described]
        remarks = [self.describe_keyword(keyword, node[keyword], path) for keyword in described]
        return append_remarks(omit_keywords(lowered, *described), *remarks)

    def _add_explicit_keywords(self, node: Json, path: str) -> Json:
        """Return a schema equivalent to `node`, with the keywords that the dialect requires to be explicit."""
        if self.dialect.explicit_members:
            node = self._with_explicit_members(node, path)
        if self.dialect.declare_required and "required" in node:
            node = self._declare_required_properties(node)
        if self.dialect.escapable_loops and self.flattener.recursive and path.startswith(DEFINITIONS):
            node = self._with_optional_recursion(node, path)
        return node

    def _with_explicit_members(self, node: Json, path: str) -> Json:
        types = node.get("type", ())
        if "object" in types and "properties" not in node:
            is_free_form = path != "#" and node.keys() & RULES == {"type"}
            node = node | {"properties": {}}
            if is_free_form:  # Otherwise the object would appear to allow no properties.
                node["additionalProperties"] = True
        if "array" in types and ("prefixItems" in node or "items" not in node):
            node = self._with_items(node, path)
        return node

    def _with_items(self, node: Json, path: str) -> Json:
        positions = node.get("prefixItems", [])
        if not positions or get_rest_items(node) != NOTHING:
            return node | {"items": node.get("items", {})}
        self.add_finding(path, "rewritten", "the provider needs `items`, so the tuple is an array of fixed length")
        node = node | {"items": positions[0], "maxItems": min(len(positions), node.get("maxItems", len(positions)))}
        if len(deduplicate_values(positions)) == 1:
            return omit_keywords(node, "prefixItems")
        if all(map(APPLICATORS.isdisjoint, positions)):
            return node | {"items": build_any_of(positions)}
        return node | {"items": {}}  # Repeating nested schemas here would double the size at each level.

    def _declare_required_properties(self, node: Json) -> Json:
        declared = node.get("properties", {})
        undeclared = [name for name in node["required"] if name not in declared]
        if not undeclared:
            return node
        added = {name: self.flattener.get_member_schema(node, name) for name in undeclared}
        return node | {"properties": declared | added}

    def _with_optional_recursion(self, node: Json, path: str) -> Json:
        members = {name: self.flattener.get_member_schema(node, name) for name in node.get("required", ())}
        recursive_names = [name for name, member in members.items() if self._must_recur(member)]
        if not recursive_names:
            return node
        required = [name for name in node["required"] if name not in recursive_names]
        return append_remarks(node | {"required": required}, self.describe_keyword("required", recursive_names, path))

    def _must_recur(self, node: Json) -> bool:
        branches = self.flattener.get_branches(node)
        if any(branch.get("type") == "null" for branch in branches):
            return False
        if not branches or any(ORIGIN in branch for branch in branches):
            return True
        for branch in branches:
            items = [*branch.get("prefixItems", ()), branch.get("items", {})]
            if branch.get("minItems") and any(map(self._must_recur, items)):
                return True
        return False
