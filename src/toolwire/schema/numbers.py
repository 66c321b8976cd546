"""Convert each number to the Python type that its subschema requires."""

from math import isinf
from sys import float_info
from typing import Any
lazy from decimal import Decimal

from toolwire.errors import InvalidArguments, Problem
from toolwire.schema.cursor import SchemaCursor
from toolwire.schema.keywords import BOUNDS, DECIMAL_MARK, MAX_SAFE_INTEGER, build_any_of, iter_members
from toolwire.schema.lowering.descriptions import append_remarks
from toolwire.schema.paths import Path, format_path
from toolwire.schema.schema import Schema


def convert_whole_floats(cursor: SchemaCursor, value: Any, path: Path = ()) -> Any:
    """Convert each whole float in the valid `value` to `int` where only an integer is allowed. Mutates `value`.

    JSON Schema accepts 5.0 as an integer, but the function must receive 5.
    """
    branches = cursor.branches
    if len(branches) > 1:
        branches = cursor.get_matching_branches(value)
    if type(value) is float:
        return _convert_whole_float(branches, value, path)
    for key, item in iter_members(value):
        cls = type(item)
        if cls is dict or cls is list or (cls is float and item.is_integer()):
            member = cursor.get_member_in(branches, key)
            if member.can_require_integers:
                value[key] = convert_whole_floats(member, item, (*path, key))
    return value


def _convert_whole_float(branches: list[SchemaCursor], number: float, path: Path) -> float | int:
    if not branches or not all(_requires_integer(branch, number) for branch in branches):
        return number
    if abs(number) > MAX_SAFE_INTEGER:
        message = f"{number!r} has lost digits; write the integer in full, with no . or e"
        raise InvalidArguments([Problem(format_path(path), message)])
    return int(number)


def _requires_integer(branch: SchemaCursor, number: float) -> bool:
    if "enum" in branch.node:
        return any(type(member) is int and member == number for member in branch.node["enum"])
    return branch.node.get("type") == "integer"


def convert_long_numbers(
    cursor: SchemaCursor, value: Any, was_parsed: bool, rejects_rounding: bool, path: Path = ()
) -> Any:
    """Replace each `Decimal` that exact parsing put in `value` by JSON data. Mutates `value`.

    It becomes a string, which preserves every digit, where the Python type is `Decimal`. Elsewhere it becomes a float,
    unless `rejects_rounding`. If an SDK parsed `value`, a float for a `Decimal` is invalid if it may have been rounded.
    """
    if isinstance(value, Decimal):
        if isinf(value):  # Beyond the range of a float, which `check_depth_and_numbers` rejects for every type.
            return float(value)
        if _takes_decimal(cursor):
            return str(value)
        if rejects_rounding:
            message = f"has too many digits to be sent exactly; the nearest number that can be is {float(value)!r}"
            raise InvalidArguments([Problem(format_path(path), message)])
        return float(value)
    if was_parsed and type(value) is float and _takes_decimal(cursor) and _can_be_rounded(value):
        raise InvalidArguments([Problem(format_path(path), "has too many digits for a number; send it as a string")])
    if isinstance(value, (dict, list)):
        branches = cursor.get_matching_branches(value)
        for key, item in iter_members(value):
            member = cursor.get_member_in(branches, key)
            value[key] = convert_long_numbers(member, item, was_parsed, rejects_rounding, (*path, key))
    return value


def _takes_decimal(cursor: SchemaCursor) -> bool:
    return any(DECIMAL_MARK in branch.node for branch in cursor.branches)


def _can_be_rounded(number: float) -> bool:
    return abs(number) > MAX_SAFE_INTEGER or float(f"{number:.{float_info.dig}g}") != number


def require_decimal_strings(schema: Schema, marked_schema: Schema) -> Schema:
    """Return `schema` without the alternative of a number wherever `marked_schema` has a `Decimal`."""
    if marked_schema is schema:
        return schema
    return Schema(_remove_decimal_numbers(schema.json, marked_schema.json), limits=schema.limits, generated=True)


def _remove_decimal_numbers(node: Any, marked: Any) -> Any:
    if isinstance(node, list) and isinstance(marked, list) and len(node) == len(marked):
        return list(map(_remove_decimal_numbers, node, marked, strict=True))
    if not (isinstance(node, dict) and isinstance(marked, dict)):
        return node
    node = {key: _remove_decimal_numbers(value, marked.get(key)) for key, value in node.items()}
    branches = marked["anyOf"] if isinstance(marked.get("anyOf"), list) else []
    numbers = [branch for branch in branches if branch.get("type") == "number"]
    if not numbers or not all(DECIMAL_MARK in branch for branch in numbers):
        return node
    bounds = [f"{keyword}: {bound}" for keyword, bound in numbers[0].items() if keyword in BOUNDS]
    alternatives = [branch for branch in node.pop("anyOf") if branch.get("type") != "number"]
    return append_remarks(build_any_of(alternatives) | node, "a decimal number", *bounds)
