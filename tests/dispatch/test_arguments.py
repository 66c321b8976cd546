"""Parsing, repair and size limits of call arguments."""

import json
import subprocess
import sys
from datetime import UTC, datetime, time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.dispatch.sample_tools import TOOLS, make_registry
from tests.payloads import make_call_block, make_response
from toolwire import ToolRegistry

parametrize_tool_name = pytest.mark.parametrize("name", ["typed", "raw"])


@parametrize_tool_name
@pytest.mark.parametrize(
    "text",
    [
        json.dumps('{"a":1}'),
        '```json\n{"a":1}\n```',
        ' ```\n{"a":1}``` ',
        '{"a":1} ok',
        "{'a': 1}",
        "```python\n{'a': 1,}\n```",
        "{a: 1} done",
        '{}{"a":1}',
        '{"a":1}\n{"a": 1}null',
        '{"a":1}<|call|>',
        json.dumps('```json\n{"a":"1"}\n```'),
    ],
)
def test_parse_arguments_unambiguous_wrapper_is_removed_and_recorded(name, text):
    result = TOOLS.dispatch("openai", make_call_block(name, text))
    assert (result.value, result.arguments) == (1, {"a": 1})
    assert result.repairs
    assert make_registry(repair=False).dispatch("openai", make_call_block(name, text)).status == "error"


@parametrize_tool_name
@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('{"a":1}{"a":2}', "not valid JSON"),
        ('{"a":1}, "path": "x"', "not valid JSON"),
        ('{"a":1,"path":"tmp/ca', "not valid JSON"),
        ('```json\n{"a":1}\n```\n```json\n{"a":2}\n```', "not valid JSON"),
        ("{'a': 1, 'path': 'tmp/{ca}", "not valid JSON"),
        ('{"path": "if x {\n}', "not valid JSON"),
        ("{'path': 'a' 'b'}", "not valid JSON"),
        ("{'path': 'it's'}", "not valid JSON"),
        (r'{"path": "C:\Users\new"}', "not valid JSON"),
        ("nullnull", "not valid JSON"),
        ("{,}", "not valid JSON"),
        ('{}{"a":1', "not valid JSON"),
        ('{"a":1}{"a":true}', "not valid JSON"),
        ('{"path":"\\ud800"}', "not valid JSON"),
        ('{"path":"\ud800"}', "not valid JSON"),
        ("[1]", "got an array"),
        ("null", "got null"),
        ("", "no arguments"),
        ('{"pth": "x"}', "path"),
    ],
)
def test_parse_arguments_malformed_text_returns_error_without_running_on_defaults(name, text, expected_message):
    result = TOOLS.dispatch("openai", make_call_block(name, text))
    assert result.status == "error"
    assert expected_message in result.text


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        (time, "10:30", time(10, 30)),
        (datetime, "2030-01-02 10:30", datetime(2030, 1, 2, 10, 30)),
        (datetime | None, "2030-01-02T10:30Z", datetime(2030, 1, 2, 10, 30, tzinfo=UTC)),
        (time, "10:30 pm", None),
        (datetime, "10:30", None),
    ],
)
def test_parse_arguments_time_without_seconds_is_coerced(annotation, text, expected):
    tools = ToolRegistry()

    @tools.tool
    def f(at: annotation):
        return at

    result = tools.dispatch("openai", make_call_block("f", {"at": text}))
    assert (result.value, bool(result.repairs)) == (expected, expected is not None)


@pytest.mark.parametrize("text", ["", "null"])
def test_parse_arguments_empty_text_is_accepted_for_tool_without_parameters(text):
    assert TOOLS.dispatch("openai", make_call_block("ping", text)).text == "pong"


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text() | st.text("'\"\\\n/,}(x"),
    lambda members: st.lists(members, max_size=3) | st.dictionaries(st.text(), members, max_size=3),
    max_leaves=6,
)


def dispatch_echo(text):
    tools = ToolRegistry()
    tools.tool(
        name="echo", input_schema={"type": "object", "properties": {"x": {}}}, execute=lambda arguments: arguments["x"]
    )
    return tools.dispatch("openai", make_call_block("echo", text))


@given(JSON_VALUES, st.data())
def test_parse_arguments_python_literal_round_trips_unless_truncated(value, data):
    text = repr({"x": value})
    assert repr(dispatch_echo(text).value) == repr(value)
    assert dispatch_echo(text[: data.draw(st.integers(1, len(text) - 1))]).status == "error"


def test_parse_arguments_raw_control_characters_are_preserved():
    result = dispatch_echo('{\n  "x": "if a:\r\n\tb = {\'c\': True,}\\n"\n}')
    assert (result.value, len(result.repairs)) == ("if a:\r\n\tb = {'c': True,}\n", 1)


JSON_FRAGMENTS = [
    '{"a":',
    '"path":',
    "1",
    '"x"',
    "}",
    "{",
    "[",
    "]",
    ",",
    "```",
    '"',
    "\\",
    "null",
    "NaN",
    "1e999",
    "\ud800",
]


@parametrize_tool_name
@given(st.text() | st.lists(st.sampled_from(JSON_FRAGMENTS)).map("".join))
def test_parse_arguments_arbitrary_text_produces_exactly_one_result(name, text):
    turn = TOOLS.dispatch_all("openai", make_response((name, text)))
    (result,) = turn.results
    assert type(result.value) is int if result.status == "ok" else result.text.startswith("Invalid arguments")
    assert isinstance(json.loads(turn.messages[0]["tool_calls"][0]["function"]["arguments"]), dict)


@pytest.mark.skipif(sys.platform != "linux", reason="requires Linux resource limits")
def test_parse_arguments_oversized_input_is_rejected_within_memory_and_cpu_limits():
    code = """
import resource, toolwire
from tests.payloads import make_response
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
tools = toolwire.ToolRegistry()
tools.register(lambda x=None: "ran", name="f")
deep = []
for _ in range(100_000):
    deep = [deep]
for provider, calls in [
    ("openai", [("f", '{"x":[' + "[]," * 30_000_000 + "1]}")]),
    ("anthropic", [("f", {"x": "y" * 50_000_000})]),
    ("openai", [("f", '{"x":' + "[" * 100 + "]" * 100 + "}")]),
    ("openai", [("f", '{"x":' + "[" * 1_000_000)]),
    ("anthropic", [("f", {"x": deep})]),
    ("openai", [("f", "{}")] * 50_000),
]:
    turn = tools.dispatch_all(provider, make_response(*calls, provider=provider))
    assert len(repr(turn.messages[0])) < 10_000_000
    print(turn.results[-1].text)
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, timeout=120)
    output_lines = process.stdout.splitlines()
    expected = ["8388608"] * 2 + ["nested"] * 3 + ["at most 128"]
    assert [part in line for part, line in zip(expected, output_lines, strict=True)] == [True] * 6, output_lines
