"""OpenAPI specs and `mcpServers` files as targets."""

import asyncio
import json
import sys

import pytest
import yaml
from fastapi import FastAPI, Request

from tests.integrations.mcp.processes import build_scripted_command, is_running, read_events, serve_app

app = FastAPI()
received = []


@app.middleware("http")
async def record_request(request, call_next):
    received.append((request.method, request.url.path))
    return await call_next(request)


@app.get("/pets/{name}", operation_id="get_pet", summary="Look up a pet")
def get_pet(name: str, request: Request):
    return {"name": name, "is_signed_in": request.headers.get("authorization") == "Bearer example:key"}


@app.delete("/pets/{name}", operation_id="delete_pet", summary="Remove a pet")
def delete_pet(name: str):
    return {"deleted": name}


@app.get("/slow", operation_id="wait", include_in_schema=False)
async def sleep_long():
    await asyncio.sleep(30)


@pytest.fixture(scope="module")
def address():
    with serve_app(app) as address:
        yield address


@pytest.fixture
def spec(address, working_directory):
    received.clear()
    (working_directory / "pets.yaml").write_text(yaml.safe_dump(app.openapi() | {"servers": [{"url": address}]}))
    return "pets.yaml"


@pytest.fixture
def server(working_directory):
    (working_directory / "log").touch()
    command, *arguments = build_scripted_command(working_directory)
    return {"command": command, "args": arguments}


def get_tool_names(completed):
    return [tool["name"] for tool in completed.json]


def test_inspecting_spec_sends_no_request(toolwire, spec, write_target):
    for target in (spec, write_target(app.openapi())):
        listed = {tool["name"]: tool["kind"] for tool in toolwire("list", target, "--json").json}
        assert listed == {"get_pet": "server", "delete_pet": "approval"}
    assert get_tool_names(toolwire("search", spec, "remove", "--json")) == ["delete_pet"]
    assert get_tool_names(toolwire("export", spec, "--to", "anthropic", "--only", "get_*")) == ["get_pet"]
    assert toolwire("check", spec).status == 0
    assert received == []


def test_spec_url_requires_connect(toolwire, spec, address):
    assert "--connect" in toolwire("list", f"{address}/openapi.json").error_line
    assert received == []
    assert len(toolwire("list", f"{address}/openapi.json", "--connect", "--json").json) == 2


def test_call_sends_header_option_to_api(toolwire, write_target, address):
    options = ("--base-url", address, "--header", "Authorization: Bearer example:key")
    completed = toolwire("call", write_target(app.openapi()), "get_pet", '{"name": "Rex"}', *options)
    assert completed.json == {"name": "Rex", "is_signed_in": True}
    assert "--base-url" in toolwire("call", "tools.json", "get_pet", '{"name": "Rex"}').err


def test_call_timeout_option_ends_slow_request(toolwire, write_target, address):
    spec = {"openapi": "3.1.0", "paths": {"/slow": {"get": {"operationId": "wait"}}}}
    assert (
        "in time" in toolwire("call", write_target(spec), "wait", "--base-url", address, "--timeout", "0.1").error_line
    )


def test_call_write_is_sent_only_after_approval(toolwire, spec):
    delete = ("call", spec, "delete_pet", '{"name": "Rex"}')
    assert (toolwire(*delete, stdin="n\n").status, received) == (1, [])
    assert toolwire(*delete, stdin="y\n").json == {"deleted": "Rex"}
    assert received == [("DELETE", "/pets/Rex")]


@pytest.mark.parametrize(
    ("data", "options", "expected_message"),
    [
        ({"swagger": "1.2"}, [], "Only OpenAPI 3 and Swagger 2"),
        ({"openapi": "3.1.0"}, ["--header", "example-key"], "NAME: VALUE"),
        ({"mcpServers": {"a": {}}}, ["--header", "A: b"], "are for an OpenAPI spec"),
        ({"mcpServers": {"a": {}, "b": {}}}, [], "The servers are: a, b."),
    ],
)
def test_call_invalid_target_options_exit_2(toolwire, write_target, data, options, expected_message):
    completed = toolwire("call", write_target(data), "work", *options)
    assert (completed.status, expected_message in completed.err, "example-key" in completed.err) == (2, True, False)


@pytest.mark.parametrize("command", [["list"], ["search", "x"], ["export", "--to", "mcp"], ["check"], ["pending"]])
def test_inspecting_server_file_starts_no_server(toolwire, write_target, server, working_directory, command):
    completed = toolwire(command[0], write_target({"mcpServers": {"a": server}}), *command[1:])
    assert (completed.status, "--connect" in completed.error_line, read_events(working_directory)) == (2, True, [])


def test_list_connect_skips_failed_servers(toolwire, write_target, server, spec, caplog):
    servers = {
        "a": server,
        "pets": {"openapi": spec, "disabledTools": ["delete_pet"]},
        "off": {"openapi": spec, "disabled": True},
        "lost": {"openapi": "nowhere.yaml"},
        "missing": {"command": "no-such-program"},
    }
    completed = toolwire("list", write_target({"mcpServers": servers}), "--connect", "--json", "--only", "*_p??")
    assert (completed.status, get_tool_names(completed), received) == (1, ["a_pid", "pets_get_pet"], [])
    assert "skipped lost" in completed.err
    assert "no-such-program" in caplog.text


def test_call_starts_and_stops_only_required_server(toolwire, write_target, server, working_directory):
    completed = toolwire("call", write_target({"mcpServers": {"a": server, "b": server}}), "b_pid")
    assert read_events(working_directory) == ["start", "pid"]
    assert not is_running(int(completed.out))


def test_server_file_serving_itself_does_not_recurse(toolwire, write_target, server, working_directory, caplog):
    self_entry = {"command": sys.executable, "args": ["-m", "toolwire", "serve", "tools.json"]}
    completed = toolwire("list", write_target({"mcpServers": {"all": self_entry, "a": server}}), "--connect", "--json")
    assert (get_tool_names(completed)[0], read_events(working_directory)) == ("a_pid", ["start"])
    assert "all: Could not list" in caplog.text


def test_server_file_with_comments_applies_file_settings(toolwire, server, working_directory):
    settings = {"mcpServers": {"a": server, "b": server}, "mcp": {"excluded": ["a"]}}
    (working_directory / "settings.json").write_text(f"// Servers\n{json.dumps(settings)[:-1]},}}")
    assert get_tool_names(toolwire("list", "settings.json", "--connect", "--json"))[0] == "b_pid"


def test_server_file_input_option_sets_variable(toolwire, write_target, server):
    target = write_target({"servers": {"a": server | {"env": {"KEY": "${input:key}"}}}})
    assert toolwire("call", target, "a_env", "--input", "key=a=b").json["key"] == "a=b"
    assert "'kye'" in toolwire("list", target, "--connect", "--input", "kye=a").error_line
    assert "ID=VALUE" in toolwire("list", target, "--connect", "--input", "key").error_line
