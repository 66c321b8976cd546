import pytest

import toolwire
from tests.providers.helpers import dispatch_stream
from tests.providers.traffic import (
    consume_stream,
    find_values,
)


def make_vertex_events(*updates, closed=True):
    functions = [{"name": "note", "willContinue": True}]
    functions += [{"partialArgs": [{"jsonPath": path, **value}], "willContinue": True} for path, value in updates]
    events = [
        {"candidates": [{"content": {"parts": [{"functionCall": function}]}}]} for function in functions + [{}] * closed
    ]
    return [*events, {"candidates": [{"finishReason": "STOP"}]}]


def test_vertex_path_updates_are_converted_to_arguments():
    events = make_vertex_events(
        ("$.a.b[0]", {"numberValue": 1.0}),
        ("$.a.b[1].c", {"stringValue": 'x"'}),
        ("$.a.b[1].c", {"stringValue": "y"}),
        ("$.a['d.e']", {"boolValue": False}),
        ("$.f", {"nullValue": None}),
    )
    [call] = toolwire.parse("gemini", consume_stream("gemini", events)[0])
    assert call.raw_arguments == '{"a":{"b":[1,{"c":"x\\"y"}],"d.e":false},"f":null}'


@pytest.mark.parametrize(
    "paths", [["$.a[999999999]"], ["$" + ".a" * 10_000], ["a"], ["$.a", "$.a.b"], ["$.a", "$.b", "$.a"]]
)
def test_vertex_invalid_paths_return_error(paths):
    turn, ran = dispatch_stream("gemini", make_vertex_events(*[(path, {"numberValue": 1}) for path in paths]))
    assert (ran, turn.results[0].status) == ([], "error")


def test_vertex_unclosed_call_does_not_run():
    turn, ran = dispatch_stream("gemini", make_vertex_events(closed=False))
    assert (ran, find_values(turn.messages, "functionCall")) == ([], [{"name": "note", "args": {}}])
