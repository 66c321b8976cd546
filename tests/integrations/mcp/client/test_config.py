"""`import_servers` with the `mcpServers` JSON of desktop clients."""

import asyncio
import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.integrations.mcp.processes import build_scripted_command, is_running, read_events, wait_until
from toolwire import DefinitionError, ToolRegistry
from toolwire.integrations.mcp import aimport_servers, import_servers

TOOL_NAMES = ["pid", "crash", "offer", "env"]


@pytest.fixture
def tools():
    return ToolRegistry()


@pytest.fixture
def make_server_entry(tmp_path):
    def make_entry(*extra_arguments, **fields):
        command, *arguments = build_scripted_command(tmp_path)
        return {"command": command, "args": [*arguments, *extra_arguments], **fields}

    return make_entry


def list_tool_names(tools):
    return [tool.name for tool in tools]


@pytest.mark.parametrize(("key", "encoding"), [("mcpServers", "utf-8-sig"), ("servers", "utf-16")])
def test_import_servers_config_file_registers_prefixed_tools(
    tools, make_server_entry, server_url, tmp_path, key, encoding
):
    path = tmp_path / "servers.json"
    path.write_text(
        json.dumps(
            {key: {"shop": {"type": "http", "url": server_url}, "b": make_server_entry(), "a": make_server_entry()}}
        ),
        encoding,
    )
    with import_servers(tools, path, approval=["a_crash"]) as imported:
        assert imported.skipped == []
        assert list_tool_names(tools)[0] == "shop_add"
        assert list_tool_names(tools)[-8:] == [f"{name}_{tool}" for name in "ba" for tool in TOOL_NAMES]
        assert [tool.name for tool in tools if tool.needs_approval] == ["a_crash"]
        assert tools.call("shop_add", {"a": 1}) == 2
        process_ids = {int(tools.call(name, {})) for name in ("a_pid", "b_pid")}
        tools.call("b_offer", {"names": ["new"]})
        wait_until(lambda: "b_new" in tools)
    assert [is_running(process_id) for process_id in process_ids] == [False, False]
    assert list_tool_names(tools) == []


def test_import_servers_reports_each_failure_and_imports_other_servers(tools, make_server_entry, tmp_path, caplog):
    invalid_entries = {
        "missing": ({"command": "no-such-program"}, "no-such-program"),
        "empty": ({}, "command"),
        "text": ("npx server", "object"),
        "socket": ({"url": "ws://127.0.0.1/"}, "http://"),
        "env": (make_server_entry(env=["KEY=example-key"]), "env"),
        "unset": (make_server_entry(env={"KEY": "${TOOLWIRE_NOT_SET}"}), "TOOLWIRE_NOT_SET"),
    }
    config = {name: entry for name, (entry, _) in invalid_entries.items()} | {
        "off": make_server_entry(disabled=True),
        "good": make_server_entry(),
    }
    with import_servers(tools, {"mcpServers": config}, approval=["missing_pay", "off_pay"]) as imported:
        assert list_tool_names(tools) == [f"good_{tool}" for tool in TOOL_NAMES]
    assert {skipped.name for skipped in imported.skipped} == set(invalid_entries)
    assert all(invalid_entries[skipped.name][1] in skipped.reason for skipped in imported.skipped)
    assert "missing" in caplog.text
    assert "example-key" not in caplog.text
    assert read_events(tmp_path) == ["start"]


def test_import_servers_expands_variables_and_filters_tools(tools, make_server_entry, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "t1")
    arguments = ("${TOKEN}", "${TOOLWIRE_NOT_SET:-plain}", "${KEY}", 8080)
    entry = make_server_entry(
        *arguments, env={"KEY": "Bearer ${env:TOKEN}"}, cwd=str(tmp_path), disabledTools=["crash"]
    )

    async def read_environment():
        async with await aimport_servers(tools, {"s": entry}, prefix="my_"):
            assert list_tool_names(tools) == ["my_s_pid", "my_s_offer", "my_s_env"]
            return json.loads(await tools.acall("my_s_env", {}))

    expected = {"key": "Bearer t1", "arguments": ["t1", "plain", "${KEY}", "8080"], "cwd": str(tmp_path.resolve())}
    assert asyncio.run(read_environment()) == expected


def test_import_servers_unprefixed_approval_name_imports_nothing(tools, make_server_entry):
    with pytest.raises(DefinitionError, match="approval= names 'crash'"):
        import_servers(tools, {"s": make_server_entry()}, approval=["crash"])
    assert list_tool_names(tools) == []


