"""A call from a code mode program is a call to that tool."""

import pytest

from tests.invariants.bank import Bank
from tests.invariants.drivers.base import CONTEXT, Capability
from tests.invariants.entry_points import requires, select_drivers
from toolwire import Approve, Deny


@pytest.fixture
def bank(driver_type):
    return Bank(defer_loading=driver_type.is_deferred, code_mode=True)


def create_program_call(*lines):
    return "run_code", {"code": "\n".join(lines)}


@select_drivers(lambda driver_type: Capability.PROGRAMS in driver_type.limitations)
def test_entry_point_without_programs_reports_unknown_tool(driver):
    assert "no tool named 'run_code'" in driver.start(create_program_call("1 + 1")).error


@requires(Capability.PROGRAMS)
def test_program_calls_guards_with_context_and_owner(bank, driver):
    received = []
    bank.add_payment_tool("server", guard=lambda run: received.append((run.context.value, run.context.owner)))
    assert "Paid 5." in driver.start(create_program_call("await pay(amount=5)")).text
    assert received == [(CONTEXT, driver.get_owner("ana"))]


@requires(Capability.PROGRAMS, Capability.APPROVALS)
def test_program_with_approvals_runs_each_call_once(bank, driver):
    bank.add_payment_tool(when=lambda arguments: arguments["amount"] > 1)
    call = create_program_call(
        "await pay(amount=1)", "await asyncio.gather(pay(amount=2), pay(amount=3))", "await pay(amount=4)"
    )
    assert "Paid 4." in driver.complete(call).text
    assert sorted(bank.executions) == [1, 2, 3, 4]


@requires(Capability.PROGRAMS, Capability.RESUMPTION)
def test_program_repeated_approval_does_not_approve_next_call(bank, driver):
    bank.add_payment_tool()
    first = driver.start(create_program_call("await pay(amount=1)", "await pay(amount=2)"))
    second = driver.resume(first, Approve())
    driver.resume(first, Approve())
    assert [call.arguments["amount"] for call in bank.list_pending_calls()] == [2]
    assert "PermissionError" in driver.resume(second, Deny()).text
    assert bank.executions == [1]


@requires(Capability.PROGRAMS, Capability.APPROVALS)
def test_program_is_limited_by_subset_guard_and_approver(bank, driver_type):
    bank.add_payment_tool(approver=lambda call, by: call.arguments["amount"] < 100)
    bank.add_payment_tool("server", name="wire_funds")
    subset = bank.tools.subset(["pay"])
    subset.guard(lambda run: run.input.get("amount") != 13)

    assert "wire_funds" in driver_type(subset).complete(create_program_call("await wire_funds(amount=1)")).text
    call = create_program_call(
        "await pay(amount=2)", "await asyncio.gather(pay(amount=13), return_exceptions=True)", "await pay(amount=500)"
    )
    driver_type(subset).complete(call)
    assert [call.arguments["amount"] for call in bank.list_pending_calls()] == [500]
    assert bank.executions == [2]
