"""Flatten a schema into a list of alternatives, its branches, for lowering, restoring and error messages.

A branch has no `$ref`, `anyOf`, `oneOf` or `const`, and at most one `type`. Rules that cannot be merged stay in its
`allOf`. Branches only guide those passes: validity is always determined by the unflattened schema.
"""

from collections.abc import Iterator
from typing import Any

from toolwire._utils.json import is_json_equal, to_json_key
from toolwire.schema.keywords import (
    ALIASES_MARK,
    ANYTHING,
    BOUNDS,
    COMBINATORS,
    COUNTS,
    IN_PLACE,
    KEYWORD_GROUPS,
    NOTHING,
    RULES,
    RULES_BY_TYPE,
    TYPED_RULES,
    Json,
    as_schema,
    get_definition_name,
    get_json_type,
    get_types,
    has_type,
    iter_subschemas,
    select_keywords,
    to_type_keyword,
)
from toolwire.schema.references import with_definitions
from toolwire.schema.validation import IsValid, compile_schema

ORIGIN = "$origin"
"""Marks a branch with the name of the recursive definition that it came from."""

CONDITIONAL = "$conditional"
"""Marks a branch with the properties that only a conditional subschema declares. Otherwise they accept any value."""

NO_DEFAULT = sentinel("NO_DEFAULT")

_MAX_BRANCHES = 64
_RULES_AND_MARKS = RULES | {ALIASES_MARK}
_NOT_OWN_RULES = COMBINATORS.union({"$defs", "const"}, *KEYWORD_GROUPS)
_STRUCTURE_KEYWORDS = frozenset({"properties", "additionalProperties", "prefixItems", "items", "type"})
_LIMITS = (BOUNDS | COUNTS) - {"multipleOf"}


def is_open(branch: Json) -> bool:
    """Return whether the object `branch` is intended to accept undeclared properties."""
    extra = branch.get("additionalProperties", not branch.get("properties"))
    return bool(branch.get("patternProperties")) or as_schema(extra) != NOTHING


def is_map(branch: Json) -> bool:
    """Return whether `branch` is an object that declares no properties and constrains its values."""
    if branch.get("type") != "object" or branch.get("properties"):
        return False
    values = as_schema(branch.get("additionalProperties", True))
    return not RULES.isdisjoint(values) and is_open(branch)


def can_lower_to_text(branch: Json) -> bool:
    """Return whether some dialect lowers `branch` to a string that contains JSON text."""
    if "enum" in branch:
        return branch["type"] in ("integer", "number", "array", "object")
    if branch.get("type") == "object":
        return is_open(branch) or not branch.get("properties") or ORIGIN in branch
    return branch.get("type") == "array" and ORIGIN in branch


def filter_by_type(branches: list[Json], type_name: str) -> list[Json]:
    """Return the `branches` that have type `type_name` or are untyped."""
    return [branch for branch in branches if branch.get("type", type_name) == type_name]


def get_covering_type(branches: list[Json]) -> Json:
    """Return a schema with only the `type` that covers `branches`. It is empty if any branch is untyped."""
    if not branches or any("type" not in branch for branch in branches):
        return {}
    return {"type": to_type_keyword(branch["type"] for branch in branches)}


