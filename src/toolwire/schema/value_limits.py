"""Check what a JSON Schema does not: the nesting depth, and that numbers are finite."""

from math import isfinite, isnan
from sys import float_info
from typing import Any, NoReturn

from toolwire.errors import InvalidArguments, Problem
from toolwire.schema.keywords import iter_members
lazy from toolwire.schema.paths import Path, format_path

_MAX_INTEGER_BITS = float_info.max_exp - 1
"""A longer integer can overflow a float, and so cannot be compared with one."""


def check_depth_and_numbers(value: Any, max_depth: int) -> bool:
    """Raise `InvalidArguments` if `value` exceeds `max_depth`, or contains NaN, infinity or too large an integer.

    Returns whether `value` contains a whole float, such as 5.0.
    """
    has_whole_floats = False
    level = [value]
    depth = 0
    while level:
        next_level: list[Any] = []
        for member in level:
            cls = type(member)
            if cls is str:
                continue
            if cls is dict or cls is list:
                if depth == max_depth:
                    raise InvalidArguments(f"the arguments are nested deeper than the limit of {max_depth}")
                next_level += member.values() if cls is dict else member
            elif cls is int:
                if member.bit_length() > _MAX_INTEGER_BITS:
                    _reject_number(value, member)
            elif cls is float:
                if member.is_integer():
                    has_whole_floats = True
                elif not isfinite(member):
                    _reject_number(value, member)
        level = next_level
        depth += 1
    return has_whole_floats


def _reject_number(value: Any, number: float) -> NoReturn:
    actual = "one that is infinite or too large"
    if isinstance(number, float) and isnan(number):
        actual = "NaN"
    raise InvalidArguments([Problem(format_path(_find_path(number, value)), f"expected a finite number, got {actual}")])


def _find_path(target: Any, value: Any) -> Path:
    queue: list[tuple[Path, Any]] = [((), value)]
    for path, member in queue:
        if member is target:
            return path
        for key, item in iter_members(member):
            if item is target or type(item) in (dict, list):
                queue.append(((*path, key), item))
    return ()
