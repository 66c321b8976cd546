"""Guards and subsets apply to every call and every edit."""

import pytest

from tests.invariants.bank import PAY
from tests.invariants.drivers.base import CONTEXT, Capability
from tests.invariants.entry_points import requires
from toolwire import Approve, NotAllowed, ToolError


def limit_amount(run):
    if run.input["amount"] > 100:
        raise ToolError("The limit is 100.")


def test_guard_receives_validated_input_context_and_owner(bank, driver):
    received = []
    bank.add_payment_tool("server")
    bank.tools.guard(lambda run: received.append((run.tool.name, run.input, run.context.value, run.context.owner)))
    assert driver.start(PAY).results == ["Paid 5."]
    assert received == [("pay", {"amount": 5, "currency": "EUR"}, CONTEXT, driver.get_owner("ana"))]


def test_guard_falsy_value_rejects_call(bank, driver):
    values = [False, 0, "", set(), True]
    bank.add_payment_tool("server", guard=lambda run: values[run.input["amount"]])
    outcomes = [driver.start(("pay", {"amount": index})) for index in range(len(values))]
    assert all(outcome.text for outcome in outcomes)
    assert bank.executions == [4]


@requires(Capability.APPROVALS)
def test_guard_rejection_precedes_approval_request(bank, driver):
    bank.add_payment_tool(guard=limit_amount)
    outcome = driver.start(("pay", {"amount": 500}))
    assert "The limit is 100." in outcome.text
    assert (outcome.requests, bank.list_pending_calls(), bank.executions) == ([], [], [])


@requires(Capability.RESUMPTION, Capability.EDITS)
@pytest.mark.parametrize("scope", ["registry", "subset"])
def test_guard_rejects_edit_and_call_stays_pending(bank, driver_type, scope):
    bank.add_payment_tool(editable=True)
    tools = bank.tools.subset(["pay"]) if scope == "subset" else bank.tools
    tools.guard(lambda run: max(100 - run.input["amount"], 0))
    driver = driver_type(tools)
    paused = driver.start(PAY)

    assert driver.resume(paused, Approve({"amount": 500})).results == []
    assert (len(bank.list_pending_calls()), bank.executions) == (1, [])
    driver.resume(paused, Approve({"amount": 50}))
    assert bank.executions == ([50] if scope == "registry" or driver.can_edit_in_subset else [])


@requires(Capability.RESUMPTION, Capability.EDITS)
def test_edit_of_tool_that_is_not_editable_runs_nothing(bank, driver):
    bank.add_payment_tool()
    assert driver.resume(driver.start(PAY), Approve({"amount": 500})).results == []
    assert (len(bank.list_pending_calls()), bank.executions) == (1, [])


@requires(Capability.RESUMPTION)
def test_subset_guard_applies_to_edit_through_parent_registry(bank, driver_type):
    bank.add_payment_tool(editable=True)
    subset = bank.tools.subset(["pay"])
    subset.guard(limit_amount)
    driver_type(subset).start(PAY)
    (call,) = bank.list_pending_calls()
    with pytest.raises(NotAllowed):
        bank.tools.settle(call.id, Approve({"amount": 500}), owner=call.owner, context=CONTEXT)
    assert bank.executions == []


def test_subset_excludes_other_tools_and_has_both_guards(bank, driver_type):
    bank.add_payment_tool("server")
    bank.add_payment_tool("server", name="wire_funds")
    subset = bank.tools.subset(["pay"])
    subset.guard(lambda run: run.input["amount"] != 1)
    bank.tools.guard(lambda run: run.input["amount"] != 2)

    assert "wire_funds" in driver_type(subset).start(("wire_funds", {"amount": 3})).text
    for amount in (1, 2, 4):
        driver_type(subset).start(("pay", {"amount": amount}))
    assert bank.executions == [4]
    assert driver_type(bank.tools).start(("pay", {"amount": 1})).results == ["Paid 1."]
