"""Recorded traffic from real providers."""

import copy
import json

import pytest

import toolwire
from tests.corpus import needs_corpus
from tests.providers.recordings import APIS, load_payload, load_recordings, make_echo_registry
from tests.providers.traffic import (
    consume_stream,
    find_values,
    make_chunks,
    make_splitter,
    summarize_turn,
    to_sdk_object,
)

pytestmark = [needs_corpus, pytest.mark.filterwarnings("ignore:.*is not a valid")]


def parse_calls(provider, response):
    return [
        {"id": call.id, "name": call.name, "arguments": call.arguments} for call in toolwire.parse(provider, response)
    ]


@pytest.mark.parametrize("api", APIS)
def test_recorded_dicts_yield_recorded_calls_and_are_not_mutated(api):
    provider, records = load_recordings(api, "wire")
    for record in records:
        before = copy.deepcopy(record)
        response = load_payload(provider, record)
        assert parse_calls(provider, response) == record["calls"], record["id"]
        turn = make_echo_registry(record).dispatch_all(provider, response)
        assert [result.value for result in turn.results] == [call["arguments"] for call in record["calls"]]
        json.dumps(turn.messages)
        assert record == before


@pytest.mark.parametrize("api", [api for api in APIS if api != "bedrock"])
def test_recorded_sdk_objects_give_same_turn_as_dicts(api):
    provider, records = load_recordings(api, "wire", "wire_odd")
    compared_count = 0
    for record in records:
        try:
            loaded = load_payload(provider, record, to_sdk_object)
        except ValueError as error:  # The recording has a placeholder signature that is not base64.
            assert not isinstance(error, toolwire.ToolwireError)
            continue
        tools = make_echo_registry(record)
        from_dicts, from_sdk = (
            summarize_turn(tools.dispatch_all(provider, response))
            for response in (load_payload(provider, record), loaded)
        )
        if provider == "ollama":  # The Ollama client drops ids.
            from_dicts, from_sdk = ([result[1:] for result in observed[2]] for observed in (from_dicts, from_sdk))
        if provider == "gemini":  # The SDK re-encodes every signature in one base64 alphabet.
            from_dicts, from_sdk = (
                json.dumps(observed, sort_keys=True).translate(str.maketrans("-_", "+/", "="))
                for observed in (from_dicts, from_sdk)
            )
        assert from_sdk == from_dicts, record["id"]
        compared_count += 1
    assert compared_count > len(records) / 3


@pytest.mark.parametrize("api", APIS)
def test_recorded_response_gives_same_turn_when_streamed(api):
    provider, records = load_recordings(api, "wire", "wire_odd")
    for record in (record for record in records if record.get("response")):
        if provider == "gemini" and len(find_values(record["response"], "thought")) > 1:
            continue  # A stream does not preserve the boundaries between text parts.
        tools = make_echo_registry(record)
        stream, _ = consume_stream(provider, make_chunks(provider, record["response"], make_splitter(7)))
        expected = summarize_turn(tools.dispatch_all(provider, record["response"]))
        assert summarize_turn(tools.dispatch_all(provider, stream)) == expected, record["id"]


def get_message_structure(provider, messages):
    """Return the roles and the positions of calls and results, omitting what differs between recording libraries."""
    if provider in ("openai", "ollama"):
        return [
            (message["role"], [call["function"]["name"] for call in message.get("tool_calls") or []])
            for message in messages
        ]
    if provider == "openai-responses":
        kinds = ("function_call", "function_call_output")
        return [(item["type"], item["call_id"]) for item in messages if item.get("type") in kinds]
    kinds = {"tool_use", "tool_result", "toolUse", "toolResult", "functionCall", "functionResponse"}
    messages = json.loads(
        json.dumps(messages).replace("function_call", "functionCall").replace("n_response", "nResponse")
    )
    parts = [(message["role"], part) for message in messages for part in message.get("content") or message["parts"]]
    return [(role, kind) for role, part in parts for kind in kinds & {part.get("type"), *part}]


@pytest.mark.parametrize("api", APIS)
def test_recorded_turn_messages_match_structure_of_accepted_request(api):
    provider, records = load_recordings(api, "wire")
    for record in (record for record in records if record["confirmed_by"] and "next_request" in record["confirmed_by"]):
        turn = make_echo_registry(record).dispatch_all(provider, load_payload(provider, record))
        accepted = record["next_request"]
        assert get_message_structure(provider, turn.messages) == get_message_structure(provider, accepted), record["id"]
        # Every signature in the accepted request is replayed.
        signature_keys = ("signature", "thoughtSignature")
        assert len([signature for signature in find_values(turn.messages, *signature_keys) if signature]) >= len(
            [signature for signature in find_values(accepted, *signature_keys) if signature]
        ), record["id"]
        if provider != "gemini" and all(call["id"] for call in record["calls"]):
            keys = ("tool_call_id", "tool_use_id", "toolUseId")
            assert set(find_values(turn.messages, *keys)) >= set(find_values(accepted, *keys)), record["id"]


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "gemini", "bedrock", "ollama"])
def test_recorded_irregular_responses_yield_expected_calls_or_errors(api):
    provider, records = load_recordings(api, "wire_odd")
    for record in records:
        response, anomaly = load_payload(provider, record), record["oddity"]
        expected = [{key: call[key] for key in ("id", "name", "arguments")} for call in record["calls"]]
        assert parse_calls(provider, response) == expected, record["id"]
        turn = make_echo_registry(record).dispatch_all(provider, response)
        for result, call in zip(turn.results, expected, strict=True):
            if anomaly == "arguments-null":
                assert result.text
            elif call["arguments"] is None or anomaly == "cut-off-before-arguments":
                assert result.status == "error", record["id"]
                assert turn.stop != "cut_off" or "cut off" in result.text
            else:
                assert result.value == call["arguments"], record["id"]
        for arguments in find_values(turn.messages, "arguments"):
            assert isinstance(json.loads(arguments) if isinstance(arguments, str) else arguments, dict)
        assert (turn.stop == "failed") == (anomaly == "error-event-in-stream")


@pytest.mark.parametrize("api", APIS)
def test_recorded_stream_events_match_turn_and_no_prefix_runs_incomplete_call(api):
    provider, records = load_recordings(api, "wire", "wire_odd")
    for record in (record for record in records if record.get("events")):
        stream, events = toolwire.Stream(provider), []
        for event in record["events"]:
            events += stream.feed(event)
            if any(event.type == "call_started" for event in events[-200:]):
                for call, final in zip(toolwire.parse(provider, stream), record["calls"], strict=False):
                    assert call.refusal or call.arguments == final["arguments"], record["id"]
        events += stream.close()
        turn = make_echo_registry(record).dispatch_all(provider, stream)
        assert "".join(event.text for event in events if event.type == "text") == turn.text, record["id"]
        calls = [(result.call_id, result.name) for result in turn.results]
        assert [(event.id, event.name) for event in events if event.type == "call_started"] == calls
        assert [(event.id, event.name) for event in events if event.type == "call_ended"] == calls
        for result in (result for result in turn.results if result.status == "ok"):
            text = "".join(event.text for event in events if event.type == "call_delta" and event.id == result.call_id)
            assert (json.loads(text or "{}") or {}) == result.value, record["id"]
