"""Storing, settling and resuming turns. Tests that take `store` run on every store."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta

import pytest

from tests.payloads import make_call_block, make_response
from tests.pending.sample_apps import GO, PAY, PICK, SEARCH, Choice, RefundDesk, get_statuses
from toolwire import (
    Answer,
    Approve,
    CallPending,
    ToolRegistry,
    testing,
)


def test_settle_mixed_turn_from_another_worker_finishes_after_last_decision(app):
    turn = app.start(PAY, SEARCH, GO, PICK, ("pay", {"amount": "lots"}))
    assert (get_statuses(turn), turn.just_finished) == (["pending", "ok", "pending", "pending", "error"], False)
    assert turn.results[1].value == {"on": date(2030, 1, 2)}
    pay, go, pick = turn.pending
    assert (pay.kind, pay.arguments, pay.display.label) == ("approval", {"amount": 5, "currency": "EUR"}, "Paying")
    assert timedelta(hours=23) < pay.expires_at - datetime.now(UTC) <= timedelta(hours=24)
    assert "call_0" not in pay.id

    other = app.make_second_worker()
    assert other.pending() == turn.pending
    turn = other.settle(pick.id, Answer({"option": "b"}))
    assert (turn.pending, turn.results[3].value) == ([pay, go], Choice(option="b"))
    turn = other.settle(pay.id, Approve())
    with pytest.raises(CallPending):
        turn.messages  # noqa: B018
    turn = other.settle(go.id, Answer(True))
    assert turn.just_finished
    assert [message["content"] for message in turn.messages[1:5]] == [
        '{"paid":5}',
        '{"on":"2030-01-02"}',
        "true",
        '{"option":"b"}',
    ]
    assert turn.results[1].value == {"on": "2030-01-02"}
    assert (app.ran, other.pending()) == (["search", 5], [])


def test_dispatch_single_block_returns_pending_result(app):
    result = app.tools.dispatch("openai", make_call_block(*PAY), owner="ada")
    with pytest.raises(CallPending):
        result.block  # noqa: B018
    turn = app.tools.settle(result.pending.id, Approve(), owner="ada")
    assert turn.results[0].block == {"role": "tool", "tool_call_id": "call_1", "content": '{"paid":5}'}


def test_key_identifies_one_turn_per_owner(app):
    with ThreadPoolExecutor(4) as pool:
        turns = list(pool.map(lambda _: app.start(SEARCH, PAY, owner="ada", key="k"), range(4)))
    assert (len({turn.pending[0].id for turn in turns}), app.ran) == (1, ["search"])
    app.tools.settle(turns[0].pending[0].id, Approve(), owner="ada")
    repeated = app.start(SEARCH, PAY, owner="ada", key="k")
    assert (get_statuses(repeated), repeated.just_finished, app.ran) == (["ok", "ok"], False, ["search", 5])
    assert len({repeated.id, app.start(PAY, owner="bob", key="k").id, app.start(PAY, owner="ada").id}) == 3


@pytest.mark.anyio
async def test_wait_returns_after_decision_by_another_worker(app):
    turn = app.start(PAY)
    with pytest.raises(TimeoutError):
        await app.tools.wait(turn.id, timeout=0.05)
    waiter = asyncio.create_task(app.tools.wait(turn.id, timeout=30))
    assert not (await app.make_second_worker().asettle(turn.pending[0].id, Approve(), resume=False)).just_finished
    assert (get_statuses(await waiter), (await waiter).just_finished) == (["ok"], True)


def test_dispatch_all_non_string_owner_raises_before_execution(app):
    with pytest.raises(TypeError, match="str or None"):
        app.start(SEARCH, PAY, owner=("tenant", "ada"))
    assert app.ran == []


@pytest.mark.parametrize("call", [("refund", {"amount": 50}), ("look", {})])
def test_keyed_turn_without_pending_calls_runs_once(store, call):
    desk = RefundDesk(store)
    first, second = desk.start(call, key="k"), desk.start(call, key="k")
    assert (len(desk.paid), first.just_finished, second.just_finished) == (1, True, False)
    assert first.messages == second.messages


def test_dispatch_all_non_json_metadata_raises_before_execution():
    desk = RefundDesk()
    with pytest.raises(TypeError, match="metadata="):
        desk.start(("look", {}), ("refund", {"amount": 500}), metadata={"user": object()})
    assert (desk.paid, desk.tools.history("ana")) == ([], [])


def test_call_approval_tool_returns_original_value_and_records_history():
    tools = ToolRegistry()
    tools.tool.approval(name="rows", when=lambda arguments: False, format_result=len)(lambda: {"rows": iter([1, 2])})
    tools.tool.approval(name="handle", when=lambda arguments: False)(lambda: object())
    assert list(tools.call("rows", {})["rows"]) == [1, 2]
    assert type(asyncio.run(tools.acall("handle", {}))) is object
    assert [(result.status, result.text) for result in tools.history()] == [("ok", "<dict>"), ("ok", "<object>")]


def test_keyed_response_without_calls_finishes_once_unless_truncated(store):
    tools = ToolRegistry(store)
    responses = [testing.response("anthropic", text="Do", stop="cut_off")]
    responses += [testing.response("anthropic", text="Done.")] * 2
    turns = [tools.dispatch_all("anthropic", response, key="k") for response in responses]
    assert [(turn.text, turn.just_finished) for turn in turns] == [("Do", True), ("Done.", True), ("Done.", False)]


def test_turn_without_pending_calls_never_opens_store(tmp_path):
    tools = ToolRegistry(f"sqlite:///{tmp_path}/calls.db")
    tools.register(lambda: 1, name="free")
    tools.register(lambda: 1, name="go", kind="client")
    turn = tools.dispatch_all("openai", make_response(("free", {}), ("go", {})), client_handlers={"go": lambda _: 2})
    assert ([result.value for result in turn.results], turn.just_finished) == ([1, 2], True)
    assert list(tmp_path.iterdir()) == []
