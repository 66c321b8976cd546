import pytest

from tests.integrations.web.http_client import (
    build_body,
    post_chat,
)
from tests.integrations.web.shop import (
    PAY,
    PICK,
)

pytestmark = pytest.mark.anyio


def test_approval_request_has_label_description_and_validated_arguments(shop, page):
    shop.queue_responses(("pay", {"amount": "5"}))
    (call,) = page.run("send", "Buy").calls
    assert call["metadata"] == {"kind": "approval", "label": "Paying", "description": "This charges your card."}
    assert call["input"] == {"amount": 5, "currency": "EUR"}


def test_changed_tool_requires_approval_under_new_call_id(shop, approval_page):
    second_page = approval_page.copy()
    shop.tools.tool.approval(name="pay", execute=lambda amount, currency="GBP": currency, replace=True)
    for page in (approval_page, second_page):
        view = page.run("approve", "pay", True)
        assert (view.states, view.error) == ([("pay", "error"), ("pay", "approval-requested")], None)
        assert "needs a new approval" in view.calls[0]["output"]
        assert (view.calls[0]["metadata"]["kind"], view.calls[0]["metadata"]["label"]) == ("approval", "Paying")
        assert view.calls[1]["input"] == {"amount": 5, "currency": "GBP"}
    shop.queue_responses("Paid.")
    view = approval_page.run("approve", "pay", True)
    assert (view.calls[1]["output"], view.texts) == ("GBP", ["Paid."])


async def test_pending_id_is_not_sent_to_client(shop):
    shop.queue_responses([PAY, PICK])
    text = (await post_chat(shop, build_body())).text
    assert not any(call.turn_id in text for call in shop.tools.pending("ana"))
