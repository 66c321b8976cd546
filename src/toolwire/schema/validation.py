"""Compile a normalized schema with jsonschema-rs, which is imported on first use."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any
lazy from copy import deepcopy

lazy import jsonschema_rs

from toolwire._utils.json import to_json_key
from toolwire.schema.keywords import Json, list_all_nodes
lazy from toolwire.schema import patterns

type IsValid = Callable[[Any], bool]
type _Formats = dict[str, Callable[[str], bool]]

_DURATION = r"[+-]?P(?=.)(\d+(\.\d+)?[YMWD])*(T(\d+(\.\d+)?[HMS])+)?"


def compile_schema(schema: Json, *, generated: bool, allows_local_times: bool = False) -> IsValid:
    """Return a predicate that validates values against `schema`.

    It raises `ValueError` for a value that is not JSON, and `InvalidArguments` if a pattern exceeds its time limit.
    """
    used_keywords = set().union(*list_all_nodes(schema))
    # A validator with any Python callback is slower on every value, so only those that `schema` needs are passed.
    formats = _get_python_formats() if "format" in used_keywords and (generated or allows_local_times) else None
    keywords = {"uniqueItems": _UniqueItems} if "uniqueItems" in used_keywords else {}
    if used_keywords.isdisjoint(("pattern", "patternProperties")):
        return _compile_validator(schema, formats, keywords)

    schema = deepcopy(schema)
    nodes = list_all_nodes(schema)
    pattern_options = patterns.get_engine_options(generated=generated)
    if generated:
        for node in nodes:
            patterns.prepare_generated_patterns(node)
        return _compile_validator(schema, formats, keywords, pattern_options)

    timed_nodes = [node for node in nodes if patterns.prepare_untrusted_patterns(node)]
    is_valid = _compile_validator(schema, formats, keywords | patterns.TIMED_KEYWORDS, pattern_options)
    if timed_nodes:
        return patterns.limit_pattern_time()(is_valid)
    return is_valid


def _compile_validator(
    schema: Json, formats: _Formats | None = None, keywords: Json | None = None, pattern_options: Any = None
) -> IsValid:
    validator = jsonschema_rs.Draft202012Validator(
        schema,
        formats=formats,
        validate_formats=True,
        pattern_options=pattern_options,
        keywords=keywords,
        offline=True,
    )
    return validator.is_valid


class _UniqueItems:
    """A linear `uniqueItems`. jsonschema-rs compares integers above 2**53 pairwise: 800 of them take 0.2 seconds."""

    def __init__(self, parent_schema: Json, value: bool, schema_path: Any) -> None:
        self._must_be_unique = value

    def validate(self, instance: Any) -> None:
        if not self._must_be_unique or not isinstance(instance, list | tuple):
            return
        if len(set(map(to_json_key, instance))) < len(instance):
            raise ValueError("an item is repeated")


@cache
def _get_python_formats() -> _Formats:
    """Python's times need no UTC offset, and its durations may be negative or fractional."""

    def with_optional_offset(name: str) -> Callable[[str], bool]:
        is_valid = _compile_validator({"format": name})
        return lambda text: is_valid(text) or is_valid(f"{text}Z")

    return {
        "date-time": with_optional_offset("date-time"),
        "time": with_optional_offset("time"),
        "duration": lambda text: re.fullmatch(_DURATION, text, re.ASCII) is not None,
    }
