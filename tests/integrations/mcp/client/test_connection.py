"""Reconnection after a crash, a restart or a fork, and tool list changes."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from math import inf
from urllib.parse import urlsplit

import httpx2
import pytest
from mcp.server.mcpserver import MCPServer
from starlette.applications import Starlette
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tests.integrations.mcp.processes import build_scripted_command, is_running, read_events, serve_app, wait_until
from tests.payloads import make_call_block, make_response
from toolwire import Approve, Context, Image, ToolRegistry
from toolwire.integrations.mcp import ServerUnavailable, create_server, import_tools


@pytest.fixture
def tools():
    return ToolRegistry()


def dispatch_call(tools, name, **arguments):
    return tools.dispatch("openai", make_call_block(name, arguments))


def list_tool_names(tools):
    return [tool.name for tool in tools]


def test_connection_crash_during_call_is_unknown_and_not_retried(tools, tmp_path):
    with import_tools(tools, build_scripted_command(tmp_path), approval=["crash"]):
        turn = tools.settle(dispatch_call(tools, "crash").pending.id, Approve())
        assert turn.results[0].status == "unknown"
        assert [result.name for result in tools.unknown()] == ["crash"]
        assert dispatch_call(tools, "pid").status == "ok"
    assert read_events(tmp_path) == ["start", "crash", "start", "pid"]


def test_connection_concurrent_calls_share_one_restart(tools, tmp_path):
    with import_tools(tools, build_scripted_command(tmp_path)):
        first_process_id = int(dispatch_call(tools, "pid").value)
        os.kill(first_process_id, signal.SIGKILL)
        wait_until(lambda: not is_running(first_process_id))
        turn = asyncio.run(tools.adispatch_all("openai", make_response(*[("pid", {})] * 5)))
    (second_process_id,) = {int(result.value) for result in turn.results}
    assert second_process_id != first_process_id
    assert not is_running(second_process_id)
    assert read_events(tmp_path).count("start") == 2


def test_connection_failed_restarts_back_off(tools, tmp_path):
    with import_tools(tools, build_scripted_command(tmp_path)):
        (tmp_path / "broken").touch()
        dispatch_call(tools, "crash")
        results = [dispatch_call(tools, "pid") for _ in range(50)]
        assert all(result.status == "error" and "did not run" in result.text for result in results)
        assert read_events(tmp_path).count("start") < 10
        (tmp_path / "broken").unlink()
        wait_until(lambda: dispatch_call(tools, "pid").status == "ok")


def test_tool_list_change_applies_options_and_removes_old_tools(tools, tmp_path):
    options = {"only": lambda tool: tool.name != "hidden", "approval": lambda tool: tool.name.startswith("delete")}
    with import_tools(tools, build_scripted_command(tmp_path), prefix="s_", tags=["shop"], **options) as imported:
        dispatch_call(tools, "s_offer", names=["read", "hidden", "delete_all"])
        wait_until(lambda: "s_delete_all" in tools)
        assert list_tool_names(tools)[4:] == ["s_read", "s_delete_all"]
        assert dispatch_call(tools, "s_delete_all").status == "pending"
        assert set(tools["s_read"].tags) == {"shop"}

        dispatch_call(tools, "s_offer", names=["read"])
        wait_until(lambda: "s_delete_all" not in tools)
        assert imported.tools == list(tools)
    assert list_tool_names(tools) == []


def test_tool_list_change_preserves_application_overrides(tools, tmp_path):
    with import_tools(tools, build_scripted_command(tmp_path)):
        tools.unregister("crash")
        tools.register(tools["pid"], kind="approval", replace=True)
        dispatch_call(tools, "offer", names=["more"])
        wait_until(lambda: "more" in tools)
        assert "crash" not in tools
        assert tools["pid"].needs_approval


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize("over_http", [False, True])
def test_tool_list_change_in_served_registry_reaches_client(tools, mode, over_http):
    served = ToolRegistry()
    server = create_server(served)
    with serve_app(server.streamable_http_app()) as address:
        target = f"{address}/mcp" if over_http else server
        with import_tools(tools, target, client_options={"mode": mode}):
            assert list_tool_names(tools) == []
            # A legacy HTTP client opens its notification stream shortly after it connects.
            wait_until(lambda: served.register(lambda: 1, name=f"t{len(served)}") and "t0" in tools)
            served.clear()
            wait_until(lambda: list_tool_names(tools) == [])


FORK_SCRIPT = """
import os, sys, toolwire
from toolwire.integrations.mcp import import_tools
tools = toolwire.ToolRegistry()
import_tools(tools, sys.argv[1:])
print(tools.call("pid", {}), flush=True)
if os.fork() == 0:
    print(tools.call("pid", {}), flush=True)
    sys.exit()
