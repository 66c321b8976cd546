"""The text of validation errors. A model reads it, so it is kept short."""

from collections import Counter
from itertools import islice
from math import isfinite
from typing import Any

from toolwire.schema.cursor import SchemaCursor
from toolwire.schema.keywords import Json, deduplicate_values
from toolwire.schema.names import find_closest_match
from toolwire.schema.paths import quote_value

_MAX_CHOICES = 20
_MAX_KEYS_COMPARED = 100
_MAX_NAME_LENGTH = 100
_MAX_RULE_LENGTH = 200
_EXPECTATIONS = {
    "minimum": "at least {}",
    "maximum": "at most {}",
    "exclusiveMinimum": "more than {}",
    "exclusiveMaximum": "less than {}",
    "multipleOf": "a multiple of {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "pattern": "a match for {}",
    "format": "format {}",
    "minItems": "at least {} items",
    "maxItems": "at most {} items",
    "uniqueItems": "no repeated items",
    "minProperties": "at least {} keys",
    "maxProperties": "at most {} keys",
    "not": "no match for {}",
}
_FORMAT_HINTS = {"date": "YYYY-MM-DD", "date-time": "YYYY-MM-DDThh:mm:ssZ", "time": "hh:mm:ssZ", "duration": "PT1H30M"}


def format_expected(expected: list[str], actual: str) -> str:
    return f"expected {_join_alternatives(expected)}, got {actual}"


def format_choices(members: list[Any], value: Any) -> str:
    """Format the `members` of an enum. For a long enum, name only the member that is closest to `value`."""
    if len(members) == 1:
        return quote_value(members[0], _MAX_NAME_LENGTH)
    if len(members) <= _MAX_CHOICES:
        return f"one of {', '.join(quote_value(member, _MAX_NAME_LENGTH) for member in members)}"
    example = members[0]
    if isinstance(value, str):
        example = find_closest_match(value, (member for member in members if isinstance(member, str))) or example
    return f"one of {len(members)} listed values, such as {quote_value(example, _MAX_NAME_LENGTH)}"


def format_enum_error(members: list[Any], value: Any) -> str:
    return format_expected([format_choices(members, value)], quote_value(value))


def format_type_error(cursor: SchemaCursor, value: Any) -> str:
    expected = _describe_expected(cursor, value)
    if not expected:
        return "not allowed; leave it out"
    # A model that received a lowered schema needs the error in terms of the lowered form.
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        if not {"object", "array"}.isdisjoint(_list_non_enum_types(cursor.branches)):
            return f"expected {expected}, got the string {quote_value(value)}"
    elif isinstance(value, list) and "object" in _list_non_enum_types(cursor.branches):
        keys = Counter(pair["key"] for pair in value if isinstance(pair, dict) and isinstance(pair.get("key"), str))
        if repeated := [key for key, count in keys.items() if count > 1]:
            return f"the key {quote_value(repeated[0])} is given twice"
    return f"expected {expected}, got {quote_value(value)}"


def describe_alternatives(cursor: SchemaCursor, branches: list[SchemaCursor], scalar: Any) -> list[str]:
    """Return what each alternative requires of `scalar`, which has the type of `branches`."""
    if type(scalar) is float and not isfinite(scalar):
        return ["a finite number"]
    enums = [branch for branch in branches if "enum" in branch.node]
    containing = [branch for branch in enums if scalar in branch.node["enum"]]
    described = [branch for branch in branches if "enum" not in branch.node] + containing[:1]
    expected = [" and ".join(describe_violated_rules(branch, scalar)) for branch in described]
    if enums and not containing:
        expected += _describe_enum_members(cursor, scalar)
        expected += _list_non_enum_types([branch for branch in cursor.branches if branch not in branches])
    return [text for text in expected if text]


def describe_violated_rules(branch: SchemaCursor, value: Any) -> list[str]:
    """Describe each whole-value rule of `branch` that `value` violates."""
    violated = [name for name, rule in branch.rules.items() if name in _EXPECTATIONS and not rule.accepts(value)]
    return [_describe_rule(keyword, branch.node[keyword]) for keyword in violated]


def format_one_of_error(branches: list[SchemaCursor]) -> str:
    message = "fits more than one alternative, and must fit exactly one"
    required = deduplicate_values([branch.required for branch in branches[:_MAX_CHOICES]])
    if len(required) == 1:
        return message
    return f"{message}: {' or '.join(quote_value(names, _MAX_NAME_LENGTH) for names in required)}"


def format_missing_property(branch: SchemaCursor, name: str, value: Json) -> str:
    if "additionalProperties" not in branch.node:  # A misspelled key is valid here, so no other error reports it.
        keys = [key for key in islice(value, _MAX_KEYS_COMPARED) if isinstance(key, str)]
        misspelled = find_closest_match(name, (key for key in keys if key not in branch.properties))
        if misspelled is not None:
            return f"missing; did you mean it by {quote_value(misspelled)}?"
    expected = _describe_expected(branch.get_member(name), None)
    if not expected:
        return "missing"
    return f"missing; expected {expected}"


def format_missing_groups(groups: list[list[str]]) -> str:
    options = [" and ".join(map(quote_value, names)) for names in groups[:_MAX_CHOICES]]
    return f"missing {', or '.join(options)}"


def format_unknown_property(branch: SchemaCursor, key: str, value: Json) -> str:
    absent = [name for name in branch.properties if name not in value]
    suggestion = find_closest_match(key, absent) or find_closest_match(key, branch.properties)
    if suggestion is not None:
        return f"unknown name; did you mean {quote_value(suggestion, _MAX_NAME_LENGTH)}?"
    known = [*branch.properties, *branch.node.get("patternProperties", ())]
    if 0 < len(known) <= _MAX_CHOICES:
        return f"unknown name; expected {format_choices(known, None)}"
    return "unknown name"


def format_contains_error(rule: Json) -> str:
    min_count = rule.get("minContains", 1)
    count = f"at least {min_count}"
    if "maxContains" in rule:
        count = f"{min_count} to {rule['maxContains']}"
    return f"expected {count} items matching {quote_value(rule['contains'], _MAX_RULE_LENGTH)}"


def _describe_rule(keyword: str, value: Any) -> str:
    if keyword != "format":
        return _EXPECTATIONS[keyword].format(quote_value(value, _MAX_RULE_LENGTH))
    if value in _FORMAT_HINTS:
        value = f"{value} ({_FORMAT_HINTS[value]})"
    return _EXPECTATIONS[keyword].format(value)


def _describe_expected(cursor: SchemaCursor, value: Any) -> str:
    if cursor.expectation is not None:
        return cursor.expectation
    text = _join_alternatives(_describe_enum_members(cursor, value) + _list_non_enum_types(cursor.branches))
    if sum(len(branch.node.get("enum", ())) for branch in cursor.branches) <= _MAX_CHOICES:
        cursor.expectation = text  # Otherwise it depends on `value`.
    return text


def _join_alternatives(expected: list[str]) -> str:
    return " or ".join(islice(dict.fromkeys(expected), _MAX_CHOICES))


def _describe_enum_members(cursor: SchemaCursor, value: Any) -> list[str]:
    members = [member for branch in cursor.branches for member in branch.node.get("enum", ())]
    if not members:
        return []
    return [format_choices(members, value)]


def _list_non_enum_types(branches: list[SchemaCursor]) -> list[str]:
    """Return the types of the `branches` that have no `enum`."""
    return [branch.node.get("type", "any value") for branch in branches if "enum" not in branch.node]
