"""`max_result_size` and `format_result`, for every source and destination of a result."""

import asyncio
import json
from typing import NamedTuple

import pytest
from mcp import Client
from pydantic import BaseModel

from tests.payloads import make_response
from tests.results.helpers import dispatch_value
from toolwire import Answer, Approve, DefinitionError, Limits, ToolRegistry
from toolwire.integrations.mcp import create_server


class Account(BaseModel):
    name: str
    password: str


ACCOUNT = Account(name="Ana", password="hunter2")


def redact_account(account):
    return {"name": dict(account)["name"]}


def test_max_result_size_of_tool_overrides_registry_limit():
    assert 90 < len(dispatch_value("x" * 5000, max_size=1000, max_result_size=100).text) <= 100
    assert dispatch_value("x" * 5000, max_size=1000, max_result_size=5000).text == "x" * 5000


def test_format_result_changes_text_and_preserves_value():
    result = dispatch_value(ACCOUNT, provider="gemini", format_result=redact_account)
    assert result.block["functionResponse"]["response"] == {"output": {"name": "Ana"}}
    assert result.value is ACCOUNT


def test_format_result_error_discloses_no_value():
    result = dispatch_value(ACCOUNT, format_result=lambda account: int(account.password))
    assert result.status == "error"
    assert "hunter2" not in json.dumps(result.block)


def test_format_result_async_function_is_rejected():
    async def format_async(value):
        return value

    with pytest.raises(DefinitionError, match="format_result"):
        dispatch_value(1, format_result=format_async)


@pytest.mark.parametrize("kind", ["client", "interactive"])
def test_result_options_apply_to_client_answers(kind):
    tools = ToolRegistry()
    schema = {"type": "object"}
    getattr(tools.tool, kind)(name="ask", input_schema=schema, format_result=redact_account, max_result_size=100)
    turn = tools.dispatch_all("openai", make_response(("ask", {})))
    tools.settle(turn.pending[0].id, Answer({"name": "A" * 500, "password": "hunter2"}))
    (result,) = tools.turn(turn.id).results
    assert len(result.text) <= 100
    assert list(json.loads(result.text)) == ["name"]


def test_result_options_apply_to_client_handler_and_approved_call():
    tools = ToolRegistry(limits=Limits(max_result_size=5))
    options = {"format_result": redact_account, "max_result_size": 100}
    tools.tool.client(name="ask", input_schema={"type": "object"}, **options)
    tools.register(lambda: ACCOUNT, name="get", kind="approval", **options)
    handlers = {"ask": lambda arguments: dict(ACCOUNT)}
    turn = tools.dispatch_all("openai", make_response(("ask", {}), ("get", {})), client_handlers=handlers)
    turn = tools.settle(turn.pending[0].id, Approve())
    assert [result.text for result in turn.results] == ['{"name":"Ana"}'] * 2


def call_over_mcp(function, **options):
    tools = ToolRegistry()
    tools.register(function, name="get", **options)

    async def call_tool():
        async with Client(create_server(tools)) as client:
            return await client.call_tool("get", {})

    return asyncio.run(call_tool())


@pytest.mark.parametrize(
    "format_result", [redact_account, lambda account: account.name, lambda account: [account.name] * 99]
)
def test_format_result_determines_mcp_structured_content(format_result):
    def get_account() -> Account:
        return ACCOUNT

    result = call_over_mcp(get_account, format_result=format_result, max_result_size=100)
    assert not result.is_error
    assert "Ana" in result.content[0].text
    assert "hunter2" not in result.model_dump_json()


def test_mcp_structured_content_matches_return_annotation():
    class Point(NamedTuple):
        x: int
        y: int

    def get_point() -> Point:
        return Point(1, 2)

    def list_names() -> list[str]:
        return ["caf\udce9"] * 100

    result = call_over_mcp(get_point)
    assert (result.content[0].text, result.structured_content) == ('{"x":1,"y":2}', {"x": 1, "y": 2})
    assert call_over_mcp(list_names, max_result_size=100).structured_content == {"result": ["caf?"] * 100}
