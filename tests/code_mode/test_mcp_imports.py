from typing import Annotated

from mcp import types
from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

from tests.code_mode.helpers import run_code
from toolwire import ToolRegistry
from toolwire.integrations.mcp import import_tools


class Weather(BaseModel):
    degrees: int


def test_program_gets_structured_content_of_declared_type_without_store_write():
    server = MCPServer("weather")

    @server.tool()
    def list_forecasts() -> list[Weather]:
        return [Weather(degrees=3)]

    @server.tool()
    def get_weather() -> Annotated[types.CallToolResult, Weather]:
        return types.CallToolResult(content=[types.TextContent(text="It is cold.")], structured_content={"degrees": 1})

    tools = ToolRegistry(code_mode=True)
    with import_tools(tools, server, approval=False):
        description = tools.to_anthropic()[-1]["description"]
        result = run_code(tools, "[await list_forecasts(), await get_weather()]")

    assert description.endswith("list_forecasts -> list[{degrees: int}]\nget_weather -> {degrees: int}")
    assert result.value == [[{"degrees": 3}], {"degrees": 1}]
    assert tools.history() == []
