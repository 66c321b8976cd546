"""A bound argument comes from the application, never from the model or an edit."""

from pydantic import SecretStr

from tests.invariants.bank import PAY
from tests.invariants.drivers.base import Capability
from tests.invariants.entry_points import requires
from toolwire import Approve

SECRET = "example-secret-value"


def add_bound_tool(bank, kind="approval", **options):
    def pay(amount: int, tenant: str, token: SecretStr) -> str:
        bank.executions.append((amount, tenant, token.get_secret_value()))
        return "Paid."

    bound_arguments = {"tenant": lambda ctx: ctx.value["tenant"], "token": lambda ctx: SecretStr(SECRET)}
    bank.tools.register(pay, kind=kind, bound_arguments=bound_arguments, **options)


def test_bound_argument_precedes_guard_and_cannot_be_set_by_model(bank, driver):
    add_bound_tool(bank, "server", guard=lambda run: run.input["tenant"] == "north")
    assert driver.start(PAY).results == ["Paid."]
    assert "tenant" in driver.start(("pay", {"amount": 6, "tenant": "south"})).text
    assert bank.executions == [(5, "north", SECRET)]


@requires(Capability.APPROVALS)
def test_bound_argument_is_displayed_and_secret_is_not_stored(bank, driver):
    add_bound_tool(bank)
    outcome = driver.complete(PAY)
    assert (outcome.results, bank.executions) == (["Paid."], [(5, "north", SECRET)])
    assert "north" in outcome.displayed
    assert SECRET not in outcome.displayed + "".join(bank.store.written_data)


@requires(Capability.RESUMPTION, Capability.EDITS)
def test_edit_cannot_change_bound_argument(bank, driver):
    add_bound_tool(bank, editable=True)
    paused = driver.start(PAY)
    arguments = paused.requests[0].arguments
    assert driver.resume(paused, Approve(arguments | {"tenant": "south"})).results == []
    assert driver.resume(paused, Approve(arguments | {"amount": 6})).text.endswith("Paid.")
    assert bank.executions == [(6, "north", SECRET)]
