"""Extract one tool's JSON Schema from the document's schema graph.

In a large API almost every type references every other, so a limited number of subschemas is expanded, breadth
first. The rest are reduced to their type, and only the API validates them.
"""

import re
from collections import Counter, deque
from typing import Any, NamedTuple

from toolwire.integrations.openapi.fields import JsonObject
from toolwire.integrations.openapi.schema_graph import SchemaGraph, SchemaNode, SchemaUsage, Subschema

_MAX_DEPTH = 40
_MAX_GROWTH_WHEN_INLINED = 10
_MAX_INLINE_ENUM_SIZE = 8
_SUMMARY_KEYWORDS = ("type", "description", "nullable")


class _SizedSchema(NamedTuple):
    """A schema, with its size and depth once references are inlined, as they are for some providers."""

    schema: JsonObject
    size: int = 1
    depth: int = 1


def write_schema(graph: SchemaGraph, source: JsonObject, max_size: int) -> JsonObject:
    """Return a self-contained JSON Schema for `source`, with about `max_size` subschemas at most."""
    root = graph.read(source)
    max_inlined_size = (max_size + len(root.node.children)) * _MAX_GROWTH_WHEN_INLINED
    while True:
        writer = _SchemaWriter(graph, root.node, max_size)
        result = writer.write(root, 0)
        if max_size == 0 or (result.size <= max_inlined_size and result.depth <= _MAX_DEPTH):
            break
        max_size = min(max_size, writer.size) * 2 // 3
    return result.schema | {"$defs": writer.definitions} if writer.definitions else result.schema


class _SchemaWriter:
    """Writes a node inline if it is used once, and under `$defs` if it is shared or recursive."""

    def __init__(self, graph: SchemaGraph, root: SchemaNode, max_size: int) -> None:
        self.definitions: dict[str, JsonObject] = {}
        self.size = 0
        self._graph = graph
        self._expanded: set[SchemaNode] = set()
        self._use_counts: Counter[SchemaNode] = Counter()
        self._references: dict[SchemaNode, _SizedSchema] = {}
        self._select_nodes(root, max_size)

    def _select_nodes(self, root: SchemaNode, max_size: int) -> None:
        queue = deque([root])
        while queue:
            node = queue.popleft()
            if node is not root and node.children and self.size + len(node.children) > max_size:
                continue
            self._expanded.add(node)
            self.size += len(node.children)
            for child in node.children:
                inner = self._graph.read(child.source).node
                self._use_counts[inner] += 1
                if self._use_counts[inner] == 1:
                    queue.append(inner)

    def write(self, usage: SchemaUsage, depth: int) -> _SizedSchema:
        node = usage.node
        is_shareable = node.children or len(node.keywords.get("enum", ())) > _MAX_INLINE_ENUM_SIZE
        if node not in self._expanded or depth > _MAX_DEPTH:
            result = _SizedSchema(_summarize_node(node))
        elif is_shareable and self._use_counts[node] > 1:
            result = self._write_reference(node, depth)
        else:
            result = self._write_inline(node, depth)
        return _SizedSchema(result.schema | usage.annotations, result.size, result.depth)

    def _write_reference(self, node: SchemaNode, depth: int) -> _SizedSchema:
        if node not in self._references:
            name = re.sub(r"\W", "_", node.name, flags=re.ASCII) or "Shared"
            while name in self.definitions:
                name += f"_{len(self.definitions)}"
            reference = {"$ref": f"#/$defs/{name}"}
            # Register placeholders first, so that a recursive node terminates.
            self.definitions[name] = {}
            self._references[node] = _SizedSchema(reference)

            definition = self._write_inline(node, depth + 1)
            self.definitions[name] = definition.schema
            self._references[node] = _SizedSchema(reference, definition.size, definition.depth + 1)
        return self._references[node]

    def _write_inline(self, node: SchemaNode, depth: int) -> _SizedSchema:
        schema = dict(node.keywords)
        size = 1
        max_child_depth = 0
        for child in node.children:
            inner = self.write(self._graph.read(child.source), depth + 1)
            _insert_subschema(schema, child, inner.schema)
            size += inner.size
            max_child_depth = max(max_child_depth, inner.depth)
        return _SizedSchema(schema, size, max_child_depth + 1)


def _insert_subschema(schema: dict[str, Any], child: Subschema, inner: JsonObject) -> None:
    if child.key is None:
        schema[child.keyword] = inner
    elif isinstance(child.key, int):
        schema.setdefault(child.keyword, []).append(inner)
    else:
        schema.setdefault(child.keyword, {})[child.key] = inner


def _summarize_node(node: SchemaNode) -> JsonObject:
    """Return a schema without subschemas that accepts every value that `node` accepts."""
    summary = {keyword: node.keywords[keyword] for keyword in _SUMMARY_KEYWORDS if keyword in node.keywords}
    if summary.get("type") == "object":
        summary["additionalProperties"] = True
    return summary
