"""The suite's tool scenarios against a served registry. toolwire's tools have no logging or sampling to test."""

import re
import threading
import time

import pytest

from tests.integrations.mcp.processes import serve_app
from tests.integrations.mcp.sample_tools import PNG
from toolwire import Answer, Context, Fail, File, Image, Tool, ToolError, ToolRegistry
from toolwire.integrations.mcp import create_server

CONTENT_TYPES = ("simple-text", "image", "audio", "embedded-resource", "mixed-content", "error", "with-progress")
COMMON_SCENARIOS = ["tools-list", "json-schema-2020-12", *(f"tools-call-{name}" for name in CONTENT_TYPES)]
SCENARIOS = {
    "2025-11-25": [*COMMON_SCENARIOS, "server-initialize", "ping"],
    "2026-07-28": [*COMMON_SCENARIOS, "http-header-validation", "http-custom-header-server-validation"],
}
CONTACT_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"city": {"type": "string"}}}},
    "properties": {"address": {"$ref": "#/$defs/address"}, "phone": {"type": "string"}, "email": {"type": "string"}},
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"required": ["address"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}
REGION_SCHEMA = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}


def raise_error():
    raise ToolError("Sold out.")


def report_progress(ctx: Context):
    for done in (0, 50, 100):
        ctx.progress(done, 100)
        time.sleep(0.01)


def build_registry():
    tools = ToolRegistry()
    functions = {
        "test_simple_text": lambda: "Text",
        "test_image_content": lambda: Image(PNG),
        "test_audio_content": lambda: File(b"RIFF\0\0\0\0WAVE"),
        "test_embedded_resource": lambda: File(b"Text", "text/plain"),
        "test_multiple_content_types": lambda: ["Text", Image(PNG), File(b"{}", "application/json")],
        "test_error_handling": raise_error,
        "test_tool_with_progress": report_progress,
    }
    for name, function in functions.items():
        tools.register(function, name=name, description="A test tool.")
    for name, schema in {"json_schema_2020_12_tool": CONTACT_SCHEMA, "get_region": REGION_SCHEMA}.items():
        tools.register(Tool(name=name, description="A test tool.", input_schema=schema, execute=str))
    return tools


@pytest.mark.parametrize("revision", SCENARIOS)
def test_server_passes_tool_scenarios(run_suite, revision):
    with serve_app(create_server(build_registry()).streamable_http_app()) as address:
        results = run_suite("server", "--url", f"{address}/mcp", "--suite", "all", "--spec-version", revision)
    checks = {re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", directory): items for directory, items in results.items()}
    for scenario in SCENARIOS[revision]:
        assert [check for check in checks[scenario] if check["status"] in ("FAILURE", "WARNING")] == []
        assert any(check["status"] == "SUCCESS" for check in checks[scenario]), scenario


def build_task_registry():
    tools = ToolRegistry()

    def start_job(ctx, seconds, decision):
        timer = threading.Timer(seconds, tools.settle, (ctx.pending_id, decision))
        timer.daemon = True
        timer.start()
        return ctx.suspend_for_job()

    @tools.tool(suspendable=True)
    def slow_compute(ctx: Context, seconds: float = 1, label: str = ""):
        return start_job(ctx, seconds, Answer(label))

    @tools.tool(suspendable=True)
    def failing_job(ctx: Context):
        return start_job(ctx, 1, Fail("Disk full"))

    def request_confirmation(resumption, ctx: Context):
        return ctx.suspend_for_input("Delete it?", answer_type=bool)

    @tools.tool(on_resume=request_confirmation)
    def confirm_delete(ctx: Context, filename: str):
        return start_job(ctx, 1, Answer(filename))

    tools.register(lambda name: f"Hello, {name}!", name="greet")
    return tools


@pytest.mark.parametrize("scenario", ["tasks-request-headers", "tasks-dispatch-and-envelope"])
def test_server_passes_task_scenarios(run_suite, scenario):
    with serve_app(create_server(build_task_registry()).streamable_http_app()) as address:
        (checks,) = run_suite("server", "--url", f"{address}/mcp", "--scenario", scenario).values()
    assert checks
    assert [check for check in checks if check["status"] != "SUCCESS"] == []
