"""Traverse a value and its schema together."""

from functools import cached_property
from typing import Any, NamedTuple

from toolwire.errors import InvalidArguments
from toolwire.schema.flatten import Flattener
from toolwire.schema.keywords import (
    APPLICATORS,
    RULES,
    TYPED_RULES,
    Json,
    get_json_type,
    get_types,
    has_type,
    iter_members,
    list_descendants,
)
from toolwire.schema.validation import IsValid

_WHOLE_VALUE_RULES = TYPED_RULES - APPLICATORS - {"required", "dependentRequired"} | {"enum", "not"}
_MAX_ITEMS_COMPARED = 20


class Distance(NamedTuple):
    """The distance of a value from a branch. The closest branch of a union is taken as the intended one."""

    has_wrong_tag: bool
    missing_minus_present: int
    invalid_member_count: int


class SchemaCursor:
    """The subschema for one location in a value. A branch is a cursor on a flat schema (see `flatten`).

    Each subschema has one cursor, so derived data is computed once.
    """

    def __init__(self, node: Json, flattener: Flattener, cursors: dict[int, SchemaCursor]) -> None:
        self.node = node
        self.flattener = flattener
        self._cursors = cursors
        self._branches_by_type: dict[str | None, list[SchemaCursor]] = {}
        self.expectation: str | None = None
        """The cached description of the valid values, for error messages."""

    def accepts(self, value: Any) -> bool:
        """Return whether `value` is valid. Raises `InvalidArguments` if a pattern exceeds its time limit."""
        is_valid = self._is_valid
        try:
            return is_valid(value)
        except InvalidArguments:
            raise
        except ValueError:  # The value is not JSON.
            return False

    @cached_property
    def _is_valid(self) -> IsValid:
        return self.flattener.compile_validator(self.node)

    def get_cursor(self, node: Json) -> SchemaCursor:
        """Return the cursor for `node`, a subschema of the same root."""
        cursor = self._cursors.get(id(node))
        if cursor is None:
            cursor = self._cursors.setdefault(id(node), SchemaCursor(node, self.flattener, self._cursors))
        return cursor

    @cached_property
    def branches(self) -> list[SchemaCursor]:
        return [self.get_cursor(branch) for branch in self.flattener.get_branches(self.node)]

    def get_branches_by_type(self, value: Any) -> list[SchemaCursor]:
        """Return the branches that have the type of `value`."""
        actual = "string" if type(value) is str else get_json_type(value)
        if actual not in self._branches_by_type:
            typed = [branch for branch in self.branches if has_type(actual, branch.node.get("type"))]
            self._branches_by_type[actual] = typed
        return self._branches_by_type[actual]

    def get_matching_branches(self, value: Any) -> list[SchemaCursor]:
        """Return the branches that accept `value` or, if there are none, those that have its type."""
        typed = self.get_branches_by_type(value)
        if len(typed) < 2:
            return typed
        return [branch for branch in typed if branch.accepts(value)] or typed

    def get_member_in(self, branches: list[SchemaCursor], key: str | int) -> SchemaCursor:
        """Return the cursor for the property or index `key` in the union of `branches`."""
        if len(branches) == 1:
            return branches[0].get_member(key)
        declaring = [branch for branch in branches if key in branch.properties] or branches
        return self.get_cursor(self.flattener.combine("anyOf", [branch.get_member(key).node for branch in declaring]))

    @cached_property
    def is_plain_enum(self) -> bool:
        return "enum" in self.node and self.node.keys() & RULES <= {"type", "enum"}

    @cached_property
    def can_require_integers(self) -> bool:
        """False if no subschema requires an integer."""
        for node in list_descendants(self.node):
            if "$ref" in node or "const" in node or "integer" in get_types(node):
                return True
            if any(type(member) is not str for member in node.get("enum", ())):
                return True
        return False

    # The following members apply only to branches.

    def get_member(self, key: str | int) -> SchemaCursor:
        """Return the cursor for the property or index `key`."""
        cached = self._item_cursor if isinstance(key, int) else self.properties.get(key)
        return cached or self.get_cursor(self.flattener.get_member_schema(self.node, key))

    @cached_property
    def _item_cursor(self) -> SchemaCursor | None:
        if "prefixItems" in self.node:
            return None
        return self.get_cursor(self.flattener.get_member_schema(self.node, 0))

    @cached_property
    def properties(self) -> dict[str, SchemaCursor]:
        names = self.node.get("properties", ())
        return {name: self.get_cursor(self.flattener.get_member_schema(self.node, name)) for name in names}

    @cached_property
    def required(self) -> list[str]:
        return list(self.node.get("required", ()))

    @cached_property
    def rules(self) -> dict[str, SchemaCursor]:
        """A cursor for each keyword that constrains the whole value, not a member."""
        keywords = [keyword for keyword in self.node if keyword in _WHOLE_VALUE_RULES]
        return {keyword: self.get_cursor({keyword: self.node[keyword]}) for keyword in keywords}

    @cached_property
    def tags(self) -> dict[str, list[Any]]:
        """The discriminators: the properties that allow only enumerated values, with those values."""
        listed = {name: self.flattener.get_enum_values(node) for name, node in self.node.get("properties", {}).items()}
        return {name: members for name, members in listed.items() if members}

    def measure_distance(self, value: Any) -> Distance:
        if not isinstance(value, dict):
            items = iter_members(value[:_MAX_ITEMS_COMPARED])
            return Distance(False, 0, sum(not self.get_member(index).accepts(item) for index, item in items))
        present = [name for name in self.properties if name in value]
        invalid = [name for name in present if not self.get_member(name).accepts(value[name])]
        missing = [name for name in self.required if name not in value]
        has_wrong_tag = any(len(self.tags.get(name, ())) == 1 for name in invalid)
        return Distance(has_wrong_tag, len(missing) - len(present), len(invalid))
