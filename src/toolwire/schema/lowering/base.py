"""The base class of all lowerings: findings, property names, definitions and descriptions of unsupported keywords."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from toolwire.schema.keywords import (
    APPLICATORS,
    BOUNDS,
    DEFINITIONS,
    NOTHING,
    RULES,
    Json,
    as_schema,
    dump_json,
    map_subschemas,
)
from toolwire.schema.lowering.declaration import FindingKind
from toolwire.schema.lowering.descriptions import append_remarks, prepend_description
from toolwire.schema.lowering.dialects import Dialect
from toolwire.schema.root import merge_root
from toolwire.schema.schema import Schema

ONE_OF_AS_ANY_OF = "`oneOf` is sent as `anyOf`; that exactly one alternative matches is checked locally"

_MAX_UNROLLINGS = 40
_MAX_UNROLLED_DEPTH = 40


class NotStrict(Exception):
    """The schema has no equivalent strict form. The arguments are the path and the reason."""


def get_rest_items(array: Json) -> Json:
    """Return the schema for the items of `array` that follow its `prefixItems`."""
    if "prefixItems" in array and "maxItems" in array and array["maxItems"] <= len(array["prefixItems"]):
        return NOTHING
    return as_schema(array.get("items", True))


class Lowering(ABC):
    """Lowers `schema` to `dialect`, and records each change in `findings` as (path, kind, message)."""

    def __init__(self, schema: Schema, dialect: Dialect) -> None:
        self.findings: list[tuple[str, FindingKind, str]] = []
        self.schema = schema
        self.dialect = dialect
        self.flattener = schema.flattener
        self.referenced: dict[int, tuple[str, Json]] = {}
        """The name and source of each schema that is exported under `$defs`, by id."""
        self._unroll_stack: list[str] = []
        self._unroll_count = 0

    @abstractmethod
    def lower_root(self) -> Json | None:
        """Return the lowered root without `$defs`, or None if the dialect requires the schema to be omitted."""

    @abstractmethod
    def lower_definition(self, node: Json, path: str) -> Json: ...

    @abstractmethod
    def lower_for_description(self, node: Json, path: str) -> Json:
        """Lower `node` for quoting in a description."""

    def run(self) -> Json | None:
        root = self.lower_root()
        definitions: Json = {}
        while len(definitions) < len(self.referenced):  # Lowering a definition can add references.
            for name, node in list(self.referenced.values())[len(definitions) :]:
                definitions[name] = self.lower_definition(node, DEFINITIONS + name)
        if root and definitions:
            return root | {"$defs": definitions}
        return root

    def add_finding(self, path: str, kind: FindingKind, message: str) -> None:
        self.findings.append((path, kind, message))

    def flatten_root(self) -> tuple[Json, str]:
        """Return the root as one object schema, and a description of the union that this omits."""
        root, choice = merge_root(self.schema.json, self.flattener)
        if choice:
            message = "the root can't be a union, so it is one object and the choice is checked locally"
            self.add_finding("#", "local", message)
        return root, choice

    def supports_keyword(self, keyword: str, value: Any) -> bool:
        """Return whether the dialect supports `keyword` with `value`."""
        dialect = self.dialect
        if dialect.keywords is not None and keyword not in dialect.keywords:
            return False
        if keyword == "format":
            return dialect.formats is None or value in dialect.formats
        if keyword == "minItems":
            return dialect.max_min_items is None or value <= dialect.max_min_items
        if keyword in BOUNDS:
            return dialect.max_bound is None or abs(value) <= dialect.max_bound
        if keyword == "pattern":
            is_allowed = dialect.allowed_patterns is None or re.fullmatch(dialect.allowed_patterns, value)
            return bool(is_allowed) and not self._is_pattern_rejected(value)
        if keyword == "patternProperties":
            return not any(map(self._is_pattern_rejected, value))
        return True

    def _is_pattern_rejected(self, pattern: str) -> bool:
        without_escaped_backslashes = pattern.replace("\\\\", "_")
        rejected = self.dialect.refused_patterns
        return bool(rejected and re.search(rejected, without_escaped_backslashes))

    def describe_keyword(self, keyword: str, value: Any, path: str) -> str:
        """Return an unsupported `keyword` and its `value` as text for the description."""
        if value is False and keyword in ("uniqueItems", "deprecated"):
            return ""
        if keyword == "allOf":
            rules = [(name, rule_value) for part in value for name, rule_value in part.items() if name in RULES]
            return ", ".join(self.describe_keyword(name, rule_value, path) for name, rule_value in rules)
        if keyword in RULES:
            message = f"the provider does not take `{keyword}` here: it is described, and checked locally"
            self.add_finding(path, "local", message)
        if keyword == "$ref":
            return f"matching {self.quote_schema({keyword: value})}"
        if keyword in ("pattern", "format"):
            return f"{keyword}: {value}"
        if keyword in APPLICATORS:
            value = map_subschemas(keyword, value, path, self.lower_for_description)
        return f"{keyword}: {dump_json(value)}"

    def quote_schema(self, node: Json) -> str:
        return dump_json(self.lower_for_description(node, "#"))

    @cached_property
    def renames_properties(self) -> bool:
        if self.dialect.property_names is None:
            return False
        return any(self.get_wire_name(name) != name for name in self.schema.wire_names)

    def get_wire_name(self, name: str) -> str:
        legal_names = self.dialect.property_names
        if legal_names is None or name not in self.schema.wire_names or re.fullmatch(legal_names, name):
            return name
        return self.schema.wire_names[name]

    def finalize_property(self, name: str, source: Json, lowered: Json, path: str) -> tuple[str, Json]:
        """Return the wire name and final schema of a property. A title that differs from `name` is kept."""
        title = source.get("title")
        if title and "description" not in source and _normalize_title(title) != _normalize_title(name):
            lowered = prepend_description(lowered, title)
        wire_name = self.get_wire_name(name)
        if wire_name != name:
            self.add_finding(path, "rewritten", f"the provider refuses this name, so it is sent as {wire_name!r}")
            lowered = append_remarks(lowered, f"stands for {dump_json(name)}")
        return wire_name, lowered

    def add_reference(self, node: Json, name: str) -> str:
        """Return a `$ref` to `node`, which will be lowered into `$defs`."""
        if id(node) not in self.referenced:
            if self.flattener.definitions.get(name) is not node:
                name = f"{name}-{len(self.referenced)}"  # Normalized names contain no hyphen.
            self.referenced[id(node)] = (name, node)
        return DEFINITIONS + self.referenced[id(node)][0]

    @contextmanager
    def track_unrolling(self, origin: str, path: str) -> Iterator[bool]:
        """Yield whether the recursive definition `origin` can be inlined: once per path, within the limits."""
        is_allowed = origin not in self._unroll_stack and self._unroll_count < _MAX_UNROLLINGS
        if is_allowed:
            self._unroll_count += 1
        self._unroll_stack.append(origin)
        yield is_allowed and path.count("/") < _MAX_UNROLLED_DEPTH
        self._unroll_stack.pop()


def _normalize_title(text: str) -> str:
    return "".join(filter(str.isalnum, text)).casefold()
