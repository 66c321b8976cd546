"""The server side of the Model Context Protocol: `tools/list` entries, `tools/call` requests and results."""

from typing import Any
lazy from urllib.parse import quote

from pydantic_core import from_json

from toolwire.calls import Stop, ToolCall, ToolResult
from toolwire.media import File
from toolwire.providers.base import Provider, function_fields
from toolwire.providers.media import MediaFormat
from toolwire.providers.payload import Fields, tool_call, view
from toolwire.providers.response import ParsedResponse
from toolwire.schema.lowering.declaration import Declaration
from toolwire.schema.lowering.dialects import Dialect

_PARAMS = frozenset(
    {"name", "arguments", "task", "_meta", "meta", "inputResponses", "input_responses", "requestState", "request_state"}
)


class McpMedia(MediaFormat):
    limits = None  # Only the client knows which model will read the files.

    def to_result_part(self, file: File, call: ToolCall) -> Any:
        family = file.media_type.partition("/")[0]
        if family in ("image", "audio"):
            return {"type": family, "data": file.base64, "mimeType": file.media_type}
        resource = {"uri": f"attachment:///{quote(file.name or 'file')}", "mimeType": file.media_type}
        if file.is_text:
            resource["text"] = file.data.decode(errors="replace")
        else:
            resource["blob"] = file.base64
        return {"type": "resource", "resource": resource}


class Mcp(Provider):
    dialect = Dialect(tool_names=r"[a-zA-Z0-9_.-]{1,128}", keywords=None, refused_patterns=None)
    media_format = McpMedia()

    def declare_one(self, tool: Declaration) -> Any:
        fields = function_fields(tool, "inputSchema", schema_needed=True)
        if tool.source_json:
            fields["inputSchema"] = from_json(tool.source_json)
        if tool.title:
            fields["title"] = tool.title
        # Clients before protocol revision 2026-07-28 accept only an object as structured content.
        if view(tool.output_schema).get("type") == "object":
            fields["outputSchema"] = tool.output_schema
        if tool.annotations:
            fields["annotations"] = tool.annotations
        return fields

    def is_call(self, block: Fields) -> bool:
        return block.get("method") == "tools/call" or ("name" in block and _PARAMS.issuperset(block))

    def to_call(self, block: Fields) -> ToolCall:
        params = view(block.get("params")) if "method" in block else block
        request_id = block.get("id")
        if isinstance(request_id, int):
            request_id = str(request_id)
        arguments = params.get("arguments")
        return tool_call(request_id, params.get("name"), {} if arguments is None else arguments)

    def read(self, response: Any) -> ParsedResponse | None:
        fields = view(response)
        if not self.is_call(fields):
            return None
        return ParsedResponse(None, [self.to_call(fields)], "", "done")

    def replay(self, content: Any, calls: list[ToolCall], stop: Stop) -> list[Any]:
        return []

    def write_block(self, result: ToolResult) -> Any:
        content = [self.media_format.to_text_part(result.text), *self.media_format.to_result_parts(result)]
        is_error = result.status != "ok"
        block = {"resultType": "complete", "content": content, "isError": is_error}
        if result.is_json and not is_error and result.text.startswith("{"):
            block["structuredContent"] = result.data
        return block
