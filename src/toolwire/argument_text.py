"""Parse argument text into a JSON object, repairing unambiguous syntax errors."""

import re
from typing import Any

from pydantic_core import from_json

from toolwire._utils.json import to_json_key
from toolwire.errors import InvalidArguments
lazy from toolwire._utils.json_parser import RepeatedKey, check_unique_keys, decode_value
lazy from toolwire._utils.json_repair import to_strict_json

_FENCE_OPENING = re.compile(r"```[\w-]*")
_ARGUMENT_SYNTAX = re.compile(r'[{}\[\]":,=0-9]')
_ADJACENT_VALUES = re.compile(r"(?:\}|null)\s*+(?:\{|null)")
_NOT_SPACE = re.compile(r"\S")
_MAX_REPAIRS = 4
_MAX_REPEATS = 16
_JSON_TYPES = {list: "an array", str: "a string", bool: "a boolean", type(None): "null"}

type _Repair = tuple[str, str]
"""The repaired text, and a description of the repair."""


def parse_argument_text(text: str, repair: bool = True) -> tuple[dict[str, Any], tuple[str, ...], str]:
    """Return the JSON object in `text`, the applied repairs and the repaired text, or raise `InvalidArguments`.

    NaN and infinity are accepted here, so that validation can report their path. Truncated text is never completed.

    Args:
        text: The raw arguments.
        repair: Whether to repair `text` if it is not a JSON object.
    """
    repairs: tuple[str, ...] = ()
    first_error = ""
    while True:
        try:
            # Caching string values is slower in a long text, and passing the option is slower in a short one.
            value = from_json(text) if len(text) < 1000 else from_json(text, cache_strings="keys")
            if type(value) is dict:
                colon_count = text.count(":")
                if colon_count != len(value):  # Otherwise each colon follows a distinct key.
                    check_unique_keys(text, value, colon_count)
                return value, repairs, text
        except RepeatedKey as error:
            raise InvalidArguments(f"the key {error.args[0][:100]!r} is given twice, with different values") from None
        except TypeError:  # `from_json` raises this for a lone surrogate.
            raise InvalidArguments("the arguments are not valid JSON (their text is not valid Unicode)") from None
        except ValueError as error:
            if "recursion limit" in str(error):
                raise InvalidArguments("the arguments are nested too deeply") from None
            first_error = first_error or f"the arguments are not valid JSON ({error})"
            repaired = _repair_syntax(text)
        else:
            first_error = first_error or f"expected a JSON object, got {_JSON_TYPES.get(type(value), 'a number')}"
            repaired = (value, "decoded arguments that were encoded twice") if isinstance(value, str) else None
        if not repair or repaired is None or len(repairs) == _MAX_REPAIRS:
            raise InvalidArguments(first_error)
        text, description = repaired
        repairs += (description,)


def _repair_syntax(text: str) -> _Repair | None:
    repaired = _remove_code_fence(text) or _remove_trailing_text(text) or remove_repeated_objects(text)
    if repaired is None and (strict := to_strict_json(text)) != text:
        return strict, "read text that is not strict JSON, such as a Python literal or a raw line break"
    return repaired


def _remove_code_fence(text: str) -> _Repair | None:
    text = text.strip()
    opening = _FENCE_OPENING.match(text)
    if opening and text.endswith("```", opening.end()):
        return text[opening.end() : -3], "removed a code fence"
    return None


def _remove_trailing_text(text: str) -> _Repair | None:
    """Remove the text after the object, unless it has a digit or syntax and so can be further arguments."""
    end = text.rfind("}") + 1
    if end and text[end:].strip() and not _ARGUMENT_SYNTAX.search(text, end):
        return text[:end], "removed text after the JSON object"
    return None


def remove_repeated_objects(text: str) -> _Repair | None:
    """Remove the empty or duplicate objects that an incorrectly concatenated stream contains."""
    if "{" not in text or not _ADJACENT_VALUES.search(text):
        return None
    texts_by_content: dict[object, str] = {}
    position = 0
    for _ in range(_MAX_REPEATS):
        start = _NOT_SPACE.search(text, position)
        if start is None:
            return next(iter(texts_by_content.values()), "{}"), "removed empty or repeated copies of the arguments"
        try:
            value, position = decode_value(text, start.start())
            if value not in ({}, None):
                texts_by_content[to_json_key(value)] = text[start.start() : position]
        except ValueError, RecursionError:
            return None
        if len(texts_by_content) > 1 or not isinstance(value, dict | None):
            return None
    return None
