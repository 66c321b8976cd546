"""CPU time of a cold start, single calls and a stream, beside the peers. Each must first return the expected output.

Example: python -m benchmarks.calls small nested-floats --peer anthropic
"""

import argparse
import inspect
import json
import subprocess
import sys
from functools import partial
from typing import Literal

from pydantic import BaseModel, ValidationError
lazy import pydantic_ai
lazy from openai.lib.streaming.chat import ChatCompletionStreamState
lazy from openai.types.chat import ChatCompletionChunk
lazy from pydantic_ai._output import build_retried_tool_return

from benchmarks.peers import ASYNC_RUNNERS, COLD_START_PROGRAMS, RUNNERS, make_async, wrap_with_json
from benchmarks.timing import compare_times, format_duration, print_table, run_once
from toolwire import Stream, ToolRegistry, parse


def get_weather(city: str, days: int, unit: Literal["C", "F"] = "C") -> dict:
    """Get the forecast."""
    return {"city": city, "days": days, "unit": unit}


class Line(BaseModel):
    sku: str
    quantity: int
    price: float
    tags: list[str]


def get_total(lines: list[Line]) -> dict:
    """Add up an order."""
    return {"items": sum(line.quantity for line in lines)}


def write_file(path: str, content: str) -> dict:
    """Write a file."""
    return {"characters": len(content)}


def make_order(price_fraction):
    lines = [{"sku": f"SKU-{n:05}", "quantity": n, "price": n + price_fraction, "tags": ["a", "b"]} for n in range(200)]
    return {"lines": lines}


SMALL_ARGUMENTS = {"city": "Lisbon", "days": 3, "unit": "C"}
ORDER_TOTAL = {"items": sum(range(200))}
FILE = {"path": "app.py", "content": 'def f(x):\n    return "é" + x[0]\n' * 3000}


