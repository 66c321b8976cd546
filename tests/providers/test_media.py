"""Images and files in tool results."""

import json

import pytest

import toolwire
from tests.providers.helpers import PNG, dispatch_returning
from tests.providers.traffic import (
    STREAMING_PROVIDERS,
    consume_stream,
    find_values,
)
from toolwire import File, testing


@pytest.mark.parametrize(
    ("provider", "key", "data"),
    [
        ("openai-responses", "image_url", PNG.data_url),
        ("anthropic", "source", {"type": "base64", "media_type": "image/png", "data": PNG.base64}),
        ("gemini", "inlineData", {"mimeType": "image/png", "data": PNG.base64}),
        ("gemini-interactions", "data", PNG.base64),
        ("bedrock", "image", {"format": "png", "source": {"bytes": PNG.data}}),
        ("ollama", "images", [PNG.base64]),
    ],
)
def test_image_is_embedded_in_result_block_where_supported(provider, key, data):
    turn = dispatch_returning(provider, ["A cat.", PNG])
    assert find_values(turn.results[0].block, key) == [data]
    assert find_values(turn.result_messages, key) == [data, data]


@pytest.mark.parametrize("provider", STREAMING_PROVIDERS)
def test_unsupported_file_is_inlined_as_text_or_replaced_by_notice(provider):
    assert "does not take application/zip" in repr(
        dispatch_returning(provider, File(b"PK", name="a.zip")).result_messages
    )
    assert "one,two" in repr(dispatch_returning(provider, File(b"one,two", name="a.txt")).result_messages)


@pytest.mark.parametrize("provider", ["openai", "openai-responses", "gemini", "ollama"])
def test_inlined_files_are_truncated_at_max_result_size(provider):
    turn = dispatch_returning(provider, [File(b"x" * 80_000, name=name) for name in ("a.txt", "b.txt")])
    [text] = find_values(turn.results[0].block, "content", "output")
    assert len(text) == toolwire.Limits().max_result_size
    assert text.endswith("x\n[truncated: the full file is 80000 characters long]")


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    ("provider", "model", "is_sent"),
    [
        ("openai", "gpt-audio", True),
        ("openai", "gpt-6.1-terra", False),
        ("openai-responses", "gpt-6.3-astra", True),
        ("openai-responses", "gpt-6.1-terra", False),
    ],
)
def test_audio_is_sent_only_to_model_that_accepts_it(provider, model, is_sent, is_streamed):
    response = testing.response(provider, ("get", {})) | {"model": model}
    if is_streamed:
        events = json.loads(json.dumps(testing.stream(provider, ("get", {}))).replace("scripted", model))
        response = consume_stream(provider, events)[0]
    text = str(dispatch_returning(provider, File(b"data", name="a.wav"), response).messages)
    assert ("input_audio" in text, "left out" in text, "takes_audio" in text) == (is_sent, not is_sent, False)
