"""`import_tools`: registration, options, result parsing and errors."""

import asyncio
import subprocess
import sys
from base64 import b64encode
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from mcp import types

from tests.integrations.mcp.processes import STDIO_PARAMETERS, is_running, run_http_server, serve_app
from tests.integrations.mcp.sample_tools import PNG, make_tools
from tests.payloads import make_call_block, make_response
from toolwire import Approve, Context, DefinitionError, File, Image, ToolRegistry, tool_channel
from toolwire.integrations.mcp import ServerUnavailable, aimport_tools, create_server, import_servers, import_tools
from toolwire.providers import PROVIDERS

MALFORMED_SERVER_COMMAND = [sys.executable, Path(__file__).with_name("malformed_server.py")]


@pytest.fixture
def tools():
    return ToolRegistry()


def dispatch_call(tools, name, **arguments):
    return tools.dispatch("openai", make_call_block(name, arguments))


def test_import_tools_third_party_server_exports_and_dispatches(tools):
    with import_tools(tools, [sys.executable, "-m", "mcp_server_time"], prefix="time_", env={"TZ": "UTC"}) as server:
        assert ([tool.name for tool in tools], server.skipped) == (["time_get_current_time", "time_convert_time"], [])
        assert all("time_convert_time" in str(tools.export(provider)) for provider in PROVIDERS)
        valid_arguments = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
        calls = [
            ("time_convert_time", arguments)
            for arguments in (valid_arguments, valid_arguments | {"time": ["noon"]}, valid_arguments | {"time": "noon"})
        ]
        turn = tools.dispatch_all("anthropic", make_response(*calls, provider="anthropic"))
    converted, invalid, failed = turn.messages[-1]["content"]
    assert "T21:00:00+09:00" in converted["content"]
    assert invalid["content"].startswith("Invalid arguments: time")
    assert failed["is_error"]
    assert "Invalid time format" in failed["content"]
    assert len(tools) == 0


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_import_tools_http_server_works_from_sync_and_async_code(tools, server_url, mode):
    imported = asyncio.run(aimport_tools(tools, server_url, client_options={"mode": mode}, headers={"X-Team": "a"}))

    async def dispatch_concurrently():
        calls = make_response(*(("add", {"a": number}) for number in range(20)))
        assert [result.value for result in (await tools.adispatch_all("openai", calls)).results] == list(range(1, 21))
        assert dispatch_call(tools, "add", a=2).value == 3

    asyncio.run(dispatch_concurrently())
    assert dispatch_call(tools, "flight", day="2030-01-02").value["weekday"] == "Wednesday"
    assert dispatch_call(tools, "chart").media == (Image(PNG),)
    assert dispatch_call(tools, "fail", expose_error=True).text == "Sold out."
    assert (tools["add"].display.label, tools["add"].annotations) == ("Adding up", {"readOnlyHint": True})
    asyncio.run(imported.aclose())
    imported.close()


def test_import_tools_sends_headers(tools, server_url):
    with pytest.raises(ServerUnavailable):
        import_tools(tools, server_url, headers={"Origin": "http://x.test"})


def test_imported_tool_is_callable_synchronously_from_async_tool(tools, server_url):
    @tools.tool
    async def outer():
        return tools.call("add", {"a": 1})

    with import_tools(tools, server_url):
        assert dispatch_call(tools, "outer").value == 2


def test_imported_tool_publishes_progress_to_bus(tools, server_url):
    messages = []
    tools.bus.subscribe(tool_channel("count", "progress"), lambda event: messages.append(event.message))
    with import_tools(tools, server_url):
        dispatch_call(tools, "count", to=2)
    assert messages == ["step 1", "step 2", "tidying up"]


@pytest.mark.parametrize(
    ("approval", "approval_names"),
    [
        (False, []),
        (True, ["s_add", "s_sleep"]),
        ("add", ["s_add"]),
        (["sleep"], ["s_sleep"]),
        (lambda tool: not tool.annotations, ["s_sleep"]),
    ],
)
def test_import_tools_applies_only_and_approval_options(tools, approval, approval_names):
    with import_tools(tools, create_server(make_tools()), prefix="s_", only=["add", "sleep"], approval=approval):
        assert [tool.name for tool in tools] == ["s_add", "s_sleep"]
        assert [tool.name for tool in tools if tool.needs_approval] == approval_names
        result = dispatch_call(tools, "s_add", a=1)
        assert bool(result.pending) == ("s_add" in approval_names)
        assert (tools.settle(result.pending.id, Approve()).results[0] if result.pending else result).value == 2


def test_import_tools_misspelled_approval_imports_nothing(tools):
    with pytest.raises(DefinitionError, match="approval= names 'ad'"):
        import_tools(tools, create_server(make_tools()), approval=["ad"])
    with pytest.raises(TypeError, match="needs_approval"):
        import_tools(tools, create_server(make_tools()), needs_approval=True)
    assert len(tools) == 0


