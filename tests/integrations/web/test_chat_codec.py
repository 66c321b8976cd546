"""Chat rows written by earlier releases. Each fixture is the output of that release's own code."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from unittest.mock import ANY

import pytest

from tests.integrations.web.http_client import build_approved_part, build_body, get_transcript, post_chat
from tests.integrations.web.shop import Shop
from toolwire import Approve

pytestmark = pytest.mark.anyio

FORMAT_2 = json.loads(Path(__file__).with_name("format_2.json").read_text())
FORMAT_3_STATE_DEFAULTS = {"running_step": None, "provider": None, "conversion": None}
FORMAT_3_STEP_DEFAULTS = {"nested_calls": [], "provisional_hash": ANY, "has_stale_reasoning": False}
FORMAT_3_CALL_DEFAULTS = {
    **dict.fromkeys(["denied_by", "denial_reason", "parent_id", "stored_id", "prompt", "answer_schema"]),
    "rememberable": False,
    "has_started": False,
    "jobs": [],
}


def load_shop(database_path, dump_name, history):
    with closing(sqlite3.connect(database_path)) as database:
        database.executescript(Path(__file__).with_name(dump_name).read_text())
    shop = Shop(f"sqlite:///{database_path}")
    shop.histories["ana", "chat"] = history
    return shop


def read_stored_state(database_path):
    with closing(sqlite3.connect(database_path)) as database:
        ((version, data),) = database.execute("SELECT version, data FROM toolwire_turns WHERE state = 'chat'")
    return version, json.loads(json.loads(data)["state"])


@pytest.fixture
def format_2_shop(tmp_path):
    shop = load_shop(tmp_path / "saved.db", "format_2.sql", FORMAT_2["history"])
    shop.tools.tool.approval(
        name="refund",
        execute=lambda amount: {"refunded": amount},
        approver=lambda call, by: by == "maria",
        editable=True,
    )
    return shop


@pytest.mark.parametrize("from_transcript", [False, True])
async def test_format_1_chat_opens_and_approves(tmp_path, from_transcript):
    shop = load_shop(tmp_path / "saved.db", "format_1.sql", [{"role": "user", "content": "Buy"}])
    shop.queue_responses("Paid.")
    body = build_body(build_approved_part("b32cea752b6425565fb1bcb8-1"))
    if from_transcript:
        body["messages"] = (await get_transcript(shop))["messages"]
        _, text, search, pay = body["messages"][-1]["parts"]
        assert (text["text"], search["output"], pay["state"]) == ("Shall I?", {"found": 2}, "approval-requested")
        pay.update(build_approved_part(pay["toolCallId"]))
    await post_chat(shop, body)
    assert shop.executions == [5]
    assert shop.summarize_model_input() == ["Buy", "Shall I?", '{"found":2}', '{"paid":5}']


async def test_format_2_chat_opens_and_approves(format_2_shop):
    shop = format_2_shop
    loaded = await get_transcript(shop)
    assert loaded == FORMAT_2["transcript"]

    (refund,) = shop.tools.pending(by="maria")
    shop.tools.settle(refund.id, Approve(), by="maria", resume=False)
    pay = loaded["messages"][-1]["parts"][-1]
    pay.update(build_approved_part(pay["toolCallId"]))
    shop.queue_responses("Paid.")
    await post_chat(shop, {"id": "chat", "messages": loaded["messages"]})
    assert shop.executions == [5]
    assert shop.summarize_model_input() == [
        *["Refund", "refund", '{"refunded":500}'],
        *["Any news?", "Not y"],
        *["Buy", "Shall I?", '{"found":2}', '{"paid":5}'],
    ]


async def test_format_2_chat_is_rewritten_with_same_keys_and_values(format_2_shop, tmp_path):
    original_version, original_state = read_stored_state(tmp_path / "saved.db")
    response = await post_chat(format_2_shop, {"id": "chat", "messages": FORMAT_2["transcript"]["messages"]})
    assert '"finish"' in response.text
    version, state = read_stored_state(tmp_path / "saved.db")
    assert version > original_version
    for exchange in original_state["exchanges"]:
        for step in exchange["steps"]:
            step["calls"] = [call | FORMAT_3_CALL_DEFAULTS for call in step["calls"]]
            step |= FORMAT_3_STEP_DEFAULTS
    assert state == original_state | FORMAT_3_STATE_DEFAULTS