class Flattener:
    """Flattens the subschemas of one schema. Results are cached by identity and must not be mutated."""

    def __init__(
        self,
        definitions: dict[str, Json],
        recursive: frozenset[str],
        *,
        generated: bool,
        allows_local_times: bool = False,
    ) -> None:
        self.definitions = definitions
        self.recursive = recursive
        self.generated = generated
        self.allows_local_times = allows_local_times
        # Each entry references its node, so that the node's id is not reused.
        self._branches: dict[int, tuple[Json, list[Json]]] = {}
        self._expansions: dict[int, tuple[Json, list[Json]]] = {}
        self._combinations: dict[tuple[str, frozenset[int]], Json] = {}
        self._key_validators: dict[str, IsValid] = {}

    def compile_validator(self, node: Json) -> IsValid:
        schema = with_definitions(node, self.definitions)
        return compile_schema(schema, generated=self.generated, allows_local_times=self.allows_local_times)

    def get_branches(self, node: Json) -> list[Json]:
        """Return the branches of `node` without its annotations, or an empty list if no value is valid."""
        if id(node) not in self._branches:
            own = select_keywords(node, _RULES_AND_MARKS)
            self._branches[id(node)] = (node, [self._finalize_branch(branch) for branch in self._expand(own)])
        return self._branches[id(node)][1]

    def get_all_branches(self, nodes: list[Json]) -> list[Json]:
        return _deduplicate_by_identity([branch for node in nodes for branch in self.get_branches(node)])

    def get_enum_values(self, node: Json) -> list[Any]:
        """Return every value that `node` accepts, or an empty list if it does not enumerate them."""
        branches = self.get_branches(node)
        if not all("enum" in branch for branch in branches):
            return []
        return [member for branch in branches for member in branch["enum"]]

    def combine(self, keyword: str, nodes: list[Json]) -> Json:
        """Join `nodes` with `allOf` or `anyOf`. The result is interned, so recursive traversals terminate."""
        members: list[Json] = []
        for node in nodes:
            if list(node) == [keyword]:
                members += node[keyword]
            else:
                members.append(node)
        if keyword == "allOf":
            members = [member for member in members if member]
        members = _deduplicate_by_identity(members)
        if not members:
            return as_schema(keyword == "allOf")
        if len(members) == 1:
            return members[0]
        return self._combinations.setdefault((keyword, frozenset(map(id, members))), {keyword: members})

    def get_member_schema(self, branch: Json, key: str | int) -> Json:
        """Return the subschema of `branch` for the property or index `key`."""
        if isinstance(key, int):
            positions = branch.get("prefixItems", ())
            if key < len(positions):
                return as_schema(positions[key])
            return as_schema(branch.get("items", True))
        declared: Json | None = branch.get("properties", {}).get(key)
        if "patternProperties" in branch:
            matched = [node for pattern, node in branch["patternProperties"].items() if self._matches(pattern, key)]
            if matched:
                return self.combine("allOf", [declared or ANYTHING, *matched])
        if declared is None:
            return as_schema(branch.get("additionalProperties", True))
        return declared

    def get_default(self, node: Json) -> Any:
        """Return the default that applies to every branch of `node`, or `NO_DEFAULT`."""
        if "default" in node:
            return node["default"]
        for part in [*self._get_ref_targets(node), *node.get("allOf", ())]:
            default = self.get_default(part)
            if default is not NO_DEFAULT:
                return default
        return NO_DEFAULT

    def _get_ref_targets(self, node: Json) -> list[Json]:
        if "$ref" in node:
            return [self.definitions[get_definition_name(node)]]
        return []

    def _matches(self, pattern: str, key: str) -> bool:
        if pattern not in self._key_validators:
            self._key_validators[pattern] = self.compile_validator({"pattern": pattern})
        try:
            return self._key_validators[pattern](key)
        except ValueError:
            return False

    def _expand(self, node: Json) -> list[Json]:
        if id(node) in self._expansions:
            return self._expansions[id(node)][1]
        branches = _split_by_type(node)
        if "$ref" in node:
            target_branches = self._expand_definition(get_definition_name(node))
            branches = self._merge_pairwise(branches, target_branches, {"$ref": node["$ref"]})
        for part in node.get("allOf", ()):
            branches = self._merge_pairwise(branches, self._expand(part), part)
        for keyword in ("anyOf", "oneOf"):
            if keyword in node:
                branches = self._merge_pairwise(branches, self._expand_union(node, keyword), {keyword: node[keyword]})
        self._expansions[id(node)] = (node, branches)
        return branches

    def _expand_definition(self, name: str) -> list[Json]:
        origin = {ORIGIN: name} if name in self.recursive else {}
        return [branch | origin for branch in self._expand(self.definitions[name])]

    def _expand_union(self, node: Json, keyword: str) -> list[Json]:
        members = node[keyword]
        if "properties" in node and all(member.keys() & RULES <= {"required", "not"} for member in members):
            return [{"allOf": [{keyword: members}]}]  # A constraint on one object, not a union of objects.
        return [branch for member in members for branch in self._expand(member)]

    def _merge_pairwise(self, branches: list[Json], others: list[Json], unflattened_others: Json) -> list[Json]:
        """Merge each of `branches` with each of `others`. Above `_MAX_BRANCHES`, `others` stay unmerged."""
        if min(len(branches), len(others)) > 1 and len(branches) * len(others) > _MAX_BRANCHES:
            others = [{"allOf": [unflattened_others]}]
        merged = [self._merge(branch, right) for branch in branches for right in others]
        return [branch for branch in merged if branch is not None]

    def _merge(self, left: Json, right: Json) -> Json | None:
        """Return the intersection of two branches, or None if it is provably empty."""
        if not left or not right:
            return left or right
        merged = _merge_rules(left, right)
        if "type" in left and not has_type(left["type"], right.get("type")):
            if not has_type(right["type"], left["type"]):
                return None
            merged["type"] = right["type"]
        if "enum" in merged:
            merged["enum"] = [member for member in merged["enum"] if has_type(get_json_type(member), merged["type"])]
            if not merged["enum"]:
                return None
        self._merge_members(merged, left, right)
        return merged

    def _merge_members(self, merged: Json, left: Json, right: Json) -> None:
        def intersect_member(key: str | int) -> Json:
            return self.combine("allOf", [self.get_member_schema(left, key), self.get_member_schema(right, key)])

        if "properties" in merged:
            names = left.get("properties", {}) | right.get("properties", {})
            merged["properties"] = {name: intersect_member(name) for name in names}
        if "prefixItems" in merged:
            length = max(len(left.get("prefixItems", ())), len(right.get("prefixItems", ())))
            merged["prefixItems"] = [intersect_member(index) for index in range(length)]
        for keyword, closed in (("additionalProperties", False), ("items", NOTHING)):
            if keyword in left and keyword in right:
                sides = [as_schema(left[keyword]), as_schema(right[keyword])]
                merged[keyword] = closed if NOTHING in sides else self.combine("allOf", sides)

    def _finalize_branch(self, branch: Json) -> Json:
        """Drop the rules that do not apply to the type of `branch`, and simplify `unevaluated*`."""
        irrelevant = TYPED_RULES - RULES_BY_TYPE.get(branch.get("type", ""), TYPED_RULES)
        branch = {keyword: value for keyword, value in branch.items() if keyword not in irrelevant}
        if "unevaluatedProperties" in branch:
            branch.setdefault("additionalProperties", branch.pop("unevaluatedProperties"))
        if "unevaluatedItems" in branch and not any("contains" in part for part in branch.get("allOf", ())):
            branch.setdefault("items", as_schema(branch.pop("unevaluatedItems")))
        if branch.get("type", "object") == "object":
            self._declare_all_properties(branch)
        return branch

    def _declare_all_properties(self, branch: Json) -> None:
        """Add to `properties` the names that appear only in `required` or in a conditional subschema."""
        declared = branch.get("properties", {})
        variants: dict[str, list[Json]] = {}
        required = list(branch.get("required", ()))
        for part in self._iter_conditional_subschemas(branch, set()):
            if "$ref" in part and get_definition_name(part) in self.recursive:
                branch.setdefault(ORIGIN, get_definition_name(part))
            if declared:
                required += part.get("required", ())
            for name, node in part.get("properties", {}).items():
                if name not in declared or "properties" in node:
                    variants.setdefault(name, []).append(self.combine("allOf", [declared.get(name, ANYTHING), node]))

        added = {}
        for name, nodes in variants.items():
            if name in declared:
                nodes.append(declared[name])
            added[name] = self.combine("anyOf", nodes)
        for name in required:
            if name not in declared and name not in added:
                added[name] = self.get_member_schema(branch, name)
        if not added:
            return

        if not declared and not variants:  # A required key does not close a free-form object.
            branch.setdefault("additionalProperties", True)
        if branch.get("additionalProperties") is not False:
            branch[CONDITIONAL] = [name for name in variants if name not in declared]
        branch["properties"] = declared | added

    def _iter_conditional_subschemas(self, node: Json, seen: set[int]) -> Iterator[Json]:
        for part in [*iter_subschemas(node, IN_PLACE - {"not", "if"}), *self._get_ref_targets(node)]:
            if id(part) not in seen:
                seen.add(id(part))
                yield part
                yield from self._iter_conditional_subschemas(part, seen)
        for names in node.get("dependentRequired", {}).values():
            yield {"required": names}


