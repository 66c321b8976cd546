"""Guards and approvers in a chat, with the real `useChat` core and the real AG-UI client."""

import threading

import pytest

from tests.integrations.web.pages import wait_until
from tests.integrations.web.shop import GO, PAY, PICK, SEARCH
from toolwire import Approve, Deny, Image, ToolError

REFUND = ("refund", {"amount": 500})
PROVISIONAL_RESULT = "This call has not run yet: it is waiting for a decision. Do not make it again."


@pytest.fixture(autouse=True)
def refund(shop):
    def can_approve(call, by):
        return by == "maria" or call.arguments["amount"] < 10

    @shop.tools.tool.approval(approver=can_approve, editable=True)
    def refund(amount: int):
        shop.payment_started.set()
        assert shop.payment_allowed.wait(20)
        shop.executions.append(-amount)
        if amount == 999:
            return Image(b"\x89PNG receipt")
        return {"refunded": amount}


@pytest.fixture
def approver_page(shop, page):
    """A page with a call that is pending on the approver "maria"."""
    shop.queue_responses(REFUND)
    page.run("send", "Refund")
    return page


def settle_as_approver(shop, decision):
    call = shop.tools.pending(by="maria")[0]
    assert call.metadata == {"chat_id": "chat"}
    shop.tools.settle(call.id, decision, by="maria", resume=False)


def test_guard_rejects_call_before_approval_request(shop, page):
    @shop.tools.guard
    def require_staff(run):
        raise ToolError(f"{run.context.value} is a guest.")

    shop.serve(context=lambda request: request.headers["x-user"])
    shop.queue_responses([SEARCH, PAY, REFUND, PICK], "Sorry.")
    view = page.run("send", "Buy")
    assert [(call["state"], call["output"]) for call in view.calls] == [("error", "ana is a guest.")] * 4
    assert (view.texts, shop.executions, shop.tools.pending("ana")) == (["Sorry."], [], [])


@pytest.mark.parametrize("is_provisional", [False, True])
def test_pruned_call_has_unknown_outcome_in_history_and_transcript(shop, approver_page, is_provisional):
    shop.queue_responses(*["Fine."] * 2)
    if is_provisional:
        approver_page.run("send", "Wait")
    settle_as_approver(shop, Approve())
    assert shop.tools.prune(0) == 1
    approver_page.run("send", "Status")
    result = "This call is no longer on record. It may or may not have taken effect."
    assert shop.summarize_model_input() == ["Refund", "refund", result, *["Wait", "Fine."] * is_provisional, "Status"]
    assert approver_page.reload().get_view().calls[0]["output"] == result


def test_reply_resumes_after_approver_decision(shop, approver_page):
    for view in (approver_page.get_view(), approver_page.run("retry"), approver_page.reload().get_view()):
        assert (view.states, view.error) == ([("refund", "open")], None)
        assert view.calls[0]["metadata"]["needsApprover"] is True
    assert (approver_page.get_transcript()["status"], len(shop.model_inputs)) == ("waiting", 1)

    settle_as_approver(shop, Approve())
    assert approver_page.get_transcript()["status"] == "settled"
    shop.queue_responses("Refunded.")
    view = approver_page.run("retry")
    assert (view.states, view.texts, view.postCount) == ([("refund", "ok")], ["Refunded."], 3)
    assert shop.summarize_model_input() == ["Refund", "refund", '{"refunded":500}']
    assert (approver_page.get_transcript()["status"], shop.tools.unresumed("ana")) == ("ready", [])


def test_approver_denial_reason_is_sent_to_client(shop, approver_page):
    settle_as_approver(shop, Deny("Too much"))
    shop.queue_responses("Sorry.")
    assert approver_page.run("retry").calls[0]["output"] == "An approver denied this call. Reason: Too much"


@pytest.mark.parametrize(
    ("decision", "by", "expected"),
    [
        (Deny("Too much"), "maria", {"status": "denied", "deniedBy": "approver", "denialReason": "Too much"}),
        (Deny(), "ana", {"status": "denied", "deniedBy": "owner"}),
        (None, None, {"status": "cancelled"}),
    ],
)
def test_closed_call_has_outcome_metadata(shop, approver_page, decision, by, expected):
    (call,) = shop.tools.pending("ana")
    if decision:
        shop.tools.settle(call.id, decision, owner="ana", by=by, resume=False)
    else:
        shop.tools.cancel(call.turn_id, "ana")
    shop.queue_responses("Sorry.")
    for view in (approver_page.run("retry"), approver_page.reload().get_view()):
        if approver_page.client == "ag-ui":
            assert [message["metadata"] for message in view.messages if message["role"] == "tool"] == [expected]
        else:
            assert view.calls[0]["metadata"].items() > expected.items()