def test_import_tools_passes_elicitation_to_callback(tools, server_url):
    async def accept_elicitation(context, prompt):
        return types.ElicitResult(action="accept", content={"approved": True})

    with import_tools(tools, server_url, client_options={"elicitation_callback": accept_elicitation}):
        assert dispatch_call(tools, "delete").value == "deleted ALL"


def test_import_tools_does_not_replace_or_remove_local_tool(tools):
    tools.register(lambda: "mine", name="add")
    with import_tools(tools, create_server(make_tools())) as server:
        assert [entry.name for entry in server.skipped] == ["add"]
        tools.register(lambda: "mine too", name="sleep", replace=True)
    assert [dispatch_call(tools, tool.name).value for tool in tools] == ["mine", "mine too"]


def test_import_tools_reports_malformed_tools_and_cursor_cycle(tools, caplog):
    with import_tools(tools, MALFORMED_SERVER_COMMAND) as server:
        assert [(tool.name, tool.kind) for tool in tools] == [
            ("answer", "server"),
            ("untyped", "server"),
            ("last", "server"),
        ]
        assert dispatch_call(tools, "untyped", n="x").text.startswith("Invalid arguments")
        assert tools.export("mcp")[2].get("annotations") is None
    names = ["pages after 3", "text_schema", "entry 3", "entry 4", "dangling", "odd_text"]
    assert [entry.name for entry in server.skipped] == names
    assert all(name in caplog.text for name in names)


@pytest.fixture(scope="module")
def malformed_server_tools():
    tools = ToolRegistry()
    with import_tools(tools, MALFORMED_SERVER_COMMAND):
        yield tools


def build_text_blocks(*texts):
    return [{"type": "text", "text": value} for value in texts]


PNG_BASE64 = b64encode(PNG).decode()
LINK = {"type": "resource_link", "uri": "file:///a", "name": "a"}
USER_ONLY = {"type": "text", "text": "PIN 1234", "annotations": {"audience": ["user"]}}


@pytest.mark.parametrize(
    ("content", "structured", "value"),
    [
        ([], None, None),
        (build_text_blocks("a", "b"), None, "a\nb"),
        ([], {"a": 1}, {"a": 1}),
        ([], {"rows": []}, {"rows": []}),
        (build_text_blocks('{\n "a": 1}'), {"a": 1}, {"a": 1}),
        (build_text_blocks("5"), {"result": "5"}, "5"),
        (build_text_blocks("1", "2"), {"result": [1, 2]}, [1, 2]),
        (build_text_blocks("Found one"), {"ids": [7]}, ["Found one", {"ids": [7]}]),
        ([{"type": "image", "data": PNG_BASE64, "mimeType": "image/png"}], None, Image(PNG)),
        (
            [*build_text_blocks("a"), {"type": "audio", "data": PNG_BASE64, "mimeType": "audio/wav"}],
            None,
            ["a", File(PNG, "audio/wav")],
        ),
        ([{"type": "resource", "resource": {"uri": "x://a/b.pdf", "blob": PNG_BASE64}}], None, File(PNG, name="b.pdf")),
        ([{"type": "resource", "resource": {"uri": "x://a", "text": "t"}}], None, {"uri": "x://a", "text": "t"}),
        ([LINK], None, LINK),
        ([{"type": "resource", "resource": {"uri": "x://a/b", "blob": "-_8"}}], None, File(b"\xfb\xff", name="b")),
        ([{"type": "image", "data": f"data:image/png;base64,{PNG_BASE64}", "mimeType": "image/png"}], None, Image(PNG)),
        ([*build_text_blocks("a"), USER_ONLY], None, "a"),
        ([USER_ONLY], {"result": "PIN 1234"}, "[not shown: content for the user only]"),
        ([USER_ONLY | {"annotations": {"audience": ["user", "assistant"]}}], None, "PIN 1234"),
        ([*build_text_blocks("a"), {"type": "resource", "resource": {"uri": "ui://a", "text": "<p>"}}], None, "a"),
    ],
)
def test_imported_tool_converts_content_to_value(malformed_server_tools, content, structured, value):
    result = dispatch_call(
        malformed_server_tools,
        "answer",
        result={"content": content} | ({"structuredContent": structured} if structured else {}),
    )
    assert (result.status, result.value) == ("ok", value)


@pytest.mark.parametrize(
    ("server_response", "expected_text"),
    [
        ({"result": {"content": build_text_blocks("No such city."), "isError": True}}, "No such city."),
        ({"result": {"content": [], "isError": True}}, "The tool failed."),
        ({"result": {"content": [LINK], "isError": True}}, "file:///a"),
        ({"result": {"content": [USER_ONLY], "isError": True}}, "for the user only"),
        ({"result": {"content": build_text_blocks("No."), "structuredContent": {"id": 7}, "isError": True}}, '"id":7'),
        ({"result": {"content": "text"}}, "malformed"),
        ({"error": {"code": -32602, "message": "Bad city"}}, "Bad city"),
    ],
)
def test_imported_tool_error_response_returns_error_result(malformed_server_tools, server_response, expected_text):
    result = dispatch_call(malformed_server_tools, "answer", **server_response)
    assert result.status == "error"
    assert expected_text in result.text


