"""Copy any JSON Schema into the normal form that all later passes require.

The form is draft 2020-12. Every `$ref` is `#/$defs/Name`, and every definition is referenced. Boolean schemas appear
only under `additionalProperties` and `unevaluated*`. Every schema in this form compiles.
"""

import re
from collections.abc import Mapping
from enum import Enum
from functools import partial
from math import isfinite
from typing import Any

from pydantic_core import to_json

from toolwire._utils.json_pointer import join_pointer
from toolwire.errors import DefinitionError
from toolwire.schema.draft_upgrade import IDENTITY, upgrade_node, upgrade_root
from toolwire.schema.flatten import CONDITIONAL, ORIGIN
from toolwire.schema.keywords import (
    ALIASES_MARK,
    APPLICATORS,
    BOUNDS,
    COUNTS,
    DECIMAL_MARK,
    DEFINITIONS,
    MAX_NESTING,
    RULES,
    RULES_BY_TYPE,
    SCHEMA_LIST,
    SCHEMA_MAP,
    TIMED_KEYS,
    TIMED_PATTERN,
    Json,
    get_json_type,
    has_type,
    map_subschemas,
)
from toolwire.schema.references import reject_schema
from toolwire.schema.resolver import Located, Resolver
lazy from toolwire.schema.pattern_syntax import normalize_pattern
lazy from toolwire.schema.patterns import is_valid_pattern

_EXPECTED_TYPES = {
    **dict.fromkeys(("$ref", "pattern", "format", "title", "description", "$comment"), "string"),
    **dict.fromkeys(("contentEncoding", "contentMediaType"), "string"),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly"), "boolean"),
    **dict.fromkeys((*SCHEMA_LIST, "enum", "required"), "array"),
    **dict.fromkeys((*SCHEMA_MAP, "dependentRequired"), "object"),
    **dict.fromkeys(COUNTS, "integer"),
    **dict.fromkeys(BOUNDS, "number"),
}
_DROPPED = IDENTITY | {"id"}
_INTERNAL_KEYWORDS = frozenset({ALIASES_MARK, DECIMAL_MARK, ORIGIN, CONDITIONAL, TIMED_PATTERN, TIMED_KEYS})
"""Internal keywords, which are removed from schemas that are not generated."""
_TEXT_KEYWORDS = frozenset({"type", "description", "title", "format"})
_DATA_PER_NODE = 20
"""For the size limit, one subschema counts as this many data values, such as defaults or enum members."""


