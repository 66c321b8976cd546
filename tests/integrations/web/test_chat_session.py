import time

import pytest

from tests.integrations.web.http_client import (
    build_approved_part,
    build_body,
    post_and_parse_events,
    post_chat,
    start_chat,
)
from tests.integrations.web.shop import (
    PAID_HISTORY,
    PAY,
)
from toolwire import Approve

pytestmark = pytest.mark.anyio


def test_expired_approval_does_not_run(shop, page):
    shop.tools.register(shop.tools["pay"], expires_in=0.01, replace=True)
    shop.queue_responses(PAY, "Too late.")
    page.run("send", "Buy")
    time.sleep(0.02)
    view = page.copy().run("approve", "pay", True)  # An AG-UI client that has `expiresAt` would reject it locally
    assert (view.states, view.texts, shop.executions) == ([("pay", "error")], ["Too late."], [])
    assert "not answered in time" in shop.summarize_model_input()[-1]


def test_externally_settled_call_resumes_reply(shop, approval_page):
    shop.tools.settle(shop.tools.pending("ana")[0].id, Approve(), owner="ana")
    shop.queue_responses("Paid.")
    view = approval_page.run("approve", "pay", False)
    assert (view.states, view.texts, shop.summarize_model_input()) == ([("pay", "ok")], ["Paid."], PAID_HISTORY)


@pytest.mark.parametrize("is_written", [False, True])
async def test_failed_save_after_approval_recovers_without_duplicates(shop, is_written):
    (call_id,) = await start_chat(shop, PAY)
    save = shop.histories.save

    async def fail_save(*arguments):
        if is_written:
            await save(*arguments)
        raise OSError

    shop.histories.save = fail_save
    assert (await post_and_parse_events(shop, build_body(build_approved_part(call_id))))[-1]["type"] == "error"
    shop.histories.save = save
    shop.queue_responses("Paid.")
    await post_chat(shop, build_body(build_approved_part(call_id)))
    assert (shop.summarize_model_input(), shop.executions) == (["Buy", "pay", '{"paid":5}'], [5])


async def test_deleted_history_resets_chat_state(shop):
    (call_id,) = await start_chat(shop, PAY)
    shop.histories.clear()
    await post_chat(shop, build_body(build_approved_part(call_id)))
    assert (shop.executions, shop.histories) == ([], {})
