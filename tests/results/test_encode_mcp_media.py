"""MCP results that duplicate a file's base64 data outside its content block."""

import json
from base64 import b64encode

import pytest
from mcp import types

from tests.results.helpers import dispatch_value
from toolwire import Image
from toolwire.integrations.mcp.client.result_parser import parse_tool_result
from toolwire.integrations.redaction import Redactor

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
ENCODED = b64encode(PNG).decode()
IMAGE = {"type": "image", "data": ENCODED, "mimeType": "image/png"}
SCREENSHOT = {"title": "Home", "png": ENCODED}


def dispatch_mcp_result(content, structured=None):
    answer = types.CallToolResult.model_validate({"content": content, "structuredContent": structured})
    return dispatch_value(parse_tool_result(answer, Redactor()))


def make_text_block(value):
    return {"type": "text", "text": json.dumps(value)}


def test_parse_tool_result_drops_structured_content_that_duplicates_blocks():
    result = dispatch_mcp_result([IMAGE], {"content": [IMAGE]})
    assert (result.text, result.value) == ("[image 1]", Image(PNG))


@pytest.mark.parametrize(
    ("content", "structured"),
    [
        ([IMAGE], SCREENSHOT),
        ([make_text_block(SCREENSHOT), IMAGE], SCREENSHOT),
        ([make_text_block(SCREENSHOT), IMAGE], None),
        ([IMAGE], {"title": "Home", "url": f"data:image/png;base64,{ENCODED}"}),
    ],
)
def test_parse_tool_result_removes_duplicate_base64_and_preserves_other_data(content, structured):
    result = dispatch_mcp_result(content, structured)
    assert result.media == (Image(PNG),)
    assert "Home" in result.text
    assert ENCODED[:40] not in result.text
