"""Find the subtypes of a schema that has a `discriminator`, and the value that selects each."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from toolwire.errors import DefinitionError
from toolwire.integrations.openapi.document import Document
from toolwire.integrations.openapi.fields import JsonObject, to_list, to_object, to_string

# Past this, the subtypes of a base schema would fill the tool, so only the API validates them.
_MAX_SUBTYPE_COUNT = 30
_REFERENCE_FIELDS = frozenset({"$ref", "description", "title"})


class DiscriminatorReader:
    """`collect_parts` returns a schema and everything that it inherits."""

    def __init__(self, document: Document, collect_parts: Callable[[Any], list[JsonObject]]) -> None:
        self._document = document
        self._collect_parts = collect_parts
        self._schemas = document.get_components("schemas", "definitions")
        self._mappings_by_id: dict[int, dict[str, Any]] = {}

    def list_subtypes(self, base: JsonObject) -> list[Any]:
        """Return the schemas that inherit from `base`, or an empty list if there are too many."""
        mapped = self._read_mapping(base["discriminator"]).values()
        schemas = [*mapped, *(self._schemas[name] for name in self._subtype_names_by_id.get(id(base), ()))]
        subtypes = {id(schema): schema for schema in schemas if schema is not base}
        return list(subtypes.values()) if len(subtypes) <= _MAX_SUBTYPE_COUNT else []

    def build_constraint(self, discriminator: Any, schema: Any) -> JsonObject:
        """Return a schema for the discriminator's property, with the values that select `schema`."""
        name = to_string(to_object(discriminator).get("propertyName", discriminator))
        parts = self._collect_parts(schema)
        declared: JsonObject = {}
        for part in reversed(parts):
            for inner in reversed(self._collect_parts(to_object(part.get("properties")).get(name))):
                declared |= inner

        if not name or "const" in declared or declared.get("type", "string") != "string":
            return {}

        # The type is the first part that is more than a reference, or an alias that leads to it.
        index = next((index for index, part in enumerate(parts) if not part.keys() <= _REFERENCE_FIELDS), 0)
        type_ids = [id(part) for part in parts[: index + 1]]
        mapped = [value for value, target in self._read_mapping(discriminator).items() if id(target) in type_ids]
        implicit = [self._values_by_id[type_id] for type_id in type_ids if type_id in self._values_by_id][:1]
        if "enum" in declared:
            values = [value for value in mapped or implicit if value in to_list(declared["enum"])]
        elif implicit and not mapped:
            # Specs often omit a mapping that the API needs, so a schema's name is suggested and not enforced.
            description = f'{to_string(declared.get("description"))} For this type: "{implicit[0]}".'.strip()
            return {"properties": {name: {"type": "string", "description": description}}}
        else:
            values = mapped
        if not values or values == declared.get("enum"):
            return {}
        is_optional = "defaultMapping" in to_object(discriminator)
        return {"properties": {name: {"type": "string", "enum": values}}, "required": [] if is_optional else [name]}

    def _read_mapping(self, discriminator: Any) -> dict[str, Any]:
        """Return the schema of each explicit value. A target is a component's name or a reference."""
        if id(discriminator) not in self._mappings_by_id:
            mapping = {}
            for value, target in to_object(to_object(discriminator).get("mapping")).items():
                with suppress(DefinitionError):
                    reference = to_string(target)
                    schema = self._schemas.get(reference) or self._document.lookup(reference, discriminator)
                    self._collect_parts(schema)
                    mapping[to_string(value)] = schema
            self._mappings_by_id[id(discriminator)] = mapping
        return self._mappings_by_id[id(discriminator)]

    @cached_property
    def _values_by_id(self) -> dict[int, str]:
        return {
            id(schema): to_string(to_object(schema).get("x-ms-discriminator-value", name))
            for name, schema in self._schemas.items()
        }

    @cached_property
    def _subtype_names_by_id(self) -> dict[int, list[str]]:
        names_by_id: dict[int, list[str]] = {}
        for name, schema in self._schemas.items():
            with suppress(DefinitionError):
                for part in self._collect_parts(schema) if "allOf" in to_object(schema) else ():
                    names_by_id.setdefault(id(part), []).append(name)
        return names_by_id
