"""The JSON encoder for results, and the types that it encodes without conversion."""

import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any
from uuid import UUID

from pydantic_core import SchemaSerializer

serializer = SchemaSerializer({"type": "any"}, {"ser_json_inf_nan": "constants"})
serialize = serializer.to_json

# Matches up to and including the next NaN or infinity that is not inside a string.
_UP_TO_CONSTANT = r'((?:[^"NI-]++|"(?:[^"\\]++|\\.)*+"|-(?!I))*+)(NaN|-?Infinity|\Z)'
_JSON_FORMS = {"NaN": "null", "Infinity": '"Infinity"', "-Infinity": '"-Infinity"', "": ""}

SCALAR_TYPES = frozenset({NoneType, bool, int, float, Decimal, UUID, date, datetime, time, timedelta})
LEAF_TYPES = SCALAR_TYPES | {str}


def to_json_text(data: Any) -> str:
    """Return `data` as compact JSON, with a string for infinity, and `null` for NaN, which denotes a missing value."""
    return replace_constants(serialize(data).decode())


def replace_constants(text: str) -> str:
    """Replace each NaN and infinity in `text` with its JSON form."""
    if ("N" in text and "NaN" in text) or ("I" in text and "Infinity" in text):  # One character is found faster.
        return re.sub(_UP_TO_CONSTANT, lambda match: match[1] + _JSON_FORMS[match[2]], text)
    return text


def is_plain_data(value: Any) -> bool:
    """Return whether `value` contains only scalars, strings, lists, tuples, and dicts with string keys.

    `serializer` would drop a named tuple's field names, exhaust an iterator, and encode the keys 1 and "1" alike.
    """
    cls = type(value)
    if cls is dict:
        for key, member in value.items():
            if type(key) is not str or not (type(member) in LEAF_TYPES or is_plain_data(member)):
                return False
        return True
    if cls is list or cls is tuple:
        return LEAF_TYPES.issuperset(map(type, value)) or all(map(is_plain_data, value))
    return cls in LEAF_TYPES
