import pytest

from tests.integrations.web.http_client import (
    build_approved_part,
    build_body,
    post_and_parse_events,
    start_chat,
)
from tests.integrations.web.shop import (
    PAY,
    SEARCH,
)

pytestmark = pytest.mark.anyio


def test_sequential_call_after_approval_does_not_block_client(shop, page):
    shop.tools.tool(name="confirm", execute=lambda: "confirmed", sequential=True)
    shop.queue_responses([PAY, ("confirm", {})], "Done.")
    page.run("send", "Buy")
    view = page.run("approve", "pay", True)
    assert (view.states, view.texts) == ([("pay", "ok"), ("confirm", "ok")], ["Done."])


def test_late_conflicting_decision_receives_actual_outcome(shop, approval_page):
    second_page = approval_page.copy()
    shop.queue_responses("Paid.")
    approval_page.run("approve", "pay", True)
    view = second_page.run("approve", "pay", False)
    assert (view.states, view.texts, view.postCount, len(shop.model_inputs)) == ([("pay", "ok")], ["Paid."], 1, 2)


def test_finished_chat_posted_again_adds_no_parts(shop, page):
    shop.queue_responses(["Looking.", SEARCH], "Done.")
    page.run("send", "Buy")
    view = page.run("retry")
    assert (view.states, view.texts, view.postCount, len(shop.model_inputs)) == (
        [("search", "ok")],
        ["Looking.", "Done."],
        2,
        2,
    )


def test_empty_model_response_causes_no_post_loop(shop, approval_page):
    shop.queue_responses([])
    view = approval_page.run("approve", "pay", True)
    assert (view.postCount, view.error) == (2, None)


async def test_client_without_step_metadata_receives_no_duplicate_text(shop):
    (call_id,) = await start_chat(shop, "Shall I?", PAY)
    shop.queue_responses("Paid.")
    received_events = await post_and_parse_events(
        shop, build_body({"type": "text", "text": "Shall I?"}, build_approved_part(call_id))
    )
    assert [event["delta"] for event in received_events if "delta" in event] == ["Paid."]
