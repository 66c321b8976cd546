"""`toolwire serve` with the official client, on both transports and both protocol revisions."""

import asyncio
import json
import signal
import subprocess
from base64 import b64decode
from itertools import pairwise, product
from uuid import uuid4

import httpx
import pytest
from mcp import Client, MCPError, types

from tests.integrations.mcp.processes import ROOT, SERVE_COMMAND, STDIO_PARAMETERS
from tests.integrations.mcp.sample_tools import PNG

pytestmark = pytest.mark.anyio
REVISIONS = {"2025-11-25": "legacy", "2026-07-28": "auto"}


class FakeUser:
    async def __call__(self, context, prompt):
        self.prompts.append(prompt.message)
        return self.answer


USER = FakeUser()


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module", params=list(product(("stdio", "http"), REVISIONS)), ids="-".join)
async def client(request, server_url):
    transport, revision = request.param
    server = server_url if transport == "http" else STDIO_PARAMETERS
    async with Client(server, mode=REVISIONS[revision], elicitation_callback=USER, read_timeout_seconds=30) as client:
        assert client.protocol_version == revision
        yield client


@pytest.fixture
def user():
    USER.prompts, USER.answer = [], types.ElicitResult(action="accept", content={"approved": True})
    return USER


async def call_for_text(client, name, **arguments):
    return (await client.call_tool(name, arguments)).content[0].text


async def test_list_tools_returns_metadata_and_schemas(client):
    tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    add = tools["add"]
    assert (add.title, add.description, add.annotations.read_only_hint) == ("Adding up", "Add two numbers.", True)
    assert add.input_schema["required"] == ["a"]
    assert "weekday" in tools["flight"].output_schema["properties"]
    assert tools["count"].output_schema is None
    assert "locate" not in tools


async def test_call_tool_validates_and_repairs_arguments(client):
    assert await call_for_text(client, "add", a="5") == "6"
    result = await client.call_tool("add", {"a": "five"})
    assert result.is_error
    assert "a: expected" in result.content[0].text


@pytest.mark.parametrize("name", ["ad", "locate"])
async def test_call_tool_unknown_name_raises_protocol_error(client, name):
    with pytest.raises(MCPError, match="no tool named") as raised:
        await client.call_tool(name)
    assert raised.value.code == types.INVALID_PARAMS


async def test_call_tool_exposes_only_tool_error_messages(client):
    assert await call_for_text(client, "fail", expose_error=True) == "Sold out."
    assert await call_for_text(client, "fail", expose_error=False) == "The tool failed with an internal error."


async def test_call_tool_returns_structured_content(client):
    flight = {"code": "TP1", "day": "2030-01-02", "seen": "2030-01-01T00:00:00", "weekday": "Wednesday"}
    assert (await client.call_tool("flight", {"day": "2030-01-02"})).structured_content == flight
    assert (await client.call_tool("add", {"a": 1})).structured_content == {"result": 2}
    assert (await client.call_tool("tree", {"grown": True})).structured_content == {"result": {"kids": [{"kids": []}]}}
    assert (await client.call_tool("tree", {"grown": False})).structured_content == {"result": None}


async def test_call_tool_truncated_text_keeps_complete_structured_content(client):
    result = await client.call_tool("flights", {"count": 50})
    assert len(json.loads(result.content[0].text)) < len(result.structured_content["result"]) == 50


async def test_call_tool_output_schema_mismatch_returns_error_with_result(client):
    result = await client.call_tool("return_wrong_type")
    assert result.is_error
    assert result.content[0].text.endswith('{"code":7}')


async def test_call_tool_returns_images_and_files(client):
    _, image, file = (await client.call_tool("chart")).content
    assert (b64decode(image.data), image.mime_type, file.resource.text) == (PNG, "image/png", "a,b")


async def test_progress_is_sent_to_its_caller_in_increasing_order(client):
    async def check_progress(to):
        reports = []

        async def record_progress(*report):
            reports.append(report)

        assert (
            (await client.call_tool("count", {"to": to}, progress_callback=record_progress))
            .content[0]
            .text.endswith("ada")
        )
        assert reports[:-1] == [(done, to, f"step {done}") for done in range(1, to + 1)]
        assert reports[-1][2] == "tidying up"
        assert all(previous[0] < current[0] for previous, current in pairwise(reports))

    await asyncio.gather(check_progress(3), check_progress(20))


