"""Validation of decisions, and revalidation of calls whose tool changed while they were pending."""

from typing import Annotated

import pytest
from pydantic import AfterValidator, Field

from tests.payloads import make_call_block, make_response
from tests.pending.sample_apps import CONFIRM, GO, PAY, PICK, SEARCH, approve_call, dispatch_pending, get_statuses
from toolwire import (
    Answer,
    Approve,
    Context,
    Deny,
    Fail,
    Interrupt,
    InvalidArguments,
    InvalidDecision,
    NotRunnable,
    ToolRegistry,
    UnknownCall,
)


@pytest.mark.parametrize("first", [Approve(), Deny("Not now")])
def test_settle_first_decision_wins_and_duplicates_return_its_result(app, first):
    (call,) = app.start(PAY).pending
    turns = [
        app.tools.settle(call.id, first),
        *(app.make_second_worker().settle(call.id, later) for later in (Approve(), Deny())),
    ]
    assert [turn.just_finished for turn in turns] == [True, False, False]
    assert turns[0].messages == turns[1].messages == turns[2].messages
    if first == Approve():
        assert (app.ran, get_statuses(turns[2])) == ([5], ["ok"])
    else:
        assert (app.ran, get_statuses(turns[2])) == ([], ["denied"])
        assert "Not now" in turns[2].results[0].text


def test_settle_invalid_id_owner_or_decision_raises_and_changes_nothing(app):
    turn = app.start(PAY, PICK, SEARCH, owner="ada")
    pay, pick = turn.pending
    forged = [pay.id[:-1] + "x", pay.id[:-1], pay.id + ".x", "call_0", turn.id, turn.id + ".", "", "\x00'\ud800", None]
    for id, decision, owner, error in [
        *((id, Approve(), "ada", UnknownCall) for id in forged),
        *((pay.id, Approve(), owner, UnknownCall) for owner in ("bob", None, "", "ANY_OWNER")),
        *(
            (pay.id, invalid_decision, "ada", InvalidDecision)
            for invalid_decision in (Answer(1), Interrupt(), Approve, True, Approve({"amount": 1}))
        ),
        (pick.id, Approve(), "ada", InvalidDecision),
        (turn.results[2].stored_id, Approve(), "ada", InvalidDecision),
        *(
            (pick.id, Answer(invalid_answer), "ada", InvalidArguments)
            for invalid_answer in ({"option": "z"}, {"option": 1}, None)
        ),
    ]:
        with pytest.raises(error):
            app.tools.settle(id, decision, owner=owner)
    for operation in (app.tools.turn, app.tools.cancel):
        with pytest.raises(UnknownCall):
            operation(turn.id, "bob")
    assert (app.tools.pending("ada"), app.ran) == ([pay, pick], ["search"])


def test_settle_interrupt_returns_ok_and_fail_returns_error(app):
    pick, go = app.start(PICK, GO).pending
    app.tools.settle(pick.id, Interrupt("Any later flights?"))
    turn = app.tools.settle(go.id, Fail("No such page."))
    assert get_statuses(turn) == ["ok", "error"]
    assert turn.results[0].value == {"status": "interrupted", "reason": "Any later flights?"}
    assert turn.results[1].text == "No such page."


def test_settle_removed_or_incompatible_tool_raises_not_runnable(app):
    (call,) = app.start(PAY, CONFIRM).pending

    def pay_with_fee(amount: int, fee: int): ...

    for change in [
        lambda tools: tools.unregister("pay"),
        lambda tools: tools.unregister("confirm"),
        lambda tools: tools.register(tools["pay"].replace(execute=pay_with_fee), replace=True),
    ]:
        other = app.make_second_worker()
        change(other)
        with pytest.raises(NotRunnable):
            other.settle(call.id, Approve())
    with pytest.raises(NotRunnable):
        ToolRegistry.from_manifest(app.tools.manifest(), store=app.store).settle(call.id, Approve())
    assert (app.tools.pending(), app.ran) == ([call], [])
    reworded = app.make_second_worker()
    reworded.register(reworded["pay"], description="Pay the bill.", replace=True)
    assert get_statuses(reworded.settle(call.id, Approve())) == ["ok", "ok"]


def test_settle_requires_context_and_never_stores_it(store):
    tools, keys = ToolRegistry(store), []

    def needs_approval(arguments, ctx: Context):
        keys.append(ctx.idempotency_key)

    @tools.tool.approval(when=needs_approval)
    def pay(ctx: Context[str]):
        keys.append(ctx.idempotency_key)
        raise RuntimeError(ctx.value)

    call = tools.dispatch("openai", make_call_block("pay", {}), context="password=first").pending
    with pytest.raises(NotRunnable, match="context="):
        tools.settle(call.id, Approve())
    assert tools.settle(call.id, Approve(), context="password=second").results[0].error.args == ("password=second",)
    assert "password" not in tools.store.get(call.turn_id).data
    assert keys[0] == keys[1]


