"""Generate the JSON Schema of a Python type with pydantic."""

from typing import Any, NamedTuple

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import PydanticSerializationError, SchemaError

from toolwire.errors import DefinitionError
from toolwire.schema.keywords import ALIASES_MARK, DECIMAL_MARK, Json
from toolwire.tools.core_schemas import get_field_schemas, get_input_names, has_secret_type
from toolwire.tools.input_serializer import serialize_default
from toolwire.tools.type_proxies import TypeProxies


class TypeInfo(NamedTuple):
    adapter: TypeAdapter[Any]
    json_schema: Json
    has_decimals: bool
    has_aliases: bool
    """Whether any field is also accepted under a name that the schema does not list."""


def describe_type(annotation: Any, *, with_marks: bool = False) -> TypeInfo:
    """Describe `annotation`, or raise `DefinitionError`. `with_marks` adds keywords for `Decimal`s and aliases."""
    proxies = TypeProxies()
    generator = _SchemaGenerator(with_marks)
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(proxies.rewrite(annotation))
        adapter.rebuild()  # Raises for an unresolved forward reference.
        json_schema = generator.generate(adapter.core_schema)
    except Exception as error:
        raise DefinitionError(f"unsupported type ({_summarize_error(error)})") from error
    json_schema = proxies.merge_definitions(json_schema)
    return TypeInfo(adapter, json_schema, generator.has_decimals, generator.has_aliases)


def _summarize_error(error: Exception) -> str:
    """Return the line of pydantic's error message that states the cause."""
    lines = str(error).splitlines() or [type(error).__name__]
    reason = lines[-1].strip() if isinstance(error, SchemaError) else lines[0].partition(". Set `arbitrary")[0]
    if "look-around" in reason:
        reason += "; for Python's syntax, pass the pattern through re.compile"
    return reason


class _LazyMethodTable:
    """Looks up the generator's method for a schema type. Binding all of them is slower than generating most schemas."""

    def __init__(self, generator: _SchemaGenerator) -> None:
        self._generator = generator

    def __getitem__(self, schema_type: str) -> Any:
        method = getattr(self._generator, f"{schema_type.replace('-', '_')}_schema")
        if schema_type in ("model", "dataclass", "typed-dict"):
            return lambda schema: self._generator.finalize_object_schema(method(schema), schema)
        return method


class _SchemaGenerator(GenerateJsonSchema):
    """Forbids additional properties, preserves key order, and omits titles and secret defaults."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def __init__(self, with_marks: bool) -> None:
        super().__init__()
        self.has_decimals = False
        self.has_aliases = False
        self._with_marks = with_marks
        self._core_definitions: list[Any] = []

    def build_schema_type_to_method(self) -> Any:
        return _LazyMethodTable(self)

    def finalize_object_schema(self, json_schema: JsonSchemaValue, schema: Any) -> JsonSchemaValue:
        json_schema.pop("title", None)
        if "properties" not in json_schema:
            return json_schema
        if not schema.get("config", {}).get("extra_fields_behavior"):
            json_schema.setdefault("additionalProperties", False)
        aliases = _find_aliases(schema, json_schema["properties"])
        self.has_aliases |= bool(aliases)
        if aliases and self._with_marks:
            json_schema[ALIASES_MARK] = aliases
            json_schema["propertyNames"] = {"not": {"enum": list(aliases)}}  # An open object would accept the aliases.
        return json_schema

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        return self._mark_exact_number(super().decimal_schema(schema))

    def fraction_schema(self, schema: Any) -> JsonSchemaValue:
        return self._mark_exact_number(super().fraction_schema(schema))

    def _mark_exact_number(self, json_schema: JsonSchemaValue) -> JsonSchemaValue:
        self.has_decimals = True
        if self._with_marks:
            for branch in json_schema.get("anyOf", ()):
                branch[DECIMAL_MARK] = True
        return json_schema

    def definitions_schema(self, schema: Any) -> JsonSchemaValue:
        self._core_definitions += schema["definitions"]
        return super().definitions_schema(schema)

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        json_schema = super().default_schema(schema)
        # A secret field's default is often a plain string, so the field's type must be checked.
        if json_schema.get("default") and has_secret_type(schema["schema"], self._core_definitions):
            del json_schema["default"]
        return json_schema

    def encode_default(self, dft: Any) -> Any:
        try:
            return serialize_default(dft)  # Pydantic would emit a set in its order, which varies by process.
        except ValueError as error:
            raise PydanticSerializationError(str(error)) from error

    def field_is_present(self, field: Any) -> bool:
        return field.get("init") is not False and super().field_is_present(field)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value


def _find_aliases(record: Any, properties: Json) -> dict[str, str]:
    """Map each unlisted input name of the core schema `record` to its property, unless the name is ambiguous."""
    config = record.get("config", {})
    properties_by_alias: dict[str, set[str]] = {}
    for field_name, field in get_field_schemas(record).items():
        names = get_input_names(field_name, field, config)
        property_names = [name for name in names if name in properties]
        for name in names:
            if property_names and name not in properties:
                properties_by_alias.setdefault(name, set()).add(property_names[0])
    return {alias: names.pop() for alias, names in properties_by_alias.items() if len(names) == 1}
