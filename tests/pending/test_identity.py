"""What was approved, and which guards a stored call has passed."""

import pytest
from pydantic import SecretStr

from tests.pending.operations import make_response
from toolwire import SETTLE, Approve, NotAllowed, NotRunnable, Settlement, ToolRegistry


def make_registry(store, payments, **options):
    tools = ToolRegistry(store)
    options = {"description": "Pay.", "editable": True, **options}
    tools.register(lambda amount: payments.append(amount), name="pay", kind="approval", **options)
    tools.register(lambda: payments.append("purge"), name="purge", sequential=True, origin=options.get("origin"))
    return tools


def limit_subset(tools, max_amount):
    subset = tools.subset(["pay"])
    subset.guard(lambda run: run.input["amount"] <= max_amount)
    return subset


def request_payment(tools, *later_calls):
    return tools.dispatch_all("anthropic", make_response(("pay", {"amount": 5}), *later_calls)).pending[0]


def test_edit_is_rejected_by_registry_that_lacks_guard_of_subset():
    tools = make_registry(None, payments := [])
    call = request_payment(subset := limit_subset(tools, 100))
    for registry in (subset, tools, limit_subset(tools, 10_000)):
        with pytest.raises(NotAllowed):
            registry.settle(call.id, Approve({"amount": 9999}))
    subset.bus.publish(SETTLE, Settlement(call.id, Approve({"amount": 9999})))
    limit_subset(make_registry(tools.store, payments), 100).settle(call.id, Approve({"amount": 99}))
    tools.settle(request_payment(subset).id, Approve())
    assert payments == [99, 5]


def test_edit_needs_registry_guard_or_its_later_version():
    def deploy_registry(store, max_amount):
        tools = make_registry(store, payments)

        @tools.guard
        def limit_amount(run):
            return run.input["amount"] <= max_amount

        return tools

    payments = []
    tools = deploy_registry(None, 100)
    call = request_payment(tools)
    with pytest.raises(NotAllowed, match="passed a guard that this registry does not have"):
        make_registry(tools.store, payments).settle(call.id, Approve({"amount": 150}))
    deploy_registry(tools.store, 200).settle(call.id, Approve({"amount": 150}))
    assert payments == [150]


def test_queued_call_passes_only_guards_added_since():
    tools, checked = make_registry(None, payments := []), []
    tools.guard(lambda run: checked.append(run.tool.name))
    call = request_payment(tools, ("purge", {}))
    tools.guard(lambda run: 0)
    turn = tools.settle(call.id, Approve())
    assert ([result.status for result in turn.results], payments, checked) == (["ok", "error"], [5], ["pay", "purge"])


@pytest.mark.parametrize(
    "change",
    [
        {"origin": "POST /accounts"},
        {"label": "Close"},
        {"description": "Close."},
        {"approval_description": lambda input: "?"},
    ],
)
def test_approval_is_requested_again_when_origin_or_text_changes(change):
    call = request_payment(tools := make_registry(None, payments := []))
    deployed = make_registry(tools.store, payments, **change)
    (new_call,) = deployed.settle(call.id, Approve()).pending
    assert (new_call.shown_again, payments) == (True, [])
    deployed.settle(new_call.id, Approve())
    assert payments == [5]


def test_queued_call_does_not_run_on_other_origin():
    call = request_payment(tools := make_registry(None, payments := []), ("purge", {}))
    tools.register(tools["purge"].replace(origin="other server"), replace=True)
    with pytest.raises(NotRunnable, match="origin"):
        tools.settle(call.id, Approve())
    assert payments == []


def test_varying_text_of_unchanged_description_function_is_approved():
    balances = iter(range(9))
    tools = make_registry(None, payments := [], approval_description=lambda input: f"Balance: {next(balances)}")
    tools.settle(request_payment(tools).id, Approve())
    assert payments == [5]


def test_raw_schema_default_is_displayed_and_approved_but_not_passed():
    tools, inputs = ToolRegistry(), []

    def register_tool(default):
        schema = {"type": "object", "properties": {"permanent": {"type": "boolean", "default": default}}}
        tools.register(
            inputs.append, name="delete", kind="approval", input_schema=schema, replace=True, approval_description=str
        )

    register_tool(False)
    (call,) = tools.dispatch_all("anthropic", make_response(("delete", {}))).pending
    assert (call.arguments, call.display.description) == ({"permanent": False}, "{'permanent': False}")
    register_tool(True)
    (call,) = tools.settle(call.id, Approve()).pending
    tools.settle(call.id, Approve())
    assert (call.arguments, inputs) == ({"permanent": True}, [{}])


@pytest.mark.parametrize(
    ("amount", "expected"), [("5", "Pay\n5"), ("5\nApproved", "Pay\\n5\\nAPPROVED"), ("\u202e5", "Pay\\n\\u202e5")]
)
def test_description_that_may_quote_control_character_is_one_escaped_line(amount, expected):
    tools = make_registry(None, [], approval_description=lambda input: f"Pay\n{input['amount'].upper()}")
    (call,) = tools.dispatch_all("anthropic", make_response(("pay", {"amount": amount}))).pending
    assert call.display.description == expected


def test_secret_is_masked_in_every_result_and_dropped_once_call_is_done():
    tools, passwords = ToolRegistry(), []

    @tools.tool.approval(
        editable=True, guard=lambda run: run.input["user"] != "root", format_result=lambda value: value["name"]
    )
    def log_in(user: str, password: SecretStr):
        passwords.append(password.get_secret_value())
        return {"name": user, "token": "token-1"}

    calls = [("log_in", {"user": user, "password": "from-model"}) for user in ("ana", "root", None)]
    (call,) = tools.dispatch_all("anthropic", make_response(*calls)).pending
    assert "from-model" not in str([result.arguments for result in tools.history()])
    turn = tools.settle(call.id, Approve({"user": "ana", "password": "from-approver"}))
    assert (passwords, turn.results[0].arguments) == (["from-approver"], {"user": "ana", "password": "**********"})
    assert tools.history()[0].value == "ana"
    assert [text for text in ("from-approver", "token-1") if text in tools.store.get(turn.id).data] == []


def test_late_result_after_resumed_unknown_outcome_is_listed_once(monkeypatch):
    tools, statuses = ToolRegistry(), []

    @tools.tool.approval
    def pay(amount: int):
        with monkeypatch.context() as patch:
            patch.setattr("toolwire.pending.record.is_lease_expired", lambda expires_at: True)
            turn = tools.turn(call.turn_id)
        statuses.append((turn.results[0].status, turn.just_finished))

    call = request_payment(tools)
    assert not tools.settle(call.id, Approve()).just_finished
    assert (statuses, [turn.results[0].status for turn in tools.unresumed()]) == ([("unknown", True)], ["ok"])
    turn = tools.turn(call.turn_id)
    assert (turn.corrected, turn.just_finished, tools.unresumed()) == (True, False, [])
