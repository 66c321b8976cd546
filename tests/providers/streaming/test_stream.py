import json

import pytest

import toolwire
from tests.providers.helpers import CALL_WITH_PATH, parametrize_provider
from tests.providers.traffic import (
    consume_stream,
    make_chunks,
    make_provider_response,
    make_registry,
    make_splitter,
)


@parametrize_provider
def test_stream_emits_same_event_types_for_every_provider(provider):
    _, events = consume_stream(
        provider,
        make_chunks(provider, make_provider_response(provider, CALL_WITH_PATH, text="Hello there", thinking="Hm")),
    )
    assert list(dict.fromkeys(event.type for event in events)) == ["text", "call_started", "call_delta", "call_ended"]
    assert "".join(event.text for event in events if event.type == "text") == "Hello there"
    assert json.loads("".join(event.text for event in events if event.type == "call_delta")) == CALL_WITH_PATH[2]


def test_partial_arguments_grow_with_each_delta():
    stream, observed = toolwire.Stream("anthropic"), []
    for event in stream.wrap(
        make_chunks("anthropic", make_provider_response("anthropic", CALL_WITH_PATH), make_splitter(7))
    ):
        observed.append(stream.partial_arguments(event.id))
    assert observed == [
        {},
        {"a": 1},
        {"a": 1},
        {"a": 1, "path": "tmp"},
        CALL_WITH_PATH[2],
        CALL_WITH_PATH[2],
        CALL_WITH_PATH[2],
    ]
    with pytest.raises(toolwire.UnknownCall):
        stream.partial_arguments("other")


@pytest.mark.anyio
@pytest.mark.parametrize("is_async", [False, True])
async def test_wrap_sdk_exception_ends_calls_and_is_reraised(is_async):
    def iter_events():
        yield from make_chunks("openai", make_provider_response("openai", CALL_WITH_PATH))[:-1]
        raise ConnectionError("key=secret")

    async def aiter_events():
        for event in iter_events():
            yield event

    stream, observed = toolwire.Stream("openai"), []
    with pytest.raises(ConnectionError):
        if is_async:
            async for event in stream.awrap(aiter_events()):
                observed.append(event.type)
        else:
            for event in stream.wrap(iter_events()):
                observed.append(event.type)
    tools, ran = make_registry()
    turn = tools.dispatch_all("openai", stream)
    assert (observed[-1], turn.stop, ran) == ("call_ended", "failed", [])
    assert "secret" not in repr(turn.messages)


def test_stream_invalid_usage_raises_provider_error():
    stream, _ = consume_stream("openai", make_chunks("openai", make_provider_response("openai", CALL_WITH_PATH)))
    for operation, expected_message in [
        (lambda: stream.feed({}), "new one"),
        (lambda: toolwire.parse("anthropic", stream), "Stream for openai"),
        (lambda: toolwire.Stream("mcp"), "does not stream"),
        (lambda: toolwire.Stream("openai").feed('data: {"choices": []}'), "json.loads"),
        (lambda: toolwire.Stream("openai").feed(make_provider_response("openai", CALL_WITH_PATH)), "dispatch_all"),
        (lambda: toolwire.parse("openai", consume_stream("openai", [{"data": {"choices": []}}])[0]), "data"),
    ]:
        with pytest.raises(toolwire.ProviderError, match=expected_message):
            operation()
