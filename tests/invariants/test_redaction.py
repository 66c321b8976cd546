"""Secrets, internal errors and what `format_result` removes reach neither the user nor the model."""

import pytest
from pydantic import SecretStr

from tests.invariants.bank import PAY
from tests.invariants.drivers.base import Capability
from tests.invariants.entry_points import requires, select_drivers
from toolwire import ANY_OWNER

SECRET = "example-secret-value"


@requires(Capability.APPROVALS)
def test_secret_argument_is_masked_but_reaches_function(bank, driver):
    @bank.tools.tool.approval
    def log_in(account: str, password: SecretStr) -> str:
        bank.executions.append(password.get_secret_value())
        return "Logged in."

    outcome = driver.complete(("log_in", {"account": "shared-account", "password": SECRET}))
    assert (outcome.results, bank.executions) == (["Logged in."], [SECRET])
    assert "shared-account" in outcome.displayed
    assert SECRET not in outcome.displayed
    assert [result.arguments["password"] for result in bank.tools.history(ANY_OWNER)] == ["**********"]


@requires(Capability.APPROVALS)
@pytest.mark.parametrize("kind", ["server", "approval"])
def test_data_removed_by_format_result_is_not_sent_or_stored(bank, driver, kind):
    def get_account() -> dict[str, str]:
        return {"name": "shared-account", "token": SECRET}

    bank.tools.register(get_account, kind=kind, format_result=lambda account: {"name": account["name"]})
    outcome = driver.complete(("get_account", {}))
    assert "shared-account" in outcome.text
    assert SECRET not in outcome.text + outcome.displayed + "".join(bank.store.written_data)


@select_drivers(lambda driver_type: not driver_type.is_server_code)
@pytest.mark.parametrize("source", ["guard", "function"])
def test_unexpected_exception_text_is_not_sent_or_stored(bank, driver, source):
    def raise_error(input):
        raise RuntimeError(SECRET)

    if source == "guard":
        bank.tools.guard(raise_error)
    bank.tools.tool.approval(name="pay", input_schema={"type": "object"}, execute=raise_error)
    outcome = driver.complete(PAY)
    assert "internal error" in outcome.text
    assert SECRET not in outcome.text + outcome.displayed + "".join(bank.store.written_data)
