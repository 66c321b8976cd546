"""Lowering for the dialects that support a small subset of JSON Schema: strict modes and Gemini's OpenAPI form.

The schema is rebuilt from its branches. `siblings` are the other branches that can apply at the same location in a
value. A lowered form is used only if no sibling can accept it (see `union_ambiguity`).
"""

from toolwire._utils.json_pointer import join_pointer
from toolwire.schema.flatten import CONDITIONAL, ORIGIN, can_lower_to_text, filter_by_type, is_map, is_open
from toolwire.schema.keywords import (
    ANYTHING,
    HINTS,
    NOTHING,
    RULES,
    SCALARS,
    Json,
    as_schema,
    build_any_of,
    deduplicate_values,
    dump_json,
    get_definition_name,
    get_json_type,
    has_type,
    omit_keywords,
    select_keywords,
)
from toolwire.schema.lowering.base import ONE_OF_AS_ANY_OF, Lowering, NotStrict, get_rest_items
from toolwire.schema.lowering.descriptions import append_remarks, prepend_description
from toolwire.schema.lowering.dialects import DESCRIPTION_DIALECT, Dialect
from toolwire.schema.lowering.standard import StandardLowering
from toolwire.schema.lowering.union_ambiguity import (
    can_accept_json_text,
    can_accept_object,
    count_comparisons,
    find_siblings,
)
from toolwire.schema.root import WHOLE_ARGUMENTS, has_open_root
from toolwire.schema.schema import Schema
lazy from toolwire.schema.lowering.openapi import to_openapi

_OBJECT_KEYWORDS = ("type", "properties", "required")
_KEY_COUNTS = {"minProperties": "minItems", "maxProperties": "maxItems"}
_PRESENCE_KEYWORDS = (*_KEY_COUNTS, "dependentRequired", "dependentSchemas", "not", "allOf")
_MAX_DEPTH = 44
_MAX_UNION_COMPARISONS = 250_000
"""The ambiguity check compares each branch of a union with every other, so one schema has this total budget."""
_ANY_OBJECT = ({"type": "object"}, {"type": "object", "additionalProperties": True})
_NULL = {"type": "null"}


