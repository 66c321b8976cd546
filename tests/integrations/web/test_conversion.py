"""A chat that changes provider, and reasoning after a replaced result."""

import json
from copy import deepcopy
from itertools import pairwise

import pytest

from tests.integrations.web.http_client import build_body, get_transcript, post_chat
from tests.integrations.web.shop import PAY, SEARCH, STREAMING_PROVIDERS, Shop
from toolwire import Approve, convert_history, repair_history, testing

pytestmark = pytest.mark.anyio

REFUND = ("refund", {"amount": 500})


class ProviderChat:
    """A chat whose reply function appends the user's message in the format of the current provider."""

    def __init__(self):
        self.shop = Shop()
        self.shop.tools.tool.approval(
            name="refund", execute=lambda amount: "Refunded.", approver=lambda call, by: by == "maria"
        )
        self.shop.serve(self.run_reply)
        self.requests = []

    @property
    def history(self):
        return self.shop.histories["ana", "chat"]

    async def run_reply(self, chat):
        if chat.message:
            message = {"role": "user", "content": chat.message.text}
            chat.history.extend(convert_history([message], source="openai", target=self.provider).messages)
        while chat.needs_model:
            await chat.step(self.provider, self.call_model(chat.history))

    async def call_model(self, history):
        self.requests.append(deepcopy(history))
        item = self.script.pop(0)
        response = (
            testing.response(self.provider, text=item)
            if isinstance(item, str)
            else testing.response(self.provider, item)
        )
        if self.provider == "anthropic":
            response["content"].insert(
                0, {"type": "thinking", "thinking": "Hm.", "signature": f"sig{len(self.requests)}"}
            )
        return response

    async def send(self, provider, text, *script, message_index=None):
        """Send a new message, or edit the one at `message_index`."""
        messages = (await get_transcript(self.shop))["messages"]
        message_id = text if message_index is None else messages[message_index]["id"]
        message = {"id": message_id, "role": "user", "parts": [{"type": "text", "text": text}]}
        return await self.post(provider, [*messages[:message_index], message], script)

    async def post(self, provider, messages, script):
        self.provider, self.script = provider, list(script)
        return '"finish"' in (await post_chat(self.shop, {"id": "chat", "messages": messages})).text

    def approve_refund(self):
        self.shop.tools.settle(self.shop.tools.pending(by="maria")[0].id, Approve(), by="maria", resume=False)

    def summarize_history(self):
        """Assert that the saved history is valid for the current provider, and return one value per message."""
        assert repair_history(self.provider, self.history) == self.history
        converted = convert_history(self.history, source=self.provider, target="openai")
        assert all("thinking" in str(omission.value) for omission in converted.omitted)
        values = [
            message.get("content") or message["tool_calls"][0]["function"]["name"] for message in converted.messages
        ]
        return [value for value in values if value != "[No reply.]"]  # Bedrock needs it after a result.


@pytest.mark.parametrize(("source", "target"), [*pairwise([*STREAMING_PROVIDERS, *STREAMING_PROVIDERS[::2]])])
@pytest.mark.parametrize("forgets_provider", [False, True])
async def test_provider_change_converts_history_with_pending_turn(source, target, forgets_provider):
    chat = ProviderChat()
    assert await chat.send(source, "One", SEARCH, "Found.")
    if forgets_provider:
        chat.shop.tools.store.prune(float("inf"))
    assert await chat.send(target if forgets_provider else source, "Two", REFUND)
    assert await chat.send(target, "Three", ("search", {"query": "hats"}), "Not yet.")
    assert chat.requests[-2] == chat.history[: len(chat.requests[-2])]
    chat.approve_refund()
    assert await chat.send(target, "Four", "Done.")
    earlier_messages = ["One", "search", '{"found":2}', "Found.", "Two", "refund", "Refunded."]
    assert chat.summarize_history() == [
        *earlier_messages,
        "Three",
        "search",
        '{"found":2}',
        "Not yet.",
        "Four",
        "Done.",
    ]

    assert await chat.send(source, "Edited", "Fine.", message_index=-4)
    assert chat.summarize_history() == [*earlier_messages, "Edited", "Fine."]


@pytest.mark.parametrize("provider", STREAMING_PROVIDERS)
async def test_plain_text_message_is_valid_for_every_provider(provider):
    shop, requests = Shop(), []

    async def run_reply(chat):
        chat.history += [{"role": "user", "content": chat.message.text}]
        await chat.use_provider(provider)
        requests.append(deepcopy(chat.history))
        await chat.step(provider, testing.response(provider, text="Hello."))
        with pytest.raises(AttributeError, match="append-only"):
            chat.history = []

    shop.serve(run_reply)
    for text in ("One", "Two"):
        message = {"id": text, "role": "user", "parts": [{"type": "text", "text": text}]}
        assert '"finish"' in (await post_chat(shop, {"id": "chat", "messages": [message]})).text
        expected = [{"role": "user", "content": text}]
        if provider in ("bedrock", "gemini", "gemini-interactions"):
            expected = convert_history(expected, source="openai", target=provider).messages
        assert requests[-1][-1:] == expected


async def test_plain_text_message_is_formatted_on_retry():
    shop, requests = Shop(), []

    async def run_failing_reply(chat):
        chat.history.append({"role": "user", "content": chat.message.text})
        await chat.use_provider("gemini")
        requests.append(deepcopy(chat.history))
        raise ConnectionError

    shop.serve(run_failing_reply)
    for _ in range(2):
        await post_chat(shop, build_body())
    assert requests == [[{"role": "user", "parts": [{"text": "Buy"}]}]] * 2


async def test_conversion_survives_crash_after_history_save():
    chat = ProviderChat()
    await chat.send("anthropic", "One", SEARCH, REFUND)
    await chat.send("anthropic", "Two", "Not yet.")
    histories, save = chat.shop.histories, chat.shop.histories.save

    async def save_and_crash(owner, chat_id, messages):
        await save(owner, chat_id, messages)
        if "function_call" in str(messages):
            raise OSError

    histories.save = save_and_crash
    assert not await chat.send("openai-responses", "Three")
    histories.save = save
    chat.approve_refund()
    assert await chat.send("openai-responses", "Three", "Done.", message_index=-1)
    assert chat.summarize_history()[3:] == ["refund", "Refunded.", "Two", "Not yet.", "Three", "Done."]


async def test_replaced_result_removes_only_later_thinking():
    chat = ProviderChat()

    def list_signatures():
        return [f"sig{number}" for number in range(1, 9) if f"sig{number}" in json.dumps(chat.history)]

    await chat.send("anthropic", "One", REFUND)
    await chat.send("anthropic", "Two", "Not yet.")
    await chat.send("anthropic", "Three", PAY)
    assert list_signatures() == ["sig1", "sig2"]

    chat.approve_refund()
    messages = (await get_transcript(chat.shop))["messages"]
    part = messages[-1]["parts"][-1]
    part.update(state="approval-responded", approval={"id": part["toolCallId"], "approved": True})
    assert await chat.post("anthropic", messages, ["Paid."])
    assert list_signatures() == ["sig1", "sig4"]
