"""A chat whose process dies while the calls of a step run."""

import asyncio
import sqlite3
from contextlib import closing
from copy import deepcopy

import pytest

from tests.integrations.web.http_client import build_body, get_transcript, post_chat
from tests.integrations.web.shop import SEARCH, Shop
from toolwire import Approve
from toolwire.integrations.web import chat_store, delete_chat

pytestmark = pytest.mark.anyio

LEASE_SECONDS = 0.5
CHARGE, REFUND = ("charge", {"amount": 5}), ("refund", {"amount": 500})


@pytest.fixture
def crash_during_charge(tmp_path, monkeypatch):
    """Return a function that gives a second shop the store and the history that a crash inside `charge` leaves."""
    monkeypatch.setattr(chat_store, "LEASE_SECONDS", LEASE_SECONDS)

    async def run_until_crash(calls, **charge_options):
        shops = [Shop(f"sqlite:///{tmp_path}/{name}.db", lease=LEASE_SECONDS) for name in ("first", "second")]

        def charge(amount: int):
            shops[1].histories.update(deepcopy(shops[0].histories))
            with closing(sqlite3.connect(tmp_path / "first.db")) as source:
                source.execute("vacuum into ?", [str(tmp_path / "second.db")])

        for shop in shops:
            shop.tools.register(charge, **charge_options)
            shop.tools.tool.approval(
                name="refund", execute=lambda amount: "Refunded.", approver=lambda call, by: by == "maria"
            )
        shops[0].queue_responses(calls, "Done.")
        await post_chat(shops[0], build_body())
        await asyncio.sleep(LEASE_SECONDS * 2)
        return shops[1]

    return run_until_crash


@pytest.mark.parametrize("charge_options", [{}, {"kind": "approval", "when": lambda arguments: False}])
async def test_retry_reports_running_call_as_unknown(crash_during_charge, charge_options):
    shop = await crash_during_charge([CHARGE], **charge_options)
    part = (await get_transcript(shop))["messages"][-1]["parts"][-1]
    assert (part["input"], part["toolMetadata"]["status"]) == ({"amount": 5}, "unknown")

    shop.queue_responses("I will check.")
    assert '"finish"' in (await post_chat(shop, build_body())).text
    message, name, result = shop.summarize_model_input()
    assert (message, name) == ("Buy", "charge")
    assert "may or may not have taken effect" in result


async def test_pending_call_stays_in_chat(crash_during_charge):
    shop = await crash_during_charge([REFUND, CHARGE])
    assert (await get_transcript(shop))["status"] == "waiting"
    (call,) = shop.tools.pending(by="maria")
    shop.tools.settle(call.id, Approve(), by="maria", resume=False)

    shop.queue_responses("Done.")
    await post_chat(shop, build_body())
    assert shop.summarize_model_input()[:3] == ["Buy", "refund", "Refunded."]


async def test_delete_chat_cancels_pending_call(crash_during_charge):
    shop = await crash_during_charge([REFUND, CHARGE])
    await delete_chat(shop.tools, "chat", histories=shop.histories, owner="ana")
    assert shop.tools.pending(by="maria") == []


async def test_retry_discards_text_step_saved_only_in_history():
    shop = Shop()
    shop.queue_responses(SEARCH, "Never recorded.", "Done.")
    save = shop.histories.save

    async def save_and_crash(owner, chat_id, messages):
        await save(owner, chat_id, messages)
        if "Never recorded." in str(messages):
            raise OSError

    shop.histories.save = save_and_crash
    await post_chat(shop, build_body())
    assert shop.histories["ana", "chat"][-1]["content"] == "Never recorded."

    await post_chat(shop, build_body())
    assert shop.summarize_model_input() == ["Buy", "search", '{"found":2}']


@pytest.mark.parametrize("role", ["user", "assistant"])
async def test_retry_keeps_message_that_application_appended_between_steps(role):
    shop = Shop()
    shop.queue_responses(SEARCH, ConnectionError(), "Done.")
    await post_chat(shop, build_body())
    note = {"role": role, "content": "The order has shipped."}
    shop.histories["ana", "chat"].append(note)

    await post_chat(shop, build_body())
    assert note in shop.histories["ana", "chat"]


@pytest.mark.parametrize("approved_count", [0, 1, 2])
async def test_placeholder_results_saved_only_in_history_are_not_duplicated(approved_count):
    shop = Shop()
    shop.tools.tool.approval(name="refund", execute=lambda amount: "Refunded.", approver=lambda call, by: by == "maria")
    shop.queue_responses([REFUND, REFUND], "Done.", "Done.")
    await post_chat(shop, build_body())
    calls = shop.tools.pending(by="maria")
    # A crash between the history save and the state save of a new message leaves the placeholders.
    shop.histories["ana", "chat"] += shop.tools.turn(calls[0].turn_id, "ana").provisional_messages
    note = {"role": "user", "content": "The order has shipped."}
    shop.histories["ana", "chat"].append(note)
    for call in calls[:approved_count]:
        shop.tools.settle(call.id, Approve(), by="maria", resume=False)

    await post_chat(shop, build_body())
    message = {"id": "u2", "role": "user", "parts": [{"type": "text", "text": "Any news?"}]}
    await post_chat(shop, build_body(later_messages=[message]))
    model_input = shop.summarize_model_input()
    assert model_input[:3] == ["Buy", note["content"], "refund"]
    assert (model_input.count("refund"), model_input.count("Refunded.")) == (1, approved_count)
