"""Which calls run after each finish reason."""

import pytest

from tests.providers import history_rules
from tests.providers.clients import make_user_message
from tests.providers.helpers import (
    FIRST_CALL,
    SECOND_CALL,
    dispatch_response,
    make_resumable_responses,
    parametrize_provider,
)
from tests.providers.traffic import (
    FINISH_REASONS,
    STREAMING_PROVIDERS,
    TEXT_ARGUMENT_PROVIDERS,
    consume_stream,
    make_provider_response,
    make_registry,
)
from toolwire import testing


@pytest.mark.parametrize(
    ("provider", "stop"), [(p, stop) for p in STREAMING_PROVIDERS for stop in FINISH_REASONS[p] if stop != "normal"]
)
def test_abnormal_finish_reason_runs_only_provably_complete_calls(provider, stop):
    turn, ran = dispatch_response(provider, make_provider_response(provider, FIRST_CALL, stop=stop))
    assert (turn.stop, turn.stop_detail) == (stop, FINISH_REASONS[provider][stop])
    assert bool(ran) == (stop == "cut_off" and provider in TEXT_ARGUMENT_PROVIDERS)
    assert len(turn.result_messages) == 1


@pytest.mark.parametrize("provider", TEXT_ARGUMENT_PROVIDERS)
@pytest.mark.parametrize("stop", ["cut_off", ""])
@pytest.mark.parametrize("text", ['{"a":1,"path":"tmp/ca', "", '```json\n{"a":1}\n```', '{"a":1} ok', '"{}"'])
def test_truncated_response_runs_only_calls_whose_text_is_one_json_object(provider, stop, text):
    turn, ran = dispatch_response(
        provider, make_provider_response(provider, SECOND_CALL, ("x", "note", text), ("z", "ping", ""), stop=stop)
    )
    assert (ran, turn.stop) == ([(2, "ALL")], "cut_off")
    assert all("cut off" in result.text for result in turn.results[1:])


def test_empty_arguments_without_finish_reason_run_only_tool_without_parameters():
    tools, ran = make_registry()
    message = make_provider_response("openai", ("x", "note", ""), ("y", "ping", ""))["choices"][0]["message"]
    tools.dispatch_all("openai", message)
    for call in message["tool_calls"]:
        tools.dispatch("openai", call)
    assert ran == ["ping", "ping"]


@parametrize_provider
def test_error_body_gives_failed_turn(provider):
    turn, _ = dispatch_response(provider, {"error": {"message": "Overloaded"}})
    assert (turn.stop, turn.stop_detail, turn.messages) == ("failed", "Overloaded", [])


@pytest.mark.parametrize("reason", ["MALFORMED_FUNCTION_CALL", "guardrail_intervened", "pause_turn", "IMAGE_SAFETY"])
def test_gateway_finish_reason_of_other_provider_is_recognized(run_response, reason):
    turn, ran = run_response("openai", make_provider_response("openai", FIRST_CALL, stop=reason))
    assert (ran, turn.stop_detail) == ([], reason)


def test_gateway_native_finish_reason_overrides_normal_one(run_response):
    response = make_provider_response("openai", ("x", "note", ""))
    response["choices"][0]["native_finish_reason"] = "max_output_tokens"
    turn, ran = run_response("openai", response)
    assert (turn.stop, ran) == ("cut_off", [])


@pytest.mark.parametrize("provider", ["anthropic", "gemini", "gemini-interactions"])
def test_resumable_turn_runs_calls_only_after_final_response(provider):
    for first in make_resumable_responses(provider):
        tools, ran = make_registry()
        paused = tools.dispatch_all(provider, first)
        assert (paused.stop, paused.resume_token, paused.result_messages, ran) == ("continue", "dG9rZW4=", [], [])

        turn = tools.dispatch_all(provider, [first, make_provider_response(provider, SECOND_CALL, text="Two.")])
        assert (turn.stop, turn.resume_token, turn.text, ran) == ("tools", None, "One. Two.", [(1, "ALL"), (2, "ALL")])
        history_rules.assert_valid_history(provider, [make_user_message(provider), *turn.messages])


@pytest.mark.parametrize(
    ("arguments", "expected_runs"),
    [("{'a': 1}", True), ('{"a": 1,}', True), ("{'a': 1", False), ("{'a': 1, 'path': '}", False)],
)
def test_missing_finish_reason_still_repairs_complete_arguments(arguments, expected_runs):
    response = testing.response("openai", ("note", arguments))
    response["choices"][0]["finish_reason"] = None
    events = testing.stream("openai", ("note", arguments))[:-1]
    for payload in (response, response["choices"][0]["message"], consume_stream("openai", events)[0]):
        tools, ran = make_registry()
        turn = tools.dispatch_all("openai", payload)
        assert (turn.stop, ran) == (("tools", [(1, "ALL")]) if expected_runs else ("cut_off", []))
