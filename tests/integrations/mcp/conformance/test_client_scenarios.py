"""The suite's tool scenarios against `import_tools`."""

import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from toolwire import Answer, ToolCall, ToolRegistry
from toolwire.integrations.mcp import import_tools

LEGACY, MODERN = "2025-11-25", "2026-07-28"
SCENARIOS = [
    ("tools_call", LEGACY),
    ("tools_call", MODERN),
    ("elicitation-sep1034-client-defaults", LEGACY),
    ("sep-2322-client-request-state", MODERN),
    ("http-standard-headers", MODERN),
    ("http-custom-headers", MODERN),
    ("http-invalid-tool-headers", MODERN),
    ("json-schema-ref-no-deref", MODERN),
    ("json-schema-2020-12-preservation", MODERN),
]


def list_calls(tools, context):
    """Return the calls that the scenario's `context` lists, or else one call to each tool."""
    if "toolCalls" in context:
        return [ToolCall(None, call["name"], call["arguments"]) for call in context["toolCalls"]]
    schemas = {entry["name"]: entry["inputSchema"] for entry in tools.export("mcp")}
    values = {"a": 1, "b": 2, "region": "eu", "schema": schemas.get("json_schema_2020_12_tool")}
    return [
        ToolCall(None, name, {key: values[key] for key in schema.get("properties", {}) if key in values})
        for name, schema in schemas.items()
    ]


def run_client(listener):
    with listener.accept()[0] as connection, connection.makefile() as lines:
        server_url, context = lines.readline().strip(), json.loads(lines.readline())
        tools = ToolRegistry()
        with import_tools(tools, server_url):
            turn = tools.dispatch_calls(list_calls(tools, context))
            while turn.pending:
                turn = tools.settle(turn.pending[0].id, Answer({}))


@pytest.mark.parametrize(("scenario", "revision"), SCENARIOS)
def test_client_passes_scenario(run_suite, scenario, revision):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(60)
        client = pool.submit(run_client, listener)
        command = f"{sys.executable} -S {Path(__file__).with_name('forward_scenario.py')} {listener.getsockname()[1]}"
        (checks,) = run_suite(
            "client", "--command", command, "--scenario", scenario, "--spec-version", revision
        ).values()
        client.result()
    assert [check for check in checks if check["status"] in ("FAILURE", "WARNING")] == []
    assert any(check["status"] == "SUCCESS" for check in checks)
