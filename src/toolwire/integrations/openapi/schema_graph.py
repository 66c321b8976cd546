"""The schemas of a document as a graph, in which `$ref` and `allOf` are already resolved.

Each schema is read once, when the first tool reaches it, however many operations share it.
"""

from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from toolwire.integrations.openapi.discriminators import DiscriminatorReader
from toolwire.integrations.openapi.document import Document
from toolwire.integrations.openapi.fields import JsonObject, is_true, to_list, to_object, to_string
from toolwire.integrations.openapi.leaf_keywords import CONSTRAINTS, read_keywords

_SINGLE_SCHEMA_KEYWORDS = ("items", "additionalProperties", "propertyNames")
_UNION_KEYWORDS = ("anyOf", "oneOf")
_OTHER_KEYWORDS = ("properties", "required", "patternProperties", "prefixItems", "not")
_STRUCTURAL_KEYWORDS = CONSTRAINTS.union(_SINGLE_SCHEMA_KEYWORDS, _UNION_KEYWORDS, _OTHER_KEYWORDS)


class Subschema(NamedTuple):
    """An unparsed schema nested under `keyword`."""

    keyword: str
    key: str | int | None
    """A property name or list index, or None if `keyword` takes a single schema."""
    source: Any


@dataclass(eq=False, slots=True)
class SchemaNode:
    """A schema merged with everything that it inherits through `$ref` and `allOf`."""

    name: str
    """The last token of the `$ref` to this schema, or "" if it is inline."""
    keywords: JsonObject
    children: list[Subschema] = field(default_factory=list)

    @property
    def properties(self) -> dict[str, Any]:
        return {str(child.key): child.source for child in self.children if child.keyword == "properties"}

    @property
    def items(self) -> Any:
        return next((child.source for child in self.children if child.keyword == "items"), None)


class SchemaUsage(NamedTuple):
    """A node with the annotations of one usage site, such as a description beside a `$ref`."""

    node: SchemaNode
    annotations: JsonObject


