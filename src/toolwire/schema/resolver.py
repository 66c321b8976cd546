"""Resolve `$ref` in a schema that is not yet normalized. Remote references are never fetched.

The resolver of jsonschema-rs returns a copy with sorted keys, but exports must preserve the key order.
"""

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple
lazy from urllib.parse import unquote, urljoin

from toolwire._utils.json import is_json_equal
from toolwire._utils.json_pointer import split_pointer
from toolwire.schema.keywords import SCHEMA_MAP
from toolwire.schema.references import reject_schema

_DATA_KEYWORDS = frozenset({"default", "enum", "const", "examples", "example"})
_DEFINITION_KEYWORDS = ("$defs", "definitions")
_NAMED_SCHEMAS = SCHEMA_MAP.union(_DEFINITION_KEYWORDS)
_DEFINITION_REFERENCE = r"#/(?:\$defs|definitions|components/schemas)/(.+)"


class Located(NamedTuple):
    node: Any
    base: str
    """The base URI of the node's parent."""


class Resolver:
    """Resolves references in `document`, and calls `warn` for each one that needed a fallback lookup."""

    def __init__(self, document: Mapping[str, Any], warn: Callable[[str, str], None]) -> None:
        self._document = document
        self._warn = warn
        self._id_keyword = "id" if "draft-04" in str(document.get("$schema")) else "$id"
        self._root_base = self.get_base_uri(document, "")

    def get_base_uri(self, node: Mapping[str, Any], parent_base: str) -> str:
        """Return the base URI for the references in `node`."""
        identifier = node.get(self._id_keyword)
        if isinstance(identifier, str):
            return _join_uri(parent_base, identifier).partition("#")[0]
        return parent_base

    def resolve(self, reference: str, base: str, path: str) -> Located:
        """Return the target of the reference at `path`, or raise `DefinitionError`."""
        target = self._lookup_reference(reference, base, path)
        if target is None and reference.startswith("#"):  # The author may have overlooked an enclosing `$id`.
            target = self._lookup_reference(reference, self._root_base, path)
        target = target or self._find_definition_by_name(reference, path)
        if target is None:
            reject_schema(path, f"{reference!r} cannot be resolved in this schema")
        return target

    def _lookup_reference(self, reference: str, base: str, path: str) -> Located | None:
        uri, _, fragment = _join_uri(base, reference).partition("#")
        anchor, *tokens = _split_fragment(fragment)
        if uri == self._root_base and not anchor:
            return self._resolve_tokens(Located(self._document, ""), tokens)
        start = self._schemas_by_uri.get(f"{uri}#{anchor}")
        if start is None:
            reject_schema(path, f"{reference!r} is not in this schema, and references are never fetched")
        return self._resolve_tokens(start, tokens)

    def _resolve_tokens(self, start: Located, tokens: list[str]) -> Located | None:
        node, base = start
        try:
            for token in tokens:
                if isinstance(node, Mapping):
                    base = self.get_base_uri(node, base)
                    node = node[token]
                else:
                    node = node[int(token)]
        except LookupError, TypeError, ValueError:
            return None
        return Located(node, base)

    def _find_definition_by_name(self, reference: str, path: str) -> Located | None:
        """Find a definition by name at any depth, as is needed when one schema was pasted into another."""
        match = re.fullmatch(_DEFINITION_REFERENCE, reference)
        if match is None:
            return None
        name, *tokens = _split_fragment(match[1])
        if name not in self._definitions:
            return None
        first, *others = self._definitions[name]
        if any(_are_different(first.node, other.node) for other in others):
            reject_schema(path, f"{reference!r} cannot be resolved, and the definitions named {name!r} differ")
        self._warn(path, f"cannot be resolved, so it is read as the only definition named {name!r}")
        return self._resolve_tokens(first, tokens)

    @cached_property
    def _schemas_by_uri(self) -> dict[str, Located]:
        """The schemas that have an `$id` or an anchor, by URI."""
        schemas_by_uri: dict[str, Located] = {}
        for located in self._schemas:
            node = located.node
            base = self.get_base_uri(node, located.base)
            old_anchor = str(node.get(self._id_keyword)).partition("#")[2]
            for anchor in ("", old_anchor, node.get("$anchor", ""), node.get("$dynamicAnchor", "")):
                schemas_by_uri.setdefault(f"{base}#{anchor}", located)
        return schemas_by_uri

    @cached_property
    def _definitions(self) -> dict[str, list[Located]]:
        """The definitions at any depth, by name."""
        definitions: dict[str, list[Located]] = {}
        for node, parent_base in self._schemas:
            for keyword in _DEFINITION_KEYWORDS:
                if not isinstance(node.get(keyword), Mapping):
                    continue
                for name, definition in node[keyword].items():
                    definitions.setdefault(name, []).append(Located(definition, self.get_base_uri(node, parent_base)))
        return definitions

    @cached_property
    def _schemas(self) -> list[Located]:
        """Every mapping in the document that can be a schema, in breadth-first order."""
        queue = [Located(self._document, "")]
        schemas = []
        seen = set()
        for located in queue:
            node = located.node
            if id(node) in seen:
                continue
            seen.add(id(node))
            if isinstance(node, list | tuple):
                queue += [Located(member, located.base) for member in node]
            elif isinstance(node, Mapping):
                schemas.append(located)
                base = self.get_base_uri(node, located.base)
                queue += [Located(member, base) for member in _list_possible_subschemas(node)]
        return schemas


def _list_possible_subschemas(node: Mapping[str, Any]) -> list[Any]:
    members: list[Any] = []
    for keyword, value in node.items():
        if keyword in _NAMED_SCHEMAS and isinstance(value, Mapping):
            members += value.values()
        elif keyword not in _DATA_KEYWORDS:
            members.append(value)
    return members


def _are_different(left: Any, right: Any) -> bool:
    try:
        return not is_json_equal(left, right)
    except RecursionError:
        return True


def _split_fragment(fragment: str) -> list[str]:
    return split_pointer("/" + (unquote(fragment) if "%" in fragment else fragment))


def _join_uri(base: str, reference: str) -> str:
    if reference.startswith("#"):
        return base + reference
    try:
        return urljoin(base, reference)
    except ValueError:
        return reference