def _merge_rules(left: Json, right: Json) -> Json:
    """Merge every keyword except `_STRUCTURE_KEYWORDS`. A rule that cannot be merged is appended to `allOf`."""
    merged = right | left
    unmerged = []
    for keyword, right_value in right.items():
        left_value = merged[keyword]
        if left_value is right_value or keyword in _STRUCTURE_KEYWORDS:
            continue
        if keyword == "enum":
            allowed = set(map(to_json_key, right_value))
            merged[keyword] = [member for member in left_value if to_json_key(member) in allowed]
        elif keyword == "required":
            merged[keyword] = list(dict.fromkeys(left_value + right_value))
        elif keyword == "allOf":
            merged[keyword] = _deduplicate_by_identity(left_value + right_value)
        elif keyword == "description" and right_value not in left_value:
            merged[keyword] = f"{left_value}\n{right_value}"
        elif keyword in _LIMITS:
            stricter = max if "min" in keyword.lower() else min
            merged[keyword] = stricter(left_value, right_value)
        elif keyword == "patternProperties":
            merged[keyword] = right_value | left_value
        elif keyword in RULES and left_value != right_value:
            unmerged.append({keyword: right_value})
    if unmerged:
        merged["allOf"] = [*merged.get("allOf", ()), *unmerged]
    return merged


def _split_by_type(node: Json) -> list[Json]:
    """Return one branch for each type that the node's own keywords allow."""
    if node.get("not") == ANYTHING:
        return []
    own = {keyword: value for keyword, value in node.items() if keyword not in _NOT_OWN_RULES}
    for group in KEYWORD_GROUPS:
        if group[0] in node:
            own.setdefault("allOf", []).append({keyword: node[keyword] for keyword in group if keyword in node})
    types = get_types(node)
    if "enum" in node or "const" in node:
        return [own | {"type": name, "enum": members} for name, members in _group_members_by_type(node, types).items()]
    return [own | {"type": name} for name in types] or [own]


def _group_members_by_type(node: Json, types: list[str]) -> dict[str | None, list[Any]]:
    members = node.get("enum", [node.get("const")])
    if "const" in node:
        members = [member for member in members if is_json_equal(member, node["const"])]
    by_type: dict[str | None, dict[object, Any]] = {}
    for member in members:
        actual = get_json_type(member)
        if actual == "integer" and "number" in types:
            actual = "number"
        if not types or actual in types:
            by_type.setdefault(actual, {}).setdefault(to_json_key(member), member)
    return {name: list(unique.values()) for name, unique in by_type.items()}


def _deduplicate_by_identity(nodes: list[Json]) -> list[Json]:
    return list({id(node): node for node in nodes}.values())
