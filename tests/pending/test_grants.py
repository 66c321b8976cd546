import time

import pytest
from pydantic import SecretStr

from tests.pending.operations import make_response
from toolwire import ANY_OWNER, Approve, InvalidDecision, ToolRegistry, UnknownCall

LIMITS = {"junior": 100, "senior": 1000}


def make_registry(store, description="Pay.", **options):
    tools = ToolRegistry(store)

    @tools.tool.approval(description=description, guard=lambda run: run.input["amount"] != 13, **options)
    def pay(amount: int, pin: SecretStr | None = None):
        return amount

    return tools


def dispatch_payment(tools, amount, owner="ana", conversation_id="c1", **arguments):
    response = make_response(("pay", {"amount": amount, **arguments}))
    return tools.dispatch_all("anthropic", response, owner=owner, conversation_id=conversation_id).results[0]


def remember_payment(tools, remember, by=None, **arguments):
    tools.settle(dispatch_payment(tools, 5, **arguments).pending.id, Approve(remember=remember), owner="ana", by=by)
    return tools.list_grants("ana")[-1]


def test_grant_approves_later_calls_of_its_owner_and_conversation_in_every_worker(store):
    tools = make_registry(store)
    grant = remember_payment(tools, "tool")
    worker = make_registry(tools.store)
    assert (grant.tool, grant.by, grant.conversation_id) == ("pay", "ana", "c1")
    assert dispatch_payment(worker, 7).value == 7
    assert (worker.history("ana")[-1].decision.grant_id, worker.history("ana")[-1].decision.by) == (grant.id, "ana")
    for options in ({"owner": "bob"}, {"conversation_id": "c2"}, {"conversation_id": None}):
        assert dispatch_payment(worker, 7, **options).status == "pending"
    assert dispatch_payment(worker, 13).status == "error"
    assert (worker.list_grants("bob"), worker.list_grants(ANY_OWNER)) == ([], [grant])


def test_grant_for_arguments_compares_secrets_too():
    tools = make_registry(None)
    remember_payment(tools, "arguments", pin="1")
    statuses = [dispatch_payment(tools, amount, pin=pin).status for amount, pin in [(5, "1"), (5, "2"), (6, "1")]]
    assert statuses == ["ok", "pending", "pending"]


def test_grant_never_exceeds_rights_of_grantor():
    tools = make_registry(None, approver=lambda call, by: call.arguments["amount"] <= LIMITS.get(by, 0))
    remember_payment(tools, "tool", by="junior")
    assert (dispatch_payment(tools, 100).decision.by, dispatch_payment(tools, 101).status) == ("junior", "pending")


def test_revoked_grant_approves_nothing(store):
    tools = make_registry(store)
    grant = remember_payment(tools, "tool")
    with pytest.raises(UnknownCall):
        tools.revoke_grant(grant.id, "bob")
    make_registry(tools.store).revoke_grant(grant.id, "ana")
    assert (tools.list_grants("ana"), dispatch_payment(tools, 5).status) == ([], "pending")


def test_grant_expires_with_expires_in(monkeypatch):
    tools = make_registry(None, expires_in=60)
    remember_payment(tools, "tool")
    monkeypatch.setattr("toolwire.pending.grants.time", lambda: time.time() + 61)
    assert (tools.list_grants("ana"), dispatch_payment(tools, 5).status) == ([], "pending")


@pytest.mark.parametrize("change", [{"description": "Pay more."}, {"origin": "bank-2"}, {"label": "Paying"}])
def test_grant_does_not_survive_change_of_tool(change):
    tools = make_registry(None)
    remember_payment(tools, "tool")
    assert dispatch_payment(make_registry(tools.store, **change), 5).status == "pending"


@pytest.mark.parametrize(("conversation_id", "remember"), [(None, "tool"), ("c1", "always"), ("c1", True)])
def test_remember_without_scope_or_with_unknown_value_changes_nothing(conversation_id, remember):
    tools = make_registry(None)
    call = dispatch_payment(tools, 5, conversation_id=conversation_id).pending
    with pytest.raises(InvalidDecision):
        tools.settle(call.id, Approve(remember=remember), owner="ana")
    assert tools.pending("ana") == [call]


def test_repeated_decision_with_remember_creates_no_grant():
    tools = make_registry(None)
    call = dispatch_payment(tools, 5).pending
    for decision in (Approve(), Approve(remember="tool")):
        tools.settle(call.id, decision, owner="ana")
    assert tools.list_grants("ana") == []
