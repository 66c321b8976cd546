"""The `Schema` class."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from pydantic_core import to_json

from toolwire.errors import InvalidArguments, Problem
from toolwire.limits import DEFAULT_LIMITS, Limits
from toolwire.schema.keywords import ALIASES_MARK, COMBINATORS, Json, list_all_nodes
from toolwire.schema.names import build_property_wire_names
lazy from toolwire.schema.canonical import derive_canonical_schema
lazy from toolwire.schema.cursor import SchemaCursor
lazy from toolwire.schema.errors import find_errors
lazy from toolwire.schema.flatten import Flattener
lazy from toolwire.schema.normalize import Normalizer
lazy from toolwire.schema.patterns import limit_pattern_time
lazy from toolwire.schema.references import check_expansion, find_recursive_definitions, reject_schema
lazy from toolwire.schema.root import has_open_root, is_free_form_root
lazy from toolwire.schema.validation import IsValid

_DRAFT_2020_12 = "https://json-schema.org/draft/2020-12/schema"
_MAY_EXCLUDE_OBJECTS = COMBINATORS | {"enum", "const", "not"}


class Schema:
    """A normalized copy of a JSON Schema. Raises `DefinitionError`, with the path, if `source` is unusable.

    Validators are compiled on first use, because most tools of a large registry are only exported.

    Args:
        source: The original schema.
        limits: Provides `max_schema_nodes`.
        generated: Whether pydantic or msgspec generated `source`, which then uses Python's formats and patterns.
        arguments: Whether `source` describes tool arguments, so that its root must be an object.
        allows_local_times: Whether a `time` or `date-time` needs no UTC offset, as in a generated schema.
    """

    def __init__(
        self,
        source: Mapping[str, Any],
        *,
        limits: Limits = DEFAULT_LIMITS,
        generated: bool = False,
        arguments: bool = True,
        allows_local_times: bool = False,
    ) -> None:
        normalizer = Normalizer(source, max_nodes=limits.max_schema_nodes, generated=generated)
        self.json: Json = normalizer.normalize(arguments=arguments)
        self.warnings = normalizer.warnings
        """A (path, message) pair for each malformed keyword that had an unambiguous interpretation."""
        self.limits = limits
        self.generated = generated
        self.describes_arguments = arguments
        self.lowered: dict[Any, Any] = {}
        """The compiler's cache, by dialect."""

        definitions = self.json.get("$defs", {})
        recursive = frozenset[str]()
        if definitions:
            recursive = find_recursive_definitions(definitions)
            check_expansion(self.json, recursive, limits.max_schema_nodes)
        self.flattener = Flattener(definitions, recursive, generated=generated, allows_local_times=allows_local_times)
        if normalizer.key_patterns:
            self._check_key_patterns(normalizer.key_patterns)
        if arguments:
            self._require_object()
        self.source_json: bytes | None = None
        """`source` as JSON, if it declares draft 2020-12 and is well-formed. MCP requires exporting it unchanged."""
        if source.get("$schema") == _DRAFT_2020_12 and not self.warnings:
            with suppress(ValueError):
                self.source_json = to_json(source)

    def __reduce__(self) -> tuple[Any, ...]:
        """Rebuild copies from `self.json`, because the caches are keyed by object identity."""
        rebuild = partial(Schema, limits=self.limits, generated=self.generated, arguments=self.describes_arguments)
        return partial(rebuild, allows_local_times=self.flattener.allows_local_times), (self.json,)

    def find_problems(self, value: Any) -> list[Problem]:
        """Return the validation errors of `value`, or an empty list if it is valid."""
        try:
            if self.root.accepts(value):
                return []
            with limit_pattern_time():
                return find_errors(self.root, value)
        except InvalidArguments as error:  # A pattern exceeded its time limit.
            return list(error.problems)

    @cached_property
    def root(self) -> SchemaCursor:
        return SchemaCursor(self.json, self.flattener, {})

    @cached_property
    def is_canonical(self) -> IsValid:
        """The validator of the values that are valid and need no further check or conversion. See `canonical`."""
        return self.flattener.compile_validator(derive_canonical_schema(self.json, self.flattener))

    @cached_property
    def takes_no_arguments(self) -> bool:
        branches = self.flattener.get_branches(self.json)
        return not any(branch.get("properties") or has_open_root(branch) for branch in branches)

    @cached_property
    def restores_valid_values(self) -> bool:
        """Whether a lowered form or an alias can pass validation, because an object allows additional properties."""
        if not self.describes_arguments:
            return False
        open_objects = list(filter(_allows_additional_properties, self._list_object_nodes()))
        if any(self.wire_names or ALIASES_MARK in node for node in open_objects):
            return True
        if COMBINATORS.isdisjoint(self.json) and self.json.get("properties"):
            return False
        branches = self.flattener.get_branches(self.json)
        if len(branches) > 1 and any(map(_allows_additional_properties, branches)):
            return True
        return is_free_form_root(branches)

    @cached_property
    def wire_names(self) -> dict[str, str]:
        """The wire name of each property name that some provider rejects."""
        return build_property_wire_names(self._get_property_names())

    @cached_property
    def original_names(self) -> dict[str, str]:
        """The inverse of `wire_names`."""
        return {wire_name: name for name, wire_name in self.wire_names.items()}

    def _get_property_names(self) -> set[str]:
        nodes = self._list_object_nodes()
        return {name for node in nodes for name in (*node.get("properties", ()), *node.get("required", ()))}

    def _check_key_patterns(self, patterns: set[str]) -> None:
        """Reject `patterns` that time out on the property names, because exports match them with no time limit."""
        is_valid = self.flattener.compile_validator({"patternProperties": {pattern: {} for pattern in patterns}})
        try:
            is_valid(dict.fromkeys(self._get_property_names()))
        except InvalidArguments:
            reason = "a pattern under `patternProperties` takes too long to match the schema's property names"
            reject_schema("#", reason)

    def _list_object_nodes(self) -> list[Json]:
        return [node for node in list_all_nodes(self.json) if "properties" in node or "required" in node]

    def _require_object(self) -> None:
        declared_type = self.json.get("type", "object")
        if "object" not in declared_type:
            reject_schema("#/type", f"a tool's arguments must be an object, not {declared_type}")
        if self.json.get("type") != "object":
            if not self.generated:
                self.warnings.append(("#/type", "is read as 'object', which a tool's arguments always are"))
            self.json = {"type": None} | self.json  # Make `type` the first key.
            self.json["type"] = "object"
        if not _MAY_EXCLUDE_OBJECTS.isdisjoint(self.json) and not self.flattener.get_branches(self.json):
            reject_schema("#", "a tool's arguments must be an object, and this schema accepts none")


def _allows_additional_properties(node: Json) -> bool:
    return node.get("additionalProperties") is not False
