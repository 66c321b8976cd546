import pytest

import toolwire
from tests.providers import history_rules
from tests.providers.helpers import (
    FIRST_CALL,
    PDF,
    PNG,
    dispatch_events,
    dispatch_response,
    dispatch_returning,
)
from tests.providers.traffic import (
    find_values,
    make_chunks,
    make_provider_block,
    make_provider_response,
    make_registry,
    to_sdk_object,
)
from toolwire import Approve, testing


def test_chat_replay_keeps_reasoning_and_signatures_and_drops_empty_fields():
    response = make_provider_response("openai", FIRST_CALL)
    message = response["choices"][0]["message"]
    signature = {"google": {"thought_signature": "abc"}}
    message["tool_calls"][0] |= {"extra_content": signature, "index": 0, "custom": {"name": "", "input": ""}}
    del message["tool_calls"][0]["type"]
    message |= {"reasoning_content": "", "refusal": "", "annotations": [], "audio": {"id": ""}}
    message["function_call"] = {"name": "", "arguments": ""}
    call = make_provider_block("openai", *FIRST_CALL) | {"extra_content": signature}
    expected = {"role": "assistant", "content": None, "reasoning_content": "", "tool_calls": [call]}
    assert dispatch_response("openai", response)[0].messages[0] == expected


def test_chat_refusal_becomes_turn_text_and_is_replayed():
    response = make_provider_response("openai", stop="stop")
    response["choices"][0]["message"]["refusal"] = "No."
    turn, _ = dispatch_response("openai", response)
    assert (turn.stop, turn.text, turn.messages[0]["content"]) == ("refused", "No.", "No.")


def test_legacy_function_call_is_dispatched_and_replayed():
    call = {"name": "note", "arguments": '{"a": 1}'}
    response = make_provider_response("openai", stop="function_call")
    response["choices"][0]["message"]["function_call"] = call
    result = {"role": "function", "name": "note", "content": '{"a":1}'}
    for payload in (response, to_sdk_object("openai", response)):
        turn, _ = dispatch_response("openai-functions", payload)
        assert turn.messages == [{"role": "assistant", "content": None, "function_call": call}, result]
    assert make_registry()[0].dispatch("openai-functions", call).block == result
    with pytest.raises(toolwire.ProviderError, match="from openai-functions"):
        dispatch_response("openai", response)


@pytest.mark.parametrize("extra_fields", [{"id": "x"}, {"type": "function"}, {"id": "x", "index": 0}])
def test_chat_parsed_arguments_from_compatible_server_are_accepted(extra_fields):
    call = {"function": {"name": "note", "arguments": {"a": 1}}, **extra_fields}
    tools, ran = make_registry()
    tools.dispatch("openai", call)
    tools.dispatch_all("openai", {"role": "assistant", "tool_calls": [call]})
    assert ran == [(1, "ALL")] * 2


def test_chat_more_calls_than_message_limit_produce_valid_history(run_response):
    turn, ran = run_response(
        "openai", make_provider_response("openai", *[(f"c{a}", "note", {"a": a}) for a in range(130)])
    )
    history_rules.assert_valid_history("openai", turn.messages)
    assert (len(ran), len(find_values(turn.messages, "tool_call_id"))) == (128, 130)


def test_chat_pending_turn_with_more_calls_than_message_limit_produces_valid_history():
    tools, _ = make_registry()
    tools.tool.approval(name="pay", description="Pay.", execute=lambda: "paid")
    turn = tools.dispatch_all("openai", testing.response("openai", ("pay", {}), *[("ping", {})] * 129))
    history_rules.assert_valid_history("openai", turn.provisional_messages)
    history_rules.assert_valid_history("openai", tools.settle(turn.pending[0].id, Approve()).messages)


@pytest.mark.parametrize(("first_reason", "expected_runs"), [("tool_calls", [(1, "ALL")]), ("stop", [])])
def test_chat_calls_in_later_choice_run_only_if_choices_form_one_message(first_reason, expected_runs):
    response = make_provider_response("openai", text="I will look.", stop=first_reason)
    response["choices"].append(make_provider_response("openai", FIRST_CALL)["choices"][0] | {"index": 1})
    tools, ran = make_registry()
    tools.dispatch_all("openai", response)
    second = make_chunks("openai", make_provider_response("openai", FIRST_CALL))
    for event in second:
        event["choices"][0]["index"] = 1
    first = make_chunks("openai", response)
    assert (
        ran
        == dispatch_events("openai", first + second)[1]
        == dispatch_events("openai", second + first)[1]
        == expected_runs
    )


def test_chat_media_is_sent_in_one_user_message_after_results():
    messages = dispatch_returning("openai", ["A cat.", PNG, PDF]).result_messages
    assert [message["role"] for message in messages] == ["tool", "tool", "user"]
    assert "A cat." in messages[0]["content"]
    assert PNG.base64 not in messages[0]["content"]
    assert [part["type"] for part in messages[2]["content"]] == ["text", "image_url", "file"] * 2
    assert find_values(messages, "url") == [PNG.data_url] * 2
