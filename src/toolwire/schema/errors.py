"""Find the location and cause of each validation error.

jsonschema-rs determines validity, but its error list is not used: it is built eagerly, which takes seconds for a large
value with many errors.
"""

from typing import Any

from toolwire.errors import Problem
from toolwire.schema import error_messages as messages
from toolwire.schema.cursor import SchemaCursor
from toolwire.schema.keywords import NOTHING, RULES, RULES_BY_TYPE, Json, deduplicate_values, iter_members
from toolwire.schema.paths import MAX_PROBLEMS, join_path, quote_value


class _ErrorLimitReached(Exception):
    pass


def find_errors(cursor: SchemaCursor, value: Any) -> list[Problem]:
    """Return between 1 and `MAX_PROBLEMS` errors for a `value` that `cursor` rejects."""
    collector = _ErrorCollector()
    try:
        collector.check_value(cursor, value, "")
    except _ErrorLimitReached:
        pass
    except RecursionError:
        return [Problem("", "not valid, and nested too deeply to say where")]
    return collector.problems


class _ErrorCollector:
    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self._error_count = 0
        """The number of errors found, including duplicates."""

    def check_value(self, cursor: SchemaCursor, value: Any, path: str) -> None:
        """Add the errors of a `value` that `cursor` rejects."""
        branches = cursor.get_branches_by_type(value)
        if not branches or cursor.is_plain_enum:
            self._add_error(path, messages.format_type_error(cursor, value))
            return
        if len(branches) > 1:
            accepting = [branch for branch in branches if branch.accepts(value)]
            if len(accepting) > 1:
                self._add_error(path, messages.format_one_of_error(accepting))
                return

        previous_count = self._error_count
        if not isinstance(value, (dict, list, tuple)):
            self._check_scalar(cursor, branches, value, path)
        elif len(branches) > 1:
            self._check_union(branches, value, path)
        else:
            self._check_container(branches[0], value, path)
        if self._error_count == previous_count:
            self._add_error(path, f"{quote_value(value)} is not allowed here")

    def _add_error(self, path: str, message: str) -> None:
        self._error_count += 1
        problem = Problem(path, message)
        if problem not in self.problems:
            self.problems.append(problem)
        if len(self.problems) == MAX_PROBLEMS:
            raise _ErrorLimitReached

    def _check_scalar(self, cursor: SchemaCursor, branches: list[SchemaCursor], value: Any, path: str) -> None:
        expectation = messages.describe_alternatives(cursor, branches, value)
        if expectation:
            self._add_error(path, messages.format_expected(expectation, quote_value(value)))
        else:
            self._check_conditions(branches[0], value, path)

    def _check_union(self, branches: list[SchemaCursor], value: Any, path: str) -> None:
        distances = {branch: branch.measure_distance(value) for branch in branches}
        min_distance = min(distances.values())
        closest = [branch for branch in branches if distances[branch] == min_distance]
        if not isinstance(value, dict):
            self._check_container(closest[0], value, path)
            return

        for name, members in _get_shared_tags(branches).items():
            if name not in value and len(closest) > 1 and name in branches[0].required:
                self._add_error(join_path(path, name), f"missing; expected {messages.format_choices(members, None)}")
                return
            if name in value and min_distance.has_wrong_tag and value[name] not in members:
                self._add_error(join_path(path, name), messages.format_enum_error(members, value[name]))
                return

        missing_by_branch = [[name for name in branch.required if name not in value] for branch in closest]
        missing_groups = deduplicate_values(missing_by_branch)
        if len(missing_groups) > 1 and all(missing_groups):
            self._add_error(path, messages.format_missing_groups(missing_groups))
            self._check_members(closest[0], value, path)
        else:
            self._check_container(closest[0], value, path)

    def _check_container(self, branch: SchemaCursor, value: Any, path: str) -> None:
        if isinstance(value, dict):
            self._check_required(branch, value, path)
        if branch.rules:
            self._check_rules(branch, value, path)
        self._check_members(branch, value, path)
        if "allOf" in branch.node or "dependentSchemas" in branch.node:
            self._check_conditions(branch, value, path)

    def _check_rules(self, branch: SchemaCursor, value: Any, path: str) -> None:
        for expectation in messages.describe_violated_rules(branch, value):
            is_count = expectation.startswith(("at least", "at most"))
            actual = str(len(value)) if is_count else quote_value(value)
            self._add_error(path, messages.format_expected([expectation], actual))
        if "enum" in branch.rules and not branch.rules["enum"].accepts(value):
            self._add_error(path, messages.format_enum_error(branch.node["enum"], value))

    def _check_required(self, branch: SchemaCursor, value: Json, path: str) -> None:
        for name in branch.required:
            if name not in value:
                self._add_error(join_path(path, name), messages.format_missing_property(branch, name, value))
        for name, dependencies in branch.node.get("dependentRequired", {}).items():
            for dependency in dependencies:
                if name in value and dependency not in value:
                    self._add_error(join_path(path, dependency), f"missing; needed with {quote_value(name)}")

    def _check_members(self, branch: SchemaCursor, value: Any, path: str) -> None:
        is_object = isinstance(value, dict)
        valid_keys = {} if "propertyNames" in branch.node else branch.properties
        for key, item in iter_members(value):
            if is_object and key not in valid_keys and self._check_key(branch, key, value, path):
                continue
            member = valid_keys.get(key) or branch.get_member(key)
            if not member.accepts(item):
                self.check_value(member, item, join_path(path, key))

    def _check_key(self, branch: SchemaCursor, key: Any, value: Json, path: str) -> bool:
        """Add the error of the object key `key`, and return whether there is one."""
        if not isinstance(key, str):
            self._add_error(path, messages.format_expected(["string keys"], quote_value(key)))
            return True
        if "propertyNames" in branch.node:
            names = branch.get_cursor(branch.node["propertyNames"])
            if not names.accepts(key):
                self._add_error(join_path(path, key), f"bad key: {find_errors(names, key)[0].message}")
                return True
        if key not in branch.properties and branch.get_member(key).node == NOTHING:
            self._add_error(join_path(path, key), messages.format_unknown_property(branch, key, value))
            return True
        return False

    def _check_conditions(self, branch: SchemaCursor, value: Any, path: str) -> None:
        """Add the errors from the unmerged rules of `branch`."""
        parts = list(branch.node.get("allOf", ()))
        if isinstance(value, dict):
            parts += [part for name, part in branch.node.get("dependentSchemas", {}).items() if name in value]
        for part in parts:
            if branch.get_cursor(part).accepts(value):
                continue
            if "contains" in part and part.keys() & RULES <= RULES_BY_TYPE["array"]:
                self._add_error(path, messages.format_contains_error(part))
            elif "if" in part and part.keys() <= {"if", "then", "else"}:
                outcome = "then" if branch.get_cursor(part["if"]).accepts(value) else "else"
                self.check_value(branch.get_cursor(part[outcome]), value, path)
            else:
                self.check_value(branch.get_cursor(part), value, path)


def _get_shared_tags(branches: list[SchemaCursor]) -> dict[str, list[Any]]:
    """Return the discriminators that all `branches` have, each with the union of its values."""
    shared = {}
    for name in branches[0].tags:
        if all(name in branch.tags for branch in branches):
            shared[name] = deduplicate_values([member for branch in branches for member in branch.tags[name]])
    return shared
