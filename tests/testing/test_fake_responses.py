"""Fake responses validate against the SDKs' types, and dispatch as scripted."""

from datetime import date

import pytest
from pydantic import BaseModel, TypeAdapter

import toolwire
from tests.providers.traffic import STREAMING_PROVIDERS, consume_stream, make_registry, summarize_turn
from toolwire import testing

PROVIDERS = [*STREAMING_PROVIDERS, "openai-functions", "gemini-openapi"]
CALL = ("note", {"a": 1, "path": "a path of several chunks é"})
SCRIPTS = [((CALL,), {}), ((CALL,), {"text": "Let me look."}), ((), {"text": "Done."}), ((CALL,), {"stop": "cut_off"})]


def get_sdk_types(provider):
    """Return the SDK's response type and event type."""
    if provider in ("openai", "openai-functions"):
        from openai.types.chat import ChatCompletion, ChatCompletionChunk

        return ChatCompletion, ChatCompletionChunk
    if provider == "openai-responses":
        from openai.types.responses import Response, ResponseStreamEvent

        return Response, ResponseStreamEvent
    if provider == "anthropic":
        from anthropic.types import Message, RawMessageStreamEvent

        return Message, RawMessageStreamEvent
    if provider == "gemini-interactions":
        from google.genai.interactions import Interaction, InteractionSSEEvent

        return Interaction, InteractionSSEEvent
    if provider == "ollama":
        from ollama import ChatResponse

        return ChatResponse, ChatResponse
    from google.genai.types import GenerateContentResponse

    return GenerateContentResponse, GenerateContentResponse


@pytest.mark.parametrize("provider", [name for name in PROVIDERS if name != "bedrock"])
def test_fake_response_validates_as_sdk_object_and_gives_same_turn(provider):
    response_type, event_type = map(TypeAdapter, get_sdk_types(provider))
    tools, _ = make_registry()
    for calls, options in SCRIPTS:
        response = testing.response(provider, *calls, **options)
        events = [event_type.validate_python(event) for event in testing.stream(provider, *calls, **options)]
        assert "is_unknown" not in repr(events)
        expected = summarize_turn(tools.dispatch_all(provider, response))
        assert summarize_turn(tools.dispatch_all(provider, response_type.validate_python(response))) == expected
        assert summarize_turn(tools.dispatch_all(provider, consume_stream(provider, events)[0])) == expected


def test_fake_bedrock_response_passes_botocore_validation():
    import botocore.session
    from botocore.validate import validate_parameters

    service = botocore.session.get_session().get_service_model("bedrock-runtime")
    event_shape = service.operation_model("ConverseStream").output_shape.members["stream"]
    tools, _ = make_registry()
    for calls, options in SCRIPTS:
        response = testing.response("bedrock", *calls, **options)
        events = testing.stream("bedrock", *calls, **options)
        validate_parameters(response, service.operation_model("Converse").output_shape)
        for event in events:
            validate_parameters(event, event_shape)
        streamed = tools.dispatch_all("bedrock", consume_stream("bedrock", events)[0])
        assert summarize_turn(streamed) == summarize_turn(tools.dispatch_all("bedrock", response))


@pytest.mark.parametrize("provider", STREAMING_PROVIDERS)
def test_fake_response_dispatches_as_scripted(provider):
    tools, ran = make_registry()
    turn = tools.dispatch_all(provider, testing.response(provider, CALL, ("ping", {}), ("note", '{"a": 2}'), text="Hi"))
    assert (turn.stop, turn.text, ran) == ("tools", "Hi", [(1, CALL[1]["path"]), "ping", (2, "ALL")])
    assert tools.dispatch_all(provider, testing.response(provider, text="Bye")).stop == "done"
    truncated = tools.dispatch_all(provider, testing.response(provider, ("note", '{"a": 1'), stop="cut_off"))
    assert (truncated.stop, truncated.results[0].status) == ("cut_off", "error")


def test_fake_mcp_request_validates_and_dispatches():
    from mcp.types import CallToolRequest

    request = testing.response("mcp", ("ping", {}))
    assert make_registry()[0].dispatch("mcp", CallToolRequest.model_validate(request)).value == "pong"


def test_fake_response_call_ids_are_deterministic_and_can_be_overridden():
    def get_call_ids(*calls):
        return [call.id for call in toolwire.parse("anthropic", testing.response("anthropic", *calls))]

    assert get_call_ids(CALL) == get_call_ids(CALL)
    assert len({*get_call_ids(CALL, CALL), *get_call_ids(("ping", {}))}) == 3
    assert get_call_ids(("ping", {}, "mine")) == ["mine"]


def test_fake_response_serializes_python_arguments_to_json():
    class Trip(BaseModel):
        day: date

    [call] = toolwire.parse("anthropic", testing.response("anthropic", ("go", Trip(day=date(2030, 1, 2)))))
    assert call.raw_arguments == {"day": "2030-01-02"}


def test_fake_response_unsupported_input_raises():
    with pytest.raises(toolwire.ProviderError, match="one call"):
        testing.response("openai-functions", CALL, CALL)
    with pytest.raises(toolwire.ProviderError, match="stream for mcp"):
        testing.stream("mcp", CALL)
    with pytest.raises(TypeError, match=r"\(name, arguments\)"):
        testing.response("openai", "note", {"a": 1})
    with pytest.raises(ValueError, match="cut_off"):
        testing.response("openai", stop="length")