def make_call_block(name, arguments):
    return {"id": "call_1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def wrap_in_dispatch(run, block):
    """Return the minimal code that takes the runner `run` from a call block to a result block."""
    runners = {block["function"]["name"]: run}

    def dispatch_call():
        function = block["function"]
        content = runners[function["name"]](function["arguments"])
        return {"role": "tool", "tool_call_id": block["id"], "content": content}

    async def adispatch_call():
        function = block["function"]
        content = await runners[function["name"]](function["arguments"])
        return {"role": "tool", "tool_call_id": block["id"], "content": content}

    return adispatch_call if inspect.iscoroutinefunction(run) else dispatch_call


def wrap_in_loop(runners, response):
    """Return a hand-written loop from a whole response to the messages to append to the history."""

    def dispatch_all():
        message = response["choices"][0]["message"]
        messages = [message]
        for block in message["tool_calls"]:
            function = block["function"]
            content = runners[function["name"]](function["arguments"])
            messages.append({"role": "tool", "tool_call_id": block["id"], "content": content})
        return messages

    return dispatch_all


# Each of these returns the candidates by name, and a function that checks a candidate's output.


def prepare_single_call(function, arguments, expected, peers, *, is_async=False):
    tools = ToolRegistry()
    tools.register(make_async(function) if is_async else function)
    block = make_call_block(function.__name__, arguments)

    async def adispatch_call():
        return (await tools.adispatch("openai", block)).block

    candidates = {"toolwire": adispatch_call if is_async else lambda: tools.dispatch("openai", block).block}
    for name, create_runner in (ASYNC_RUNNERS if is_async else RUNNERS).items():
        if name in peers:
            candidates[name] = wrap_in_dispatch(create_runner(function), block)
    return candidates, lambda output: json.loads(output["content"]) == expected


def prepare_invalid_call(peers):
    """The baseline is the same for any `peers`: pydantic-ai, which also writes a message for the model."""
    tools = ToolRegistry()
    tools.register(get_weather)
    block = make_call_block("get_weather", {"city": "Lisbon", "days": "soon", "unit": "K"})
    validator = pydantic_ai.Tool(get_weather).function_schema.validator

    def reject_with_pydantic_ai(arguments):
        try:
            return validator.validate_json(arguments)
        except ValidationError as error:
            part = build_retried_tool_return(error, tool_name="get_weather", tool_call_id="call_1")
            return part.model_response_str()

    candidates = {
        "toolwire": lambda: tools.dispatch("openai", block).block,
        "pydantic-ai": wrap_in_dispatch(reject_with_pydantic_ai, block),
    }
    return candidates, lambda output: "soon" in output["content"] and "K" in output["content"]


def prepare_messages(peers):
    """The baselines are the same for any `peers`: a loop with no validation, and one with anthropic's tool helper."""
    tools = ToolRegistry()
    tools.register(get_weather)
    message = {"role": "assistant", "content": None, "tool_calls": [make_call_block("get_weather", SMALL_ARGUMENTS)]}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
    response = {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}
    candidates = {
        "toolwire": lambda: tools.dispatch_all("openai", response).messages,
        "a hand-written loop": wrap_in_loop(
            {"get_weather": wrap_with_json(lambda arguments: get_weather(**arguments))}, response
        ),
        "a loop around anthropic": wrap_in_loop({"get_weather": RUNNERS["anthropic"](get_weather)}, response),
    }

    def is_expected(messages):
        assistant, result = messages
        return assistant["tool_calls"] == message["tool_calls"] and json.loads(result["content"]) == SMALL_ARGUMENTS

    return candidates, is_expected


def prepare_cold_start(peers):
    preamble = f"""
A = {SMALL_ARGUMENTS}
def f(city: str, days: int, unit: str = "C") -> dict:
    "Get the forecast."
    return dict(city=city, days=days, unit=unit)
"""
    toolwire_program = f"""
from toolwire import ToolRegistry
tools = ToolRegistry()
tools.register(f)
tools.to_openai()
out = tools.dispatch("openai", {make_call_block("f", SMALL_ARGUMENTS)}).value
"""
    programs = {"toolwire": toolwire_program} | {name: COLD_START_PROGRAMS[name] for name in peers}
    candidates = {
        name: partial(subprocess.run, [sys.executable, "-Ic", f"{preamble}{program}assert out == A"])
        for name, program in programs.items()
    }
    return candidates, lambda process: process.returncode == 0


def prepare_stream(peers):
    """The baseline is the same for any `peers`: the openai SDK's stream accumulator."""
    text = json.dumps({"content": "x" * 50_000})

    def make_chunk(delta, finish_reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return ChatCompletionChunk(id="1", created=0, model="m", object="chat.completion.chunk", choices=[choice])

    first_delta = {"index": 0, "id": "call_1", "type": "function", "function": {"name": "write", "arguments": ""}}
    chunks = [make_chunk({"role": "assistant", "tool_calls": [first_delta]})]
    for start in range(0, len(text), 16):
        chunks.append(make_chunk({"tool_calls": [{"index": 0, "function": {"arguments": text[start : start + 16]}}]}))
    chunks.append(make_chunk({}, "tool_calls"))

    def parse_with_toolwire():
        stream = Stream("openai")
        for event in chunks:
            stream.feed(event)
        return parse("openai", stream)[0].raw_arguments

    def parse_with_openai():
        state = ChatCompletionStreamState()
        for event in chunks:
            state.handle_chunk(event)
        return state.get_final_completion().choices[0].message.tool_calls[0].function.arguments

    return {"toolwire": parse_with_toolwire, "openai": parse_with_openai}, lambda arguments: arguments == text


BENCHMARKS = {
    "cold-start": ("Cold start", prepare_cold_start),
    "small": ("A small call", partial(prepare_single_call, get_weather, SMALL_ARGUMENTS, SMALL_ARGUMENTS)),
    "small-async": (
        "A small call, async",
        partial(prepare_single_call, get_weather, SMALL_ARGUMENTS, SMALL_ARGUMENTS, is_async=True),
    ),
    "invalid": ("An invalid call, with two errors", prepare_invalid_call),
    "messages": ("`dispatch_all(...).messages`", prepare_messages),
    "nested": ("A call with 200 nested models", partial(prepare_single_call, get_total, make_order(0.5), ORDER_TOTAL)),
    "nested-floats": (
        "200 nested models, with floats such as `3.0`",
        partial(prepare_single_call, get_total, make_order(0.0), ORDER_TOTAL),
    ),
    "text": (
        "A call with 100 KB of text",
        partial(prepare_single_call, write_file, FILE, {"characters": len(FILE["content"])}),
    ),
    "stream": ("A 50 KB call, streamed", prepare_stream),
}


def is_supported(function, is_expected):
    try:
        return is_expected(run_once(function))
    except Exception:
        return False


def measure_row(benchmark_name, peers):
    title, prepare = BENCHMARKS[benchmark_name]
    candidates, is_expected = prepare(peers)
    assert is_expected(run_once(candidates["toolwire"]))
    supported = {name: function for name, function in candidates.items() if is_supported(function, is_expected)}
    times = compare_times(supported, round_count=11 if prepare is prepare_cold_start else 25)
    toolwire_time = times.pop("toolwire")
    if not times:
        return title, format_duration(toolwire_time), "none of the selected peers", "", ""
    fastest, *slower = sorted(times, key=times.get)
    others = [f"{name} {format_duration(times[name])}" for name in slower]
    others += [f"{name} fails" for name in candidates if name not in supported]
    return (
        title,
        format_duration(toolwire_time),
        f"{format_duration(times[fastest])} ({fastest})",
        f"{times[fastest] / toolwire_time:.2f}x",
        ", ".join(others),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", choices=BENCHMARKS, help="the rows to measure (default: all)")
    parser.add_argument("--peer", action="append", choices=RUNNERS, help="a peer to compare with (default: all)")
    options = parser.parse_args()
    rows = (measure_row(name, options.peer or RUNNERS) for name in options.rows or BENCHMARKS)
    print_table(["CPU time", "toolwire", "Fastest peer", "Speed-up", "Other peers"], rows)


if __name__ == "__main__":
    main()
