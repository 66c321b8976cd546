"""Queries on pydantic core schemas."""

from collections.abc import Iterable, Iterator
from typing import Any

NON_SCHEMA_KEYS = ("default", "metadata", "serialization")
"""The keys of a core schema whose values contain no validation schema."""

_MODE_INDEPENDENT_TYPES = frozenset(
    {"str", "int", "float", "bool", "none", "literal", "enum", "date", "time", "datetime", "uuid", "list", "dict"}
    | {"model", "model-fields", "model-field", "typed-dict", "typed-dict-field"}
    | {"dataclass", "dataclass-args", "dataclass-field", "default", "nullable", "definitions", "definition-ref"}
)


def get_field_schemas(node: Any) -> dict[str, Any]:
    """Return the fields of a model, dataclass or TypedDict by name, unwrapping any validators around it."""
    while "schema" in node:
        node = node["schema"]
    fields = node.get("fields", {})
    return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}


def get_alias_paths(name: str, field: Any) -> list[list[Any]]:
    """Return each path at which pydantic looks up `field`, as a list of keys and indexes."""
    alias = field.get("validation_alias", name)
    if isinstance(alias, str):
        return [[alias]]
    return list(alias) if isinstance(alias[0], list) else [alias]


def get_input_names(name: str, field: Any, config: Any) -> list[str]:
    """Return the keys that pydantic accepts for `field`, in order of preference."""
    names = [path[0] for path in get_alias_paths(name, field) if len(path) == 1]
    if config.get("validate_by_name"):
        names.append(name)
    return names


def has_secret_type(schema: Any, definitions: Iterable[Any] = ()) -> bool:
    """Return whether `schema` contains one of pydantic's secret types, at any depth."""
    # `Secret[int]` has the JSON Schema of an int, so only its serializer identifies it.
    serializers = (node.get("serialization", {}).get("function") for node in _iter_nodes(schema, definitions))
    return any(getattr(function, "__name__", "").startswith("_serialize_secret") for function in serializers)


def can_validate_as_python(schema: Any) -> bool:
    """Return whether `validate_python` on parsed JSON equals `validate_json`, and shares no object with its input."""
    for node in _iter_nodes(schema, ()):
        if node["type"] not in _MODE_INDEPENDENT_TYPES or node.get("custom_init"):
            return False
        if node["type"] in ("list", "dict") and "items_schema" not in node and "values_schema" not in node:
            return False
        if "allow" in (node.get("extra_behavior"), node.get("config", {}).get("extra_fields_behavior")):
            return False
    return True


def needs_conversion(schema: Any) -> bool:
    """Return False if `schema` is an unconstrained scalar, so that pydantic would return a valid value unchanged."""
    if schema["type"] == "nullable":
        return needs_conversion(schema["schema"])
    if schema["type"] == "literal":
        return any(type(value) is not str for value in schema["expected"])
    return schema not in ({"type": "str"}, {"type": "int"}, {"type": "bool"})


def list_model_schemas(schema: Any) -> list[tuple[Any, Any]] | None:
    """Return each pydantic class in `schema` with its current core schema, which `model_rebuild` replaces.

    Returns None if a user's function edits the JSON Schema, since its result can differ each time.
    """
    models = []
    for node in _iter_nodes(schema, ()):
        metadata = node.get("metadata", {})
        cls = node.get("cls")
        config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
        hooks = [*metadata.get("pydantic_js_functions", ()), *metadata.get("pydantic_js_annotation_functions", ())]
        hooks += filter(callable, [metadata.get("pydantic_js_extra"), config.get("json_schema_extra")])
        if any(not str(getattr(hook, "__module__", "")).startswith(("pydantic.", "toolwire.")) for hook in hooks):
            return None
        if cls is not None and hasattr(cls, "__pydantic_core_schema__"):
            models.append((cls, cls.__pydantic_core_schema__))
    return models


def _iter_nodes(schema: Any, definitions: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Yield `schema` and all its subschemas."""
    unvisited = {definition["ref"]: definition for definition in definitions}
    queue = [schema]
    for node in queue:
        if type(node) in (list, tuple):
            queue += node
        elif type(node) is dict and not isinstance(node.get("type"), str):
            queue += node.values()  # Fields by name, or a union's members by tag.
        elif type(node) is dict:
            yield node
            if node["type"] == "definition-ref":
                queue.append(unvisited.pop(node["schema_ref"], None))
            queue += [value for key, value in node.items() if key not in NON_SCHEMA_KEYS]
