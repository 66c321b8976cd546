"""Parse JSON text without losing a value: the digits of a long number, or the first value of a repeated key."""

import re
from contextlib import suppress
from itertools import chain
from typing import Any
lazy import json
lazy from decimal import Decimal

from pydantic_core import from_json

from toolwire._utils.json import is_json_equal

_LONG_NUMBER = re.compile(r"[0-9](?:[0-9.]{15}|[eE][-+]?[0-9]{3})")
_SEPARATORS = re.compile(r"[\s,:]*")


class RepeatedKey(ValueError):
    """An object has two different values for one key, which is the argument."""


def parse_json(text: str, exact: bool = False) -> Any:
    """Parse `text`, or raise `ValueError`. With `exact`, a number that a float would round becomes a `Decimal`."""
    value = from_json(text)  # This defines the accepted syntax, but has no hooks.
    if exact:
        return decode_value(text, _skip_separators(text, 0))[0]
    check_unique_keys(text, value, text.count(":"))
    return value


def decode_value(text: str, start: int) -> tuple[Any, int]:
    """Return the exact JSON value at offset `start` of `text`, and its end offset."""
    return json.JSONDecoder(parse_float=_parse_float, object_pairs_hook=_build_object).raw_decode(text, start)


def check_unique_keys(text: str, value: Any, colon_count: int) -> None:
    """Raise `RepeatedKey` if the parser dropped a value when it parsed `text` as `value`.

    Each of the `colon_count` colons in `text` follows a key or is in a string. If `value` accounts for all of them,
    no key was repeated. Counting is about 20 times faster than parsing with a hook.
    """
    level = [value]
    strings: list[str] = []
    while level:
        objects = [member for member in level if type(member) is dict]
        colon_count -= sum(map(len, objects))
        if not colon_count:
            return
        strings += [member for member in level if type(member) is str]
        arrays = [member for member in level if type(member) is list]
        level = list(chain(*arrays, *map(dict.values, objects)))
    if colon_count != "".join(strings).count(":") or "\\u003" in text:  # An escaped colon would offset a dropped one.
        parse_json(text, exact=True)


def split_members(text: str) -> list[str]:
    """Return the source text of each item of the valid JSON array `text`, or of each key and value of an object."""
    members = []
    start = _skip_separators(text, _skip_separators(text, 0) + 1)
    while text[start] not in "]}":
        end = decode_value(text, start)[1]
        members.append(text[start:end])
        start = _skip_separators(text, end)
    return members


def get_member_text(text: str, key: str) -> str:
    """Return the source text of the value of `key` in the valid JSON object `text`, which keeps every digit."""
    members = split_members(text)
    return dict(zip(map(from_json, members[::2]), members[1::2], strict=True))[key]


def can_contain_long_number(text: str) -> bool:
    """Return False if a float represents every number in `text` without losing digits."""
    return _LONG_NUMBER.search(text) is not None


def _skip_separators(text: str, start: int) -> int:
    return next(_SEPARATORS.finditer(text, start)).end()


def _parse_float(literal: str) -> float | Decimal:
    number = float(literal)
    with suppress(ArithmeticError):  # The exponent is out of range even for a `Decimal`.
        if Decimal(repr(number)) != Decimal(literal):
            return Decimal(literal)
    return number


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        first = members.setdefault(key, value)
        if first is not value and not is_json_equal(first, value):
            raise RepeatedKey(key)
    return members
