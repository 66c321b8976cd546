"""Result encoding, exceptions, timeouts and nested calls."""

import asyncio
import json
import logging
import threading
from collections import deque
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import StrEnum
from types import MappingProxyType

import attrs
import msgspec
import pytest
from pydantic import BaseModel

from tests.payloads import make_call_block, make_response
from toolwire import (
    Context,
    File,
    Image,
    InvalidArguments,
    Limits,
    ToolError,
    ToolRegistry,
    ToolTimeout,
)

PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)


def dispatch_outcome(outcome, **settings):
    def return_or_raise():
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    tools = ToolRegistry(**settings)
    tools.register(return_or_raise, name="f")
    return tools.dispatch("openai", make_call_block("f", {}))


class Model(BaseModel):
    on: date


@dataclass
class Data:
    n: int


@attrs.define
class Attrs:
    data: Data


class Struct(msgspec.Struct):
    model: Model


class Word(StrEnum):
    YES = "yes"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ('plain "text" é', 'plain "text" é'),
        (Word.YES, "yes"),
        ("", '""'),
        (" \n", '" \\n"'),
        ("name\udcff", "name?"),
        (None, "null"),
        ([], "[]"),
        ({"on": date(2030, 1, 2)}, '{"on":"2030-01-02"}'),
        ({"v": float("nan")}, '{"v":null}'),
        ({1: Decimal("0.10")}, '{"1":"0.10"}'),
        (Attrs(Data(1)), '{"data":{"n":1}}'),
        (Struct(Model(on="2030-01-02")), '{"model":{"on":"2030-01-02"}}'),
        ([deque([1]), range(1), {"a": 1}.keys(), MappingProxyType({})], '[[1],[0],["a"],{}]'),
    ],
)
def test_result_string_is_sent_verbatim_and_other_values_as_json(value, text):
    result = dispatch_outcome(value)
    assert (result.status, result.text, result.block["content"]) == ("ok", text, text)
    assert result.value is value


def test_result_not_json_serializable_returns_error_and_keeps_value():
    value = object()
    result = dispatch_outcome(value)
    assert (result.status, result.text) == ("error", "The tool ran, but its result could not be encoded as JSON.")
    assert result.value is value


@pytest.mark.parametrize("value", ["x" * 2_000_000, ["x" * 2_000_000]], ids=["text", "json"])
def test_result_above_max_result_size_is_truncated_and_keeps_value(value):
    result = dispatch_outcome(value)
    assert 0 <= Limits().max_result_size - len(result.text) < 10
    assert "truncated" in result.text
    assert result.value is value
    assert len(dispatch_outcome(value, limits=Limits(max_result_size=3_000_000)).text) >= 2_000_000


def test_result_nested_images_are_extracted_as_media():
    result = dispatch_outcome({"caption": "A chart", "pages": [Image(PNG, name="a.png")]})
    assert json.loads(result.text) == {"caption": "A chart", "pages": ["[image 1: a.png]"]}
    assert result.media == (Image(PNG, "image/png", "a.png"),)
    assert dispatch_outcome(Image(PNG)).text == "[image 1]"


def test_unexpected_exception_is_logged_and_hidden_from_model(caplog):
    error = RuntimeError("password=example")
    with caplog.at_level(logging.ERROR, "toolwire"):
        result = dispatch_outcome(error)
    assert (result.status, result.error) == ("error", error)
    assert "password" not in json.dumps(result.block)
    assert caplog.records[0].exc_info[1] is error


def test_invalid_arguments_raised_inside_tool_is_hidden_from_model():
    assert "secret" not in dispatch_outcome(InvalidArguments("secret")).text


def test_tool_error_message_is_sent_to_model():
    assert dispatch_outcome(ToolError("No such city.")).text == "No such city."
    assert dispatch_outcome(ToolError()).text == "The tool failed."


def test_result_inlined_file_respects_max_result_size():
    result = dispatch_outcome(File(b"x" * 5000, "text/plain"), limits=Limits(max_result_size=500))
    assert 400 < len(result.block["content"]) < 600


def test_timeout_sync_tool_is_unknown_and_context_is_cancelled(tools, run_turn):
    release, contexts = threading.Event(), []

    @tools.tool(timeout=0.05)
    def slow(ctx: Context):
        contexts.append(ctx)
        release.wait(30)

    (result,) = run_turn(tools, ("slow", {})).results
    assert (result.status, contexts[0].cancelled) == ("unknown", True)
    assert "may or may not" in result.text
    with pytest.raises(ToolTimeout):
        tools.call("slow", {})
    release.set()


def test_timeout_async_tool_is_unknown_and_task_is_cancelled(tools, run_turn):
    cleanups = []

    @tools.tool(timeout=0.05)
    async def slow():
        try:
            await asyncio.sleep(30)
        finally:
            cleanups.append(True)

    assert (run_turn(tools, ("slow", {})).results[0].status, cleanups) == ("unknown", [True])


@pytest.mark.parametrize("timeout", [None, 30])
@pytest.mark.parametrize("error", [ValueError(), TimeoutError(), StopIteration(), asyncio.CancelledError()], ids=repr)
def test_dispatch_all_tool_error_does_not_cancel_other_calls(tools, run_turn, error, timeout):
    def raise_error():
        raise error

    async def raise_error_async():
        raise error

    tools.register(raise_error, name="fails", timeout=timeout)
    tools.register(raise_error_async, name="fails_async", timeout=timeout)
    tools.register(lambda: 1, name="works")
    turn = run_turn(tools, ("fails", {}), ("fails_async", {}), ("works", {}))
    assert [result.status for result in turn.results] == ["error", "error", "ok"]


@pytest.mark.parametrize("timeout", [None, 20])
def test_call_nested_in_async_tools_does_not_deadlock(run_turn, timeout):
    tools = ToolRegistry(timeout=timeout)

    @tools.tool
    async def descend(depth: int) -> int:
        if depth == 0:
            return 0
        return 1 + tools.call("descend", {"depth": depth - 1})

    assert run_turn(tools, ("descend", {"depth": 6})).results[0].value == 6


@pytest.mark.anyio
async def test_acall_hundreds_of_nested_sync_tools_do_not_exhaust_threads(tools):
    barrier = threading.Barrier(300, timeout=30)
    tools.register(lambda: "found", name="look_up")

    @tools.tool
    def sub_agent() -> str:
        barrier.wait()
        return asyncio.run(tools.acall("look_up", {}))

    assert await asyncio.gather(*[tools.acall("sub_agent", {}) for _ in range(300)]) == ["found"] * 300


def test_timeout_applies_when_async_tool_blocks_event_loop(tools):
    release = threading.Event()

    @tools.tool(timeout=0.05)
    async def blocks() -> None:
        release.wait(30)

    turn = tools.dispatch_all("openai", make_response(("blocks", {})))
    release.set()
    assert turn.results[0].status == "unknown"


def test_timeout_of_tool_overrides_registry_timeout(run_turn):
    tools = ToolRegistry(timeout=0.01)

    @tools.tool(timeout=30)
    async def patient() -> str:
        await asyncio.sleep(0.05)
        return "done"

    (result,) = run_turn(tools, ("patient", {})).results
    assert (result.value, result.duration > 0) == ("done", True)
