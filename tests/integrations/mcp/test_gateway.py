"""End-to-end test of `toolwire serve` as a gateway to two MCP servers and a FastAPI app."""

import json
import os
import signal
import sys

import pytest
from fastapi import FastAPI
from mcp import Client, StdioServerParameters, types

from tests.integrations.mcp.processes import ROOT, SERVE_COMMAND, is_running, serve_app, wait_until

pytestmark = pytest.mark.anyio


@pytest.fixture
def notes():
    return []


@pytest.fixture
def notes_api(notes):
    app = FastAPI()

    @app.post("/notes/{title}", operation_id="write_note", summary="Write a note in the notebook")
    def write_note(title: str):
        notes.append(title)
        return {"count": len(notes)}

    with serve_app(app) as address:
        yield address


@pytest.fixture
def gateway(tmp_path, notes_api):
    servers = {
        "time": {"command": sys.executable, "args": ["-m", "mcp_server_time"], "env": {"TZ": "UTC"}},
        "shop": {"command": SERVE_COMMAND[0], "args": SERVE_COMMAND[1:], "cwd": str(ROOT)},
        "notes": {"openapi": f"{notes_api}/openapi.json"},
        "broken": {"command": "no-such-program"},
    }
    (tmp_path / "servers.json").write_text(json.dumps({"mcpServers": servers}))
    arguments = ["-m", "toolwire", "serve", "servers.json", "--defer"]
    return StdioServerParameters(command=sys.executable, args=arguments, cwd=tmp_path)


async def test_gateway_killed_upstream_server_is_restarted(gateway, notes):
    prompts = []

    async def accept_elicitation(context, prompt):
        prompts.append(prompt.message)
        return types.ElicitResult(action="accept", content={"approved": True})

    async def find_and_call(query, **arguments):
        found = await client.call_tool("search_tools", {"query": query})
        name = found.structured_content["tools"][0]["name"]
        result = await client.call_tool("call_tool", {"name": name, "arguments": arguments})
        assert not result.is_error, result.content
        return result.content[0].text

    async with Client(gateway, elicitation_callback=accept_elicitation, read_timeout_seconds=90) as client:
        listed = (await client.list_tools()).tools
        assert [tool.name for tool in listed] == ["search_tools", "call_tool"]
        assert await find_and_call("add two numbers", a=2, b=3) == "5"
        assert await find_and_call("write a note", title="before") == '{"count":1}'

        process_id = int(await find_and_call("sleep", seconds=0))
        os.kill(process_id, signal.SIGKILL)
        wait_until(lambda: not is_running(process_id))

        noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
        assert "T21:00:00+09:00" in await find_and_call("convert time between timezones", **noon)
        assert await find_and_call("write a note", title="after") == '{"count":2}'
        restarted_process_id = int(await find_and_call("sleep", seconds=0))
        assert restarted_process_id != process_id
        assert (await client.list_tools()).tools == listed

    wait_until(lambda: not is_running(restarted_process_id))
    assert notes == ["before", "after"]
    prompt_prefix = "notes_write_note\nWrite a note in the notebook\nArguments:\n"
    assert prompts == [f'{prompt_prefix}  "title": "{title}"' for title in notes]


async def test_gateway_program_approves_api_writes_together_and_relays_server_question(gateway, notes):
    gateway.args.append("--code")
    prompts = []
    code = """
total = await shop_add(a=39)
await asyncio.gather(*[notes_write_note(title=f"n{number}") for number in range(total)])
await shop_pay(to="ada", cents=5)
"""

    async def accept_elicitation(context, prompt):
        prompts.append(prompt.message)
        return types.ElicitResult(action="accept", content={"approved": True})

    async with Client(gateway, elicitation_callback=accept_elicitation, read_timeout_seconds=90) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == {"search_tools", "call_tool", "run_code"}
        result = await client.call_tool("run_code", {"code": code})
    assert result.content[0].text == '{"to":"ada","cents":500}'
    assert sorted(notes) == sorted(f"n{number}" for number in range(40))
    assert [(prompt.count("notes_write_note"), "This charges" in prompt) for prompt in prompts] == [
        (40, False),
        (0, True),
    ]
