"""Authorization of decisions, and their audit record."""

import asyncio
import json
import logging
from datetime import UTC, datetime

import pytest

from tests.pending.sample_apps import RefundDesk
from toolwire import (
    ANY_OWNER,
    SETTLE,
    Approve,
    Deny,
    NotAllowed,
    NotRunnable,
    Settlement,
    ToolError,
    ToolRegistry,
    ToolwireError,
    testing,
)


def test_approve_by_approver_records_decision(store):
    desk, before = RefundDesk(store), datetime.now(UTC)
    call = desk.request_refund(metadata={"chat": "c7"})
    assert (call.display.description, call.owner_may_approve, call.metadata) == (
        "Refund 500 EUR.",
        False,
        {"chat": "c7"},
    )

    manager = RefundDesk(store)
    assert manager.tools.pending(by="maria") == [call]
    decision = Approve({**call.arguments, "amount": 400}, reason="Less the postage")
    turn = manager.tools.settle(call.id, decision, by="maria", resume=False)
    assert (manager.paid, turn.metadata) == ([400], {"chat": "c7"})
    for result in (*turn.results, *desk.tools.history("ana")):
        assert (result.decision.by, result.decision.reason, result.owner) == ("maria", "Less the postage", "ana")
        assert before <= result.stored_at <= result.decision.at <= datetime.now(UTC)
        assert (result.decision.original_arguments, result.arguments["amount"]) == (call.arguments, 400)
        assert result.text.startswith('An approver changed the arguments to {"amount":400,')
        assert (result.value, result.duration > 0) == ({"refunded": 400}, True)
    assert "c7" not in json.dumps(turn.messages)

    (unresumed,) = desk.tools.unresumed("ana")
    assert (unresumed.id, unresumed.messages, unresumed.just_finished) == (turn.id, turn.messages, False)
    assert desk.tools.turn(turn.id, "ana").just_finished
    assert desk.tools.unresumed("ana") == []


@pytest.mark.parametrize(
    "identity",
    [
        {},
        {"owner": "ana"},
        {"by": "ana"},
        {"by": "eve"},
        {"by": ANY_OWNER},
        {"owner": ANY_OWNER},
        {"owner": ANY_OWNER, "by": "ana"},
        {"owner": "bob", "by": "maria"},
    ],
)
def test_approve_by_unauthorized_user_raises(identity):
    desk = RefundDesk(approver=lambda call, by: by not in (call.owner, "eve"))
    call = desk.request_refund()
    with pytest.raises(ToolwireError):
        desk.tools.settle(call.id, Approve(), **identity)
    assert (desk.tools.pending("ana"), desk.paid) == ([call], [])


@pytest.mark.parametrize("approver", [lambda call, by: 1, lambda call, by: None, lambda call, by: 1 / 0])
def test_approver_result_other_than_true_raises_not_allowed(approver):
    desk = RefundDesk(approver=approver)
    with pytest.raises(NotAllowed):
        desk.tools.settle(desk.request_refund().id, Approve(), by="maria")
    assert desk.tools.pending(by="maria") == []


def test_approver_async_function_is_awaited():
    async def is_maria(call, by):
        await asyncio.sleep(0)
        return by == "maria"

    desk = RefundDesk(approver=is_maria)
    first, second = desk.request_refund(), desk.request_refund()
    assert asyncio.run(desk.tools.apending(by="maria")) == [first, second]
    assert desk.tools.pending(by="max") == []
    desk.tools.settle(first.id, Approve(), by="maria")
    asyncio.run(desk.tools.asettle(second.id, Approve(), by="maria"))
    assert desk.paid == [500, 500]


def test_deny_is_allowed_for_owner_approver_and_operator():
    desk = RefundDesk()
    for identity, by, text in [
        ({"owner": "ana"}, "ana", "The user denied this call. Reason: No"),
        ({"by": "maria"}, "maria", "An approver denied this call. Reason: No"),
        ({"owner": ANY_OWNER}, None, "An approver denied this call. Reason: No"),
    ]:
        call = desk.request_refund()
        with pytest.raises(NotAllowed):
            desk.tools.settle(call.id, Deny(), by="eve")
        (result,) = desk.tools.settle(call.id, Deny("No"), **identity).results
        assert (result.decision.by, result.decision.reason, result.text) == (by, "No", text)
        with pytest.raises(NotAllowed):  # An unauthorized user cannot read the result either.
            desk.tools.settle(call.id, Approve(), by="eve")
    assert desk.tools.cancel(desk.request_refund().turn_id, "ana").results[0].status == "cancelled"


def test_approve_edit_is_checked_by_approver_and_guard():
    def limit_amount(run):
        if run.input["amount"] > 5_000:
            raise ToolError("Too much.")

    desk = RefundDesk(guard=limit_amount)
    call = desk.request_refund()
    for amount, by, expected_message in [(2_000, "maria", "may not"), (6_000, "max", "Too much")]:
        with pytest.raises(NotAllowed, match=expected_message):
            desk.tools.settle(call.id, Approve({**call.arguments, "amount": amount}), by=by)
    assert (desk.tools.pending("ana"), desk.paid) == ([call], [])


def test_approve_in_registry_without_approver_raises_not_allowed():
    desk = RefundDesk()
    call = desk.request_refund()
    with pytest.raises(NotAllowed):
        RefundDesk(desk.tools.store, approver=None).tools.settle(call.id, Approve(), owner="ana")


def test_settlement_published_on_bus_is_checked_by_approver():
    desk = RefundDesk()
    call = desk.request_refund()
    desk.tools.bus.publish(SETTLE, Settlement(call.id, Approve(), "ana"))
    assert desk.paid == []
    desk.tools.bus.publish(SETTLE, Settlement(call.id, Approve(), by="maria"))
    assert desk.paid == [500]


def test_decision_is_logged_once_without_arguments(caplog):
    desk = RefundDesk()
    call = desk.request_refund(777)
    with caplog.at_level(logging.INFO, "toolwire.decisions"):
        for _ in range(2):
            desk.tools.settle(call.id, Approve(), by="maria")
    (record,) = [record for record in caplog.records if record.name == "toolwire.decisions"]
    assert (record.tool, record.status, record.owner, record.by) == ("refund", "approved", "ana", "maria")
    assert "amount" not in repr(vars(record))


@pytest.mark.parametrize(("owner", "by"), [("ana", "ana"), (ANY_OWNER, None)])
def test_cancel_is_recorded_and_logged_once(owner, by, caplog):
    desk = RefundDesk()
    call = desk.request_refund()
    with caplog.at_level(logging.INFO, "toolwire.decisions"):
        for _ in range(2):
            desk.tools.cancel(call.turn_id, owner)
    (result,) = desk.tools.history("ana")
    assert (result.status, result.decision.by) == ("cancelled", by)
    logged = [(record.status, record.by) for record in caplog.records if record.name == "toolwire.decisions"]
    assert logged == [("cancelled", by)]


def test_approve_call_of_removed_tool_raises_not_runnable_and_owner_can_deny():
    tools = ToolRegistry()
    tools.register(lambda: "paid", name="pay", kind="approval", approver=lambda call, by: True)
    (call,) = tools.dispatch_all("openai", testing.response("openai", ("pay", {})), owner="ana").pending
    tools.unregister("pay")

    with pytest.raises(NotRunnable, match="no such tool"):
        tools.settle(call.id, Approve(), by="maria")

    assert tools.settle(call.id, Deny(), owner="ana").results[0].status == "denied"