class StrictLowering(Lowering):
    def __init__(self, schema: Schema, dialect: Dialect) -> None:
        super().__init__(schema, dialect)
        self._description_lowering = StandardLowering(schema, DESCRIPTION_DIALECT)
        self._remaining_nodes = schema.limits.max_schema_nodes
        self._remaining_comparisons = _MAX_UNION_COMPARISONS
        self._depth = 0
        self._max_depth = _MAX_DEPTH
        if dialect.openapi and dialect.max_depth:
            # Gemini counts the root and the wrappers of null and of pairs as levels. `budgets` checks strict limits.
            self._max_depth = min(_MAX_DEPTH, dialect.max_depth - 3)
        self._checked_references: set[tuple[int, ...]] = set()
        self._satisfiable: dict[int, bool] = {}

    def run(self) -> Json | None:
        root = super().run()
        if root and self.dialect.openapi:
            return to_openapi(root)
        return root

    def lower_for_description(self, node: Json, path: str) -> Json:
        return self._description_lowering.lower(node, path)

    def lower_root(self) -> Json | None:
        root, choice = self.flatten_root()
        if not has_open_root(root):
            root = root | {"additionalProperties": False}
        elif self.dialect.strict:
            raise NotStrict("#", "the root allows additional properties")
        if root.get("properties") or self.dialect.strict:
            return append_remarks(self._with_hints(self._lower_object(root, "#", []), root, "#"), choice)
        if not has_open_root(root):
            return None
        message = f"a free-form root is not supported, so it is JSON text in {WHOLE_ARGUMENTS!r}"
        self.add_finding("#", "rewritten", message)
        text = append_remarks({"type": "string"}, f"all the arguments, as JSON text matching {self.quote_schema(root)}")
        return {"type": "object", "properties": {WHOLE_ARGUMENTS: text}}

    def lower_definition(self, node: Json, path: str) -> Json:
        return self._with_hints(self._lower_rules(node, path, [], is_definition=True), node, path)

    def _lower_node(self, node: Json, path: str, siblings: list[Json]) -> Json:
        self._remaining_nodes -= 1
        if self._remaining_nodes < 0:
            return self._lower_untyped(ANYTHING, path, "the schema is too large or too deep")
        if self._depth >= self._max_depth:
            return self._lower_untyped(node, path, "the schema is too large or too deep")
        self._depth += 1
        lowered = self._with_hints(self._lower_rules(node, path, siblings), node, path)
        self._depth -= 1
        return lowered

    def _lower_rules(self, node: Json, path: str, siblings: list[Json], *, is_definition: bool = False) -> Json:
        """Lower `node` without its annotations."""
        dialect = self.dialect
        rules = [keyword for keyword in node if keyword in RULES]
        if "oneOf" in rules and len(self.flattener.get_branches(node)) > 1:
            self.add_finding(path, "local", ONE_OF_AS_ANY_OF)
        if len(union_branches := self.flattener.get_branches(node)) > 1 and "$ref" not in rules:
            self._remaining_comparisons -= count_comparisons(union_branches, siblings + union_branches)
            if self._remaining_comparisons < 0:
                return self._lower_untyped(node, path, "the unions have too many branches")
        if rules in (["anyOf"], ["oneOf"]):
            return self._lower_plain_union(node[rules[0]], f"{path}/{rules[0]}", path, siblings)

        branches = self._get_satisfiable_branches(node)
        origin = next((branch[ORIGIN] for branch in branches if ORIGIN in branch), None)
        if origin and dialect.strict and (not dialect.recursion or dialect.inline_refs):
            raise NotStrict(path, f"{origin} is recursive")
        if rules == ["$ref"] and not (origin and dialect.inline_refs):
            name = get_definition_name(node)
            target = self.flattener.definitions[name]
            has_hints = not HINTS.isdisjoint(node)
            if dialect.inline_refs or (has_hints and not dialect.recursion):
                return self._lower_node(target, path, siblings)
            return self._lower_reference(target, name, path, siblings)
        if origin and dialect.strict and not is_definition:
            return self._lower_reference(node, origin, path, siblings)
        all_branches = siblings + branches
        members = [self._lower_branch(branch, path, find_siblings([branch], all_branches)) for branch in branches]
        return self._build_union(members, path)

    def _lower_plain_union(self, members: list[Json], members_path: str, path: str, siblings: list[Json]) -> Json:
        """Lower each of `members` separately, which preserves its reference and description."""
        branches_by_member = [self._get_satisfiable_branches(member) for member in members]
        not_null = [branch for branches in branches_by_member for branch in branches if branch.get("type") != "null"]
        all_branches = siblings + not_null
        lowered = [
            self._lower_node(members[index], f"{members_path}/{index}", find_siblings(branches, all_branches))
            for index, branches in enumerate(branches_by_member)
            if branches
        ]
        return self._build_union(lowered, path)

    def _lower_reference(self, target: Json, name: str, path: str, siblings: list[Json]) -> Json:
        # A definition is lowered once, without siblings, so each reference that has siblings is checked here.
        key = (id(target), *sorted(map(id, siblings)))
        if siblings and key not in self._checked_references:
            self._checked_references.add(key)
            findings_before = len(self.findings)
            referenced_before = dict(self.referenced)
            self._lower_rules(target, path, siblings, is_definition=True)
            del self.findings[findings_before:]
            self.referenced = referenced_before
        return {"$ref": self.add_reference(target, name)}

    def _with_hints(self, lowered: Json, source: Json, path: str) -> Json:
        remarks = []
        for keyword, value in source.items():
            if keyword not in HINTS or keyword == "description" or value is None:
                continue
            if _is_scalar_for(value, lowered) and self.supports_keyword(keyword, value):
                lowered = lowered | {keyword: value}
            else:
                remarks.append(self.describe_keyword(keyword, value, path))
        lowered = prepend_description(lowered, source.get("description"))
        return _wrap_reference(append_remarks(lowered, *remarks))

    def _with_rules(self, lowered: Json, branch: Json, path: str, handled: tuple[str, ...]) -> Json:
        """Add the rules of `branch` that are not `handled`: as keywords if supported, or else to the description."""
        remarks = []
        for keyword, value in branch.items():
            if keyword not in RULES or keyword in handled:
                continue
            if not isinstance(value, dict | list) and self.supports_keyword(keyword, value):
                lowered[keyword] = value
            else:
                remarks.append(self.describe_keyword(keyword, value, path))
        return append_remarks(lowered, *remarks)

    def _build_union(self, members: list[Json], path: str) -> Json:
        members = _merge_union_members(members)
        if not members:
            return self._lower_untyped(ANYTHING, path, "no value is valid here")
        first, *rest = members
        if not rest:
            return first
        if rest == [_NULL] and first.get("type") in SCALARS and "enum" not in first and not self.dialect.openapi:
            return first | {"type": [first["type"], "null"]}
        return {"anyOf": members}

    def _lower_branch(self, branch: Json, path: str, siblings: list[Json]) -> Json:
        origin = branch.get(ORIGIN)
        if origin is None or self.dialect.strict or branch.get("type") not in ("object", "array", None):
            return self._with_hints(self._lower_by_type(branch, path, siblings), branch, path)
        with self.track_unrolling(origin, path) as is_allowed:
            if is_allowed:
                lowered = self._with_hints(self._lower_by_type(branch, path, siblings), branch, path)
                return append_remarks(lowered, f"a {origin}")
        return self._lower_to_json_text(branch, path, siblings, f"{origin} is recursive", content=f"another {origin}")

    def _lower_by_type(self, branch: Json, path: str, siblings: list[Json]) -> Json:
        type_name = _infer_type(branch)
        if type_name is None:
            return self._lower_untyped(branch, path, "the value is untyped")
        if type_name == "null":
            return _NULL
        if "enum" in branch:
            return self._lower_enum(branch, path, siblings)
        if type_name == "array":
            return self._lower_array(branch, path, siblings)
        if type_name != "object":
            return self._with_rules({"type": type_name}, branch, path, ("type",))

        if is_map(branch) and not filter_by_type(siblings, "array"):
            return self._lower_map(branch, path, siblings)
        if is_map(branch) and self.dialect.strict:
            raise NotStrict(path, "a map's key/value pairs would be ambiguous with the allowed array")
        is_inexpressible = is_open(branch) if self.dialect.strict else not branch.get("properties")
        if is_inexpressible:
            reason = "an object with additional properties is not supported"
            return self._lower_to_json_text(branch, path, siblings, reason)
        return self._lower_object(branch, path, siblings)

    def _lower_untyped(self, node: Json, path: str, reason: str) -> Json:
        if self.dialect.strict:
            raise NotStrict(path, reason)
        self.add_finding(path, "local", f"{reason}, so it is sent with no type, and checked locally")
        rules = select_keywords(node, RULES)
        if not rules:
            return append_remarks({}, "any JSON value")
        return append_remarks({}, f"a value matching {self.quote_schema(rules)}")

    def _lower_to_json_text(
        self, branch: Json, path: str, siblings: list[Json], reason: str, content: str = ""
    ) -> Json:
        if can_accept_json_text(siblings) or not can_lower_to_text(branch):
            reason += ", and JSON text would be ambiguous with the allowed string"
            return self._lower_untyped(branch, path, reason)
        self.add_finding(path, "rewritten", f"{reason}, so it is sent as JSON text in a string")
        if not content:
            rules = {keyword: value for keyword, value in branch.items() if keyword in RULES and value not in ({}, [])}
            content = "an object" if rules in _ANY_OBJECT else f"a value matching {self.quote_schema(rules)}"
        return append_remarks({"type": "string"}, f"JSON text of {content}")

    def _lower_enum(self, branch: Json, path: str, siblings: list[Json]) -> Json:
        type_name = branch["type"]
        members = branch["enum"]
        is_supported = type_name in SCALARS
        if self.dialect.openapi:
            is_supported = type_name == "string" and "" not in members
        if is_supported:
            return self._with_rules({"type": type_name, "enum": members}, branch, path, ("type", "enum"))

        reason = f"the provider does not support an enum of type {type_name}"
        if can_lower_to_text(branch) and not can_accept_json_text(siblings):
            self.add_finding(path, "rewritten", f"{reason}, so each member is sent as text")
            return {"type": "string", "enum": [dump_json(member) for member in members]}
        if type_name in SCALARS:
            return self._with_rules({"type": type_name}, branch, path, ("type",))
        return self._lower_to_json_text(branch, path, siblings, reason)

    def _lower_array(self, branch: Json, path: str, siblings: list[Json]) -> Json:
        sibling_items: list[Json] = []
        for sibling in filter_by_type(siblings, "array"):
            sibling_items += [*sibling.get("prefixItems", ()), get_rest_items(sibling)]
        item_siblings = self.flattener.get_all_branches(sibling_items)

        positions = []
        for index, position in enumerate(branch.get("prefixItems", ())):
            if not self.flattener.get_branches(position):
                break
            positions.append(self._lower_node(position, f"{path}/prefixItems/{index}", item_siblings))
        rest = get_rest_items(branch)
        if self._get_satisfiable_branches(rest) and branch.get("maxItems") != 0:
            members = [*positions, self._lower_node(rest, f"{path}/items", item_siblings)]
        else:
            members = positions or [{"type": "string"}]  # An array that is always empty still needs `items`.
            branch = branch | {"maxItems": min(len(positions), branch.get("maxItems", len(positions)))}

        lowered = {"type": "array", "items": members[0]}
        if positions:
            lowered["items"] = self._build_union(members, path)
            message = "the provider has no tuples, so what goes in each position is checked locally"
            self.add_finding(path, "local", message)
        if len(deduplicate_values(members)) > 1:
            lowered = append_remarks(lowered, f"in order: {', '.join(map(self.quote_schema, branch['prefixItems']))}")
        return self._with_rules(lowered, branch, path, ("type", "items", "prefixItems"))

    def _lower_map(self, branch: Json, path: str, siblings: list[Json]) -> Json:
        self.add_finding(path, "rewritten", "the provider has no maps, so this is sent as an array of key/value pairs")
        key: Json = {"type": "string"}
        names = self.flattener.combine("allOf", [key, branch.get("propertyNames", ANYTHING)])
        if self.flattener.get_branches(names):
            key = self._lower_node(names, f"{path}/propertyNames", [])

        sibling_values = [_get_value_schema(sibling) for sibling in siblings if is_map(sibling)]
        value_siblings = self.flattener.get_all_branches(sibling_values)
        self._depth += 1
        value = self._lower_node(_get_value_schema(branch), f"{path}/additionalProperties", value_siblings)
        self._depth -= 1

        pair: Json = {"type": "object", "properties": {"key": key, "value": value}, "required": ["key", "value"]}
        if self.dialect.strict:
            pair["additionalProperties"] = False
        counts = {_KEY_COUNTS[keyword]: branch[keyword] for keyword in _KEY_COUNTS if keyword in branch}
        handled = (*_OBJECT_KEYWORDS, "additionalProperties", "propertyNames", *_KEY_COUNTS)
        return self._with_rules({"type": "array", "items": pair}, branch | counts, path, handled)

    def _lower_object(self, branch: Json, path: str, siblings: list[Json]) -> Json:
        all_required = self.dialect.all_required
        siblings = [other for other in siblings if can_accept_object(other, branch, self.flattener, all_required)]
        required = branch.get("required", ())
        declared = branch.get("properties", {})
        names = [name for name, node in declared.items() if name in required or self._get_satisfiable_branches(node)]
        if not names and not self.dialect.strict:  # Gemini requires at least one property.
            names = list(declared)

        properties = dict(
            self._lower_property(branch, name, join_pointer(f"{path}/properties", name), siblings) for name in names
        )
        lowered: Json = {"type": "object", "properties": properties}
        if all_required:
            lowered["required"] = list(properties)
        elif required:
            lowered["required"] = [self.get_wire_name(name) for name in names if name in required]
        if self.dialect.strict:
            lowered["additionalProperties"] = False
        handled = _OBJECT_KEYWORDS if is_open(branch) else (*_OBJECT_KEYWORDS, "additionalProperties")
        return self._with_rules(lowered, branch, path, handled)

    def _lower_property(self, branch: Json, name: str, path: str, object_siblings: list[Json]) -> tuple[str, Json]:
        source = branch["properties"][name]
        sibling_members = [self.flattener.get_member_schema(other, name) for other in object_siblings]
        siblings = self.flattener.get_all_branches(sibling_members)
        if name in branch.get(CONDITIONAL, ()):
            siblings.append(ANYTHING)
        lowered = self._lower_node(source, path, siblings)
        if self.dialect.all_required and name not in branch.get("required", ()):
            selects_sibling = any(name in other.get("required", ()) for other in object_siblings)
            presence_matters = selects_sibling or not branch.keys().isdisjoint(_PRESENCE_KEYWORDS)
            lowered = self._make_nullable(lowered, source, path, siblings, presence_matters)
        wire_name, lowered = self.finalize_property(name, source, lowered, path)
        return wire_name, _wrap_reference(lowered)

    def _make_nullable(
        self, lowered: Json, source: Json, path: str, siblings: list[Json], presence_matters: bool
    ) -> Json:
        """Make an optional property nullable, for a dialect that requires every property."""
        branches = self.flattener.get_branches(source)
        if filter_by_type(branches, "null"):
            if presence_matters or self.flattener.get_default(source) is not None:
                raise NotStrict(path, "leaving it out differs from null; if they mean the same, give it a null default")
            if any(branch.get("type") == "null" for branch in branches):
                return lowered
        elif filter_by_type(siblings, "null"):
            raise NotStrict(path, "null for an omitted property would be ambiguous with a value of another alternative")
        else:
            self.add_finding(path, "rewritten", "every property must be required, so null is sent for leaving it out")
        nullable = self._build_union([omit_keywords(lowered, "description"), _NULL], path)
        return prepend_description(nullable, lowered.get("description"))

    def _get_satisfiable_branches(self, node: Json) -> list[Json]:
        """Return the branches of `node`, except objects that require a property with no valid value."""
        return [branch for branch in self.flattener.get_branches(node) if self._is_satisfiable(branch)]

    def _is_satisfiable(self, branch: Json) -> bool:
        if branch.get("type") != "object":
            return True
        if id(branch) not in self._satisfiable:
            # Do not descend into a recursive definition.
            get_branches = self.flattener.get_branches if ORIGIN in branch else self._get_satisfiable_branches
            required = [branch["properties"][name] for name in branch.get("required", ())]
            self._satisfiable[id(branch)] = all(map(get_branches, required))
        return self._satisfiable[id(branch)]


