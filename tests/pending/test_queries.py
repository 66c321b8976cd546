"""Listing and pruning stored calls."""

import asyncio
import time
from datetime import timedelta

import pytest

from tests.pending.sample_apps import PAY, SMALL_FETCH, RefundDesk, dispatch_turn, get_statuses, make_fetch_registry
from toolwire import (
    ANY_OWNER,
    Approve,
    Deny,
    ToolRegistry,
    UnknownCall,
    testing,
)


def test_pending_treats_none_as_distinct_owner(app):
    calls = [app.start(PAY, owner=owner).pending[0] for owner in (None, "", "null", "\x00" + "x" * 9000)]
    assert [app.tools.pending(call.owner) for call in calls] == [[call] for call in calls]
    assert app.tools.pending(ANY_OWNER) == calls
    assert get_statuses(app.tools.settle(calls[2].id, Approve(), owner=ANY_OWNER)) == ["ok"]


def test_prune_keeps_pending_turns(app):
    finished, suspended = app.start(PAY), app.start(PAY)
    app.tools.cancel(finished.id)
    assert (app.tools.prune(), app.tools.prune(timedelta(0))) == (0, 1)
    assert app.tools.pending() == suspended.pending
    with pytest.raises(UnknownCall):
        app.tools.settle(finished.pending[0].id, Approve())


def test_pending_by_lists_calls_that_user_may_decide():
    desk = RefundDesk()
    small, large, marias = (
        desk.request_refund(500),
        desk.request_refund(5_000, owner="bob"),
        desk.request_refund(500, owner="maria"),
    )
    anas_mail, marias_mail = (desk.start(("mail", {}), owner=owner).pending[0] for owner in ("ana", "maria"))
    assert desk.tools.pending(by="maria") == [small, marias_mail]
    assert desk.tools.pending(by="max") == [small, large, marias]
    assert desk.tools.pending("bob", by="max") == [large]
    assert desk.tools.pending("ana") == [small, anas_mail]
    with pytest.raises(UnknownCall):
        desk.tools.settle(anas_mail.id, Approve(), by="maria")
    assert desk.tools.settle(anas_mail.id, Approve(), by="ana").results[0].decision.by == "ana"


def test_history_includes_every_call_to_approval_tool(store):
    desk = RefundDesk(store)
    desk.start(("look", {}))
    desk.start(("refund", {"amount": 1}))
    desk.start(("refund", {"amount": 2}), owner="bob")
    desk.request_refund(300)
    desk.tools.settle(desk.request_refund(400).id, Deny(), owner="ana", resume=False)
    desk.start(("refund", {"amount": "lots"}), key="k")
    assert desk.tools.call("refund", {"amount": 5}) == {"refunded": 5}

    history = desk.tools.history("ana")
    observed = [(result.arguments["amount"], result.status) for result in history]
    assert observed == [(1, "ok"), (300, "pending"), (400, "denied"), ("lots", "error")]
    assert history[0].decision is None
    later = asyncio.run(desk.tools.ahistory("ana", since=history[2].stored_at))
    assert [result.stored_id for result in later] == [result.stored_id for result in history[2:]]
    assert [result.owner for result in desk.tools.history(ANY_OWNER)] == ["ana", "bob", "ana", "ana", "ana", None]


def test_prune_keeps_unknown_outcome_until_recorded(store):
    tools = make_fetch_registry(store, expires_in=0.01)
    dispatch_turn(tools, ("wire", {}))
    dispatch_turn(tools, ("wire", {}), SMALL_FETCH)
    time.sleep(0.02)
    assert tools.prune(0) == 0
    for result in tools.unknown():
        tools.record_outcome(result.stored_id, "sent")
    assert (tools.prune(0), tools.history()) == (2, [])


def test_pending_tolerates_concurrent_prune():
    tools = make_fetch_registry(None, expires_in=0.001)
    for _ in range(20):
        dispatch_turn(tools, SMALL_FETCH)
    time.sleep(0.01)
    find = tools.store.find

    def find_then_prune(state, owner):
        rows = find(state, owner)
        tools.store.prune(time.time())
        return rows

    tools.store.find = find_then_prune
    assert tools.pending() == []


def test_pending_after_pruned_call_says_to_restart():
    tools = ToolRegistry()
    tools.register(lambda: None, name="pay", kind="approval")
    turn = tools.dispatch_all("openai", testing.response("openai", ("pay", {})))
    tools.cancel(turn.id)
    assert tools.prune(0) == 1
    with pytest.raises(UnknownCall, match="Restart from the first page"):
        tools.pending(after=turn.pending[0].id)
