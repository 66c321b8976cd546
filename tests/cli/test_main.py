"""Error handling in `main`: each failure prints one line and no traceback."""

import json
import os
import shlex
import socket
import subprocess
import sys

import pytest

COMMAND = [sys.executable, "-m", "toolwire"]


def run_process(*arguments, command=COMMAND, **env):
    return subprocess.run([*command, *arguments], capture_output=True, timeout=60, env=os.environ | env, input=b"")


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("lsit", "invalid choice"),
        ("call app:tools pay --ye", "unrecognized arguments: --ye"),
        ("export app:tools", "required: --to"),
        ("export app:tools --to opnai", "The providers are openai"),
        ("export app:tools --to openai --dialect []", "must be a JSON object"),
        ("check app:tools --to opnai", "Unknown provider"),
        ("list nowhere:tools", "no module or file 'nowhere'"),
        ("list nowhere.py", "no file nowhere.py"),
        ("list nowhere.json", "Can't read nowhere.json"),
        ("list .", "no module or file '.'"),
        ("list :tools", "no module or file ''"),
        ("list app:tool", "Its registries: tools"),
        ("list app:user", "is a str, not a ToolRegistry"),
        ("list app:tools --only x", "No tool matches"),
        ("call app:tools forcast", "Did you mean 'forecast'"),
        ("call app:tools forecast {city:Oslo}", "line 1, column 2"),
        ("call app:tools locate", "front end"),
        ("call app:tools pay", "--context"),
        ("call app:tools pay --context app", "module:attribute"),
        ("call tools.json f", "only describes tools"),
        ("pending app:tools", "in memory"),
        ("approve app:tools 1", "in memory"),
    ],
)
def test_main_usage_error_prints_one_line(toolwire, write_target, command, expected_message):
    write_target([{"name": "f"}])
    completed = toolwire(*shlex.split(command))
    assert (completed.status, completed.out) == (2, "")
    assert expected_message in completed.error_line


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("\nraise ValueError('two\\nlines')", "at broken.py:2: ValueError: two lines"),
        ("import absent", "No module named 'absent'"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
    ],
)
def test_main_import_failure_reports_location(toolwire, working_directory, source, expected_message):
    (working_directory / "broken.py").write_text(source)
    assert expected_message in toolwire("list", "broken:tools").error_line
    assert "Traceback" in toolwire("list", "broken:tools", "--traceback").err


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (b"", "line 1, column 1 (the end)"),
        (b'[\n{"name": "f"} // note\n]', "line 2, column 15 ('// note"),
        ('[{"name": "é"}]'.encode("cp1252"), "Save it as UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        ({"model": "m"}, "expected a list of tools"),
    ],
    ids=range(5),
)
def test_main_invalid_file_reports_reason(toolwire, write_target, data, expected_message):
    assert expected_message in toolwire("list", write_target(data)).error_line


def test_main_keyboard_interrupt_exits_130(toolwire):
    assert toolwire("call", "app:tools", "misbehave", '{"how": "interrupt"}') == (130, "", "loading\n")


def test_main_tool_crash_prints_traceback_only_with_option():
    crash = ("call", "app:tools", "misbehave", '{"how": "crash"}')
    assert len(run_process(*crash).stderr.splitlines()) == 2
    traced = run_process(*crash, "--traceback").stderr
    assert (b"in misbehave" in traced, b"\x1b" in traced) == (True, False)


@pytest.mark.parametrize(
    ("returned", "expected_message"),
    [("ctx.value", b"Pass --context module:attribute."), ("object()", b"object has no JSON form")],
)
def test_main_logged_failure_is_printed_once(working_directory, returned, expected_message):
    source = f"from toolwire import Context, tool\n@tool\ndef work(ctx: Context[str]): return {returned}"
    (working_directory / "lone.py").write_text(source)
    (line,) = run_process("call", "lone", "work").stderr.splitlines()
    assert line.endswith(expected_message)


def test_main_broken_pipe_exits_141():
    flood = [*COMMAND, "call", "app:tools", "misbehave", '{"how": "flood"}']
    with subprocess.Popen(flood, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait(60)) == (b"loading\n", 141)


def test_main_non_utf8_stdout_escapes_output():
    assert rb"caf\xe9" in run_process("list", "app:tools", PYTHONIOENCODING="ascii").stdout
    exported = run_process("export", "app:tools", "--to", "mcp", PYTHONIOENCODING="cp1252").stdout
    assert json.loads(exported)[0]["description"].endswith("café.")


def test_serve_port_in_use_exits_2():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        completed = run_process("serve", "app:tools", "--only", "forecast", "--port", str(taken.getsockname()[1]))
    assert (completed.returncode, completed.stderr.splitlines()[1][:22]) == (2, b"toolwire: Can't listen")


def test_main_without_extras_runs_all_but_serve():
    hidden = "import sys; sys.modules.update(dict.fromkeys(['mcp', 'mcp_types', 'anyio', 'starlette', 'sqlalchemy']))"
    base = [sys.executable, "-c", f"{hidden}; import toolwire.__main__"]
    assert run_process("check", "app:tools", command=base).returncode == 0
    assert b'pip install ".[mcp]"' in run_process("serve", "app:tools", command=base).stderr
    demo = run_process("demo", command=base).stdout.decode()
    assert all(f"Sunny in {city}" in " ".join(demo.split()) for city in ("Lisbon", "Oslo", "Kyoto"))
    assert "Invalid arguments: day" in demo


def test_context_cleanup_output_goes_to_stderr(toolwire, working_directory):
    (working_directory / "noisy.py").write_text(
        "from toolwire import ToolRegistry\n"
        "tools = ToolRegistry()\n"
        "tools.register(lambda: 'result', name='run')\n"
        "def open_context():\n"
        "    yield 1\n"
        "    print('closed')\n"
    )
    assert toolwire("call", "noisy:tools", "run", "--context", "noisy:open_context") == (0, "result\n", "closed\n")
