import asyncio

import pytest

import toolwire
from tests.providers.helpers import PNG, dispatch_events, dispatch_response, dispatch_returning
from tests.providers.traffic import (
    find_values,
    make_provider_block,
    make_provider_response,
)
from toolwire import ToolError


def test_gemini_blocked_prompt_gives_refused_turn():
    turn, _ = dispatch_response("gemini", {"promptFeedback": {"blockReason": "SAFETY"}})
    assert (turn.stop, turn.stop_detail, turn.messages) == ("refused", "SAFETY", [])


def test_gemini_stream_does_not_merge_signed_part_with_neighbors():
    parts = [{"text": "A"}, {"text": "B", "thoughtSignature": "c2ln"}, {"text": "C"}]
    events = [{"candidates": [{"content": {"parts": [part]}}]} for part in parts]
    turn, _ = dispatch_events("gemini", [*events, {"candidates": [{"finishReason": "STOP"}]}])
    assert turn.messages[0]["parts"] == parts


def test_gemini_result_is_wrapped_in_output_or_error_key():
    def raise_tool_error(_):
        raise ToolError("No seats.")

    tools = toolwire.ToolRegistry()
    tools.tool(name="get", description="", input_schema={"type": "object"}, execute=raise_tool_error)
    [response] = find_values(tools.dispatch("gemini", make_provider_block("gemini", None, "get", {})).block, "response")
    assert list(response) == ["error"]
    assert find_values(dispatch_returning("gemini", {"error": 0}).results[0].block, "response") == [
        {"output": {"error": 0}}
    ]
    assert find_values(dispatch_returning("gemini", [{"$ref": "#"}]).results[0].block, "response") == [
        {"output": '[{"$ref":"#"}]'}
    ]


@pytest.mark.anyio
async def test_gemini_results_form_one_message_in_call_order_with_signature():
    tools, second_done = toolwire.ToolRegistry(), asyncio.Event()

    @tools.tool
    async def step(n: int) -> int:
        await second_done.wait() if n == 1 else second_done.set()
        return n

    response = make_provider_response("gemini", (None, "step", {"n": 1}), (None, "step", {"n": 2}), thinking="Hm")
    assistant_message, result_message = (await tools.adispatch_all("gemini", response)).messages
    assert assistant_message == response["candidates"][0]["content"]
    assert (result_message["role"], find_values(result_message, "output")) == ("user", [1, 2])


def test_gemini_before_version_3_receives_media_in_user_message():
    response = make_provider_response("gemini", (None, "get", {})) | {"modelVersion": "gemini-2.5-flash"}
    results, media = dispatch_returning("gemini", PNG, response).result_messages
    assert (find_values(results, "data"), find_values(media, "data")) == ([], [PNG.base64])
