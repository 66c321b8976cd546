import asyncio

import pytest

from tests.integrations.web.http_client import (
    build_approved_part,
    build_body,
    get_transcript,
    post_and_parse_events,
    post_chat,
    start_chat,
)
from tests.integrations.web.pages import wait_until
from tests.integrations.web.shop import (
    GO,
    PAID_HISTORY,
    PAY,
    Shop,
)
from toolwire import MemoryStore, StoreError
from toolwire.integrations.web import chat_store, delete_chat

pytestmark = pytest.mark.anyio


def test_concurrent_duplicate_posts_run_once_and_get_same_reply(shop, site, approval_page):
    second_page = approval_page.copy()
    shop.queue_responses(["Paid.", GO])
    shop.payment_allowed.clear()
    for page in (approval_page, second_page):
        page.start("approve", "pay", True)
    wait_until(lambda: site.open_request_count == 2)
    shop.payment_allowed.set()
    for view in (approval_page.get_view(), second_page.get_view()):
        assert (view.states, view.texts, view.error) == ([("pay", "ok"), ("go", "open")], ["Paid."], None)
    assert (second_page.get_view().postCount, shop.executions, len(shop.model_inputs)) == (1, [5], 2)


@pytest.mark.parametrize("other_identity", [{"id": "other"}, {"user": "bo"}])
def test_decision_from_other_owner_or_chat_has_no_effect(shop, approval_page, open_page, other_identity):
    view = approval_page.copy(**other_identity).run("approve", "pay", True)
    assert ("no longer open" in view.error, view.postCount) == (True, 1)
    shop.queue_responses("Hello.", "Paid.")
    open_page(**other_identity).run("send", "Hello")
    assert (shop.summarize_model_input(), shop.executions) == (["Hello"], [])
    assert (approval_page.run("approve", "pay", True).texts, shop.summarize_model_input()) == (["Paid."], PAID_HISTORY)


async def test_lease_is_renewed_during_slow_tool_so_workers_resume_once(tmp_path, monkeypatch):
    monkeypatch.setattr(chat_store, "LEASE_SECONDS", 1)
    shops = [Shop(f"sqlite:///{tmp_path}/calls.db") for _ in range(3)]
    for shop in shops:
        shop.serve(histories=shops[0].histories)
    (call_id,) = await start_chat(shops[0], PAY)
    for shop in shops:
        shop.queue_responses("Paid.")
        shop.payment_allowed.clear()
        asyncio.get_running_loop().call_later(1.5, shop.payment_allowed.set)
    first, *others = await asyncio.gather(
        *[post_and_parse_events(shop, build_body(build_approved_part(call_id))) for shop in shops]
    )
    assert others == [first, first]
    assert [amount for shop in shops for amount in shop.executions] == [5]
    assert sum(len(shop.model_inputs) for shop in shops) == 2


async def test_unreleased_lease_expires(shop, monkeypatch):
    def raise_store_error(row):
        raise StoreError("The store is unavailable.")

    async def disconnect_store(chat):
        shop.tools.store.put = raise_store_error

    monkeypatch.setattr(chat_store, "LEASE_SECONDS", 0.3)
    shop.serve(disconnect_store)
    assert (await post_and_parse_events(shop, build_body()))[-1]["type"] == "error"
    del shop.tools.store.put
    shop.serve()
    shop.queue_responses("Hello.")
    await asyncio.wait_for(post_chat(shop, build_body()), 20)
    assert shop.summarize_model_input() == ["Buy"]


async def test_prune_preserves_chat_with_pending_call(shop, monkeypatch):
    monkeypatch.setattr(chat_store, "LEASE_SECONDS", 0.001)
    (call_id,) = await start_chat(shop, PAY)
    await asyncio.sleep(0.01)
    assert shop.tools.prune(0) == 0
    shop.queue_responses("Paid.")
    await post_chat(shop, build_body(build_approved_part(call_id)))
    assert shop.executions == [5]


async def test_transcript_survives_prune_until_chat_is_deleted(shop):
    shop.queue_responses("Hello.")
    await post_chat(shop, build_body())
    transcript = await get_transcript(shop)
    shop.tools.prune(0)
    await delete_chat(shop.tools, "chat", histories=shop.histories, owner="bo")
    assert (await get_transcript(shop), len(transcript["messages"])) == (transcript, 2)

    shop.queue_responses(PAY)
    await post_chat(shop, build_body(later_messages=[{**transcript["messages"][0], "id": "u2"}]))
    assert shop.tools.pending("ana")
    await delete_chat(shop.tools, "chat", histories=shop.histories, owner="ana")
    assert ((await get_transcript(shop))["messages"], shop.histories["ana", "chat"]) == ([], [])
    assert shop.tools.pending("ana") == []
    shop.tools.prune(0)
    assert shop.tools.store.find("chat", None) == []


@pytest.mark.parametrize("id_key", ["id", "threadId"])
async def test_messages_that_server_never_received_are_joined_once(shop, id_key):
    async def post_messages(*texts):
        contents = [
            {"parts": [{"type": "text", "text": text}]} if id_key == "id" else {"content": text} for text in texts
        ]
        messages = [{"id": f"u{index}", "role": "user", **content} for index, content in enumerate(contents)]
        await post_chat(shop, {id_key: "chat", "runId": "run", "messages": messages})

    shop.queue_responses(RuntimeError("The model failed."), "Hello.", "Fine.")
    for _ in range(3):
        await post_messages("One", "Two")
    assert shop.summarize_model_input() == ["One\nTwo"]
    await post_messages("One", "Two", "Three", "Four")
    assert (shop.summarize_model_input(), len(shop.model_inputs)) == (["One\nTwo", "Hello.", "Three\nFour"], 3)


async def test_full_memory_store_preserves_chat_with_pending_call():
    shop = Shop(MemoryStore(max_turns=3))
    (call_id,) = await start_chat(shop, PAY)
    for index in range(5):
        shop.queue_responses("Hello.")
        assert (await post_and_parse_events(shop, {**build_body(), "id": f"other {index}"}))[-1]["type"] == "finish"
    shop.queue_responses("Paid.")
    await post_chat(shop, build_body(build_approved_part(call_id)))
    assert shop.executions == [5]
