"""The `call` command."""

import pytest

PAY = ("call", "app:tools", "pay", '{"to": "bo\\n\\u001b[1A"}', "--context", "app:user")
FORECAST = '{"city": "Oslo", "day": "2030-01-02"}'


def build_misbehave_command(how):
    return "call", "app:tools", "misbehave", f'{{"how": "{how}"}}'


@pytest.mark.parametrize("argument", [FORECAST, "@tools.json", "-"])
def test_call_prints_only_result_to_stdout(toolwire, write_target, argument):
    write_target(FORECAST.encode("utf-16"))
    completed = toolwire("call", "app:tools", "forecast", argument, stdin=FORECAST)
    assert completed == (0, '{\n  "city": "Oslo",\n  "day": "2030-01-02",\n  "hours": 12\n}\n', "loading\nworking\n")


def test_call_arguments_keep_decimal_precision(toolwire, working_directory, write_target):
    source = "import decimal, toolwire\ndef echo(n: decimal.Decimal): return str(n)\n"
    (working_directory / "exact.py").write_text(source + "tools = toolwire.ToolRegistry()\ntools.register(echo)")
    digits = "0.12345678901234567890123"
    arguments = f'{{"n": {digits}}}'
    for argument in (arguments, "@" + write_target(arguments.encode())):
        assert toolwire("call", "exact:tools", "echo", argument).out == digits + "\n"


def test_call_reports_repair_on_stderr(toolwire):
    completed = toolwire("call", "app:tools", "forecast", FORECAST.replace("}", ', "hours": "5"}'))
    assert (completed.json["hours"], "repaired: hours" in completed.err) == (5, True)


def test_call_prints_large_escaped_and_media_results(toolwire):
    assert len(toolwire(*build_misbehave_command("flood")).json) == 100_000
    assert toolwire(*build_misbehave_command(r"a\tb\nc\u001b[2J")).out == "a\tb\nc\\u001b[2J\n"
    assert "image/png, 4 bytes" in toolwire(*build_misbehave_command("draw")).err


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        (build_misbehave_command("refuse"), "Sold out."),
        (build_misbehave_command("crash"), r"misbehave failed: ValueError: broken\u001b[2J"),
        (("call", "app:tools", "forecast"), "Invalid arguments: city"),
    ],
)
def test_call_failure_exits_with_error_line(toolwire, command, expected_message):
    completed = toolwire(*command)
    assert (completed.status, completed.out, expected_message in completed.error_line) == (1, "", True)


@pytest.mark.parametrize(
    ("answer", "run_count"), [("y\n", 1), ("YES\r\n", 1), ("n\n", 0), ("\n", 0), ("yolo\n", 0), ("", 0)]
)
def test_call_approval_tool_prompts_before_running(toolwire, tools, count_payments, answer, run_count):
    completed = toolwire(*PAY, stdin=answer)
    assert 'This charges your card.\nArguments:\n  "to": "bo\\n\\u001b[1A"\n  "cents": 100\nRun it?' in completed.err
    assert (completed.status, completed.out, count_payments(), tools.pending()) == (
        1 - run_count,
        "ada paid 100\n" * run_count,
        run_count,
        [],
    )


def test_call_yes_option_skips_prompt(toolwire):
    assert toolwire(*PAY[:3], "--yes", *PAY[3:]).out == "ada paid 100\n"