class Normalizer:
    """Normalizes one schema, and collects in `warnings` a (path, message) pair for each malformed keyword."""

    def __init__(self, source: Mapping[str, Any], *, max_nodes: int, generated: bool) -> None:
        if not isinstance(source, Mapping):
            reject_schema("#", f"expected a JSON Schema object, got {source!r:.60}")
        self.warnings: list[tuple[str, str]] = []
        self.key_patterns: set[str] = set()
        """The patterns under every `patternProperties`."""
        self._source = source
        self._generated = generated
        self._dropped = _DROPPED if generated else _DROPPED | _INTERNAL_KEYWORDS
        self._max_nodes = max_nodes
        self._remaining_size = max_nodes * _DATA_PER_NODE
        self._is_old_draft = "draft-0" in str(source.get("$schema"))
        self._resolver = Resolver(source, self._warn)
        self._names_by_id: dict[int, str] = {}
        self._names: set[str] = set()
        self._targets: list[tuple[str, str, Located]] = []
        """The name, first reference and target of each definition."""

    def normalize(self, *, arguments: bool) -> Json:
        source = self._source
        if arguments and not self._generated:
            source = upgrade_root(source, self._warn)
        root = self._normalize_schema(source, "#", "", 0)
        definitions = {}
        for name, reference, target in self._targets:  # The list grows during iteration.
            definitions[name] = self._normalize_schema(target.node, reference, target.base, 0)
        if definitions:
            root["$defs"] = definitions
        try:
            to_json(root)
        except ValueError as error:  # For example a lone surrogate, which would fail every export.
            reject_schema("#", f"the schema is not JSON serializable ({error})")
        return root

    def _warn(self, path: str, message: str) -> None:
        self.warnings.append((path, message))

    def _consume_size(self, cost: int, path: str, depth: int) -> None:
        self._remaining_size -= cost
        if self._remaining_size < 0:
            reject_schema(path, f"the schema is larger than {self._max_nodes} subschemas (Limits.max_schema_nodes)")
        if depth >= MAX_NESTING:
            reason = f"nested more than {MAX_NESTING} levels deep, or it contains itself (use `$ref` for that)"
            reject_schema(path, reason)

    def _normalize_schema(self, source: Any, path: str, base: str, depth: int) -> Json:
        self._consume_size(_DATA_PER_NODE, path, depth)
        if _is_plain_leaf(source):
            return dict(source)
        if isinstance(source, bool):
            return {} if source else {"not": {}}
        if not isinstance(source, (dict, Mapping)):
            reject_schema(path, f"expected a schema, got {source!r:.60}")

        base = self._resolver.get_base_uri(source, base)
        node: Json = {}
        for keyword, value in upgrade_node(source, path, self._warn, old_draft=self._is_old_draft).items():
            try:
                if keyword not in self._dropped and self._is_usable(keyword, value, path):
                    node[keyword] = self._normalize_keyword(keyword, value, path, base, depth)
            except DefinitionError:
                # A Python type can have non-JSON values, such as a default of infinity. Its own validator applies them.
                can_drop = self._generated and keyword not in APPLICATORS and keyword != "$ref"
                if not can_drop or self._remaining_size < 0:
                    raise
        self._finalize_node(node, path)
        return node

    def _normalize_keyword(self, keyword: str, value: Any, path: str, base: str, depth: int) -> Any:
        if keyword in APPLICATORS:
            return map_subschemas(keyword, value, path, partial(self._normalize_schema, base=base, depth=depth + 1))
        if keyword == "$ref":
            return DEFINITIONS + self._add_definition(value, base, f"{path}/$ref")
        if type(value) is str:
            return value
        return self._copy_data(value, f"{path}/{keyword}", depth)

    def _is_usable(self, keyword: Any, value: Any, path: str) -> bool:
        """Return False for a malformed annotation, which is dropped. Raise `DefinitionError` for a malformed rule."""
        if not isinstance(keyword, str):
            reject_schema(path, f"the key {keyword!r:.60} is not a string")
        expected = _EXPECTED_TYPES.get(keyword)
        if expected is None or (expected == "string" and type(value) is str):
            return True
        path = f"{path}/{keyword}"
        actual = get_json_type(value)
        if actual is None and isinstance(value, Mapping):
            actual = "object"
        if has_type(actual, expected):
            _check_contents(keyword, value, path)
            return True
        if keyword in RULES:
            reject_schema(path, f"expected {expected}, got {value!r:.60}")
        self._warn(path, f"is not a {expected}, and is ignored")
        return False

    def _copy_data(self, value: Any, path: str, depth: int) -> Any:
        self._consume_size(1, path, depth)
        if isinstance(value, Enum):
            value = value.value
        if value is None or isinstance(value, (str, int)) or (isinstance(value, float) and isfinite(value)):
            return value
        if isinstance(value, (list, tuple)):
            return [self._copy_data(member, path, depth + 1) for member in value]
        if not (isinstance(value, Mapping) and _are_strings(value)):
            reject_schema(path, f"{value!r:.60} is not JSON")
        return {key: self._copy_data(member, path, depth + 1) for key, member in value.items()}

    def _add_definition(self, reference: str, base: str, path: str) -> str:
        """Return the name under `$defs` of the target of `reference`."""
        target = self._resolver.resolve(reference, base, path)
        if id(target.node) not in self._names_by_id:
            name = self._generate_name(reference)
            self._names_by_id[id(target.node)] = name
            self._names.add(name)
            self._targets.append((name, reference, target))
        return self._names_by_id[id(target.node)]

    def _generate_name(self, reference: str) -> str:
        words = [word for word in re.split("[/#]", reference) if word and not word.isdigit() and word != "anyOf"]
        name = re.sub(r"\W", "_", words[-1], flags=re.ASCII) if words else "Root"
        if name in self._names:
            name = f"{name}_{len(self._names)}"
        while name in self._names:
            name += "_"
        return name

    def _finalize_node(self, node: Json, path: str) -> None:
        if "required" in node:
            node["required"] = list(dict.fromkeys(node["required"]))
        for name, dependencies in node.get("dependentRequired", {}).items():
            node["dependentRequired"][name] = list(dict.fromkeys(dependencies))
        for keyword in COUNTS.intersection(node):
            node[keyword] = int(node[keyword])
        if "pattern" in node:
            node["pattern"] = self._normalize_pattern(node["pattern"], f"{path}/pattern")
        if "patternProperties" in node:
            node["patternProperties"] = {
                self._normalize_pattern(pattern, f"{path}/patternProperties"): member
                for pattern, member in node["patternProperties"].items()
            }
            self.key_patterns.update(node["patternProperties"])
        # Older drafts need `allOf: [{$ref}]` in order to annotate a reference.
        if "allOf" in node and len(RULES.intersection(node)) == 1 and list(map(list, node["allOf"])) == [["$ref"]]:
            node.update(node.pop("allOf")[0])

    def _normalize_pattern(self, pattern: str, path: str) -> str:
        if self._generated or is_valid_pattern(pattern):
            return pattern
        standard = normalize_pattern(pattern)
        if not is_valid_pattern(standard):
            reject_schema(path, f"{pattern!r:.100} is not a valid regular expression, or is too large to compile")
        self._warn(path, f"is not standard syntax, read as {standard!r}")
        return standard


def _is_plain_leaf(source: Any) -> bool:
    """Return whether `source` has only a type and string annotations, and so is already in normal form."""
    if type(source) is not dict or not _TEXT_KEYWORDS.issuperset(source):
        return False
    return {str}.issuperset(map(type, source.values())) and source.get("type") in RULES_BY_TYPE


def _check_contents(keyword: str, value: Any, path: str) -> None:
    """Raise `DefinitionError` if `value` has the right type for `keyword` but is otherwise invalid."""
    if (keyword in COUNTS and value < 0) or (keyword == "multipleOf" and value <= 0):
        reject_schema(path, f"`{keyword}` must be {'non-negative' if keyword in COUNTS else 'positive'}, got {value}")
    if keyword in SCHEMA_LIST and not value:
        reject_schema(path, "expected at least one schema")
    if (keyword in SCHEMA_MAP or keyword in ("required", "dependentRequired")) and not _are_strings(value):
        reject_schema(path, "property names must be strings")
    if keyword == "dependentRequired":
        for name, dependencies in value.items():
            if get_json_type(dependencies) != "array" or not _are_strings(dependencies):
                reject_schema(join_pointer(path, name), "expected an array of property names")


def _are_strings(values: Any) -> bool:
    return all(isinstance(value, str) for value in values)