@pytest.mark.parametrize("client", ["ag-ui"])
def test_owner_cannot_approve_or_edit_beyond_approver_limit(shop, approver_page):
    view = approver_page.run("approve", "refund", True)
    assert (view.states, view.interrupts) == ([("refund", "open")], [])

    shop.queue_responses(("refund", {"amount": 5}), "Refunded.")
    approver_page.run("send", "A small one")
    assert (
        approver_page.run("approve", "refund", True, None, {"amount": 5000}).error == "You may not approve this call."
    )
    assert (approver_page.run("approve", "refund", True).texts, shop.executions) == (["Refunded."], [-5])


def test_provisional_result_is_replaced_after_approver_decision(shop, approver_page):
    shop.queue_responses("Not yet.", "It is done.")
    assert approver_page.run("send", "Any news?").texts == ["Not yet."]
    assert shop.summarize_model_input() == ["Refund", "refund", PROVISIONAL_RESULT, "Any news?"]
    assert approver_page.get_transcript()["status"] == "waiting"

    settle_as_approver(shop, Approve())
    assert (approver_page.reload().get_view().states, approver_page.get_transcript()["status"]) == (
        [("refund", "ok")],
        "ready",
    )
    view = approver_page.run("send", "And now?")
    assert (view.error, shop.executions) == (None, [-500])
    assert shop.summarize_model_input() == ["Refund", "refund", '{"refunded":500}', "Any news?", "Not yet.", "And now?"]


def test_new_message_is_accepted_while_earlier_call_runs(shop, approver_page):
    shop.queue_responses("Not yet.", "Any moment.")
    approver_page.run("send", "Any news?")
    shop.payment_allowed.clear()
    approver_thread = threading.Thread(target=settle_as_approver, args=(shop, Approve()))
    approver_thread.start()
    wait_until(shop.payment_started.is_set)
    assert approver_page.run("send", "And now?").texts == ["Not yet.", "Any moment."]
    shop.payment_allowed.set()
    approver_thread.join()


@pytest.mark.parametrize("client", ["ai7"])
@pytest.mark.parametrize("state_is_lost", [False, True])
def test_multi_message_result_shifts_later_history_indexes(shop, page, state_is_lost):
    shop.queue_responses(("refund", {"amount": 999}), REFUND, "One.", "Two.", "Three.")
    page.run("send", "First")
    page.run("send", "Second")
    page.run("send", "Third")
    settle_as_approver(shop, Approve())
    if state_is_lost:
        save = shop.histories.save

        async def save_and_fail(*arguments):
            await save(*arguments)
            raise OSError

        shop.histories.save = save_and_fail
        assert page.copy().run("retry").error
        shop.histories.save = save
    page.run("regenerate")
    settle_as_approver(shop, Approve())
    page.run("regenerate")
    first, _, _, receipt, *rest = shop.summarize_model_input()
    assert (first, receipt[-1]["type"]) == ("First", "image_url")
    assert rest == ["Second", "refund", '{"refunded":500}', "Third"]


def test_owner_calls_settle_before_approver_call_in_same_turn(shop, page):
    shop.queue_responses([PAY, REFUND, GO], "Done.")
    page.run("send", "Buy")
    page = page.reload()
    page.run("answer", "go", "there")
    view = page.run("approve", "pay", True)
    assert (dict(view.states), view.postCount) == ({"pay": "ok", "refund": "open", "go": "ok"}, 1)
    settle_as_approver(shop, Approve())
    view = page.run("retry")
    assert (dict(view.states)["refund"], view.texts, shop.executions) == ("ok", ["Done."], [5, -500])


def test_new_message_denies_only_owner_calls(shop, page):
    shop.queue_responses([PAY, REFUND], "As you wish.")
    page.run("send", "Buy")
    page.run("send", "Don't pay")
    assert shop.summarize_model_input()[2:4] == [
        "The user denied this call. Reason: They sent a new message instead.",
        PROVISIONAL_RESULT,
    ]
    assert [call.name for call in shop.tools.pending("ana")] == ["refund"]


def test_owner_withdrawal_denies_approver_call(shop, approver_page):
    shop.queue_responses("Withdrawn.")
    view = approver_page.run("withdraw", "refund")
    assert (view.texts, view.error, shop.tools.pending("ana")) == (["Withdrawn."], None, [])
    assert shop.summarize_model_input()[-1] == "The user denied this call."


def test_editing_message_cancels_its_approver_call(shop, approver_page):
    shop.queue_responses("Not yet.", "Hello.")
    approver_page.run("send", "Any news?")
    approver_page.run("edit", "Hello")
    assert (shop.summarize_model_input(), shop.tools.pending(by="maria")) == (["Hello"], [])
