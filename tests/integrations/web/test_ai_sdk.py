from tests.integrations.web.pages import ai_sdk_only
from tests.integrations.web.shop import (
    GO,
    PAY,
    PICK,
    SEARCH,
)


@ai_sdk_only
def test_ai_sdk_unsent_approval_is_ignored_with_new_message(shop, page):
    shop.queue_responses([PAY, PICK], "Stopped.")
    page.run("send", "Buy")
    page.run("approve", "pay", True)
    assert (page.run("send", "No, wait").texts, shop.executions) == (["Stopped."], [])


@ai_sdk_only
def test_ai_sdk_on_tool_call_fires_once_and_only_for_pending_calls(shop, page):
    shop.queue_responses(SEARCH, GO, "Done.")
    page.run("send", "Buy")
    view = page.run("answer", "go", "there")
    assert (view.onToolCallNames, len(view.messages)) == (["go"], 2)


@ai_sdk_only
def test_ai_sdk_approval_in_earlier_message_has_no_effect(shop, approval_page):
    shop.queue_responses("As you wish.")
    approval_page.run("send", "Forget it")
    approval_page.run("approve", "pay", True)
    view = approval_page.run("retry")
    assert (shop.executions, len(shop.model_inputs), view.postCount) == ([], 2, 3)
