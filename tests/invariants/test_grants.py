"""A remembered approval covers only its owner's conversation, within its grantor's rights."""

import pytest

from tests.invariants.bank import PAY
from tests.invariants.drivers.base import Capability
from tests.invariants.entry_points import requires
from toolwire import ANY_OWNER, Approve


def remember_as_manager(bank):
    bank.tools.settle(bank.list_pending_calls()[0].id, Approve(remember="tool"), by="maria", resume=False)


@requires(Capability.RESUMPTION, Capability.GRANTS)
def test_grant_approves_later_call_and_names_grantor(bank, driver):
    bank.add_payment_tool(rememberable=True)
    outcome = driver.resume_and_start(driver.start(PAY), Approve(remember="tool"), ("pay", {"amount": 6}))
    assert (outcome.results, bank.executions) == (["Paid 6."], [5, 6])
    (grant,) = bank.tools.list_grants(driver.get_owner("ana"))
    decision = bank.tools.history(ANY_OWNER)[-1].decision
    assert (grant.tool, decision.grant_id, decision.by) == ("pay", grant.id, driver.get_owner("ana"))


@requires(Capability.RESUMPTION, Capability.GRANTS)
def test_grant_does_not_cover_other_tool_owner_or_conversation(bank, driver, driver_type):
    bank.add_payment_tool(rememberable=True)
    bank.add_payment_tool(name="wire_funds", rememberable=True)
    driver.resume_and_start(driver.start(PAY), Approve(remember="tool"), ("wire_funds", {"amount": 6}))
    driver.start(PAY, user="bob")
    driver_type(bank.tools).start(PAY)
    assert (len(bank.list_pending_calls()), bank.executions) == (3, [5])


@requires(Capability.RESUMPTION, Capability.GRANTS)
def test_grant_from_client_needs_rememberable_tool(bank, driver):
    bank.add_payment_tool()
    driver.resume(driver.start(PAY), Approve(remember="tool"))
    assert bool(bank.tools.list_grants(ANY_OWNER)) == driver.can_remember_any_tool


@requires(Capability.RESUMPTION)
@pytest.mark.parametrize(
    ("amount", "expected_executions", "pending_count"),
    [(6, [5, 6], 0), (13, [5], 0), (500, [5], 1)],
    ids=["allowed", "guard", "approver"],
)
def test_grant_is_limited_by_guard_and_approver(bank, driver, amount, expected_executions, pending_count):
    bank.add_payment_tool(
        guard=lambda run: run.input["amount"] != 13,
        approver=lambda call, by: by == "maria" and call.arguments["amount"] < 100,
    )
    paused = driver.start(PAY)
    remember_as_manager(bank)
    driver.resume_and_start(paused, None, ("pay", {"amount": amount}))
    assert (bank.executions, len(bank.list_pending_calls())) == (expected_executions, pending_count)


@requires(Capability.RESUMPTION)
def test_revoked_grant_approves_nothing(bank, driver):
    bank.add_payment_tool(approver=lambda call, by: True)
    paused = driver.start(PAY)
    remember_as_manager(bank)
    bank.tools.revoke_grant(bank.tools.list_grants(ANY_OWNER)[0].id, ANY_OWNER)
    assert len(driver.resume_and_start(paused, None, ("pay", {"amount": 6})).requests) == 1
    assert bank.executions == [5]
