"""The assistant messages that are sent back in the next request."""

import copy
import json
import re

import pytest

import toolwire
from tests.providers.helpers import FIRST_CALL, dispatch_response, parametrize_provider
from tests.providers.traffic import (
    STREAMING_PROVIDERS,
    TEXT_ARGUMENT_PROVIDERS,
    find_values,
    make_provider_response,
)


@parametrize_provider
def test_replay_includes_final_answer_and_omits_empty_turn(provider):
    turn, _ = dispatch_response(provider, make_provider_response(provider, text="Done."))
    assert (turn.stop, turn.result_messages, len(turn.messages)) == ("done", [], 1)
    assert dispatch_response(provider, make_provider_response(provider))[0].messages == []
    assert (
        dispatch_response(provider, make_provider_response(provider, thinking="Hm", stop="cut_off"))[0].result_messages
        == []
    )


@parametrize_provider
@pytest.mark.parametrize(
    "arguments", ["", " \n", "null", "[1]", '{"a":', '{"a":NaN}', [1], 5, True, {"a": 1e999}, "\ud83d"]
)
def test_replay_arbitrary_arguments_produce_one_result_and_valid_history(provider, arguments):
    turn, ran = dispatch_response(provider, make_provider_response(provider, ("x", "note", arguments)))
    assert len(turn.results) == 1
    assert ran == [(0, "ALL")] or arguments not in ("", " \n")
    assert not ran or arguments in ("", " \n", "null")
    json.dumps(turn.messages, allow_nan=False, ensure_ascii=False).encode()
    [replayed] = find_values(turn.messages, "arguments", "input", "args")
    assert isinstance(
        json.loads(replayed, parse_constant=pytest.fail) if provider in TEXT_ARGUMENT_PROVIDERS else replayed, dict
    )


@pytest.mark.parametrize("provider", TEXT_ARGUMENT_PROVIDERS)
def test_replay_keeps_valid_argument_text_verbatim_and_unwraps_fenced_text(provider):
    turn, _ = dispatch_response(
        provider, make_provider_response(provider, ("x", "note", '{ "a" : 1 }'), ("y", "note", '```\n{"a": 2}\n```'))
    )
    assert find_values(turn.messages, "arguments") == ['{ "a" : 1 }', '{"a":2}']


@parametrize_provider
@pytest.mark.parametrize("name", [None, "", 7, ["note"], "multi_tool_use.parallel", "n" * 500, "\ud83d"])
def test_replay_invalid_tool_name_produces_error_and_valid_name(provider, name):
    turn, ran = dispatch_response(provider, make_provider_response(provider, ("x", name, {})))
    assert (turn.results[0].status, ran) == ("error", [])
    json.dumps(turn.messages, ensure_ascii=False).encode()
    name_pattern = r"[\w-]{1,64}" if provider in (*TEXT_ARGUMENT_PROVIDERS, "bedrock") else ".+"
    assert all(re.fullmatch(name_pattern, replayed) for replayed in find_values(turn.messages, "name", "tool_name"))


@parametrize_provider
def test_replay_messages_do_not_alias_response_or_results(provider):
    tools = toolwire.ToolRegistry()
    schema = {"type": "object", "additionalProperties": True}
    tools.tool(
        name="eat", description="", input_schema=schema, execute=lambda arguments: {"got": [arguments["list"].pop()]}
    )
    response = make_provider_response(provider, ("x", "eat", {"list": [1]}), text="Hi", thinking="Hm")
    before = copy.deepcopy(response)
    turn = tools.dispatch_all(provider, response)
    assert find_values(turn.messages, "arguments", "input", "args") in ([{"list": [1]}], ['{"list": [1]}'])

    def clear_recursively(data):
        for item in list(data.values() if isinstance(data, dict) else data):
            if isinstance(item, (dict, list)):
                clear_recursively(item)
        data.clear()

    clear_recursively(turn.messages)
    assert response == before
    assert turn.results[0].value == {"got": [1]}


def test_replay_omits_truncated_turn_with_only_reasoning():
    for provider in ("openai-responses", "anthropic", "bedrock"):
        assert (
            dispatch_response(provider, make_provider_response(provider, thinking="Hm", stop="cut_off"))[0].messages
            == []
        )


parametrize_provider = pytest.mark.parametrize("provider", STREAMING_PROVIDERS)


def test_replay_omits_truncated_non_function_call(run_response):
    toolset = make_provider_response("anthropic", FIRST_CALL, stop="cut_off")
    toolset["content"][0]["toolset_name"] = "computer"
    custom = make_provider_response("openai-responses", stop="cut_off")
    custom["output"] = [{"type": "custom_tool_call", "call_id": "c", "name": "sql", "input": "DELETE FROM t WH"}]
    assert run_response("anthropic", toolset)[0].messages == run_response("openai-responses", custom)[0].messages == []


@pytest.mark.parametrize("provider", ["anthropic", "bedrock"])
def test_replay_omits_blank_text(run_response, provider):
    assert (
        len(run_response(provider, make_provider_response(provider, FIRST_CALL, text="\n\n"))[0].messages[0]["content"])
        == 1
    )


@parametrize_provider
def test_replay_uses_repaired_tool_name(run_response, provider):
    response = make_provider_response(provider, ("x", "note<|channel|>commentary", {"a": 1}))
    turn, ran = run_response(provider, response)
    assert (ran, len(turn.results[0].repairs)) == ([(1, "ALL")], 1)
    assert set(find_values(turn.messages, "name", "tool_name")) == {"note"}
    assert run_response(provider, response, repair=False)[1] == []
