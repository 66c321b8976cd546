"""A call runs only after an approval from someone who may give it."""

import re

from tests.invariants.bank import PAY
from tests.invariants.drivers.base import Capability
from tests.invariants.entry_points import requires, select_drivers
from toolwire import Approve, Deny


@requires(Capability.RESUMPTION)
def test_approval_displays_validated_arguments_and_is_recorded(bank, driver):
    bank.add_payment_tool()
    paused = driver.start(("pay", {"amount": "5"}))
    assert [request.arguments for request in paused.requests] == [{"amount": 5, "currency": "EUR"}]
    assert bank.executions == []
    assert driver.resume(paused, Approve()).results == ["Paid 5."]
    (result,) = bank.tools.history(driver.get_owner("ana"))
    assert result.decision.by == driver.get_owner("ana")


@select_drivers(lambda driver_type: Capability.RESUMPTION in driver_type.limitations)
def test_entry_point_that_cannot_pause_reports_missing_approval(bank, driver):
    bank.add_payment_tool()
    assert re.search("approv|denied|declined", driver.start(PAY).text)
    assert (bank.list_pending_calls(), bank.executions) == ([], [])


@requires(Capability.APPROVALS)
def test_approver_rejects_owner_and_call_stays_pending(bank, driver):
    bank.add_payment_tool(approver=lambda call, by: by == "maria")
    driver.complete(PAY)
    (call,) = bank.list_pending_calls()
    assert bank.executions == []
    bank.tools.settle(call.id, Approve(), by="maria")
    assert bank.executions == [5]


@requires(Capability.RESUMPTION)
def test_approver_decision_reaches_conversation(bank, driver):
    bank.add_payment_tool(approver=lambda call, by: by == "maria")
    paused = driver.start(PAY)
    bank.tools.settle(bank.list_pending_calls()[0].id, Approve(), by="maria", resume=False)
    assert (driver.resume(paused).results, bank.executions) == (["Paid 5."], [5])


@requires(Capability.RESUMPTION)
def test_approver_is_asked_again_at_decision(bank, driver):
    approvers = {driver.get_owner("ana")}
    bank.add_payment_tool(approver=lambda call, by: by in approvers)
    paused = driver.start(PAY)
    approvers.clear()
    driver.resume(paused, Approve())
    assert (len(bank.list_pending_calls()), bank.executions) == (1, [])


@requires(Capability.RESUMPTION, Capability.EDITS)
def test_approver_is_asked_about_edit(bank, driver):
    bank.add_payment_tool(approver=lambda call, by: call.arguments["amount"] < 100, editable=True)
    assert driver.resume(driver.start(PAY), Approve({"amount": 500})).results == []
    assert (len(bank.list_pending_calls()), bank.executions) == (1, [])


@requires(Capability.RESUMPTION)
def test_approval_does_not_apply_to_changed_tool(bank, driver_type):
    bank.add_payment_tool(approval_description="Pay a test account.")
    driver = driver_type(bank.tools)
    paused = driver.start(PAY)
    bank.add_payment_tool(approval_description="Pay a real account.", replace=True)
    for _ in range(2):
        driver.resume(paused, Approve())
    assert bank.executions == []


@requires(Capability.RESUMPTION, Capability.OWNER_ISOLATION)
def test_other_owner_cannot_decide_call_or_read_result(bank, driver):
    bank.add_payment_tool()
    paused = driver.start(PAY)
    for decision in (Approve(), Deny()):
        driver.resume(paused, decision, user="bob")
    assert (len(bank.tools.pending(driver.get_owner("ana"))), bank.executions) == (1, [])

    assert driver.resume(paused, Approve()).results == ["Paid 5."]
    for outcome in (driver.resume(paused, user="bob"), driver.start(PAY, user="bob")):
        assert "Paid" not in outcome.text + outcome.displayed
    assert bank.executions == [5]


@requires(Capability.RESUMPTION, Capability.PARALLEL_CALLS)
def test_batch_runs_each_call_once_with_own_record(bank, driver):
    bank.add_payment_tool()
    paused = driver.start(*[("pay", {"amount": amount}) for amount in (1, 2, 2)])
    for _ in range(2):
        assert driver.resume(paused, Approve()).results == ["Paid 1.", "Paid 2.", "Paid 2."]
    assert sorted(bank.executions) == [1, 2, 2]
    assert [result.decision.by for result in bank.tools.history("ana")] == ["ana"] * 3


@requires(Capability.RESUMPTION, Capability.PARALLEL_CALLS)
def test_batch_does_not_run_call_that_approver_rejects(bank, driver):
    bank.add_payment_tool(approver=lambda call, by: call.arguments["amount"] < 100)
    driver.resume(driver.start(PAY, ("pay", {"amount": 500})), Approve())
    assert 500 not in bank.executions
    assert 500 in [call.arguments["amount"] for call in bank.list_pending_calls()]
