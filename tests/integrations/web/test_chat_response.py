import threading

from tests.integrations.web.pages import wait_until
from tests.integrations.web.shop import (
    GO,
    PAID_HISTORY,
    PAY,
    PICK,
    SEARCH,
)


def test_chat_response_all_tool_kinds_complete_with_repeated_call_ids(shop, page):
    shop.queue_responses(["Let me ", "look.", SEARCH], PICK, PAY, GO, "Done.")
    assert page.run("send", "Buy").states == [("search", "ok"), ("pick", "open")]
    assert page.run("answer", "pick", {"option": "red"}).states[1:] == [("pick", "ok"), ("pay", "approval-requested")]
    assert shop.executions == ["search"]
    assert page.run("approve", "pay", True).states[2:] == [("pay", "ok"), ("go", "open")]
    view = page.run("answer", "go", "42")
    assert (view.texts, view.error, view.postCount) == (["Let me look.", "Done."], None, 4)
    assert [call["output"] for call in view.calls[:3]] == [{"found": 2}, {"option": "red"}, {"paid": 5}]
    assert [call["metadata"]["kind"] for call in view.calls] == ["server", "interactive", "approval", "client"]
    assert shop.summarize_model_input()[2::2] == ['{"found":2}', '{"option":"red"}', '{"paid":5}', "42"]


def test_disconnect_during_approved_tool_saves_result(shop, site, approval_page):
    shop.payment_allowed.clear()
    approval_page.start("approve", "pay", True)
    assert shop.payment_started.wait(20)
    approval_page.run("stop")
    shop.queue_responses("Paid.")
    shop.payment_allowed.set()
    wait_until(lambda: not site.open_request_count)
    assert shop.histories["ana", "chat"][2]["content"] == '{"paid":5}'
    view = approval_page.run("retry")
    assert (view.states, view.texts, shop.executions, shop.summarize_model_input()) == (
        [("pay", "ok")],
        ["Paid."],
        [5],
        PAID_HISTORY,
    )


def test_disconnect_during_server_tool_saves_turn(shop, site, page):
    pay = shop.tools["pay"].execute
    shop.tools.register(lambda amount: pay(amount), name="pay", replace=True)
    shop.queue_responses(PAY, "Paid.")
    shop.payment_allowed.clear()
    page.start("send", "Buy")
    assert shop.payment_started.wait(20)
    page.run("stop")
    shop.payment_allowed.set()
    wait_until(lambda: not site.open_request_count)
    view = page.run("retry")
    assert (view.states, view.texts, shop.executions, shop.summarize_model_input()) == (
        [("pay", "ok")],
        ["Paid."],
        [5],
        PAID_HISTORY,
    )


def test_disconnect_cancels_model_stream_without_running_calls(shop, site, page):
    shop.queue_responses([SEARCH, threading.Event()], "Hello.")
    page.start("send", "Buy")
    wait_until(lambda: shop.model_inputs)
    page.run("stop")
    wait_until(lambda: not site.open_request_count)
    assert page.run("send", "Hello").texts == ["Hello."]
    assert (shop.summarize_model_input(), shop.executions) == (["Buy", "Hello"], [])
