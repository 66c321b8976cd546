"""Property test: the transcript, the history and the executed calls agree after any sequence of actions."""

import json
from itertools import count
from random import Random

import pytest

from tests.integrations.web.http_client import get_transcript, post_chat
from tests.integrations.web.shop import GO, SEARCH, Shop
from toolwire import Approve, Deny, Image

pytestmark = pytest.mark.anyio


class RandomChat:
    def __init__(self, seed):
        self.random = Random(seed)
        self.counter = count(1)
        self.shop = Shop()

        @self.shop.tools.tool.approval(approver=lambda call, by: by == "maria")
        def refund(amount: int):
            self.shop.executions.append(amount)
            return {"paid": amount, "receipt": Image(b"\x89PNG")}

    def generate_response(self):
        calls = [SEARCH, GO, *((name, {"amount": next(self.counter)}) for name in ("pay", "refund", "refund"))]
        return self.random.choice([["Hello."], [RuntimeError()], calls[-1:], self.random.sample(calls, 2)])

    def generate_text_parts(self):
        return [{"type": "text", "text": f"Message {next(self.counter)}"}]

    async def run_random_action(self):
        self.shop.script = [self.generate_response() for _ in range(8)]
        messages = (await get_transcript(self.shop))["messages"]
        body = {"id": "chat", "messages": messages}
        action = self.random.choice(["send", "answer", "decide"] * 2 + ["retry", "regenerate", "edit"])
        if action == "decide":
            for call in self.shop.tools.pending(by="maria")[:1]:
                self.shop.tools.settle(
                    call.id, self.random.choice([Approve(), Approve(), Deny()]), by="maria", resume=False
                )
        elif action == "send" or not messages:
            messages.append({"id": str(next(self.counter)), "role": "user", "parts": self.generate_text_parts()})
        elif action == "answer":
            self.settle_random_call(messages)
        elif action in ("regenerate", "edit"):
            user_indexes = [index for index, message in enumerate(messages) if message["role"] == "user"]
            del messages[self.random.choice(user_indexes[-2:]) + 1 :]
            if action == "edit":
                messages[-1]["parts"] = self.generate_text_parts()
            else:
                body["trigger"] = "regenerate-message"
        if messages:
            await post_chat(self.shop, body)

    def settle_random_call(self, messages):
        open_parts = [
            part for part in list_tool_parts(messages) if part["state"] in ("approval-requested", "input-available")
        ]
        if not open_parts:
            return
        open_part = self.random.choice(open_parts)
        if open_part["state"] == "approval-requested":
            open_part["state"] = "approval-responded"
            open_part["approval"]["approved"] = self.random.random() < 0.7
        else:
            open_part.update(state="output-available", output={"status": "interrupted"})


def list_tool_parts(messages):
    return [part for message in messages for part in message["parts"] if "toolCallId" in part]


@pytest.mark.parametrize("seed", range(20))
async def test_chat_session_random_actions_keep_transcript_history_and_executions_consistent(seed, caplog):
    chat = RandomChat(seed)
    shop = chat.shop
    for _ in range(30):
        await chat.run_random_action()
        messages = (await get_transcript(shop))["messages"]
        if not messages:
            continue
        shop.model_inputs.append(shop.histories["ana", "chat"])
        history = shop.summarize_model_input()

        executed_amounts = [amount for amount in shop.executions if amount != "search"]
        assert len(executed_amounts) == len(set(executed_amounts))
        displayed_parts = [part for part in list_tool_parts(messages) if "amount" in part["input"]]
        for part in displayed_parts:
            assert (part["state"] == "output-available") == (part["input"]["amount"] in executed_amounts)

        sent = [message["parts"][0]["text"] for message in messages if message["role"] == "user"]
        assert [text for text in history if str(text).startswith("Message")] == sent
        earlier_calls = list_tool_parts(messages[:-1])
        earlier_paid = {part["output"]["paid"] for part in earlier_calls if "paid" in part.get("output", "")}
        paid = [json.loads(text)["paid"] for text in history if str(text).startswith('{"paid"')]
        assert len(paid) == len(set(paid))
        assert earlier_paid <= set(paid) <= {part["input"]["amount"] for part in displayed_parts}
        assert str(history).count("data:image/png") == str(history).count('"receipt"')
        pending_parts = [part for part in earlier_calls if part["state"] == "input-available"]
        assert sum("has not run yet" in text for text in history) == len(pending_parts)
    assert {record.exc_info[0] for record in caplog.records if record.exc_info} <= {RuntimeError}
