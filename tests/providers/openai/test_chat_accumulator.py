import pytest

import toolwire
from tests.providers.helpers import dispatch_stream, make_chat_events
from tests.providers.traffic import (
    consume_stream,
    find_values,
    make_provider_response,
    make_registry,
    summarize_turn,
)

HEAD, TAIL_1, TAIL_2 = '{"a":', "1}", "2}"
FULL_1, FULL_2 = HEAD + TAIL_1, HEAD + TAIL_2
FRAGMENT_SEQUENCES = {
    "one index": (
        [(0, "x", "note", HEAD), (0, None, None, TAIL_1), (0, "y", "note", HEAD), (0, None, None, TAIL_2)],
        [1, 2],
    ),
    "no index": (
        [(None, "x", "note", HEAD), (None, None, None, TAIL_1), (None, "y", "note", HEAD), (None, None, None, TAIL_2)],
        [1, 2],
    ),
    "an index at first only": (
        [(0, "x", "note", HEAD), (None, None, None, TAIL_1), (1, "y", "note", HEAD), (None, None, None, TAIL_2)],
        [1, 2],
    ),
    "interleaved": (
        [(0, "x", "note", HEAD), (1, "y", "note", HEAD), (0, None, None, TAIL_1), (1, None, None, TAIL_2)],
        [1, 2],
    ),
    "interleaved by id": (
        [(0, "x", "note", HEAD), (0, "y", "note", HEAD), (0, "x", None, TAIL_1), (0, "y", None, TAIL_2)],
        [1, 2],
    ),
    "id and name repeated": ([(0, "x", "note", HEAD), (0, "x", "note", TAIL_1), (0, "x", "note", "")], [1]),
    "name in chunks": ([(0, "x", "no", ""), (0, None, "te", ""), (0, None, None, FULL_1)], [1]),
    "name after arguments": ([(0, "x", None, HEAD), (0, None, "note", TAIL_1)], [1]),
    "id after name": ([(0, None, "note", ""), (0, "x", None, FULL_1)], [1]),
    "one id at two indexes": (
        [(0, "x", "note", HEAD), (1, "x", "note", HEAD), (0, None, None, TAIL_1), (1, None, None, TAIL_2)],
        [1, 2],
    ),
    "one id and one index": ([(0, "x", "note", FULL_1), (0, "x", "note", FULL_2)], [1, 2]),
    "blank ids, whole calls": ([(0, "", "note", FULL_1), (0, "", "note", FULL_1)], [1, 1]),
    "blank ids, headers": (
        [(None, "", "note", ""), (None, None, None, FULL_1), (None, "", "note", ""), (None, None, None, FULL_2)],
        [1, 2],
    ),
    "a new id on every fragment": ([(0, "x", "note", ""), (0, "y", None, HEAD), (0, "z", None, TAIL_1)], [1]),
    "a new index on every fragment": ([(0, "x", "note", ""), (1, None, None, HEAD), (2, None, None, TAIL_1)], [1]),
    "the whole call sent again": ([(0, "x", "note", HEAD), (0, None, None, TAIL_1), (0, "x", "note", FULL_1)], [1]),
    "parsed arguments": ([(0, "", "note", {"a": 1}), (0, "", "note", {"a": 2})], [1, 2]),
    "a placeholder, then arguments": ([(0, "x", "note", "{}"), (0, "x", "note", FULL_1)], [1]),
    "one id, two tools": ([(0, "x", "nope", "{}"), (0, "x", "note", ""), (0, None, None, FULL_1)], [None, 1]),
    "an empty entry at the end": ([(0, "x", "note", FULL_1), (1, "", "", "")], [1]),
    "a placeholder, then a bare chunk": ([(0, "x", "note", "{}"), (0, None, None, FULL_1)], [1]),
    "two objects in one call": ([(0, "x", "note", FULL_1), (0, None, None, FULL_2)], []),
}


