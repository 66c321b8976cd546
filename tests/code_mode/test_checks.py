import pytest

from tests.code_mode.helpers import run_code
from toolwire import Tool


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("x = = 1", "SyntaxError"),
        ("await send(from='a')", '**{"from": value}'),
        ("import requests", "requests cannot be imported. The modules are: asyncio "),
        ("from os import environ", "os cannot be imported"),
        ("from . import x", "cannot be imported"),
        ("from json import *", "Import each name"),
        ("from collections import OrderedDict", "collections.OrderedDict is not available"),
        ("await asyncio.wait_for(send(to='b'), 1)", "asyncio.wait_for is not available"),
        ("json.dumps(1)", "Write `import json`"),
        ("open('data.txt')", "open is not available"),
        ("eval('1')", "eval is not available"),
        ("await sendd(to='b')", "Did you mean send?"),
        ("await xyzzy()", "The tools are: pay, send."),
        ("await run_code(code='1')", "no tool or variable named run_code"),
        ("await send(address='b')", "send has no parameter address. Write send(to=..., subject=...)"),
        ("await send(subject='b')", "send requires to"),
        ("await send('b')", "only keyword arguments"),
        ("send(to='b')", "Write `await send(...)`"),
        ("row = send(to='b')", "not awaited"),
        ("row = send(to='b'); print(row)", "not awaited"),
        ("await send(to='b')[0]", "not awaited"),
        ("await send(to=send(to='b'))", "not awaited"),
        ("for row in send(to='b'): pass", "not awaited"),
        ("rows = [send(to=to) for to in 'bc']; len(rows)", "not awaited"),
        ("[send(to=to) for to in 'bc']", "not awaited"),
        ("any(send(to=to) for to in 'bc')", "not awaited"),
        ("asyncio.gather(send(to='b'))", "Write `await asyncio.gather(...)`"),
        ("sum(await send(to=to) for to in 'bc')", "Use a list comprehension"),
        ("def f(): return await send(to='b')", "`async def`"),
        ("break", "outside loop"),
    ],
)
def test_invalid_program_reports_line_before_any_call(tools, sent, line, expected):
    result = run_code(tools, f"await send(\n    to='a'\n)\n{line}")

    assert result.status == "error"
    assert result.text.startswith("Line 4: ")
    assert expected in result.text
    assert sent == []


def test_check_reports_each_problem_in_line_order(tools):
    text = run_code(tools, "async def main():\n    await send(too='a', to='b')\nmain()").text

    assert [line.partition(":")[0] for line in text.splitlines()] == ["Line 2", "Line 3", "Nothing ran."]


@pytest.mark.parametrize("code", ["1+" * 400 + "1", "(" * 5000, "-" * 100_000 + "1", "#" * 300_000, "a\0b"], ids=len)
def test_check_rejects_oversized_or_malformed_code(tools, code):
    assert run_code(tools, code).text.endswith("Nothing ran.")


def test_check_accepts_any_argument_of_an_open_schema(tools):
    schema = {"type": "object", "properties": {"from": {"type": "string"}}, "additionalProperties": True}
    tools.register(Tool(name="echo", input_schema=schema, execute=lambda arguments: arguments))

    assert run_code(tools, "await echo(other=1, **{'from': 'a'})").value == {"other": 1, "from": "a"}
