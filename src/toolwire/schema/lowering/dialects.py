"""The `Dialect` type: a provider's schema restrictions, as data. Each provider defines its own instance."""

import re
from annotationlib import type_repr
from collections.abc import Mapping
from typing import Any, NamedTuple, get_type_hints

from toolwire.errors import ExportError
from toolwire.schema.keywords import HINTS, RULES

STRUCTURE_KEYWORDS = frozenset({"type", "description", "properties", "required", "items", "enum", "anyOf"})
"""Keywords that every dialect supports."""

STRICT_KEYWORDS = STRUCTURE_KEYWORDS | {"additionalProperties", "$ref", "pattern", "format", "minItems"}
"""Keywords that every strict mode supports."""

STRICT_FORMATS = frozenset({"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"})
SIZE_KEYWORDS = frozenset({"minLength", "maxLength", "minProperties", "maxProperties"})

UNPORTABLE_PATTERNS = r"\\[pPAZzhkc]|\\[ux]\{|\(\?(?:P|<\w|[a-zA-Z>#-])|\[\^?\]|\[:\w+:\]"
"""Matches the syntax on which regular expression engines disagree."""

IRREGULAR_PATTERNS = rf"{UNPORTABLE_PATTERNS}|\(\?<?[=!]|\\[1-9]"
"""Also matches lookarounds and backreferences, which a decoding grammar cannot express."""

ANCHORED_PATTERNS = r"\^(?:\\.|\[(?:\\.|[^\]\\])+\]|\{\d{1,9}(?:,\d{0,9})?\}|\(\?:|(?!\(\?)[^\\\[\]{}^$])*?\$"
"""Matches the patterns that llama.cpp supports: from ^ to $, with no lookaround and no unpaired bracket or brace.

llama.cpp treats any other anchor as a literal, so `^a$|^b$` would force the model to write "a$".
"""

# These fields select the `Lowering` subclass, so they cannot be overridden.
_FIXED_FIELDS = ("strict", "openapi", "shallow")


class Dialect(NamedTuple):
    """The schema restrictions of one provider. docs/schemas.md describes each field. None means no restriction.

    Where sources disagree, a dialect allows only what all of them allow.
    """

    tool_names: str = r"[a-zA-Z0-9_-]{1,64}"
    property_names: str | None = None
    max_tools: int | None = None

    keywords: frozenset[str] | None = RULES | HINTS
    formats: frozenset[str] | None = None
    refused_patterns: str | None = UNPORTABLE_PATTERNS
    allowed_patterns: str | None = None
    max_min_items: int | None = None
    max_bound: int | None = None
    inline_refs: bool = False
    explicit_members: bool = False
    declare_required: bool = False
    escapable_loops: bool = False
    shallow: bool = False
    openapi: bool = False

    strict: bool = False
    all_required: bool = False
    recursion: bool = True
    max_depth: int | None = None
    max_properties: int | None = None
    max_enum_values: int | None = None
    max_characters: int | None = None
    max_long_enum_characters: int | None = None
    max_strict_tools: int | None = None
    max_optional_parameters: int | None = None
    max_union_parameters: int | None = None


DESCRIPTION_DIALECT = Dialect(refused_patterns=None, inline_refs=True)
"""The dialect of a schema that is quoted in a description."""


def with_overrides(dialect: Dialect, overrides: Mapping[str, Any] | None) -> Dialect:
    """Return `dialect` with the `overrides` from the `dialect=` option. Raises `ExportError` for an invalid one."""
    if not overrides:
        return dialect
    changes = {name: _validate_override(name, value) for name, value in overrides.items()}
    return dialect._replace(**changes)


def _validate_override(name: str, value: Any) -> Any:
    types = {field: hint for field, hint in get_type_hints(Dialect).items() if field not in _FIXED_FIELDS}
    if name not in types:
        raise ExportError(f"Unknown dialect field {name!r}. Valid fields: {', '.join(types)}")

    is_collection = isinstance(value, list | tuple | set | frozenset)
    if name == "keywords" and is_collection:
        return frozenset(value) | STRUCTURE_KEYWORDS
    if name == "formats" and is_collection:
        return frozenset(value)
    if name == "formats" and value is None:
        return None

    if name in ("keywords", "formats") or not isinstance(value, types[name]):
        raise ExportError(f"dialect[{name!r}] must be {type_repr(types[name])}, got {value!r}")
    if isinstance(value, str):
        try:
            re.compile(value)
        except re.error as error:
            raise ExportError(f"dialect[{name!r}] is not a valid regular expression: {error}") from None
    return value
