"""Parsing of complete responses: which calls run, and with which arguments."""

import json

import pytest

import toolwire
from tests.providers.helpers import (
    FIRST_CALL,
    ID_KEYS,
    PARTIAL_RESPONSES,
    SECOND_CALL,
    dispatch_response,
    parametrize_provider,
)
from tests.providers.traffic import (
    SDK_OBJECT_PROVIDERS,
    TEXT_ARGUMENT_PROVIDERS,
    find_values,
    make_provider_response,
    make_registry,
    summarize_turn,
    to_sdk_object,
)
from toolwire import testing


@parametrize_provider
def test_dispatch_all_runs_calls_in_order_and_keeps_text(provider):
    turn, ran = dispatch_response(
        provider, make_provider_response(provider, FIRST_CALL, SECOND_CALL, text="On it.", thinking="Hm.")
    )
    assert (turn.text, turn.stop, ran) == ("On it.", "tools", [(1, "ALL"), (2, "ALL")])
    assert find_values(turn.result_messages, *ID_KEYS) == ["x", "y"]


@pytest.mark.parametrize("provider", ["anthropic", "gemini", "bedrock", "ollama"])
def test_dispatch_all_deeply_nested_arguments_are_rejected(provider):
    arguments = {}
    for _ in range(5000):
        arguments = {"a": arguments}
    response = make_provider_response(provider, (None, "note", {"a": 1}))
    find_values(response, "input", "args", "arguments")[0].update(arguments)
    turn, ran = dispatch_response(provider, response)
    assert (turn.results[0].status, ran) == ("error", [])
    json.dumps(turn.messages)


@pytest.mark.parametrize("provider", SDK_OBJECT_PROVIDERS)
def test_dispatch_all_sdk_object_and_its_dump_give_same_turn(provider):
    call_id = None if provider == "ollama" else "x"
    response = make_provider_response(
        provider, (call_id, "note", {"a": 1, "snake_case": None}), text="Hi", thinking="Hm"
    )
    loaded = to_sdk_object(provider, response)
    expected = summarize_turn(dispatch_response(provider, response)[0])
    assert summarize_turn(dispatch_response(provider, loaded)[0]) == expected
    assert summarize_turn(dispatch_response(provider, loaded.model_dump())[0]) == expected


@parametrize_provider
def test_dispatch_all_assistant_message_gives_same_turn_as_response(provider):
    response = make_provider_response(provider, FIRST_CALL, SECOND_CALL)
    for part in PARTIAL_RESPONSES[provider](response):
        assert summarize_turn(dispatch_response(provider, part)[0]) == summarize_turn(
            dispatch_response(provider, response)[0]
        )


NON_FUNCTION_CALLS = [
    ("openai", {"id": "c", "type": "custom", "custom": {"name": "note", "input": "x"}}, "tools"),
    ("openai-responses", {"type": "mcp_call", "id": "m", "name": "note", "arguments": "{}"}, "done"),
    ("openai-responses", {"type": "custom_tool_call", "call_id": "c", "name": "note", "input": "x"}, "tools"),
    ("anthropic", {"type": "mcp_tool_use", "id": "m", "name": "note", "input": {"a": 3}}, "done"),
    ("anthropic", {"type": "tool_use", "id": "t", "name": "note", "input": {}, "toolset_name": "browser"}, "tools"),
    ("gemini", {"toolCall": {"id": "t", "toolType": "GOOGLE_SEARCH_WEB", "args": {"a_b": None}}}, "done"),
    ("gemini-interactions", {"type": "mcp_server_tool_call", "id": "m", "name": "note", "arguments": {}}, "done"),
    ("bedrock", {"toolUse": {"toolUseId": "s", "name": "note", "input": {}, "type": "server_tool_use"}}, "done"),
]


@pytest.mark.parametrize(("provider", "other", "stop"), NON_FUNCTION_CALLS)
def test_non_function_calls_are_replayed_and_never_run(provider, other, stop):
    response = make_provider_response(provider, FIRST_CALL)
    PARTIAL_RESPONSES[provider](response)[-1][0] = other
    turn, ran = dispatch_response(provider, response)
    assert (turn.results, turn.stop, ran) == ([], stop, [])
    assert other in turn.messages or [other] in turn.messages[0].values()
    with pytest.raises(toolwire.ProviderError):
        make_registry()[0].dispatch(provider, other)


@pytest.mark.parametrize("provider", TEXT_ARGUMENT_PROVIDERS)
@pytest.mark.parametrize("stop", ["normal", "cut_off", None])
def test_argument_text_above_limit_is_discarded_before_validation(provider, stop):
    response = make_provider_response(provider, ("x", "note", {"path": "p" * 99}), SECOND_CALL, stop=stop)
    turn = toolwire.ToolRegistry(limits=toolwire.Limits(max_argument_size=50)).dispatch_all(provider, response)
    assert "limit of 50 characters" in turn.results[0].call.refusal
    assert turn.results[1].call.refusal is None
    assert find_values(turn.messages, "arguments") == ["{}", '{"a": 2}']


def test_lone_surrogate_in_arguments_is_reported_as_invalid_unicode():
    turn = make_registry()[0].dispatch_all("openai", testing.response("openai", ("note", '{"path": "\ud83d"}')))
    assert "not valid Unicode" in turn.results[0].text