class SchemaGraph:
    """Reads schemas without the properties marked `omitted`: "readOnly" for requests, "writeOnly" for responses."""

    def __init__(self, document: Document, omitted: str) -> None:
        self._document = document
        self._omitted = omitted
        self._discriminators = DiscriminatorReader(document, self._collect_parts)
        # The caches are keyed by id(). Each entry references its source, so that the id is not reused.
        self._parts_by_id: dict[int, tuple[Any, list[JsonObject]]] = {}
        self._usages_by_id: dict[int, SchemaUsage] = {}
        self._nodes_by_ids: dict[tuple[int, ...], SchemaNode] = {}
        self._names_by_id: dict[int, str] = {}

    def read(self, source: Any) -> SchemaUsage:
        """Read a schema. Raise `DefinitionError` if it, or one of its properties, is a broken reference."""
        if id(source) not in self._usages_by_id:
            self._usages_by_id[id(source)] = self._read(source)
        return self._usages_by_id[id(source)]

    def get_field(self, source: Any, name: str) -> Any:
        """Return the own or inherited field `name` of `source`, or None."""
        return next((part[name] for part in self._collect_parts(source) if name in part), None)

    def _collect_parts(self, source: Any) -> list[JsonObject]:
        """Return `source` and the schemas that it inherits through `$ref` and `allOf`, most specific first."""
        if id(source) in self._parts_by_id:
            return self._parts_by_id[id(source)][1]
        parts: dict[int, JsonObject] = {}
        stack = [source]
        while stack:
            raw = stack.pop()
            if id(raw) in parts:
                continue
            part = parts[id(raw)] = _to_schema(raw)
            if isinstance(part.get("$ref"), str):
                target = self._document.lookup(part["$ref"], raw)
                self._names_by_id.setdefault(id(target), _get_reference_name(part["$ref"]))
                stack.append(target)
            if "allOf" in part:
                stack.extend(to_list(part["allOf"]))
        self._parts_by_id[id(source)] = (source, list(parts.values()))
        return list(parts.values())

    def _read(self, source: Any) -> SchemaUsage:
        parts = self._collect_parts(source)
        structural = [part for part in parts if not _STRUCTURAL_KEYWORDS.isdisjoint(part)]
        unions = self._collect_unions(parts)
        key = (*map(id, structural), *(id(members[0]) for members in unions))
        discriminator = self.get_field(source, "discriminator")
        if discriminator is not None:
            # Subtypes that add no property differ only in the value that selects them.
            key += tuple(id(part) for part in parts if id(part) in self._names_by_id)
        if key not in self._nodes_by_ids:
            merge = self._merge if discriminator is None else partial(self._merge_polymorphic, source, discriminator)
            self._nodes_by_ids[key] = merge(structural, unions)

        annotations: JsonObject = {}
        for part in reversed(parts):
            if _STRUCTURAL_KEYWORDS.isdisjoint(part):
                annotations |= read_keywords(part)
        return SchemaUsage(self._nodes_by_ids[key], annotations)

    def _merge_polymorphic(
        self, source: Any, discriminator: Any, parts: list[JsonObject], unions: list[list[Any]]
    ) -> SchemaNode:
        """Like `_merge`, but add to each subtype the values of `discriminator` that select it."""
        build_constraint = partial(self._discriminators.build_constraint, discriminator)
        if unions:
            members = [{"allOf": [member], **build_constraint(member)} for member in unions[0]]
            return self._merge(parts, [members, *unions[1:]])
        if len(parts) != 1 or "discriminator" not in parts[0]:
            return self._merge([build_constraint(source), *parts], unions)

        # A base schema. It stays open, since the document need not list every subtype.
        base = {"allOf": [source], "additionalProperties": True}
        subtypes = self._discriminators.list_subtypes(parts[0])
        if not subtypes:
            return self._merge([base, *parts], unions)
        members = [{"allOf": [subtype], "type": "object", **build_constraint(subtype)} for subtype in subtypes]
        return self._merge([], [[*members, base]])

    def _merge(self, parts: list[JsonObject], unions: list[list[Any]]) -> SchemaNode:
        """Merge `parts` into one node. On a keyword conflict, the most specific part wins."""
        merged: JsonObject = {}
        for part in reversed(parts):
            merged |= part
        names = [self._names_by_id[id(part)] for part in parts if id(part) in self._names_by_id]
        node = SchemaNode(next(iter(names), ""), read_keywords(merged))

        if "properties" in merged or "required" in merged:
            self._add_properties(node, parts)
        if len(unions) == 1:
            node.children += [Subschema("anyOf", index, member) for index, member in enumerate(unions[0])]
        elif unions:
            node.children += [Subschema("allOf", index, {"anyOf": members}) for index, members in enumerate(unions)]
        _add_other_children(node, merged)
        return node

    def _add_properties(self, node: SchemaNode, parts: list[JsonObject]) -> None:
        sources: dict[str, list[Any]] = {}
        required: list[str] = []
        for part in reversed(parts):
            for name, source in to_object(part.get("properties")).items():
                sources.setdefault(to_string(name), []).append(source)
                if to_object(source).get("required") is True:
                    required.append(to_string(name))
            required += [to_string(name) for name in to_list(part.get("required")) if not isinstance(name, bool)]

        omitted_names = set()
        for name, declarations in sources.items():
            source = declarations[0] if len(declarations) == 1 else {"allOf": declarations}
            if is_true(self.get_field(source, self._omitted)):
                omitted_names.add(name)
            else:
                node.children.append(Subschema("properties", name, source))
        required = [name for name in dict.fromkeys(required) if name not in omitted_names]
        if required:
            node.keywords["required"] = required
        if sources:
            node.keywords.setdefault("type", "object")
            # Otherwise a closed object would reject a property that it also requires.
            node.children += [Subschema("properties", name, {}) for name in required if name not in sources]

    def _collect_unions(self, parts: list[JsonObject]) -> list[list[Any]]:
        """Return the members of each `anyOf` and `oneOf` in `parts`.

        `oneOf` is read as `anyOf`, because in real specs its members often overlap, so that no value would be valid.
        """
        unions = [to_list(part[keyword]) for part in parts for keyword in _UNION_KEYWORDS if part.get(keyword)]
        # Skip the base's union of subtypes when `parts` is already one of them.
        return [members for members in unions if not any(self._is_inherited(member, parts) for member in members)]

    def _is_inherited(self, member: Any, parts: list[JsonObject]) -> bool:
        target = self._document.dereference(member)
        return any(target is part for part in parts)


def _add_other_children(node: SchemaNode, schema: JsonObject) -> None:
    for keyword in _SINGLE_SCHEMA_KEYWORDS:
        source = schema.get(keyword)
        if isinstance(source, bool):
            node.keywords[keyword] = source
        elif isinstance(source, list) and source:  # Specs use a list here for a union, not a tuple.
            node.children.append(Subschema(keyword, None, {"anyOf": source}))
        elif source is not None:
            node.children.append(Subschema(keyword, None, source))
    for index, source in enumerate(to_list(schema.get("prefixItems"))):
        node.children.append(Subschema("prefixItems", index, source))
    for pattern, source in to_object(schema.get("patternProperties")).items():
        node.children.append(Subschema("patternProperties", to_string(pattern), source))

    # Whatever loosens a schema tightens its negation, so only the simple forms are safe to keep.
    negated = to_object(schema.get("not"))
    if negated and negated.keys() <= {"required", "enum", "const", "type"}:
        node.children.append(Subschema("not", None, negated))


def _get_reference_name(reference: str) -> str:
    """Return the last token of the pointer in `reference`, or the name of its file without the suffix."""
    location, _, fragment = reference.partition("#")
    return fragment.rpartition("/")[2] or PurePosixPath(location).stem


def _to_schema(raw: Any) -> JsonObject:
    if isinstance(raw, str):  # As in `items: string`.
        return {"type": raw}
    return to_object(raw)
