"""Coerce a string that fails validation against its subschema."""

import re
from typing import Any

from toolwire._utils.json_parser import parse_json
from toolwire.schema.cursor import SchemaCursor
lazy from toolwire._utils.json_repair import to_strict_json

UNDECODED = sentinel("UNDECODED")

_WHOLE_NUMBER = re.compile(r"\s*(-?(?:0|[1-9][0-9]{0,999}))\.0+\s*")
_SPACE_AFTER_DATE = re.compile(r"(?<=^\d{4}-\d\d-\d\d) ")
# Without a T, as in `10:00-12:00`, a hyphen can denote a range and not an offset.
_TIME_WITHOUT_SECONDS = re.compile(r"(?:^|[T ])\d\d:\d\d(?=[Zz+]|$)|T\d\d:\d\d(?=-)")
# Case distinguishes milli from mega, pico from peta, and bits from bytes.
_UNIT_PREFIX = re.compile(r"[\d\W]*(?:[mp]|.b)", re.IGNORECASE)
_LONG_WORD = re.compile(r"[^\W\d_]{6,}")
_NONSTANDARD_LITERALS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false", "None": "null"}
WORD_LITERALS = frozenset({*_NONSTANDARD_LITERALS, *_NONSTANDARD_LITERALS.values()})
_JSON_STARTS = frozenset('{["-0123456789tfn')


def decode_json(text: str, *, exact: bool) -> Any:
    """Parse `text` as JSON, or return `UNDECODED`. With `exact`, a number that a float would round is a `Decimal`."""
    if text.lstrip()[:1] not in _JSON_STARTS:
        return UNDECODED
    whole_number = _WHOLE_NUMBER.fullmatch(text)
    if whole_number:  # As a float it could lose digits.
        return int(whole_number[1])
    try:
        value = parse_json(text, exact)
    except ValueError, TypeError:  # TypeError is raised for a lone surrogate.
        return UNDECODED
    if type(value) is float and value.is_integer() and parse_json(text, exact=True) != value:
        return UNDECODED  # Digits were rounded away, so the float would validate as an integer.
    return value


def to_json_literal(text: str) -> str:
    """Return `text` as JSON if it is another kind of literal, such as Python's, and otherwise unchanged."""
    return _NONSTANDARD_LITERALS.get(text) or to_strict_json(text)


def find_case_insensitive_members(branches: list[SchemaCursor], text: str) -> set[str]:
    """Return the enum members of `branches` that differ from `text` only in case or surrounding whitespace."""
    folded = text.strip().casefold()
    return {member for branch in branches for member in branch.node["enum"] if member.casefold() == folded}


def is_case_significant(text: str, member: str) -> bool:
    """Return whether `member` can be a symbol whose meaning differs from that of `text`, as mPa does from MPa."""
    spellings = {text.strip(), member}
    if len({_LONG_WORD.sub(lambda word: word[0].casefold(), spelling) for spelling in spellings}) == 1:
        return False
    if sum(map(str.isalpha, member)) <= 2:
        return True
    neutral_spellings = {member.lower(), member.upper()}
    if not _UNIT_PREFIX.match(_LONG_WORD.sub("x", member)):
        neutral_spellings |= {member.capitalize(), member.title()}
    return not spellings <= neutral_spellings


def complete_time(text: str) -> str:
    """Add the seconds to a time, and a T after its date. Any other `text` is returned unchanged."""
    return _SPACE_AFTER_DATE.sub("T", _TIME_WITHOUT_SECONDS.sub(r"\g<0>:00", text))
