import json

import pytest

from tests.providers.helpers import PDF, PNG, dispatch_returning
from tests.providers.traffic import (
    make_registry,
)


def test_mcp_request_or_params_produce_valid_call_tool_result():
    types = pytest.importorskip("mcp.types")
    tools, _ = make_registry()
    params = {"name": "note", "arguments": {"a": 1}, "_meta": {}}
    request = {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": params}
    for payload in (request, params, types.CallToolRequestParams(**params), types.CallToolRequest(params=params)):
        result = types.CallToolResult.model_validate(tools.dispatch("mcp", payload).block)
        assert (result.structured_content, result.is_error) == ({"a": 1}, False)
        assert json.loads(result.content[0].text) == {"a": 1}
    assert tools.dispatch("mcp", request).call_id == "7"
    assert tools.dispatch("mcp", {"name": "note"}).value == {"a": 0}
    assert tools.dispatch("mcp", {"name": "nope"}).block["isError"] is True
    assert [types.Tool.model_validate(tool).name for tool in tools.export("mcp")] == ["note", "ping"]
    [result_block] = dispatch_returning("mcp", [PNG, PDF], {"name": "get"}).messages
    assert [part.type for part in types.CallToolResult.model_validate(result_block).content] == [
        "text",
        "image",
        "resource",
    ]
