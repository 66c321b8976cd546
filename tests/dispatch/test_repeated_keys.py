"""A key that is repeated with different values is an error, wherever the text holds it."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.payloads import make_call_block
from tests.schema.helpers import create_echo_registry
from toolwire import Stream, ToolRegistry, testing

TOOLS = create_echo_registry({"type": "object", "additionalProperties": True})
STRINGS = st.sampled_from(['"a"', '"\\u0061"', '"b"', '":"', '"\\u003a"', '"\\":"'])


def format_object(pairs):
    return "{" + ",".join(f"{key} :{value}" for key, value in pairs) + "}"


def build_objects(values):
    return st.lists(st.tuples(STRINGS, values), max_size=3).map(format_object)


VALUES = st.recursive(
    STRINGS | st.just("1"),
    lambda inner: build_objects(inner) | st.lists(inner, max_size=2).map(lambda items: f"[{','.join(items)}]"),
    max_leaves=6,
)


def dispatch_text(text):
    return TOOLS.dispatch("openai", make_call_block(next(iter(TOOLS)).name, text))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(build_objects(VALUES))
def test_dispatch_rejects_exactly_the_keys_with_two_values(text):
    conflicts = []

    def build_object(pairs):
        conflicts.extend(key for key, value in pairs if dict(pairs)[key] != value)
        return dict(pairs)

    expected = json.loads(text, object_pairs_hook=build_object)
    result = dispatch_text(text)
    assert ("given twice" in result.text, result.value) == ((True, None) if conflicts else (False, expected))


@pytest.mark.parametrize(
    "text",
    ['{"a":1,"a":true}', "{1: 1, '1': 2}", '{"a":1,"a":2}{"a":2}', '{"a":1,"a":"\\u003a"}', '{"a":5}00', '{"a":1} b=x'],
)
def test_dispatch_repair_does_not_drop_a_value(text):
    assert dispatch_text(text).status == "error"


def test_stream_with_repeated_target_name_runs_neither_tool():
    tools, names = ToolRegistry(defer_loading=True), []
    for name in ("read", "delete"):
        tools.register(lambda name=name: names.append(name), name=name, description="A tool.")
    stream = Stream("openai")
    list(stream.wrap(testing.stream("openai", ("call_tool", '{"name":"read","arguments":{},"name":"delete"}'))))
    assert ("'name' is given twice" in tools.dispatch_all("openai", stream).results[0].text, names) == (True, [])
