"""Truncation, formatting and output schemas in `tools/call` responses."""

import json
import re
from base64 import b64decode
from typing import NamedTuple

import pytest
from mcp import Client
from pydantic import BaseModel, Field

from tests.integrations.mcp.sample_tools import PNG
from toolwire import Image, Limits, ToolRegistry
from toolwire.integrations.mcp import create_server

pytestmark = pytest.mark.anyio


class Row(BaseModel):
    number: int


class Page(BaseModel):
    rows: list[Row]
    cursor: str


class Point(NamedTuple):
    x: int
    y: int


def get_page() -> Page:
    return Page(rows=[Row(number=number) for number in range(1000)], cursor="next")


def get_points() -> list[Point]:
    return [Point(1, 2)]


def get_image() -> Image:
    return Image(PNG)


def get_images() -> list[Image | str]:
    return [Image(PNG)]


def create_client(function, page_results=False, **options):
    tools = ToolRegistry(limits=Limits(max_result_size=500), page_results=page_results)
    tools.register(function, **options)
    return Client(create_server(tools))


async def test_structured_content_is_complete_when_text_is_paginated():
    async with create_client(get_page, page_results=True) as client:
        result = await client.call_tool("get_page")
        assert result.structured_content == get_page().model_dump()
        assert json.loads(result.content[0].text)["cursor"] == "next"

        result_id = re.search(r"with id (\S+)\]", result.content[0].text)[1]
        last_page = await client.call_tool("read_result", {"id": result_id, "path": "/rows/999"})
    assert "999" in last_page.content[0].text


async def test_structured_content_omits_data_hidden_by_format_result():
    async with create_client(get_page, format_result=lambda value: {"rows": len(value.rows)}) as client:
        assert (await client.list_tools()).tools[0].output_schema is None
        result = await client.call_tool("get_page")
    assert result.structured_content == {"rows": 1000}
    assert "next" not in result.model_dump_json()


@pytest.mark.parametrize(
    ("function", "expected_text"), [(get_points, '"x"'), (get_image, "image 1"), (get_images, "image 1")]
)
async def test_output_schema_is_omitted_for_reencoded_types(function, expected_text):
    async with create_client(function) as client:
        assert (await client.list_tools()).tools[0].output_schema is None
        result = await client.call_tool(function.__name__)
    assert not result.is_error
    assert expected_text in result.content[0].text


@pytest.mark.parametrize(
    ("annotation", "value", "structured"),
    [
        (list, [Point(1, 2)], {"result": [{"x": 1, "y": 2}]}),
        (list[tuple[int, int]], [Point(1, 2)], {"result": [[1, 2]]}),
        (dict[str, list[dict]], {"stops": [Point(1, 2)]}, {"stops": [{"x": 1, "y": 2}]}),
        (tuple[int, int], Point(1, 2), {"result": [1, 2]}),
    ],
)
async def test_structured_content_rows_match_return_annotation(annotation, value, structured):
    def query_rows() -> annotation:
        return value

    async with create_client(query_rows) as client:
        result = await client.call_tool("query_rows")
    assert result.structured_content == structured
    assert '"x"' in result.content[0].text


async def test_call_tool_attaches_binary_values_except_excluded_fields():
    class Thumbnail(BaseModel):
        data: bytes
        key: bytes = Field(exclude=True)

    def get_thumbnails():
        return [b"\xff\x01", b"text", Thumbnail(data=b"\xff\x02", key=b"\xff\x03")]

    async with create_client(get_thumbnails) as client:
        result = await client.call_tool("get_thumbnails", {})
    assert [b64decode(block.resource.blob) for block in result.content[1:]] == [b"\xff\x01", b"\xff\x02"]
