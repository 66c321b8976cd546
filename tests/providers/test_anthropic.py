from tests.providers.helpers import (
    CALL_WITH_PATH,
    FIRST_CALL,
    SECOND_CALL,
    dispatch_response,
    dispatch_stream,
    make_resumable_responses,
)
from tests.providers.traffic import (
    consume_stream,
    find_values,
    make_chunks,
    make_provider_response,
    make_registry,
    summarize_turn,
)


def test_anthropic_stream_runs_calls_contained_in_message_start():
    events = [
        {"type": "message_start", "message": make_provider_response("anthropic", SECOND_CALL)},
        {"type": "message_stop"},
    ]
    assert dispatch_stream("anthropic", events)[1] == [(2, "ALL")]


def test_anthropic_stream_discards_calls_before_fallback_and_incomplete_blocks():
    response = make_provider_response("anthropic", CALL_WITH_PATH, SECOND_CALL) | {"incomplete_content": []}
    response["content"].insert(1, {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}})
    events = make_chunks("anthropic", response)
    dropped = make_chunks("anthropic", make_provider_response("anthropic", ("z", "ping", {})))[1:-2]
    dropped[-1]["incomplete"] = True
    tools, ran = make_registry()
    stream, _ = consume_stream("anthropic", [*events[:-2], *dropped, *events[-2:]])
    assert summarize_turn(tools.dispatch_all("anthropic", stream)) == summarize_turn(
        tools.dispatch_all("anthropic", response)
    )
    assert ran == [(2, "ALL")] * 2


def test_anthropic_snapshot_without_stop_reason_runs_nothing():
    turn, ran = dispatch_response("anthropic", make_provider_response("anthropic", FIRST_CALL) | {"stop_reason": None})
    assert (turn.stop, ran) == ("cut_off", [])


def test_anthropic_calls_before_fallback_are_neither_run_nor_replayed(run_response):
    response = make_provider_response("anthropic", FIRST_CALL, SECOND_CALL, thinking="Hm")
    response["content"].insert(2, {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}})
    turn, ran = run_response("anthropic", response)
    assert (ran, find_values(turn.messages, "type")) == ([(2, "ALL")], ["fallback", "tool_use", "tool_result"])


def test_anthropic_fallback_in_resumed_turn_discards_earlier_calls():
    second = make_provider_response("anthropic", SECOND_CALL) | {"incomplete_content": []}
    second["content"].insert(0, {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}})
    tools, ran = make_registry()
    turn = tools.dispatch_all("anthropic", [make_resumable_responses("anthropic")[0], second])
    assert (ran, find_values(turn.messages, "id", "tool_use_id")) == ([(2, "ALL")], ["x", "y", "y"])
