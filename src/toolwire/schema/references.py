"""Analyze the references of a normalized schema: their cycles, and the size of the schema once they are inlined."""

from typing import NamedTuple, NoReturn

from toolwire.errors import DefinitionError
from toolwire.schema.keywords import (
    APPLICATORS,
    DEFINITIONS,
    IN_PLACE,
    MAX_NESTING,
    Json,
    get_definition_name,
    iter_subschemas,
    list_descendants,
)


def reject_schema(path: str, reason: str) -> NoReturn:
    """Raise `DefinitionError` for the subschema at `path`."""
    if len(path) >= 200:
        path = f"{path[:100]}...{path[-60:]}"
    if not path.isprintable():
        path = ascii(path)
    raise DefinitionError(f"at {path}: {reason}")


def list_references(node: Json) -> list[str]:
    """Return the names of the definitions that `node` references directly."""
    return [get_definition_name(inner) for inner in list_descendants(node) if "$ref" in inner]


def with_definitions(node: Json, definitions: dict[str, Json]) -> Json:
    """Return `node` as a standalone schema, with the `definitions` that it references transitively."""
    if "$defs" in node or not (names := list_references(node)):
        return node
    needed: dict[str, Json] = {}
    for name in names:  # The list grows during iteration.
        if name not in needed:
            needed[name] = definitions[name]
            names += list_references(needed[name])
    return node | {"$defs": needed}


def find_recursive_definitions(definitions: dict[str, Json]) -> frozenset[str]:
    """Return the names of the definitions that are on a reference cycle, or on a path between two cycles."""
    successors = {name: set(list_references(node)) for name, node in definitions.items()}
    predecessors: dict[str, set[str]] = {name: set() for name in successors}
    for name, targets in successors.items():
        for target in targets:
            predecessors[target].add(name)

    # A definition with no incoming or no outgoing edge is on no cycle. Remove such definitions repeatedly.
    acyclic = [name for name in successors if not (successors[name] and predecessors[name])]
    for name in acyclic:
        acyclic += _remove_edges(name, successors, predecessors)
        acyclic += _remove_edges(name, predecessors, successors)
    return frozenset(successors)


def _remove_edges(name: str, edges: dict[str, set[str]], reverse_edges: dict[str, set[str]]) -> list[str]:
    """Remove the `edges` of `name`, and return the neighbors that have no `reverse_edges` left."""
    disconnected = []
    for neighbor in edges.pop(name, ()):
        if name in reverse_edges.get(neighbor, ()):
            reverse_edges[neighbor].remove(name)
            if not reverse_edges[neighbor]:
                disconnected.append(neighbor)
    return disconnected


def check_expansion(root: Json, recursive: frozenset[str], max_nodes: int) -> None:
    """Reject `root` if it is too large or too deep once inlined, or has a cycle that consumes no input."""
    definitions = root["$defs"]
    recursive_nodes = {DEFINITIONS + name: node for name, node in definitions.items() if name in recursive}

    inlined = _Expansion(definitions, APPLICATORS, recursive, max_nodes)
    for path, node in ({"#": root} | recursive_nodes).items():
        inlined.measure(node, path)

    same_instance = _Expansion(definitions, IN_PLACE, frozenset(), max_nodes)
    for path, node in recursive_nodes.items():
        same_instance.measure(node, path)


class _Size(NamedTuple):
    nodes: int
    height: int


_IN_PROGRESS = _Size(0, 0)


class _Expansion:
    """Measures schemas by following `keywords`, and every reference except those to the `skipped` definitions."""

    def __init__(self, definitions: Json, keywords: frozenset[str], skipped: frozenset[str], max_nodes: int) -> None:
        self._definitions = definitions
        self._keywords = keywords
        self._skipped = skipped
        self._max_nodes = max_nodes
        self._sizes: dict[int, _Size] = {}

    def measure(self, node: Json, path: str, depth: int = 0) -> _Size:
        size = self._sizes.get(id(node))
        if size is _IN_PROGRESS:
            reject_schema(path, "the references form a cycle that consumes no input")
        if size is None:
            self._sizes[id(node)] = _IN_PROGRESS
            size = self._sizes[id(node)] = self._measure_children(node, path, depth)
        if depth + size.height > MAX_NESTING:
            reject_schema(path, f"nested more than {MAX_NESTING} levels deep once references are inlined")
        if size.nodes > self._max_nodes:
            limit = self._max_nodes
            reject_schema(path, f"more than {limit} subschemas once references are inlined (Limits.max_schema_nodes)")
        return size

    def _measure_children(self, node: Json, path: str, depth: int) -> _Size:
        if depth > MAX_NESTING:
            return _Size(1, 1)
        parts = [self.measure(member, path, depth + 1) for member in iter_subschemas(node, self._keywords)]
        if "$ref" in node and get_definition_name(node) not in self._skipped:
            parts.append(self.measure(self._definitions[get_definition_name(node)], node["$ref"], depth + 1))
        return _Size(1 + sum(part.nodes for part in parts), 1 + max((part.height for part in parts), default=0))