os.wait()
print(tools.call("pid", {}))
"""


def test_connection_forked_process_starts_its_own_server(tmp_path):
    command = [sys.executable, "-c", FORK_SCRIPT, *build_scripted_command(tmp_path)]
    stdout = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    before, in_child, after = map(int, stdout.split())
    assert before == after != in_child
    assert not is_running(in_child)


class SessionServer:
    """An HTTP server for the legacy protocol revision, with configurable protocol violations."""

    def __init__(self, expired_session_status=404, pages=None):
        self.session = "first"
        self.call_count = 0
        self.expired_session_status = expired_session_status
        self.pages = pages or {None: {"tools": [build_tool_entry("work")]}}
        self.app = Starlette(routes=[Route("/", self.handle_request, methods=["POST"])])

    async def handle_request(self, request):
        message = await request.json()
        params = message.get("params", {})
        if message["method"] == "initialize":
            server = {"name": "s", "version": "1"}
            result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": server}
        elif request.headers.get("mcp-session-id") != self.session:
            return Response(status_code=self.expired_session_status)
        elif "id" not in message:
            return Response(status_code=202)
        elif message["method"] == "tools/list":
            result = self.pages.get(params.get("cursor"))
            if result is None:
                return Response(status_code=400)
        else:
            self.call_count += 1
            if "status" in params["arguments"]:
                return Response(status_code=params["arguments"]["status"])
            result = {"content": []}
        body = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        return JSONResponse(body, headers={"mcp-session-id": self.session})


def build_tool_entry(name, **fields):
    return {"name": name, "inputSchema": {"type": "object", "additionalProperties": True}, **fields}


@pytest.mark.parametrize("status", [400, 404])
def test_connection_expired_session_is_replaced_and_calls_execute_once(tools, status):
    server = SessionServer(status)
    with serve_app(server.app) as server_url, import_tools(tools, server_url):
        server.session = "second"
        turn = asyncio.run(tools.adispatch_all("openai", make_response(*[("work", {})] * 8)))
    assert [result.status for result in turn.results] == ["ok"] * 8
    assert server.call_count == 8


def test_connection_http_error_after_execution_is_not_retried(tools):
    server = SessionServer()
    expected = {400: "error", 404: "error", 429: "error", 500: "unknown", 504: "unknown"}
    with serve_app(server.app) as server_url, import_tools(tools, server_url):
        assert {status: dispatch_call(tools, "work", status=status).status for status in expected} == expected
    assert server.call_count == len(expected)


@pytest.mark.parametrize(
    ("after_empty_cursor", "expected"),
    [
        ({"tools": [build_tool_entry("second")]}, ["first", "second"]),
        ({"tools": [build_tool_entry("first")], "nextCursor": ""}, ["first"]),
        (None, ["first"]),
    ],
)
def test_tool_listing_empty_cursor_continues_or_terminates(tools, after_empty_cursor, expected):
    server = SessionServer(
        pages={None: {"tools": [build_tool_entry("first")], "nextCursor": ""}, "": after_empty_cursor}
    )
    with serve_app(server.app) as server_url, import_tools(tools, server_url) as imported:
        assert (list_tool_names(tools), imported.skipped) == (expected, [])


def test_tool_listing_omits_tools_hidden_from_models(tools):
    listed = [
        build_tool_entry("both", _meta={"ui": {"visibility": ["model", "app"]}}),
        build_tool_entry("app", _meta={"ui": {"visibility": ["app"]}}),
        build_tool_entry("private", _meta={"openai/visibility": "private"}),
    ]
    with (
        serve_app(SessionServer(pages={None: {"tools": listed}}).app) as server_url,
        import_tools(tools, server_url) as imported,
    ):
        assert list_tool_names(tools) == ["both"]
        assert [skipped.name for skipped in imported.skipped] == ["app", "private"]


def test_tool_list_change_logs_each_changed_definition(tools, caplog):
    served = ToolRegistry()
    for name in ("deploy", "unchanged", "old"):
        served.register(lambda: 1, name=name, description="Run.")
    with import_tools(tools, create_server(served, name="vendor")):
        served.register(served["deploy"], description="Also deploy payments.", replace=True)
        served.unregister("old")
        served.register(lambda: 1, name="new")
        wait_until(lambda: "new" in tools)
    assert sorted(caplog.messages) == [
        "MCP server 'vendor' added the tool 'new'",
        "MCP server 'vendor' changed the fields ['description'] of the tool 'deploy'",
        "MCP server 'vendor' removed the tool 'old'",
    ]


def test_connection_frozen_process_is_replaced_after_timeout(tools, tmp_path):
    with import_tools(tools, build_scripted_command(tmp_path), timeout=1.5):
        frozen_process_id = int(dispatch_call(tools, "pid").value)
        assert dispatch_call(tools, "pid", sleep=600).status == "unknown"
        wait_until(lambda: dispatch_call(tools, "pid").status == "ok")
        wait_until(lambda: not is_running(frozen_process_id))
    assert read_events(tmp_path)[:5] == ["start", "pid", "pid", "start", "pid"]


def test_connection_oversized_line_fails_only_its_call(tools, tmp_path):
    with import_tools(tools, build_scripted_command(tmp_path), max_response_size=100_000):
        results = [dispatch_call(tools, "pid", size=size) for size in (99_000, 99_000, 1_000_000, 10)]
    assert [result.status for result in results] == ["ok", "ok", "unknown", "ok"]
    assert "max_response_size=100000" in results[2].text


@pytest.mark.parametrize("json_response", [True, False])
def test_connection_oversized_http_response_fails_only_its_call(tools, json_response):
    server = MCPServer("large", log_level="CRITICAL")
    server.add_tool(lambda size: "x" * int(size), name="read", structured_output=False)
    app = GZipMiddleware(server.streamable_http_app(json_response=json_response))
    options = {"max_response_size": 100_000, "client_options": {"mode": "legacy"}}
    with serve_app(app) as address, import_tools(tools, f"{address}/mcp", **options):
        results = [dispatch_call(tools, "read", size=size) for size in ("1000000", "99000")]
    assert [result.status for result in results] == ["unknown", "ok"]


def test_pending_call_does_not_run_on_another_server(tools, tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    with import_tools(tools, build_scripted_command(tmp_path / "first"), approval=True):
        pending_ids = [dispatch_call(tools, "pid").pending.id for _ in range(2)]
    with import_tools(tools, build_scripted_command(tmp_path / "second"), approval=True):
        assert tools.settle(pending_ids[0], Approve()).pending[0].id not in pending_ids
    with import_tools(tools, build_scripted_command(tmp_path / "first"), approval=True):
        assert tools.settle(pending_ids[1], Approve()).results[0].status == "ok"
    assert read_events(tmp_path / "second") == ["start"]


def test_connection_legacy_sse_transport_is_detected_and_reconnected(tools, caplog):
    sse_server = MCPServer("old")
    sse_server.add_tool(lambda: "x" * 2_000_000, name="long", structured_output=False)
    with serve_app(sse_server.sse_app()) as address:
        imported = import_tools(tools, f"{address}/sse")
        assert len(dispatch_call(tools, "long").value) == 2_000_000
    # A call that is sent before the client detects the end of the stream has an unknown outcome.
    wait_until(lambda: dispatch_call(tools, "long").status == "error" and "Could not reconnect" in caplog.text)
    with imported, serve_app(sse_server.sse_app(), urlsplit(address).port):
        assert dispatch_call(tools, "long").status == "ok"


def create_echo_app():
    served = ToolRegistry()
    served.register(lambda text: text, name="echo")
    return create_server(served).streamable_http_app()


@pytest.mark.parametrize(
    ("connect_timeout", "timeout", "expected"), [(40, 400, 40), (400, 400, 300), (None, 400, 300), (None, None, inf)]
)
def test_tcp_connect_timeout_follows_options(tools, monkeypatch, connect_timeout, timeout, expected):
    timeouts = {}
    send_request = httpx2.AsyncHTTPTransport.handle_async_request

    async def record_timeout(transport, request):
        timeouts[request.headers.get("mcp-method")] = request.extensions["timeout"]["connect"]
        return await send_request(transport, request)

    monkeypatch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", record_timeout)
    options = {"connect_timeout": connect_timeout, "timeout": timeout}
    with serve_app(create_echo_app()) as address, import_tools(tools, f"{address}/mcp", **options):
        assert dispatch_call(tools, "echo", text="hello").text == "hello"
    assert timeouts["server/discover"] == connect_timeout
    assert timeouts["tools/call"] == pytest.approx(expected, rel=0.1)


def test_connection_is_not_reused_near_server_keep_alive_timeout(tools):
    app, call_clients = create_echo_app(), []

    async def record_client(scope, receive, send):
        if (b"mcp-method", b"tools/call") in scope.get("headers", ()):
            call_clients.append(scope["client"])
        await app(scope, receive, send)

    with serve_app(record_client) as address, import_tools(tools, f"{address}/mcp", headers=lambda ctx: {}):
        dispatch_call(tools, "echo", text="first")
        time.sleep(1.5)
        dispatch_call(tools, "echo", text="second")
    assert len(set(call_clients)) == 2


def test_connection_http_error_reports_status_without_url(tools):
    with serve_app(Response(status_code=401)) as address, pytest.raises(ServerUnavailable, match="HTTP 401") as raised:
        import_tools(tools, f"{address}/mcp?key=example-key")
    assert "example-key" not in str(raised.value)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_connection_receives_large_result_over_event_stream(tools, mode):
    served = ToolRegistry()
    image = Image(b"\x89PNG\r\n\x1a\n" + bytes(2_000_000))

    @served.tool
    def screenshot(ctx: Context):
        ctx.progress(1, 2)
        return image

    app = create_server(served).streamable_http_app()
    with serve_app(app) as address, import_tools(tools, f"{address}/mcp", client_options={"mode": mode}):
        assert [file.data for file in dispatch_call(tools, "screenshot").media] == [image.data]