async def test_approval_accepted_executes_once_with_displayed_arguments(client, user):
    to = uuid4().hex
    assert (await client.call_tool("pay", {"to": to, "cents": "5"})).structured_content == {"to": to, "cents": 500}
    lines = ["Paying (pay)", "This charges your card.", "Arguments:", f'  "to": "{to}"', '  "cents": 500']
    assert user.prompts == ["\n".join([*lines, '  "note": "none"'])]
    assert await call_for_text(client, "count_payments", to=to) == "1"


@pytest.mark.parametrize(
    "answer",
    [
        types.ElicitResult(action="decline"),
        types.ElicitResult(action="cancel"),
        types.ElicitResult(action="decline", content={"approved": True}),
        types.ElicitResult(action="accept"),
        types.ElicitResult(action="accept", content={"approved": False}),
        types.ElicitResult(action="accept", content={"approved": "false"}),
    ],
)
async def test_approval_without_explicit_accept_is_denied(client, user, answer):
    user.answer = answer
    assert await call_for_text(client, "pay", to="nobody", cents=1) == "The user denied this call."
    assert (
        await call_for_text(client, "count_payments", to="nobody"),
        await call_for_text(client, "count_pending"),
    ) == ("0", "0")


async def test_approval_is_not_elicited_for_invalid_or_exempt_call(client, user):
    assert (await client.call_tool("pay", {"to": "x"})).is_error
    assert await call_for_text(client, "delete", path="tmp") == "deleted tmp"
    assert user.prompts == []
    assert await call_for_text(client, "delete") == "deleted ALL"
    assert len(user.prompts) == 1


async def test_approval_prompt_escapes_control_characters(client, user):
    await client.call_tool("pay", {"to": 'x"\n  "cents": 1\u2028\x1b[2J\u202e\U000e0041é', "cents": 9})
    lines = user.prompts[0].splitlines()
    assert lines[3:5] == [r'  "to": "x\"\n  \"cents\": 1\u2028\u001b[2J\u202e\udb40\udc41é"', '  "cents": 900']


@pytest.mark.parametrize("mode", REVISIONS.values())
async def test_approval_without_elicitation_capability_is_rejected(server_url, mode):
    async with Client(server_url, mode=mode) as client:
        assert "could not ask" in await call_for_text(client, "pay", to="nobody", cents=1)
        assert (
            await call_for_text(client, "count_payments", to="nobody"),
            await call_for_text(client, "count_pending"),
        ) == ("0", "0")
        assert await call_for_text(client, "delete", path="tmp") == "deleted tmp"


@pytest.mark.parametrize(
    ("headers", "status"),
    [({}, 200), ({"Host": "tools.example"}, 200), ({"Host": "other.example"}, 421), ({"Origin": "http://x.test"}, 403)],
)
def test_serve_http_binds_loopback_and_rejects_unknown_host_or_origin(server_url, headers, status):
    assert server_url.startswith("http://127.0.0.1:")
    headers = {"Accept": "application/json, text/event-stream", **headers}
    assert httpx.post(server_url, json=INITIALIZE_REQUEST, headers=headers, trust_env=False).status_code == status


INITIALIZE_PARAMS = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}
INITIALIZE_REQUEST = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": INITIALIZE_PARAMS}


SERVE_SCRIPT = """
from tests.integrations.mcp.sample_tools import make_tools
from toolwire.integrations.mcp import create_server, serve_stdio
print("starting up")
serve_stdio(create_server(make_tools()))
"""


@pytest.mark.parametrize(
    ("command", "stop_method"),
    [
        (SERVE_COMMAND, "end of input"),
        (SERVE_COMMAND, "Ctrl-C"),
        ([SERVE_COMMAND[0], "-c", SERVE_SCRIPT], "end of input"),
    ],
)
def test_serve_stdio_writes_only_protocol_messages_to_stdout(command, stop_method, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as server:
        for message in (
            INITIALIZE_REQUEST,
            {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "noisy"}},
        ):
            print(json.dumps(message), file=server.stdin, flush=True)
            response = json.loads(server.stdout.readline())
        assert response["result"]["content"][0]["text"] == "quiet"
        if stop_method == "Ctrl-C":
            server.send_signal(signal.SIGINT)
            server.wait(20)
        remaining_stdout, log = server.communicate(timeout=20)
    assert remaining_stdout == ""
    assert all(value in log for value in ("starting up", "print output", "child output"))
    assert "Traceback" not in log
