"""Argument chunks that gateways repeat, restart or pad."""

import pytest

from tests.providers.helpers import dispatch_events, make_chat_events
from tests.providers.traffic import (
    TEXT_ARGUMENT_PROVIDERS,
    find_values,
    make_chunks,
    make_provider_response,
)
from toolwire import Stream


def make_argument_events(provider, chunks, stop="normal"):
    """Return the events of a call to `note` whose argument text is streamed as exactly `chunks`."""
    events = make_chunks(provider, make_provider_response(provider, ("x", "note", "@"), stop=stop), lambda text: chunks)
    if provider == "openai-responses":  # Its final events would repeat the complete arguments.
        return [*events[:-2], {**events[-1], "response": {"status": events[-1]["response"]["status"]}}]
    return events


TEXT_STREAMING_PROVIDERS = [*TEXT_ARGUMENT_PROVIDERS, "anthropic", "gemini-interactions", "bedrock"]
IRREGULAR_CHUNKS = {
    "leading empty object": ["{}", '{"a":', "1}"],
    "leading null": ["null", '{"a":', "1}"],
    "trailing empty object": ['{"a":', "1}", "{}"],
    "repeated": ['{"a":', "1}", '{"a": 1}'],
    "snapshots": ["{", '{"a"', '{"a":1', '{"a":1}'],
    "restarted": ['{"', 'a":', '{"a":1}'],
}


@pytest.mark.parametrize("provider", TEXT_STREAMING_PROVIDERS)
@pytest.mark.parametrize("chunks", IRREGULAR_CHUNKS.values(), ids=IRREGULAR_CHUNKS)
def test_irregular_argument_chunks_are_repaired(provider, chunks):
    turn, ran = dispatch_events(provider, make_argument_events(provider, chunks))
    assert (ran, len(turn.results[0].repairs)) == ([(1, "ALL")], 1)
    assert find_values(turn.messages, "arguments", "input")[0] in ({"a": 1}, '{"a":1}', '{"a": 1}')
    assert dispatch_events(provider, make_argument_events(provider, chunks), repair=False)[1] == []


@pytest.mark.parametrize("provider", TEXT_STREAMING_PROVIDERS)
def test_ambiguous_or_truncated_argument_chunks_do_not_run(provider):
    assert dispatch_events(provider, make_argument_events(provider, ['{"a":1}', '{"a":2}']))[1] == []
    assert dispatch_events(provider, make_argument_events(provider, ["{}", '{"a":']))[1] == []
    assert dispatch_events(provider, make_argument_events(provider, ['{"a":', '{"a":1}'], "cut_off"))[1] == []


@pytest.mark.parametrize(
    ("chunks", "expected_runs"),
    [([{}, '{"a":1}'], True), ([{"a": 1}, {}], True), ([{"a": 1}, "{}"], True), ([{"a": 1}, {"path": "x"}], False)],
)
def test_parsed_arguments_are_not_overwritten_by_later_chunk(chunks, expected_runs):
    events = make_chat_events((0, "x", "note", chunks[0]), (0, None, None, chunks[1]))
    assert dispatch_events("openai", events)[1] == [(1, "ALL")] * expected_runs


def test_partial_arguments_skip_leading_empty_object():
    stream = Stream("openai")
    for event in make_chat_events((0, "x", "note", "{}"), (0, None, None, '{"path": "tm'))[:-1]:
        stream.feed(event)
    assert stream.partial_arguments("x") == {"path": "tm"}
