import pytest

from tests.integrations.web.http_client import (
    USER_MESSAGE,
    build_approved_part,
    build_body,
    get_transcript,
    post_and_parse_events,
    post_chat,
    start_chat,
)
from tests.integrations.web.shop import (
    GO,
    MAX_STEPS,
    PAY,
    SEARCH,
    STREAMING_PROVIDERS,
    to_async_iterator,
)
from toolwire import CallPending, testing
from toolwire.integrations.web import ChatError

pytestmark = pytest.mark.anyio


def test_chat_steps_counts_across_requests(shop, page):
    shop.queue_responses(GO, *[SEARCH] * 20)
    page.run("send", "Buy")
    view = page.run("answer", "go", "there")
    assert (len(view.calls), view.postCount, view.error) == (MAX_STEPS, 2, None)
    assert (page.run("retry").postCount, len(shop.model_inputs)) == (3, MAX_STEPS)


@pytest.mark.parametrize("provider", ["anthropic", "gemini", "openai-responses", "bedrock", "ollama"])
async def test_chat_step_accepts_complete_response_of_every_provider(shop, provider):
    payload = testing.response(provider, PAY)

    async def run_reply(chat):
        if not chat.steps:
            await chat.step(provider, payload)

    shop.serve(run_reply)
    (call_id,) = await start_chat(shop)
    await post_chat(shop, build_body(build_approved_part(call_id)))
    shop.tools.register(lambda amount: {"paid": amount}, name="pay", replace=True)
    assert shop.histories["ana", "chat"] == shop.tools.dispatch_all(provider, payload).messages


@pytest.mark.parametrize("provider", STREAMING_PROVIDERS)
async def test_chat_step_incomplete_stream_fails_but_length_limit_succeeds(shop, provider):
    whole = testing.stream(provider, text="Half a sentence")
    streams = [[], whole[: len(whole) // 2], testing.stream(provider, text="Half a sen", stop="cut_off")]
    shop.serve(lambda chat: chat.step(provider, to_async_iterator(streams.pop(0))))
    for _ in range(2):
        assert (await post_and_parse_events(shop, build_body()))[-1]["type"] == "error"
        assert (shop.histories["ana", "chat"], (await get_transcript(shop))["status"]) == ([], "unfinished")
    assert (await post_and_parse_events(shop, build_body()))[-1] == {"type": "finish", "finishReason": "length"}


async def test_chat_say_and_chat_error_are_sent_to_client(shop):
    async def run_reply(chat):
        chat.say(f"{len(chat.message.attachments)} file")
        raise ChatError("You are out of credit.")

    shop.serve(run_reply)
    received_events = await post_and_parse_events(
        shop, {"id": "chat", "messages": [{**USER_MESSAGE, "parts": [{"type": "file", "url": "data:,"}]}]}
    )
    assert [event["delta"] for event in received_events if "delta" in event] == ["1 file"]
    assert received_events[-1] == {"type": "error", "errorText": "You are out of credit."}


async def test_chat_step_with_pending_call_raises_call_pending(shop):
    async def run_reply(chat):
        await chat.step("openai", testing.response("openai", PAY))
        with pytest.raises(CallPending):
            await chat.step("openai", testing.response("openai", SEARCH))

    shop.serve(run_reply)
    assert ((await post_and_parse_events(shop, build_body()))[-1]["type"], shop.executions) == ("finish", [])