def _infer_type(branch: Json) -> str | None:
    if "type" in branch:
        return str(branch["type"])
    if branch.get("properties"):
        return "object"
    if "items" in branch:
        return "array"
    return None


def _is_scalar_for(value: object, lowered: Json) -> bool:
    """Return whether `lowered` is a scalar schema that accepts `value`."""
    if lowered.get("type") not in SCALARS or not has_type(get_json_type(value), lowered["type"]):
        return False
    return "enum" not in lowered or value in lowered["enum"]


def _merge_union_members(members: list[Json]) -> list[Json]:
    """Flatten and deduplicate the `members` of a union, and merge the enums of each type."""
    flattened: list[Json] = []
    for member in members:
        flattened += member["anyOf"] if list(member) == ["anyOf"] else [member]
    merged = []
    enums: dict[str, Json] = {}
    for member in flattened:
        if member.keys() != {"type", "enum"}:
            merged.append(member)
        elif member["type"] in enums:
            enums[member["type"]]["enum"] += member["enum"]
        else:
            enums[member["type"]] = {"type": member["type"], "enum": list(member["enum"])}
            merged.append(enums[member["type"]])
    for member in enums.values():
        member["enum"] = deduplicate_values(member["enum"])
    return deduplicate_values(merged)


def _wrap_reference(node: Json) -> Json:
    """Wrap a `$ref` that has a description in `anyOf`, because strict modes allow no sibling keywords."""
    if "$ref" in node and "description" in node:
        return {"anyOf": [{"$ref": node["$ref"]}], "description": node["description"]}
    return node


def _get_value_schema(branch: Json) -> Json:
    """Return the union of the value schemas of the map `branch`."""
    members = list(branch.get("patternProperties", {}).values())
    extra = as_schema(branch["additionalProperties"])
    if extra != NOTHING:
        members.append(extra)
    return build_any_of(members)