@pytest.mark.parametrize("text", ["{", "[]", '{"mcpServers": []}'])
def test_import_servers_invalid_file_raises_definition_error(tools, tmp_path, text):
    (tmp_path / "servers.json").write_text(text)
    with pytest.raises(DefinitionError):
        import_servers(tools, tmp_path / "servers.json")


def test_aimport_servers_cancellation_leaves_no_tools(tools, make_server_entry, tmp_path):
    silent = {"command": sys.executable, "args": ["-S", "-c", "import sys; sys.stdin.read()"]}

    async def cancel_import():
        import_task = asyncio.create_task(aimport_servers(tools, {"quick": make_server_entry(), "silent": silent}))
        await asyncio.to_thread(wait_until, (tmp_path / "log").exists)
        await asyncio.sleep(0.2)
        import_task.cancel()

    asyncio.run(cancel_import())  # This also waits for the import's thread.
    assert list_tool_names(tools) == []


def build_late_config(make_server_entry, tmp_path):
    """Return a config whose "late" server fails to start until its working directory exists."""
    return {"mcpServers": {"late": make_server_entry(cwd=str(tmp_path / "late")), "early": make_server_entry()}}


def test_import_servers_failed_server_is_imported_after_retry(tools, make_server_entry, tmp_path):
    with import_servers(tools, build_late_config(make_server_entry, tmp_path), approval=["late_crash"]) as imported:
        assert [entry.name for entry in imported.skipped] == ["late"]
        early = tools["early_pid"]
        (tmp_path / "late").mkdir()
        wait_until(lambda: not imported.skipped)
        assert tools["late_crash"].needs_approval
        assert tools["early_pid"] is early
        process_id = int(tools.call("late_pid", {}))
    assert not is_running(process_id)


def test_import_servers_recovered_server_with_misspelled_approval_is_skipped(tools, make_server_entry, tmp_path):
    with import_servers(tools, build_late_config(make_server_entry, tmp_path), approval=["late_crsh"]) as imported:
        (tmp_path / "late").mkdir()
        wait_until(lambda: "Did you mean 'late_crash'?" in str(imported.skipped[0]))
        assert list_tool_names(tools) == [f"early_{tool}" for tool in TOOL_NAMES]


@pytest.fixture
def write_config(tmp_path):
    def write_file(relative_path, text):
        path = tmp_path / "project" / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return write_file


def read_server_environment(config, **options):
    tools = ToolRegistry()
    with import_servers(tools, config, **options) as imported:
        assert imported.skipped == []
        return json.loads(tools.call("s_env", {}))


def test_import_servers_vscode_file_resolves_variables_and_env_file(make_server_entry, write_config):
    project = write_config(".env", '# Keys\nexport KEY="from file"\n').parent
    arguments = ("${workspaceFolder}${/}a", "${workspaceFolderBasename}", "${userHome}", "~/b", "${input:a}${input:b}")
    entry = make_server_entry(*arguments, "http://x/*,}*/", envFile=".env", env={"DEBUG": None})
    inputs = [{"id": "a", "type": "promptString"}, {"id": "b", "default": "2"}]
    text = f'// Servers\n{{"inputs": {json.dumps(inputs)}, /* local */ "servers": {{"s": {json.dumps(entry)},}},}}'
    assert read_server_environment(write_config(".vscode/mcp.json", text), inputs={"a": "1"}) == {
        "key": "from file",
        "arguments": [f"{project}/a", "project", str(Path.home()), f"{Path.home()}/b", "12", "http://x/*,}*/"],
        "cwd": str(project.resolve()),
    }


@pytest.mark.parametrize(
    ("value", "expected"),
    [("$TOKEN", "t1"), ("Bearer $TOKEN", "Bearer t1"), ("pa$TOKEN", "pa$TOKEN"), ("$2b$not_set", "$2b$not_set")],
)
def test_import_servers_expands_unbraced_variable(make_server_entry, monkeypatch, value, expected):
    monkeypatch.setenv("TOKEN", "t1")
    assert read_server_environment({"s": make_server_entry(env={"KEY": value})})["key"] == expected


