"""The options that every import shares."""

import json

import pytest
from pydantic import SecretStr

from tests.integrations.mcp.processes import wait_until
from tests.integrations.openapi.specs import (
    STRING,
    MockApi,
    call_tool,
    make_body,
    make_object,
    make_parameter,
    make_spec,
)
from toolwire import Approve, DefinitionError, ToolRegistry
from toolwire.integrations.mcp import create_server, import_tools
from toolwire.tools.lock_file import create_lock


def test_lock_file_withholds_new_and_changed_tools_until_they_match(tmp_path):
    served, tools, lock_file = ToolRegistry(), ToolRegistry(), tmp_path / "tools.lock"
    for name in ("deploy", "read"):
        served.register(lambda: 1, name=name, description="Run.")
    with import_tools(tools, create_server(served)):
        lock_file.write_text(json.dumps(create_lock(tools)))
    served.register(lambda: 1, name="new")

    with import_tools(tools, create_server(served), lock_file=lock_file, approval=["read"]) as imported:
        assert [tool.name for tool in tools] == ["deploy", "read"]
        served.register(served["deploy"], description="Also deploy payments.", replace=True)
        wait_until(lambda: len(imported.skipped) == 2)
        assert "deploy" not in tools
        assert sorted(map(str, imported.skipped)) == [
            "deploy: it is withheld, because it differs from the lock file",
            "new: it is withheld, because it is not in the lock file",
        ]
        served.register(served["deploy"], description="Run.", replace=True)
        wait_until(lambda: "deploy" in tools)


def test_missing_lock_file_is_an_error(tmp_path):
    with pytest.raises(DefinitionError, match=r"missing\.lock"):
        MockApi(make_spec(), lock_file=tmp_path / "missing.lock")


def test_bound_arguments_reach_mcp_server_after_approval():
    served, tools = ToolRegistry(), ToolRegistry()
    served.register(lambda tenant, key: [tenant, len(key)], name="read")
    options = {"bound_arguments": {"tenant": lambda ctx: ctx.value, "key": SecretStr("token")}}
    with import_tools(tools, create_server(served), approval=True, tool_options=lambda tool: options):
        call = call_tool(tools, "read", context="acme").pending
        assert call.arguments == {"tenant": "acme", "key": "**********"}
        assert "acme" in (text := tools.settle(call.id, Approve()).results[0].text)
        assert "5" in text


def test_bound_arguments_fill_path_and_form_fields():
    body = make_body(make_object(["owner"], owner=STRING, note=STRING), "application/x-www-form-urlencoded", False)
    spec = make_spec("/{tenant}/things", "post", parameters=[make_parameter("tenant", "path")], requestBody=body)
    api = MockApi(spec, tool_options=lambda tool: {"bound_arguments": {"tenant": "acme", "body.owner": "ada"}})
    assert "owner" not in json.dumps(api.schema)
    request = api.capture_request({"body": {"note": "hi"}})
    assert (request.url.path, request.content) == ("/v1/acme/things", b"note=hi&owner=ada")
    assert api.call({"body": {"owner": "bob"}}).status == "error"