@pytest.mark.parametrize("finish", ["tool_calls", None])
@pytest.mark.parametrize(("fragments", "expected"), FRAGMENT_SEQUENCES.values(), ids=FRAGMENT_SEQUENCES)
def test_chat_stream_irregular_fragments_are_grouped_into_calls(fragments, expected, finish):
    turn, ran = dispatch_stream("openai", make_chat_events(*fragments, finish=finish))
    assert ran == [(a, "ALL") for a in expected if a]
    assert len({result.call_id for result in turn.results}) == max(len(expected), 1)


def test_chat_stream_split_surrogate_pair_is_joined():
    _, ran = dispatch_stream(
        "openai", make_chat_events((0, "x", "note", '{"path":"\ud83d'), (0, None, None, '\ude00"}'))
    )
    assert ran == [(0, "😀")]


def test_chat_stream_later_stop_does_not_override_length_finish_reason():
    events = make_chat_events((0, "x", "note", ""), finish="length") + make_chat_events(finish="stop")
    turn, ran = dispatch_stream("openai", events)
    assert (turn.stop, ran) == ("cut_off", [])


def test_chat_stream_rebuilds_reasoning_parts_and_signatures():
    def make_reasoning_delta(**fields):
        return {"reasoning_details": [{"type": "reasoning.text", "index": 0, **fields}], "channel": "analysis"}

    def make_thinking_part(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    deltas = [
        make_reasoning_delta(text="A"),
        make_reasoning_delta(text="B"),
        make_reasoning_delta(signature="s"),
        {"content": ""},
    ]
    deltas += [
        {"content": [make_thinking_part("C")]},
        {"content": [make_thinking_part("D")]},
        {"content": "Hi"},
        {"content": "!"},
    ]
    turn, _ = dispatch_stream(
        "openai", [{"choices": [{"delta": delta}]} for delta in deltas] + make_chat_events(finish="stop")
    )
    details = make_reasoning_delta(text="AB", signature="s")["reasoning_details"]
    content = [make_thinking_part("CD"), {"type": "text", "text": "Hi!"}]
    assert turn.messages == [{"role": "assistant", "content": content, "reasoning_details": details}]


def test_chat_stream_separates_custom_calls_and_other_choices():
    custom = [{"index": 1, "id": "c", "type": "custom", "custom": {"name": "sql", "input": "SEL"}}]
    continuation = [{"index": 1, "custom": {"input": "ECT"}}]
    events = [{"choices": [{"delta": {"tool_calls": fragments}}]} for fragments in (custom, continuation)]
    other_choice = make_chat_events((0, "z", "note", FULL_2))[0]
    other_choice["choices"][0]["index"] = 1
    turn, ran = dispatch_stream("openai", [*events, other_choice, *make_chat_events((0, "x", "note", FULL_1))])
    assert (ran, find_values(turn.messages, "custom")) == ([(1, "ALL")], [{"name": "sql", "input": "SELECT"}])


def test_chat_stream_accumulates_legacy_function_call():
    chunks = [{"name": "note", "arguments": ""}, {"arguments": HEAD}, {"arguments": TAIL_1}]
    events = [{"choices": [{"delta": {"function_call": chunk}}]} for chunk in chunks] + make_chat_events(
        finish="function_call"
    )
    turn, ran = dispatch_stream("openai-functions", events)
    assert (ran, turn.messages[0]["function_call"]) == ([(1, "ALL")], {"name": "note", "arguments": FULL_1})
    with pytest.raises(toolwire.ProviderError, match="openai-functions"):
        consume_stream("openai", events)


def test_chat_stream_mistral_null_id_is_treated_as_missing():
    def make_event(name, text):
        call = {"index": 0, "id": "null", "function": {"name": name, "arguments": text}}
        return {"id": "r1", "choices": [{"delta": {"tool_calls": [call]}}]}

    turn, ran = dispatch_stream(
        "openai", [make_event("note", '{"a": 1}'), make_event("note", '{"a": 1}'), make_event("", "")]
    )
    assert ran == [(1, "ALL")] * 2
    assert [len(result.call_id) for result in turn.results] == [9, 9]
    response = make_provider_response("openai", *[("null", "note", {"a": 1})] * 2)
    assert summarize_turn(turn) == summarize_turn(make_registry()[0].dispatch_all("openai", response))
