"""The JSON Schema of the data that a program gets from a tool."""

from inspect import get_annotations
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from toolwire.tools.tool import Tool


class _ResultSchemaGenerator(GenerateJsonSchema):
    def named_tuple_schema(self, schema: Any) -> JsonSchemaValue:
        raise TypeError("Named tuples are encoded with their field names, not as arrays.")

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def get_result_schema(tool: Tool) -> Any:
    """Return the schema of the result after `format_result`. Raises if an annotation is unresolvable or unsupported."""
    if tool.get_result_schema:
        return tool.get_result_schema()
    if tool.format_result:
        annotation = get_annotations(tool.format_result, eval_str=True).get("return", Any)
    elif tool.output:
        return tool.output.schema.json
    else:
        annotation = tool.signature.get_annotation("return") if tool.signature else Any
    return TypeAdapter(annotation).json_schema(mode="serialization", schema_generator=_ResultSchemaGenerator)
