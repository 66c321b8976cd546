"""Restore lowered values to the form of the original schema, and apply unambiguous repairs.

The traversal is independent of the dialect. It never changes a valid value, and lowering uses only forms that the
original schema rejects, so each lowered form is unambiguous.
"""

from typing import Any, NamedTuple

from toolwire.schema import coerce
from toolwire.schema.coerce import UNDECODED
from toolwire.schema.cursor import SchemaCursor
from toolwire.schema.flatten import can_lower_to_text, is_map
from toolwire.schema.keywords import ALIASES_MARK, Json, iter_members
from toolwire.schema.paths import MAX_PROBLEMS, Path, format_path, quote_value
from toolwire.schema.root import WHOLE_ARGUMENTS, has_open_root, is_free_form_root
from toolwire.schema.schema import Schema

type Repairs = list[tuple[Path, str]]
"""The path and description of each repair."""


class _Candidate(NamedTuple):
    """A value restored against one branch of a union."""

    value: Any
    repairs: Repairs


class Restorer:
    """Restores the arguments of one call, without mutating them.

    Args:
        schema: The tool's schema.
        repair: Whether to apply repairs in addition to restoring lowered forms.
        exact: Whether a number in JSON text that a float would round is parsed as a `Decimal`.
    """

    def __init__(self, schema: Schema, *, repair: bool, exact: bool) -> None:
        self._schema = schema
        self._may_repair = repair
        self._exact = exact
        self._original_names = schema.original_names
        # Each branch of a union visits the same members, which is exponential in a recursive union without a cache.
        self._union_cache: dict[tuple[SchemaCursor, Path, int], tuple[Any, _Candidate]] = {}
        self._decode_cache: dict[tuple[SchemaCursor, str], Any] = {}

    def restore(self, arguments: Json) -> tuple[Any, tuple[str, ...]]:
        """Return the restored `arguments` and a description of each repair. The result must still be validated."""
        root = self._schema.root
        repairs: Repairs = []
        try:
            value = self._restore_property_names(root, self._unwrap_root(arguments))
            if len(root.branches) > 1:
                value = self._restore_root_union(value)
            if not root.accepts(value):
                value = self._restore_value(root, value, (), repairs)
        except RecursionError:
            return arguments, ()
        if not repairs:
            return value, ()
        return value, tuple(f"{format_path(path)}: {description}" for path, description in repairs)

    # The three lowered forms that can pass validation, if an object allows additional properties.

    def _unwrap_root(self, arguments: Json) -> Json:
        """Decode a free-form root that was sent as JSON text in `WHOLE_ARGUMENTS`."""
        text = arguments.get(WHOLE_ARGUMENTS)
        if not isinstance(text, str) or len(arguments) > 1:
            return arguments
        if not is_free_form_root(self._schema.flattener.get_branches(self._schema.json)):
            return arguments
        decoded = coerce.decode_json(text, exact=self._exact)
        if isinstance(decoded, dict):
            return decoded
        return arguments

    def _restore_property_names(self, cursor: SchemaCursor, value: Any) -> Any:
        """Replace each wire name in `value` by the original property name, recursively."""
        if not self._original_names or not isinstance(value, (dict, list)):
            return value
        branches = cursor.get_branches_by_type(value)
        if not branches:
            return value
        members = {}
        for key, item in iter_members(value):
            name = self._original_names.get(key)
            if name is not None and name not in value and any(name in branch.properties for branch in branches):
                key = name
            if isinstance(item, (dict, list)):
                item = self._restore_property_names(cursor.get_member_in(branches, key), item)
            members[key] = item
        if isinstance(value, dict):
            return members
        return list(members.values())

    def _restore_root_union(self, arguments: Json) -> Any:
        """Restore `arguments` against the best matching branch of a root union, which is exported as one object."""
        root = self._schema.root
        if not self._schema.restores_valid_values and root.accepts(arguments):
            return arguments
        all_names = {name for branch in root.branches for name in branch.properties}
        candidates = []
        for branch in root.branches:
            own_names = arguments.keys() if has_open_root(branch.node) else branch.properties.keys()
            sibling_names = all_names - own_names
            present = {key: item for key, item in arguments.items() if item is not None or key not in sibling_names}
            restored, repairs = self._restore_branch(branch, present, ())
            is_invalid = not (branch.accepts(restored) and root.accepts(restored))
            rank = (  # Compared lexicographically; the lowest rank wins.
                is_invalid,
                branch.measure_distance(restored) if is_invalid else (),
                bool(repairs),
                not present.keys() <= own_names,
                -len(restored),
                restored != present,
            )
            candidates.append((rank, present if repairs else restored))  # Repair after the branch is selected.
        return min(candidates, key=lambda candidate: candidate[0])[1]

    # Values that fail validation against their subschema.

    def _restore_value(self, cursor: SchemaCursor, value: Any, path: Path, repairs: Repairs) -> Any:
        """Return the replacement for a `value` that `cursor` rejects, or `value` itself if there is none."""
        if type(value) is str:
            return self._restore_text(cursor, value, path, repairs)
        if type(value) is int:
            return self._restore_integer(cursor, value, path, repairs)
        if not isinstance(value, (dict, list)):
            return value
        branches = cursor.get_branches_by_type(value)
        if len(branches) == 1:
            return self._restore_members(branches[0], value, path, repairs)

        key = (cursor, path, id(value))
        if key not in self._union_cache:
            # The reference to `value` prevents the reuse of its id.
            self._union_cache[key] = (value, self._restore_union(cursor, value, path))
        _, candidate = self._union_cache[key]
        repairs += candidate.repairs
        return candidate.value

    def _restore_members(self, branch: SchemaCursor, value: Any, path: Path, repairs: Repairs) -> Any:
        if self._may_repair and ALIASES_MARK in branch.node:
            value = _resolve_aliases(branch, value, path, repairs)
        restored = value  # It is copied before the first change.
        failure_count = 0
        for key, item in iter_members(value):
            member = branch.get_member(key)
            if member.accepts(item):
                continue
            is_omitted = item is None and key in branch.properties and key not in branch.required
            replacement = self._restore_value(member, item, (*path, key), repairs)
            if restored is value and (is_omitted or replacement is not item):
                restored = value.copy()
            if is_omitted:
                _omit_property(branch, restored, key)
                continue
            if replacement is not item:
                restored[key] = replacement
            if replacement is item or not member.accepts(replacement):
                failure_count += 1
                if failure_count > MAX_PROBLEMS:  # The call is rejected, and further errors are not reported.
                    break
        return restored

    def _restore_branch(self, branch: SchemaCursor, value: Any, path: Path) -> _Candidate:
        repairs: Repairs = []
        return _Candidate(self._restore_members(branch, value, path, repairs), repairs)

    def _restore_union(self, cursor: SchemaCursor, value: Any, path: Path) -> _Candidate:
        """Restore a container against its matching or closest branch. An ambiguous `value` is left unchanged."""
        unchanged = _Candidate(value, [])
        branches = cursor.get_branches_by_type(value)
        if not branches and _is_list_of_pairs(value):
            branches = [branch for branch in cursor.branches if is_map(branch.node)]
            value = self._restore_property_names(cursor, {pair["key"]: pair["value"] for pair in value})
        if not branches:
            return unchanged

        candidates = {branch: self._restore_branch(branch, value, path) for branch in branches}
        valid = []
        for branch, candidate in candidates.items():
            if branch.accepts(candidate.value) and cursor.accepts(candidate.value):
                if not candidate.repairs:
                    return candidate
                valid.append(candidate)
        if not valid:
            closest = min(candidates, key=lambda branch: branch.measure_distance(candidates[branch].value))
            return candidates[closest]
        if len({repr(candidate.value) for candidate in valid}) > 1:
            return unchanged
        return valid[0]

    def _restore_integer(self, cursor: SchemaCursor, number: int, path: Path, repairs: Repairs) -> Any:
        """Coerce `number` to a string. Unlike a float, an integer has only one textual form."""
        has_other_type = any(branch.node.get("type") not in ("string", "null") for branch in cursor.branches)
        if not self._may_repair or has_other_type or not cursor.accepts(str(number)):
            return number
        repairs.append((path, "read an integer as a string"))  # The value can be a secret.
        return str(number)

    def _restore_text(self, cursor: SchemaCursor, text: str, path: Path, repairs: Repairs) -> Any:
        branches = cursor.get_branches_by_type(text)
        if not branches:
            return self._decode_text(cursor, text, path, repairs)
        if any("enum" not in branch.node for branch in branches):
            # A string is allowed here and only violates a constraint, so it is not decoded.
            is_time = len(branches) == 1 and branches[0].node.get("format") in ("date-time", "time")
            if not is_time:
                return text
            return self._replace_text(cursor, text, coerce.complete_time(text), path, repairs)

        members = coerce.find_case_insensitive_members(branches, text)
        if not members or not self._may_repair:
            return self._decode_text(cursor, text, path, repairs)
        member = members.pop()
        is_also_literal = self._decode_text(cursor, text, path, []) not in (text, member)  # As "None" can be.
        if members or is_also_literal or coerce.is_case_significant(text, member):
            return text
        return self._replace_text(cursor, text, member, path, repairs)

    def _replace_text(self, cursor: SchemaCursor, text: str, replacement: str, path: Path, repairs: Repairs) -> str:
        if not self._may_repair or not cursor.accepts(replacement):
            return text
        repairs.append((path, _describe_repair(text, replacement)))
        return replacement

    def _decode_text(self, cursor: SchemaCursor, text: str, path: Path, repairs: Repairs) -> Any:
        """Return the decoded `text` if it can be made valid or at least has an allowed type, or else `text`."""
        if text.isalpha() and text not in coerce.WORD_LITERALS:
            return text
        value = coerce.decode_json(text, exact=self._exact)
        was_lowered = value is not UNDECODED and any(
            can_lower_to_text(branch.node) for branch in cursor.get_branches_by_type(value)
        )
        if not was_lowered and not self._may_repair:
            return text
        if value is UNDECODED:
            value = coerce.decode_json(coerce.to_json_literal(text), exact=self._exact)
        if value is UNDECODED:
            return text
        if isinstance(value, (dict, list)):  # The union cache is keyed by identity, so intern the container.
            value = self._decode_cache.setdefault((cursor, text), self._restore_property_names(cursor, value))

        inner_repairs: Repairs = []
        if not cursor.accepts(value):
            has_allowed_type = not isinstance(value, str | None) and bool(cursor.get_branches_by_type(value))
            if isinstance(value, (dict, list, str)):
                value = self._restore_value(cursor, value, path, inner_repairs)
            if not has_allowed_type and not cursor.accepts(value):
                return text
        if not was_lowered:
            repairs.append((path, _describe_repair(text, value)))
        repairs += inner_repairs
        return value