def test_imported_tool_timeout_is_unknown_and_close_stops_server(tools):
    with import_tools(tools, STDIO_PARAMETERS, timeout=1.5):
        assert dispatch_call(tools, "sleep", seconds=600).status == "unknown"
        process_id = dispatch_call(tools, "sleep", seconds=0).value
        assert is_running(process_id)
    assert not is_running(process_id)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_imported_tool_http_server_crash_distinguishes_unknown_from_not_executed(tools, mode):
    with run_http_server() as (process, server_url), import_tools(tools, server_url, client_options={"mode": mode}):
        results = [dispatch_call(tools, "crash")]
        process.wait()  # A process that is dying may still accept a connection.
        results.append(dispatch_call(tools, "add", a=1))
    assert [result.status for result in results] == ["unknown", "error"]
    assert "did not run" in results[1].text


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_imported_tool_reconnects_to_restarted_http_server(tools, mode):
    async def dispatch_concurrently():
        return await tools.adispatch_all("openai", make_response(*[("add", {"a": 1})] * 3))

    with serve_app(create_server(make_tools()).streamable_http_app()) as address:
        imported = import_tools(tools, f"{address}/mcp", client_options={"mode": mode})
    with imported, serve_app(create_server(make_tools()).streamable_http_app(), urlsplit(address).port):
        assert [result.text for result in asyncio.run(dispatch_concurrently()).results] == ["2"] * 3


def test_close_during_call_returns_unknown(tools, server_url):
    async def close_during_call():
        async with await aimport_tools(tools, server_url):
            call = asyncio.create_task(tools.adispatch("openai", make_call_block("sleep", {"seconds": 2})))
            await asyncio.sleep(0.1)
        return await call

    assert asyncio.run(close_during_call()).status == "unknown"


@pytest.mark.parametrize(
    ("server", "reason"),
    [
        ("no-such-program --flag", "no-such-program"),
        ([sys.executable, "-c", "pass"], "closed"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], "no response within connect_timeout=1 s"),
    ],
)
def test_import_tools_startup_failure_raises_server_unavailable(tools, server, reason):
    with pytest.raises(ServerUnavailable, match=reason):
        import_tools(tools, server, connect_timeout=1 if "connect_timeout" in reason else 30)


def test_interpreter_exit_stops_server_process():
    server = "import os, runpy, sys; print(os.getpid(), file=sys.stderr); "
    server += f"runpy.run_path({str(MALFORMED_SERVER_COMMAND[1])!r}); "
    server += "import time; time.sleep(60)"
    program = "import sys, toolwire; from toolwire.integrations.mcp import import_tools; import logging; "
    program += "logging.disable(); import_tools(toolwire.registry, [sys.executable, '-c', sys.argv[1]])"
    process = subprocess.run([sys.executable, "-c", program, server], capture_output=True, text=True, timeout=40)
    assert not is_running(int(process.stderr))


def test_import_tools_inherits_registry_timeout():
    async def wait_forever():
        await asyncio.Event().wait()

    served = ToolRegistry()
    served.register(wait_forever)
    tools = ToolRegistry(timeout=0.2)
    with import_tools(tools, create_server(served)):
        assert tools["wait_forever"].timeout == 0.2
        assert dispatch_call(tools, "wait_forever").status == "unknown"


@pytest.mark.parametrize("is_async", [False, True])
def test_imported_tool_progress_extends_timeout_up_to_max_timeout(tools, is_async):
    served = ToolRegistry()

    @served.tool
    async def work(steps: int, ctx: Context):
        for step in range(steps):
            ctx.progress(step)
            await asyncio.sleep(0.05)

    def dispatch_work(steps):
        call = make_call_block("work", {"steps": steps})
        return asyncio.run(tools.adispatch("openai", call)) if is_async else tools.dispatch("openai", call)

    with import_tools(tools, create_server(served), timeout=0.5):
        assert dispatch_work(16).status == "ok"
    with import_tools(tools, create_server(served), timeout=0.2, max_timeout=0.4):
        assert dispatch_work(30).status == "unknown"


def test_imported_instructions_are_those_of_the_servers(tools):
    server = create_server(ToolRegistry(), instructions="Check stock first.")
    with import_tools(tools, server) as imported:
        assert imported.instructions == "Check stock first."
    with (
        serve_app(server.streamable_http_app()) as address,
        import_servers(tools, {"shop": {"url": f"{address}/mcp"}}) as imported,
    ):
        assert imported.instructions == "## shop\nCheck stock first."


def test_import_tools_non_string_approval_name_is_rejected(tools):
    with pytest.raises(DefinitionError, match="approval= must be"):
        import_tools(tools, STDIO_PARAMETERS, approval=[7])
