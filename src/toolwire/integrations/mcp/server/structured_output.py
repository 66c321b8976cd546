"""Structured output. Clients raise an error if a successful result does not match the declared `outputSchema`."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import from_json

from toolwire._utils.log import log_failure
from toolwire.calls import ToolResult
from toolwire.errors import InvalidArguments
from toolwire.limits import Limits
from toolwire.results.tables import get_column_names, is_table
from toolwire.schema import Schema
from toolwire.schema.keywords import list_all_nodes
from toolwire.tools.tool import Tool

_SCHEMA_MISMATCH_MESSAGE = "The tool ran, but its result does not have the form that it declares. The result:\n"


class OutputSchema:
    """A tool's output schema. `json_schema` is the form that `tools/list` declares."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self.json_schema = schema.json
        # Clients older than revision 2026-07-28 accept only object schemas.
        self._is_wrapped = schema.json.get("type") != "object"
        if self._is_wrapped:
            result_schema = dict(schema.json)
            self.json_schema = {"type": "object", "properties": {"result": result_schema}, "required": ["result"]}
            if "$defs" in result_schema:
                self.json_schema["$defs"] = result_schema.pop("$defs")

    def build_response(self, result: ToolResult) -> dict[str, Any]:
        """Return the response for a successful `result`, or an error response if it does not match the schema."""
        block: dict[str, Any] = result.block
        for data in _iter_representations(result):
            if not self._schema.find_problems(data):
                return block | {"structuredContent": {"result": data} if self._is_wrapped else data}

        problems = self._schema.find_problems(_get_untruncated_data(result))
        log_failure(InvalidArguments(problems), "The result of tool %r does not match its output schema", result.name)
        block["content"][0]["text"] = _SCHEMA_MISMATCH_MESSAGE + block["content"][0]["text"]
        block.pop("structuredContent", None)
        return block | {"isError": True}


def get_output_schema(tool: Tool, limits: Limits) -> OutputSchema | None:
    """Return the schema from `output_schema=` or from a return annotation other than `str`, or None."""
    if tool.format_result:  # The option and the annotation describe the value before `format_result` is applied.
        return None
    try:
        schema = _derive_schema(tool, limits)
        if schema is None:
            return None
        for node in list_all_nodes(schema.json):
            for pattern in (node.get("pattern", ""), *node.get("patternProperties", ())):
                re.compile(pattern)  # A Python client fails on a pattern that `re` does not support.
    except Exception:  # An annotation can be unresolvable or unsupported. Serve the tool without a schema.
        return None
    return OutputSchema(schema)


class _ResultSchemaGenerator(GenerateJsonSchema):
    """Reject types that toolwire encodes differently from the schema that pydantic generates."""

    def named_tuple_schema(self, schema: Any) -> JsonSchemaValue:
        raise TypeError("Named tuples are encoded with their field names, not as arrays.")


def _derive_schema(tool: Tool, limits: Limits) -> Schema | None:
    if tool.output:
        return tool.output.schema
    if tool.signature is None:
        return None
    annotation = tool.signature.get_annotation("return")
    if annotation in (Any, object, str, None, type(None)):
        return None
    json_schema = TypeAdapter(annotation).json_schema(mode="serialization", schema_generator=_ResultSchemaGenerator)
    return Schema(json_schema, limits=limits, generated=True, arguments=False)


def _iter_representations(result: ToolResult) -> Iterator[Any]:
    """Yield the encoded value, and then its row representations for `-> list` and `-> tuple` annotations."""
    data = _get_untruncated_data(result)
    yield data
    yield _convert_tables_to_rows(data, as_objects=True)
    yield _convert_tables_to_rows(data, as_objects=False)
    if get_column_names(result.value):
        yield list(data.values())


def _convert_tables_to_rows(data: Any, *, as_objects: bool) -> Any:
    """Replace each table in `data` with a list of rows: objects if `as_objects` is true, otherwise arrays."""
    if isinstance(data, list):
        return [_convert_tables_to_rows(item, as_objects=as_objects) for item in data]
    if not isinstance(data, dict):
        return data
    if not is_table(data):
        return {key: _convert_tables_to_rows(value, as_objects=as_objects) for key, value in data.items()}
    column_names = [str(column) for column in data["columns"]]
    # An object cannot represent duplicate column names.
    if as_objects and len(set(column_names)) == len(column_names):
        return [dict(zip(column_names, row, strict=True)) for row in data["rows"]]
    return data["rows"]


def _get_untruncated_data(result: ToolResult) -> Any:
    """Return the complete value as JSON data. Unlike the text, it is not truncated, because programs parse it."""
    if result.is_json:
        return result.data
    if result.full_json is not None:
        return from_json(result.full_json)
    return result.value  # A string, or JSON data loaded from the store.