def test_import_servers_password_input_is_redacted_from_results(make_server_entry):
    settings = {
        "inputs": [{"id": "key", "password": True}],
        "servers": {"s": make_server_entry(env={"KEY": "${input:key}"})},
    }
    assert read_server_environment({"mcp": settings}, inputs={"key": "example-key"})["key"] == "[redacted]"


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"env": {"KEY": "${input:key}"}}, "inputs={'key'"),
        ({"env": {"KEY": "$TOOLWIRE_NOT_SET"}}, "TOOLWIRE_NOT_SET"),
        ({"cwd": "${config:python.path}"}, "${config:python.path}"),
        ({"envFile": "missing.env"}, "missing.env"),
        ({"sandboxEnabled": True}, "sandbox"),
        ({"excludedTools": ["crash"]}, "'excludedTools'"),
        ({"timeout": -1}, "timeout"),
    ],
)
def test_import_servers_unusable_setting_skips_server(tools, make_server_entry, fields, reason):
    with import_servers(tools, {"s": make_server_entry(**fields)}) as imported:
        assert list_tool_names(tools) == []
        assert reason in imported.skipped[0].reason


def test_import_servers_applies_every_exclusion_and_logs_unsupported_key(tools, make_server_entry, caplog):
    entry = make_server_entry(disabledTools=["crash"], excludeTools=["offer"], oauth={"enabled": True}, description="")
    config = {
        "mcpServers": {"s": entry, "excluded": make_server_entry(), "unlisted": make_server_entry()},
        "mcp": {"allowed": ["s", "excluded"], "excluded": ["excluded"]},
        "tools": {"exclude": ["s__env"]},
    }
    with import_servers(tools, config):
        assert list_tool_names(tools) == ["s_pid"]
    assert caplog.messages == ["The key 'oauth' of MCP server 's' is not supported, and has no effect"]


def test_import_servers_reads_each_timeout_in_its_unit(tools, make_server_entry):
    config = {
        "gemini": make_server_entry(timeout=2500),
        "cline": make_server_entry(timeout=300, autoApprove=[]),
        "seconds": make_server_entry(timeout=45),
        "default": make_server_entry(),
    }
    with import_servers(tools, config, timeout=7):
        assert [tools[f"{name}_pid"].timeout for name in config] == [2.5, 300, 45, 7]


def test_import_servers_name_never_moves_to_another_server(tools, make_server_entry):
    with import_servers(tools, {"db": make_server_entry(), "db_prod": make_server_entry()}) as imported:
        process_id = tools.call("db_prod_pid", {})
        tools.call("db_prod_offer", {"names": ["query"]})
        wait_until(lambda: "db_prod_query" in tools)
        tools.call("db_offer", {"names": ["prod_pid", "prod_query"]})
        wait_until(lambda: len(imported.skipped) == 2)
        assert tools.call("db_prod_pid", {}) == process_id
        tools.call("db_prod_offer", {"names": []})
        wait_until(lambda: "db_prod_query" not in tools)


def test_origin_depends_on_env_but_not_on_password_input(make_server_entry):
    def get_origin(database_url, key):
        entry = make_server_entry(env={"DATABASE_URL": database_url, "KEY": "${input:key}"})
        config = {"inputs": [{"id": "key", "password": True}], "servers": {"s": entry}}
        with import_servers(ToolRegistry(), config, inputs={"key": key}) as imported:
            return imported.tools[0].origin

    assert get_origin("staging", "first") == get_origin("staging", "second") != get_origin("production", "first")


@pytest.mark.parametrize("has_arguments", [False, True])
def test_command_is_split_unless_it_names_a_program(tools, tmp_path, has_arguments):
    command = shlex.join(build_scripted_command(tmp_path))
    if not has_arguments:
        program = tmp_path / "my server"
        program.write_text(f"#!/bin/sh\nexec {command}\n")
        program.chmod(0o755)
        command = str(program)
    with import_servers(tools, {"mcpServers": {"a": {"command": command}}}):
        assert "a_pid" in tools


def test_variable_default_may_contain_another_variable(tools, make_server_entry, monkeypatch):
    monkeypatch.setenv("TOOLWIRE_PYTHON", sys.executable)
    entry = make_server_entry() | {"command": "${TOOLWIRE_NOT_SET:-${TOOLWIRE_PYTHON}}"}
    with import_servers(tools, {"mcpServers": {"a": entry}}):
        assert "a_pid" in tools


@pytest.mark.parametrize("keys", [("mcp.servers",), ("settings", "mcp", "servers"), ("settings", "mcp.servers")])
def test_import_servers_finds_servers_in_vs_code_settings_and_workspace(tools, make_server_entry, keys):
    config = {"s": make_server_entry(includeTools=["pid"])}
    for key in reversed(keys):
        config = {key: config}
    with import_servers(tools, config):
        assert list_tool_names(tools) == ["s_pid"]