def _describe_repair(text: str, value: Any) -> str:
    if isinstance(value, (dict, list)):
        return "decoded JSON text"
    return f"read {quote_value(text)} as {quote_value(value)}"


def _resolve_aliases(branch: SchemaCursor, value: Json, path: Path, repairs: Repairs) -> Json:
    """Rename each alias in `value` to its property name, unless that property is already present."""
    aliases = branch.node[ALIASES_MARK]
    renamed: Json = {}
    for key, item in value.items():
        name = aliases.get(key)
        if name is None or name in value or name in renamed:
            renamed[key] = item
        else:
            renamed[name] = item
            repairs.append(((*path, key), f"read as {quote_value(name, 100)}"))
    return renamed


def _omit_property(branch: SchemaCursor, value: Json, name: str) -> None:
    """Remove a property that strict mode sent as null. A generated discriminator gets its default instead."""
    del value[name]
    if branch.flattener.generated and name in branch.tags:
        default = branch.flattener.get_default(branch.node["properties"][name])
        if branch.tags[name] == [default]:
            value[name] = default


def _is_list_of_pairs(value: Any) -> bool:
    """Return whether `value` is a lowered map: a list of key/value pairs with unique keys."""
    if not isinstance(value, list):
        return False
    for pair in value:
        if not (isinstance(pair, dict) and pair.keys() == {"key", "value"} and type(pair["key"]) is str):
            return False
    return len({pair["key"] for pair in value}) == len(value)
