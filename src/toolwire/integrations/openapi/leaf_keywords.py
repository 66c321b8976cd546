"""Convert the OpenAPI schema keywords that contain no subschema to JSON Schema.

An invalid keyword is dropped instead of failing the operation, since the API still validates its own input.
"""

import json
from collections.abc import Mapping
from datetime import date
from functools import lru_cache
from math import isfinite
from typing import Any

from toolwire.errors import DefinitionError
from toolwire.integrations.openapi.fields import JsonObject, is_true, to_list, to_string
from toolwire.schema import Schema

ANNOTATIONS = frozenset({"description", "default", "example", "examples", "deprecated", "nullable"})
CONSTRAINTS = frozenset(
    {"type", "enum", "const", "format", "pattern", "minLength", "maxLength", "contentEncoding", "contentMediaType"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {"minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties", "dependentRequired"}
)

_KEYWORDS = ANNOTATIONS | CONSTRAINTS
_STRING_KEYWORDS = frozenset({"description", "format", "contentEncoding", "contentMediaType"})
_BOOLEAN_KEYWORDS = frozenset({"deprecated", "nullable", "uniqueItems"})
_NUMBER_FORMATS = frozenset({"int32", "int64", "float", "double"})
_MAX_EXAMPLE_LENGTH = 100
_MAX_DATA_VALUES = 20_000
_MAX_DATA_DEPTH = 12


def read_keywords(schema: JsonObject) -> JsonObject:
    """Return the valid constraints and annotations of `schema`."""
    keywords: JsonObject = {}
    for keyword, value in schema.items():
        if keyword not in _KEYWORDS:
            continue
        if keyword in _STRING_KEYWORDS:
            if isinstance(value, str) and value:
                keywords[keyword] = value
        elif keyword in _BOOLEAN_KEYWORDS:
            if is_true(value):
                keywords[keyword] = True
        elif keyword in ("example", "examples"):
            keywords |= _read_example(value, keyword)
        else:
            keywords |= _read_constraint(keyword, value)
    _repair_common_errors(keywords, schema)
    return keywords


def _read_example(value: Any, keyword: str) -> JsonObject:
    """Return one example if it is a short string, which shows a format. An object would only repeat its schema."""
    if keyword == "examples":
        value = next(iter(to_list(value)), None)
    if isinstance(value, str) and 0 < len(value) <= _MAX_EXAMPLE_LENGTH and value != "string":
        return {"examples": [value]}
    return {}


def _read_constraint(keyword: str, value: Any) -> JsonObject:
    try:
        value = _copy_json(value)
    except ValueError:
        return {}
    if keyword == "enum":
        is_usable = isinstance(value, list) and len(value) > 0
    else:
        is_usable = keyword in ("default", "const") or _is_valid_keyword(keyword, json.dumps(value))
    return {keyword: value} if is_usable else {}


@lru_cache(maxsize=4096)
def _is_valid_keyword(keyword: str, json_text: str) -> bool:
    try:
        Schema({keyword: json.loads(json_text)}, arguments=False)
    except DefinitionError:
        return False
    return True


def _copy_json(value: Any) -> Any:
    """Copy `value` as JSON data. Raise `ValueError` if it is not JSON or exceeds the size or depth limit."""
    remaining_count = _MAX_DATA_VALUES

    def copy_value(value: Any, depth: int) -> Any:
        nonlocal remaining_count
        remaining_count -= 1
        if remaining_count < 0 or depth > _MAX_DATA_DEPTH:
            raise ValueError("too large")
        if value is None or isinstance(value, str | int) or (isinstance(value, float) and isfinite(value)):
            return value
        if isinstance(value, list | tuple):
            return [copy_value(member, depth + 1) for member in value]
        if isinstance(value, Mapping):
            return {to_string(key): copy_value(member, depth + 1) for key, member in value.items()}
        if isinstance(value, date):  # The caller parsed the YAML, and its loader made dates.
            return value.isoformat()
        raise ValueError("not JSON")

    return copy_value(value, 0)


def _repair_common_errors(keywords: JsonObject, schema: JsonObject) -> None:
    """Fix spec errors in `keywords` that would make the tool reject input that the API accepts."""
    if schema.get("type") == "file":
        keywords.update(type="string", format="binary")
    if is_true(schema.get("x-nullable")):  # Swagger 2 has no `nullable`.
        keywords["nullable"] = True
    if keywords.get("type") in ("integer", "number") and keywords.get("format") in _NUMBER_FORMATS:
        del keywords["format"]

    # A JavaScript literal such as /^a+$/i, which matches nothing as it stands.
    pattern = keywords.get("pattern") or ""
    if pattern.startswith("/^") or (pattern.startswith("/") and pattern.rstrip("gimsu").endswith("$/")):
        del keywords["pattern"]

    # Strings that YAML read as numbers or booleans, for lack of quotes.
    if keywords.get("type") == "string" and "enum" in keywords:
        keywords["enum"] = [_convert_to_string(member) for member in keywords["enum"]]
    if keywords.get("type") == "string" and "default" in keywords:
        keywords["default"] = _convert_to_string(keywords["default"])


def _convert_to_string(value: Any) -> Any:
    return to_string(value) if isinstance(value, int | float) else value
