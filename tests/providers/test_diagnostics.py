"""Errors for a payload of the wrong kind or from the wrong provider."""

import json

import pytest

import toolwire
from tests.providers.helpers import FIRST_CALL, PARTIAL_RESPONSES, parametrize_provider
from tests.providers.traffic import (
    STREAMING_PROVIDERS,
    make_chunks,
    make_provider_block,
    make_provider_response,
    make_registry,
    to_sdk_object,
)


@pytest.mark.parametrize(
    ("requested", "actual"), [(a, b) for a in STREAMING_PROVIDERS for b in STREAMING_PROVIDERS if a != b]
)
def test_payload_of_other_provider_raises_and_names_that_provider(requested, actual):
    tools, ran = make_registry()
    response = make_provider_response(actual, FIRST_CALL, text="Hi")
    with pytest.raises(toolwire.ProviderError, match=f"a response from {actual}\\."):
        tools.dispatch_all(requested, response)
    with pytest.raises(toolwire.ProviderError, match=f"event from {actual}\\."):
        toolwire.Stream(requested).feed(make_chunks(actual, response)[0])
    call = make_provider_block(actual, *FIRST_CALL)
    if actual == "ollama":  # Ollama's server sends an index. With only an id, the call could be Mistral's.
        call["function"]["index"] = 0
        response["message"]["tool_calls"] = [call]
    for part in PARTIAL_RESPONSES[actual](response):
        with pytest.raises(toolwire.ProviderError):
            tools.dispatch_all(requested, part)
    with pytest.raises(toolwire.ProviderError, match=f"from {actual}\\."):
        tools.dispatch(requested, call)
    assert not ran


@parametrize_provider
def test_wrong_payload_kind_raises_with_usage_hint(provider):
    async def create_response():
        pass

    tools, _ = make_registry()
    response, coroutine = make_provider_response(provider, FIRST_CALL, text="Hi"), create_response()
    events = make_chunks(provider, response)
    invalid_payloads = [
        (coroutine, "Await it"),
        (iter(events), "toolwire.Stream"),
        (json.dumps(response), "json.loads"),
        (events, "toolwire.Stream"),
        (make_provider_block(provider, *FIRST_CALL), "Pass it to dispatch,"),
        (None, "NoneType"),
        ({"foo": 1}, "foo"),
    ]
    if provider != "gemini":  # A Gemini chunk has the shape of a response.
        invalid_payloads.append((events[1], "toolwire.Stream"))
    for payload, expected_message in invalid_payloads:
        with pytest.raises(toolwire.ProviderError, match=expected_message):
            tools.dispatch_all(provider, payload)
    coroutine.close()
    with pytest.raises(toolwire.ProviderError, match="Pass it to dispatch_all"):
        tools.dispatch(provider, response)


def test_unknown_provider_name_raises_and_lists_providers():
    with pytest.raises(toolwire.ProviderError, match="openai-responses"):
        toolwire.parse("opnai", {})


def test_ollama_sdk_objects_passed_as_openai_raise_provider_error():
    message = to_sdk_object("ollama", make_provider_response("ollama", FIRST_CALL)).message
    tools, ran = make_registry()
    for dispatcher, payload in [(tools.dispatch_all, message), (tools.dispatch, message.tool_calls[0])]:
        with pytest.raises(toolwire.ProviderError, match="from ollama"):
            dispatcher("openai", payload)
    assert not ran
