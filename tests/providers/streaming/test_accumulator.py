"""A stream gives the same turn as the complete response, for any chunking or truncation."""

import json
from itertools import cycle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import toolwire
from tests.providers.helpers import CALL_WITH_PATH, SECOND_CALL, dispatch_stream, parametrize_provider
from tests.providers.traffic import (
    SDK_OBJECT_PROVIDERS,
    TEXT_ARGUMENT_PROVIDERS,
    consume_stream,
    make_chunks,
    make_provider_response,
    make_registry,
    make_splitter,
    summarize_turn,
    to_sdk_object,
)
from toolwire import Limits

TEXTS = st.text('ab {}"\\\n😀', max_size=12)
ARGUMENTS = st.fixed_dictionaries({}, optional={"a": st.integers(0, 99) | TEXTS, "path": TEXTS})
CALLS = st.lists(
    st.tuples(st.sampled_from(["x", "y", "", None]), st.sampled_from(["note", "ping", "no"]), ARGUMENTS), max_size=4
)


@st.composite
def generate_splitter(draw):
    sizes = cycle(draw(st.lists(st.integers(1, 20), min_size=1, max_size=6)))

    def split_text(text):
        chunks = []
        while text:
            size = next(sizes)
            chunks.append(text[:size])
            text = text[size:]
        return chunks

    return split_text


@parametrize_provider
@settings(max_examples=60)
@given(
    calls=CALLS, text=TEXTS, thinking=TEXTS, stop=st.sampled_from(["normal", "cut_off"]), split_text=generate_splitter()
)
def test_stream_any_chunking_gives_same_turn_as_complete_response(provider, calls, text, thinking, stop, split_text):
    if provider == "bedrock":  # Bedrock responses have no id, so generated call ids are random.
        calls = [(call_id or "z", *rest) for call_id, *rest in calls]
    response = make_provider_response(provider, *calls, text=text, thinking=thinking, stop=stop)
    turn, _ = dispatch_stream(provider, make_chunks(provider, response, split_text))
    assert summarize_turn(turn) == summarize_turn(make_registry()[0].dispatch_all(provider, response))


@parametrize_provider
@pytest.mark.parametrize("size", [1, 6])
def test_stream_truncated_at_any_event_never_runs_incomplete_call(provider, size):
    events = make_chunks(
        provider,
        make_provider_response(provider, CALL_WITH_PATH, SECOND_CALL, text="Hi", thinking="Hm"),
        make_splitter(size),
    )
    complete = [(1, "tmp/cache"), (2, "ALL")]
    for end in range(len(events) + 1):
        turn, ran = dispatch_stream(provider, events[:end])
        assert ran == complete[: len(ran)]
        assert all("cut off" in result.text for result in turn.results[len(ran) :])
        assert turn.stop == "tools" or turn.stop_detail
        assert provider in TEXT_ARGUMENT_PROVIDERS or ran in ([], complete)
        json.dumps(turn.messages)
    assert ran == complete


@parametrize_provider
@settings(max_examples=40)
@given(text=st.text(st.characters() | st.sampled_from('{}[]":,\\`1a\ud83d'), max_size=20))
def test_stream_arbitrary_argument_text_produces_exactly_one_result(provider, text):
    turn, _ = dispatch_stream(provider, make_chunks(provider, make_provider_response(provider, ("x", "note", text))))
    assert len(turn.results) == 1
    json.dumps(turn.messages, ensure_ascii=False, allow_nan=False).encode()


@pytest.mark.parametrize("provider", SDK_OBJECT_PROVIDERS)
def test_stream_sdk_events_give_same_turn_as_dicts(provider):
    events = make_chunks(
        provider,
        make_provider_response(
            provider, (None if provider == "ollama" else "x", *CALL_WITH_PATH[1:]), text="Hi", thinking="Hm"
        ),
    )
    loaded = [to_sdk_object(provider, event, event=True) for event in events]
    assert consume_stream(provider, loaded)[1] == consume_stream(provider, events)[1]
    assert summarize_turn(dispatch_stream(provider, loaded)[0]) == summarize_turn(dispatch_stream(provider, events)[0])
    assert summarize_turn(dispatch_stream(provider, [event.model_dump() for event in loaded])[0]) == summarize_turn(
        dispatch_stream(provider, events)[0]
    )


ERROR_EVENTS = {
    "openai-responses": {"type": "error", "code": "server_error", "message": "Overloaded"},
    "anthropic": {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
    "gemini-interactions": {"event_type": "error", "error": {"message": "Overloaded"}},
    "bedrock": {"modelStreamErrorException": {"message": "Overloaded"}},
    "ollama": {"error": "Overloaded"},
}


@parametrize_provider
def test_stream_error_event_fails_turn_and_runs_nothing(provider):
    events = make_chunks(provider, make_provider_response(provider, CALL_WITH_PATH))
    turn, ran = dispatch_stream(
        provider, [*events[:-1], ERROR_EVENTS.get(provider, {"error": {"message": "Overloaded"}})]
    )
    assert (turn.stop, ran, turn.results[0].status) == ("failed", [], "error")
    assert "Overloaded" in turn.stop_detail


@parametrize_provider
def test_stream_ignores_keepalive_and_unknown_events(provider):
    first, *rest = make_chunks(provider, make_provider_response(provider, SECOND_CALL))
    assert dispatch_stream(provider, [{"type": "ping"}, first, {"type": "brand_new"}, {}, *rest])[1] == [(2, "ALL")]


@parametrize_provider
def test_stream_call_past_limit_is_rejected_and_its_arguments_are_discarded(provider):
    response = make_provider_response(provider, ("big", "note", {"path": "p" * 500}), SECOND_CALL, ("z", "ping", {}))
    limits = Limits(max_argument_size=100, max_calls=2)
    turn, ran = dispatch_stream(provider, make_chunks(provider, response), limits=limits)
    assert ran == [(2, "ALL")]
    assert "limit of 100" in turn.results[0].text
    assert "at most 2 calls" in turn.results[2].text
    assert "ppp" not in repr(turn.messages)


def test_stream_inconsistent_events_raise_provider_error():
    events = make_chunks("bedrock", make_provider_response("bedrock", CALL_WITH_PATH))
    events[1]["contentBlockStart"]["start"]["toolUse"] = 1
    with pytest.raises(toolwire.ProviderError, match="do not add up"):
        dispatch_stream("bedrock", events)
