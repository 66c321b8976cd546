"""State transitions of stored calls: cancellation, expiry and sequential ordering."""

import time

import pytest

from tests.clock import advance_clock
from tests.pending.sample_apps import (
    CONFIRM,
    PAY,
    SEARCH,
    App,
    approve_all,
    get_statuses,
    make_fetch_registry,
)
from toolwire import (
    Approve,
    Deny,
)


def test_cancel_leaves_exactly_one_result_per_call(app):
    turn = app.start(SEARCH, PAY, CONFIRM)
    cancelled = app.tools.cancel(turn.id)
    assert (get_statuses(cancelled), len(cancelled.messages)) == (["ok", "cancelled", "cancelled"], 4)
    assert get_statuses(app.tools.settle(turn.pending[0].id, Approve()))[1] == "cancelled"
    assert app.ran == ["search"]


def test_pending_call_expires_after_expires_in(store, monkeypatch):
    app = App(store, expires_in=60)
    (call,) = app.start(PAY, CONFIRM).pending
    advance_clock(monkeypatch, 61)
    assert app.tools.pending() == []
    turn = app.tools.settle(call.id, Approve())
    assert (get_statuses(turn), turn.just_finished, app.ran) == (["expired", "cancelled"], True, [])


def test_sequential_call_waits_for_earlier_pending_calls(app):
    turn = app.start(PAY, CONFIRM, SEARCH, CONFIRM)
    assert (len(turn.pending), app.ran) == (1, ["search"])
    assert get_statuses(app.make_second_worker().settle(turn.pending[0].id, Approve())) == ["ok"] * 4
    assert app.ran == ["search", 5, "confirm", "confirm"]
    assert get_statuses(app.tools.settle(app.start(PAY, CONFIRM).pending[0].id, Deny())) == ["denied", "cancelled"]


def test_sequential_approvals_run_in_call_order_regardless_of_decision_order(app):
    app.tools.register(app.tools["pay"], sequential=True, replace=True)
    first, second = app.start(("pay", {"amount": 1}), ("pay", {"amount": 2})).pending
    assert (app.tools.settle(second.id, Approve()).pending, app.ran) == ([first], [])
    assert (app.tools.settle(first.id, Approve()).just_finished, app.ran) == (True, [1, 2])


@pytest.mark.parametrize("first", ["wire", "slow"])
def test_sequential_call_after_unknown_outcome_is_cancelled(first):
    tools, ran = make_fetch_registry(None), []
    tools.register(lambda: time.sleep(0.1), name="slow", kind="approval", timeout=0.01)
    tools.register(lambda: ran.append(1), name="delete", sequential=True)
    turn = approve_all(tools, (first, {}), ("delete", {}))
    assert ([result.status for result in turn.results], ran) == (["unknown", "cancelled"], [])
    assert "is unknown" in turn.results[1].text