def test_settle_answer_must_pass_check_answer_and_be_json_serializable(app):
    app.tools.tool.client(name="free", input_schema={"type": "object"})
    pick, free = app.start(PICK, ("free", {})).pending
    with pytest.raises(NotRunnable):
        ToolRegistry.from_manifest(app.tools.manifest(), store=app.store).settle(pick.id, Answer({"option": "z"}))
    with pytest.raises(InvalidArguments):
        app.tools.settle(free.id, Answer(object()))
    assert app.tools.pending() == [pick, free]


def pay(amount: int, currency: str = "EUR"):
    return {"amount": amount, "currency": currency}


def pay_with_limit(amount: Annotated[int, Field(le=100, description="In euros")], currency: str = "EUR"):
    return {"amount": amount, "currency": currency}


def pay_with_note(amount: int, currency: str = "EUR", note: str | None = None):
    return {"amount": amount, "currency": currency, "note": note}


def pay_in_pounds(amount: int, currency: str = "GBP"):
    return {"amount": amount, "currency": currency}


def pay_in_cents(amount: Annotated[int, AfterValidator(lambda euros: euros * 100)], currency: str = "EUR"):
    return {"amount": amount, "currency": currency}


def replace_pending_tool(function, amount=5, **options):
    """Return a registry whose "pay" tool is now `function`, and a call that was pending before the replacement."""
    tools = ToolRegistry()
    tools.register(pay, kind="approval", editable=True)
    (call,) = tools.dispatch_all("openai", make_response(("pay", {"amount": amount}))).pending
    tools.register(function, name="pay", replace=True, **{"kind": "approval", **options})
    return tools, call


def test_changed_tool_runs_call_whose_displayed_arguments_are_unchanged():
    tools, call = replace_pending_tool(pay_with_limit)
    assert tools.settle(call.id, Approve()).results[0].value == call.arguments


@pytest.mark.parametrize("function", [pay_with_note, pay_in_pounds, pay_in_cents])
def test_changed_arguments_reissue_approval_request_and_stale_id_cannot_approve(function):
    tools, call = replace_pending_tool(function)
    (reissued,) = tools.settle(call.id, Approve()).pending
    assert reissued.arguments != call.arguments
    assert tools.settle(call.id, Approve()).pending == tools.pending() == [reissued]
    assert tools.settle(reissued.id, Approve()).results[0].value == reissued.arguments


def test_changed_description_reissues_approval_request_and_stale_id_can_deny():
    tools, call = replace_pending_tool(pay, approval_description="This is not refundable.")
    (reissued,) = tools.settle(call.id, Approve()).pending
    assert reissued.display.description == "This is not refundable."
    assert tools.settle(call.id, Deny()).results[0].status == "denied"


def test_changed_tool_with_invalid_arguments_requires_edit():
    tools, call = replace_pending_tool(pay_with_limit, amount=500, editable=True)
    with pytest.raises(NotRunnable, match="no longer valid"):
        tools.settle(call.id, Approve())
    assert tools.settle(call.id, Approve({**call.arguments, "amount": 100})).results[0].value["amount"] == 100


def test_changed_tool_kind_raises_not_runnable():
    tools, call = replace_pending_tool(pay, kind="client")
    with pytest.raises(NotRunnable, match="kind"):
        tools.settle(call.id, Approve())


def test_changed_tool_with_queued_approval_does_not_block_earlier_call():
    tools = ToolRegistry()
    tools.register(pay, kind="approval", sequential=True)
    turn = tools.dispatch_all("openai", make_response(("pay", {"amount": 1}), ("pay", {"amount": 2})))
    tools.settle(turn.pending[1].id, Approve())
    tools.register(pay_with_note, name="pay", kind="approval", sequential=True, replace=True)
    displayed_arguments = []
    while not turn.finished:
        displayed_arguments.append(turn.pending[0].arguments)
        turn = tools.settle(turn.pending[0].id, Approve())
    assert [result.value for result in turn.results] == [displayed_arguments[1], displayed_arguments[3]]


def test_changed_validator_output_reissues_approval_request(tools):
    rate = [2]

    @tools.tool.approval
    def pay(n: Annotated[int, AfterValidator(lambda n: n * rate[0])]): ...

    call = dispatch_pending(tools, "pay", {"n": 5})
    rate[0] = 3
    assert approve_call(tools, call).pending.arguments == {"n": 15}
