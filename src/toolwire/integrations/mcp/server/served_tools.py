"""The tools that a server exposes, computed once for each version of the registry."""

import json
from typing import Any

from mcp import MCPError, types

from toolwire._registry import ToolRegistry
from toolwire.calls import CALL_TOOL, ToolCall, ToolResult
from toolwire.errors import UnknownTool
from toolwire.integrations.mcp.server.binary_data import build_binary_blocks
from toolwire.integrations.mcp.server.structured_output import OutputSchema, get_output_schema
from toolwire.providers import get_provider
from toolwire.schema import find_closest_match, get_exported_name
from toolwire.tools.tool import Tool

type CallToolResponse = dict[str, Any]
"""The `result` object of a `tools/call` response."""

_RESULT_TOOL_ENTRY = {
    "description": "Get the result of an earlier call that replied with an id because it had not finished.",
    "inputSchema": {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]},
}
_MCP_PROVIDER = get_provider("mcp")
_MAX_NAME_LENGTH = 128


class ServedTools:
    """A snapshot of the registry's executable tools and built-in tools.

    Attributes:
        version: The `ToolSet.version` of the snapshot.
        registry: The full registry.
        tools: The subset of `registry` that dispatches new calls.
        entries: The `tools/list` entries, by exported name. Deferred tools are callable but have no entry.
        output_schemas: The output schemas that `entries` declare, by exported name.
    """

    def __init__(self, tools: ToolRegistry) -> None:
        self.version = tools.toolset.version
        self.registry = tools
        self.tools = tools.subset(lambda tool: tool.function_adapter is not None)
        self._tools_by_name: dict[str, Tool] = {}
        for tool in [*self.tools, *self.tools.toolset.builtins]:
            self._tools_by_name[get_exported_name(tool.name, _MCP_PROVIDER.dialect)] = tool

        self.entries: dict[str, dict[str, Any]] = {}
        self.output_schemas: dict[str, OutputSchema] = {}
        for entry in self.tools.export("mcp"):
            name = entry["name"]
            entry.pop("outputSchema", None)
            tool = self._tools_by_name[name]
            output_schema = get_output_schema(tool, tools.limits)
            if output_schema and tool in self.tools:  # Built-in tools return results for the model only.
                entry["outputSchema"] = output_schema.json_schema
                self.output_schemas[name] = output_schema
            self.entries[name] = entry

        self._result_tool_name = self._find_unused_name("get_call_result")
        # A deferred list stays as it is, because its `call_tool` also reaches the result tool.
        self._call_tool_name = next(
            (tool.name for tool in self.tools.toolset.builtins if tool.name.rstrip("_") == CALL_TOOL), None
        )
        if not self._call_tool_name and any(tool.approver or tool.suspendable for tool in self._tools_by_name.values()):
            self.entries[self._result_tool_name] = {"name": self._result_tool_name, **_RESULT_TOOL_ENTRY}

    def _find_unused_name(self, name: str) -> str:
        return self._find_unused_name(f"{name}_") if name in self._tools_by_name else name

    def describe_result_request(self, stored_id: str) -> str:
        """Return the instruction that tells a model how to get the result of the call `stored_id`."""
        if self._call_tool_name is None:
            return f"call {self._result_tool_name} with {json.dumps({'id': stored_id})}"
        arguments = {"name": self._result_tool_name, "arguments": {"id": stored_id}}
        return f"call {self._call_tool_name} with {json.dumps(arguments)}"

    def get_requested_id(self, name: str, arguments: Any) -> str | None:
        """Return the `id` argument of a call to the result tool, or None for a call to any other tool."""
        if name == self._call_tool_name:
            name, arguments = arguments.get("name"), arguments.get("arguments")
        if name != self._result_tool_name:
            return None
        return str((ToolCall(None, name, arguments).arguments or {}).get("id", ""))

    def build_response(self, result: ToolResult) -> CallToolResponse:
        """Return the response for the final `result`."""
        output_schema = self.output_schemas.get(get_exported_name(result.call.name, _MCP_PROVIDER.dialect))
        response: CallToolResponse = (
            output_schema.build_response(result) if output_schema and result.status == "ok" else result.block
        )
        tool = self.registry.toolset.get(result.name)
        if tool and tool.format_result:  # It may have removed the binary data on purpose.
            return response
        return {**response, "content": [*response["content"], *build_binary_blocks(result, result.call)]}

    def get_registered_name(self, name: str) -> str:
        """Return the registered name of the tool exported as `name`, or raise `MCPError`."""
        if name in self._tools_by_name:
            return self._tools_by_name[name].name
        message = f"There is no tool named {name[:_MAX_NAME_LENGTH]!r}."
        suggestion = find_closest_match(name, self._tools_by_name)
        if suggestion:
            message += f" Did you mean {suggestion!r}?"
        raise MCPError(types.INVALID_PARAMS, message)

    def resolve_tool(self, call: ToolCall) -> Tool:
        """Return the tool that `call` executes. For `call_tool`, this is its target tool, if that exists."""
        try:
            return self.tools.toolset.resolve_call(call, _MCP_PROVIDER)[0]
        except UnknownTool:
            return self._tools_by_name[get_exported_name(call.name, _MCP_PROVIDER.dialect)]
