"""A stream reports a call through `call_tool` as a call to the tool that it names."""

import json

import pytest

from tests.providers.traffic import STREAMING_PROVIDERS
from tests.search.shop import create_shop_registry
from toolwire import Stream, testing

ARGUMENTS = {"city": "O}slo }", "days": 2}
ENVELOPES = {
    "as usual": json.dumps({"name": "get_forecast", "arguments": ARGUMENTS}),
    "indented": json.dumps({"name": "get_forecast", "arguments": ARGUMENTS}, indent=2) + "\n",
    "strict": json.dumps({"name": "get_forecast", "arguments": json.dumps(ARGUMENTS)}),
    "name last": json.dumps({"arguments": ARGUMENTS, "name": "get_forecast"}),
}


def collect_call(events):
    assert [event.type for event in events if event.type != "call_delta"] == ["call_started", "call_ended"]
    assert events[0].name == events[-1].name
    return events[0].name, "".join(event.text for event in events[1:-1])


def make_chat_chunks(text, chunk_size):
    fragments = [{"id": "c", "function": {"name": "call_tool"}}]
    fragments += [
        {"function": {"arguments": text[start : start + chunk_size]}} for start in range(0, len(text), chunk_size)
    ]
    return [{"choices": [{"delta": {"tool_calls": [{"index": 0, **fragment}]}}]} for fragment in fragments]


@pytest.mark.parametrize("envelope", ENVELOPES.values(), ids=ENVELOPES)
@pytest.mark.parametrize("provider", STREAMING_PROVIDERS)
def test_stream_call_tool_reports_target_name_label_and_arguments(provider, envelope):
    tools = create_shop_registry()
    stream = Stream(provider)
    events = list(stream.wrap(testing.stream(provider, ("call_tool", envelope))))
    name, text = collect_call(events)
    assert (name, tools.get_tool_display(name).label) == ("get_forecast", "Forecast")
    assert json.loads(text) == stream.partial_arguments(events[0].id) == ARGUMENTS
    [result] = tools.dispatch_all(provider, stream).results
    assert (result.call_id, result.value) == (events[0].id, ARGUMENTS)


@pytest.mark.parametrize("envelope", ENVELOPES.values(), ids=ENVELOPES)
def test_stream_call_tool_unwraps_at_any_chunk_size(envelope):
    for chunk_size in range(1, len(envelope)):
        name, text = collect_call(list(Stream("openai").wrap(make_chat_chunks(envelope, chunk_size))))
        assert (name, json.loads(text)) == ("get_forecast", ARGUMENTS)


def test_stream_call_tool_reports_partial_arguments():
    stream = Stream("openai")
    events = [event for chunk in make_chat_chunks(ENVELOPES["as usual"][:-16], 3) for event in stream.feed(chunk)]
    assert "".join(event.text for event in events[1:]) == '{"city": "O}slo'
    assert stream.partial_arguments("c") == {"city": "O}slo"}


@pytest.mark.parametrize("text", ['{"tool": "x"}', '{"name": 5}', '{"na', '{"name": "Ana", "phone": "555"}'])
def test_stream_call_tool_without_target_is_reported_unchanged(text):
    assert collect_call(list(Stream("openai").wrap(make_chat_chunks(text, 2)))) == ("call_tool", text)


def test_stream_unwrap_calls_false_reports_call_tool_unchanged():
    events = Stream("openai", unwrap_calls=False).wrap(make_chat_chunks(ENVELOPES["as usual"], 5))
    assert collect_call(list(events)) == ("call_tool", ENVELOPES["as usual"])


def test_get_tool_display_accepts_wire_and_builtin_names():
    tools = create_shop_registry()
    refund = tools.export("anthropic")[-1]["name"]
    assert [tools.get_tool_display(name).label for name in (refund, "search_tools")] == ["Refund", "Search tools"]
