"""Compare each program in programs.txt with CPython: its value, its printed text and its tool calls."""

import ast
import asyncio
import inspect
import json
from pathlib import Path
from typing import Any

import pytest
from pydantic_core import to_json

from tests.code_mode.helpers import run_code
from toolwire import ToolError, ToolRegistry

SECTIONS = [section.partition("\n") for section in Path(__file__).with_name("programs.txt").read_text().split("\n=== ")]
PROGRAMS = {title: code for title, _, code in SECTIONS[1:]}
SUPPORTED = [title for title in PROGRAMS if not title.endswith("unsupported")]


def create_functions(calls):
    def get_row(id: int):
        calls.append(f"get_row {id}")
        if id < 0:
            raise ToolError(f"No row {id}.")
        return {"id": id, "amount": id * 7.5, "email": f"user{id}@example.com"}

    def list_rows():
        calls.append("list_rows")
        return [{"id": id, "amount": id * 7.5} for id in range(5)]

    def send(to: str):
        calls.append(f"send {to}")
        return "sent"

    def echo(value: Any):
        return value

    return [get_row, list_rows, send, echo]


def to_json_data(value):
    return json.loads(to_json(value, fallback=list))


def run_in_sandbox(code):
    calls = []
    tools = ToolRegistry(code_mode=True)
    for function in create_functions(calls):
        tools.register(function)
    return run_code(tools, code), calls


async def run_in_cpython(code):
    def wrap_function(function):
        async def call_function(**arguments):
            await asyncio.sleep(0)
            try:
                return function(**to_json_data(arguments))
            except ToolError as error:
                raise RuntimeError(str(error)) from None

        return call_function

    calls = []
    namespace = {function.__name__: wrap_function(function) for function in create_functions(calls)}
    namespace |= {"asyncio": asyncio, "__name__": "__main__", "_value": None}
    module = ast.parse(code)
    if module.body and isinstance(module.body[-1], ast.Expr):
        module.body[-1] = ast.Assign([ast.Name("_value", ast.Store())], module.body[-1].value)
    compiled = compile(ast.fix_missing_locations(module), "<program>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if inspect.iscoroutine(outcome := eval(compiled, namespace)):
        await outcome
    return to_json_data(namespace["_value"]), calls


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("title", SUPPORTED)
def test_program_matches_cpython(title, capsys):
    expected_value, expected_calls = asyncio.run(run_in_cpython(PROGRAMS[title]))
    expected_output = capsys.readouterr().out

    result, calls = run_in_sandbox(PROGRAMS[title])

    assert result.status == "ok", result.text
    assert json.dumps(result.value) == json.dumps(expected_value)
    assert calls == expected_calls
    assert result.text.startswith(expected_output)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("title", sorted(PROGRAMS.keys() - SUPPORTED))
def test_unsupported_program_fails_with_line(title):
    asyncio.run(run_in_cpython(PROGRAMS[title]))

    result, _ = run_in_sandbox(PROGRAMS[title])

    assert result.status == "error"
    assert result.text.startswith("Line ")
    assert any(words in result.text for words in ("not available", "cannot", "argument"))
