"""Round trips of stored results, and the number of bytes written."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import pytest

from tests.payloads import make_call_block, make_response
from tests.pending.sample_apps import (
    PAY,
    approve_all,
    dispatch_turn,
    get_statuses,
    make_fetch_registry,
)
from toolwire import (
    Answer,
    Approve,
    Image,
    Limits,
    ProviderName,
    ToolRegistry,
)
from toolwire.pending import serialization

PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)


@pytest.mark.parametrize("provider", get_args(ProviderName))
@pytest.mark.parametrize(("kind", "mode"), [("approval", "sync"), ("client", "async")])
def test_stored_turn_messages_equal_those_of_immediate_turn(store, provider, kind, mode):
    def draw(title: str):
        return [title, Image(PNG)]

    immediate, suspended = ToolRegistry(), ToolRegistry(store)
    immediate.register(draw, name="chart.draw")
    suspended.register(draw, name="chart.draw", kind=kind)
    calls = make_response((immediate.to_anthropic()[0]["name"], {"title": "é\x00"}), provider=provider)
    decision = Approve() if kind == "approval" else Answer(draw("é\x00"))

    async def dispatch_and_settle_async():
        turn = await suspended.adispatch_all(provider, calls)
        return await suspended.asettle(turn.pending[0].id, decision)

    if mode == "sync":
        turn = suspended.settle(suspended.dispatch_all(provider, calls).pending[0].id, decision)
    else:
        turn = asyncio.run(dispatch_and_settle_async())
    assert turn.messages == suspended.turn(turn.id).messages == immediate.dispatch_all(provider, calls).messages


def test_truncated_result_is_stored_in_full(store):
    tools = ToolRegistry(store, limits=Limits(max_result_size=100))
    tools.register(lambda: ["x" * 500], name="big", kind="approval")
    call = tools.dispatch("openai", make_call_block("big", {})).pending
    tools.settle(call.id, Approve())
    (result,) = tools.turn(call.turn_id).results
    assert (result.value, len(result.text)) == (["x" * 500], 100)


def test_large_turn_is_not_rewritten_for_each_server_call(app):
    app.tools.register(lambda: "x" * 90_000, name="big")
    put, write_sizes = app.tools.store.put, []
    app.tools.store.put = lambda row: write_sizes.append(len(row.data)) or put(row)
    turn = app.start(PAY, *[("big", {})] * 40)
    assert get_statuses(app.tools.turn(turn.id)) == ["pending"] + ["ok"] * 40
    assert sum(write_sizes) < 2 * 40 * 90_000


def test_large_arguments_and_results_are_written_constant_number_of_times():
    def count_bytes_written(call_count):
        tools, write_sizes = make_fetch_registry(None), []
        put = tools.store.put
        tools.store.put = lambda row: write_sizes.append(len(row.data)) or put(row)
        approve_all(tools, *[("fetch", {"size": 40_000, "note": f"{n} " * 10_000}) for n in range(call_count)])
        return sum(write_sizes)

    assert count_bytes_written(48) < 6 * count_bytes_written(12)


def test_turn_stored_in_parts_is_complete_for_every_worker_and_fully_pruned(store):
    calls = [("fetch", {"size": 2_000, "note": f"{n:02} " * 500}) for n in range(12)]
    tools = make_fetch_registry(store)
    workers = [make_fetch_registry(tools.store) for _ in range(4)]
    pending = dispatch_turn(tools, *calls).pending
    with ThreadPoolExecutor(4) as pool:
        turns = list(pool.map(lambda worker, call: worker.settle(call.id, Approve()), workers * 3, pending))
    (last,) = [turn for turn in turns if turn.just_finished]
    assert last.messages == tools.turn(last.id).messages == approve_all(make_fetch_registry(None), *calls).messages
    assert [row for row in tools.store.find("part", None) if row.data] == []
    assert (tools.prune(0), tools.store.find("part", None)) == (1, [])


def make_nested_list(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    "value",
    [
        None,
        "",
        " ",
        "null",
        "a\x00\ud800",
        10**5_000,
        [10**5_000] * 30,
        make_nested_list(240),
        1.5,
        ["a", Image(b"GIF89a")],
    ],
    ids=range(10),
)
def test_stored_result_round_trips(value):
    tools = ToolRegistry()
    tools.register(lambda: value, name="get", kind="approval")
    turn = approve_all(tools, ("get", {}))
    reloaded = tools.turn(turn.id)
    assert reloaded.messages == turn.messages
    assert reloaded.results[0].value == value or reloaded.results[0].media == (value[1],)


def test_formatted_result_stores_only_formatted_value():
    tools = ToolRegistry()
    tools.register(lambda: {"id": 7}, name="get", kind="approval", format_result=lambda value: [value["id"]])
    approve_all(tools, ("get", {}))
    (result,) = tools.history()
    assert (result.value, result.text) == ([7], "[7]")


def test_deeply_nested_result_reloads_as_sent_to_model():
    tools = ToolRegistry()
    tools.register(lambda: make_nested_list(2_000), name="get", kind="approval")
    turn = approve_all(tools, ("get", {}))
    (reloaded,) = tools.turn(turn.id).results
    assert (reloaded.status, reloaded.text, reloaded.value) == ("ok", turn.results[0].text, turn.results[0].data)


STORED_TURN_KEYS = """
    conversation corrected created_at depth had_context held id key_expires_at metadata outer_call owner program
    provider reply resumed_by root writes
"""
STORED_CALL_KEYS = """
    answer_schema answer_type arguments arguments_before_edit bound_arguments checks_answer decision description
    description_fingerprint duration early_decision editable edited expires_at guards has_approver id
    idempotency_key inner_turn inner_turns is_json kind label lease_ends_at masked_arguments max_size media name
    needs_tool nested_results origin owner_may_approve progress prompt reason received_decision rememberable repairs
    replayable reserved sequential shown shown_before_edit state status step suspendable suspension_state text value
    wire worker
"""


def test_stored_keys_do_not_change():
    assert set(STORED_TURN_KEYS.split()) == set(serialization._TURN_KEYS.values())
    assert set(STORED_CALL_KEYS.split()) == set(serialization._CALL_KEYS.values())
